"""Many runs, some killed at random moments, leave nothing but their records."""

import os
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cloche_sandbox.records import results
from cloche_sandbox.records.outcome import read_outcome
from cloche_sandbox.records.store import Store
from tests.support.project import CLOCHE, ORDINARY_UID, snapshot, wait_for

RUNS = int(os.environ.get("RUNS", "1000"))


def test_a_thousand_runs(make_project):
    project = make_project(ORDINARY_UID if os.geteuid() == 0 else None)
    project.git_init({"old": "old"})
    before, choose = snapshot(project.dir), random.Random(1)
    recipe = project.recipe("echo new > new; rm old", "sleep .05; echo done")
    project.cloche("recipe", "run", recipe).ok()

    def one(moment):
        process = project.popen([CLOCHE, "recipe", "run", recipe, "-f", "json"])
        if moment is not None:
            time.sleep(moment)
            process.kill()
        done = project.finish(process)
        return None if moment is not None else done.ok().json["run_id"]

    moments = [choose.uniform(0, 3) if number % 10 == 3 else None for number in range(RUNS)]
    with ThreadPoolExecutor(10) as pool:
        finished = set(pool.map(one, moments)) - {None}
    # The engine may still be making what a killed run asked for, and each new run clears what is there by then.
    wait_for(lambda: project.cloche("recipe", "run", recipe).ok() and not project.leftovers())
    store = Store(project.env)
    opened = {run_id: results.result_of(read_outcome(store.record(run_id))) for run_id in store.ids()}
    assert all(opened[run_id]["success"] and opened[run_id]["changes"]["deleted"] == 1 for run_id in finished)
    assert not [result for result in opened.values() if result["status"] == "RUNNING"]
    assert (store.ids("live"), list(project.state.rglob("*.partial")), snapshot(project.dir)) == ([], [], before)
    assert str(project.base) not in Path("/proc/mounts").read_text()
    assert subprocess.run(["pgrep", "-u", str(project.uid), "-f", "cloche_runner"]).returncode == 1
    print(
        f"{len(finished)} finished; {sum(not result['success'] for result in opened.values())} records of killed runs"
    )
