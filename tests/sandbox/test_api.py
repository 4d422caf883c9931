import json
import subprocess
import sys

import pytest

from cloche_sandbox import api
from cloche_sandbox.records.store import Store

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
result = api.run("slow.yaml", dry_run=None, stop=stop, on_event=lambda event: event["type"] == "output" and threading.Thread(target=stop.request).start())
assert (result["success"], result["error"]) == (False, "the run was cancelled")
assert api.resume(stop=stop)["error"] == "the run was cancelled"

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


CALLERS = """
import json, os, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from cloche_sandbox import api

def work(given):
    caller = api.Caller(given["environ"], Path(given["cwd"]))
    output = api.run("r.yaml", caller=caller)["step_results"][0]["output"]
    [commit] = api.diff(caller=caller)["commits"]
    api.export("out", caller=caller)
    api.apply(caller=caller)
    return output, commit["author"], len(api.list_runs(caller=caller))

callers = json.loads(sys.argv[1])
os.environ.clear()
os.environ["PATH"] = "/nowhere"
os.chdir("/")
with ThreadPoolExecutor() as pool:
    print(json.dumps(list(pool.map(work, callers))))
"""


def test_each_call_goes_by_its_own_caller_and_not_by_the_process(make_project):
    projects = {name: make_project() for name in ("one", "two")}
    step = "echo $WHO $(ls) $(tool); git commit -q --allow-empty -m made"
    for name, project in projects.items():
        project.git_init({"r.yaml": json.dumps({"name": "r", "steps": [{"id": "a", "command": step}]})})
        project.sh(f"git config --global user.name {name}; touch {name}.txt mine.txt")
        project.write({"../tool": f"#!/bin/sh\necho tool-of-{name}"})
        project.sh("chmod +x ../tool")
        project.policy(env={"pass": ["WHO"]}, workspace={"tools": ["../tool"], "hide": [f"~/../project/{name}.txt"]})
    callers = [{"environ": each.env | {"WHO": name}, "cwd": str(each.dir)} for name, each in projects.items()]
    first = projects["one"]
    answers = first.finish(first.popen([sys.executable, "-c", CALLERS, json.dumps(callers)])).ok().json
    for (name, project), (output, author, runs) in zip(projects.items(), answers, strict=True):
        assert (output, name in str(author), runs) == (f"{name} mine.txt r.yaml tool-of-{name}", True, 1)
        assert project.sh("git log --format=%s; ls out") == "made\nfirst\ncloche-run"


def test_every_documented_name_is_there():
    assert all(getattr(api, name) for name in api.__all__)
    assert not hasattr(api, "unheard_of")


def test_a_record_is_free_even_while_a_new_child_has_a_copy_of_its_lock(tmp_path):
    record = Store({"HOME": str(tmp_path)}).create("run")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[record._lock]):
        record.unlock()
        with record:
            assert record._lock is not None


def test_a_caller_is_checked(tmp_path):
    home = {"HOME": str(tmp_path)}
    assert api.list_runs(caller=api.Caller(home, str(tmp_path))) == []
    with pytest.raises(api.ClocheError, match="absolute path"):
        api.list_runs(caller=api.Caller(home, "relative"))
    with pytest.raises(api.ClocheError, match="HOME is not"):
        api.list_runs(caller=api.Caller({"HOME": tmp_path}, tmp_path))
    with pytest.raises(api.ClocheError, match=f"does not exist: {tmp_path}/gone"):
        api.list_recipes(caller=api.Caller(home, str(tmp_path / "gone")))


def test_runs_are_listed_from_a_directory_that_is_gone(project):
    script = "import os; os.mkdir('d'); os.chdir('d'); os.rmdir('../d'); from cloche_cli.main import main; main()"
    assert "No runs yet" in project.finish(project.popen([sys.executable, "-c", script, "runs", "list"])).ok().stdout


def test_a_run_in_a_thread_may_outlive_the_main_one(project):
    script = f"""
import threading
from cloche_sandbox import api
def run():
    threading.main_thread().join()
    print(api.run({str(project.recipe("true"))!r})["success"])
threading.Thread(target=run).start()
"""
    assert project.finish(project.popen([sys.executable, "-c", script])).ok().stdout == "True\n"
