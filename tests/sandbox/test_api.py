import sys

SCRIPT = """
import threading
from concurrent.futures import ThreadPoolExecutor
from cloche_sandbox import api

def run(n):
    return api.run("r.yaml", {"n": n, "m": {"k": [n]}})

with ThreadPoolExecutor(3) as pool:
    results = list(pool.map(run, range(3)))
assert [result["step_results"][0]["output"] for result in results] == ["0 [0]", "1 [1]", "2 [2]"]
last = results[2]["run_id"]
assert [change["path"] for change in api.diff(last)["changes"]] == ["f", "other"]
assert api.apply(last, exclude="other")["state"] == "applied" and open("f").read() == "2 [2]\\n"
assert api.undo(last)["state"] == "held" and len(api.list_runs()) == 3

stop = api.Stop()
result = api.run("slow.yaml", stop=stop, on_event=lambda event: event["type"] == "output" and threading.Thread(target=stop.request).start())
assert (result["success"], result["error"]) == (False, "the run was cancelled")

for wrong in ({"runner": "extrnal"}, {"dialect": "x"}, {"policy": "ci"}):
    try:
        api.run("r.yaml", **wrong)
    except api.ClocheError:
        print("refused")
"""


def test_the_api_from_a_program(project):
    project.write({"r.yaml": "{name: r, steps: [{id: a, command: 'touch other; echo {{n}} {{m.k}} | tee f'}]}"})
    project.write({"slow.yaml": "{name: s, steps: [{id: a, command: echo up; sleep 600}]}"})
    assert project.finish(project.popen([sys.executable, "-c", SCRIPT])).ok().stdout.split() == ["refused"] * 3
