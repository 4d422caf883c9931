"""python -m tests.fuzz [SECONDS]: fuzzes every target at once, for ten minutes by default. Findings go to the temp folder."""

import os
import subprocess
import sys
import tempfile

import atheris

with atheris.instrument_imports(include=["cloche_runner", "cloche_recipe", "cloche_policy", "cloche_sandbox"]):
    from tests.fuzz import targets

    targets.classifier(b"curl")  # its parts are imported on first use

if len(sys.argv) > 2:
    atheris.Setup([sys.argv[0], *sys.argv[2:]], getattr(targets, sys.argv[1]))
    atheris.Fuzz()

folder, running = tempfile.mkdtemp(prefix="cloche-fuzz-"), {}
for target, seeds in targets.SEEDS.items():
    os.mkdir(corpus := f"{folder}/{target.__name__}")
    for number, seed in enumerate(seeds):
        with open(f"{corpus}/{number}", "wb") as file:
            file.write(os.fsencode(seed))
    options = [f"-max_total_time={[*sys.argv, 600][1]}", "-timeout=20", "-max_len=1024", f"-artifact_prefix={corpus}-"]
    with open(f"{corpus}.log", "w") as log:
        running[corpus] = subprocess.Popen(
            [sys.executable, "-m", "tests.fuzz", target.__name__, corpus, *options], stdout=log, stderr=log
        )
for corpus, process in running.items():
    print(f"{corpus}.log: {'FAILED' if process.wait() else 'nothing found'}")
sys.exit(any(process.returncode for process in running.values()))
