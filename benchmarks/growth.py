"""Every other command, at a usual size and at ten times that."""

import json
import os
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path

from benchmarks.changes import checkout
from benchmarks.timing import CLOCHE, command, folder, seconds, write_recipe
from tests.support.models import KEY, KEY_VARIABLES, PROGRAMS, Model, in_order


def changes(scratch: Path, scale: int) -> Iterator[tuple[str, float]]:
    tree = checkout(scratch / f"tree{scale}", 1000 * scale)
    edit = "find . -name '*[05].py' | xargs sed -i 's/^value/other/;2d'; cp -r pkg0/mod1 copy; rm -r pkg0/mod2"
    finished: list[dict[str, object]] = [{"command": f"echo {n}", "output": "n"} for n in range(20 * scale)]
    recipe = write_recipe(scratch / "edit.yaml", [{"command": edit}, *finished, {"command": 'test -n "$OPEN"'}])
    yield (
        "run: 20 steps, 280 changed files",
        seconds(lambda: subprocess.run([CLOCHE, "recipe", "run", recipe], cwd=tree, capture_output=True)),
    )
    for words in (
        "resume --env OPEN=1",
        "diff",
        "diff --stat",
        f"export ../out{scale}",
        "apply",
        "undo",
        "show",
        "logs",
    ):
        yield (
            f"  {words.split(' --env')[0].split(' ..')[0]}",
            seconds(command(CLOCHE, "runs", *words.split(), cwd=tree)),
        )


def records(scratch: Path, scale: int) -> Iterator[tuple[str, float]]:
    work, env = folder(scratch / "listed"), {"XDG_STATE_HOME": str(scratch / f"state{scale}")}
    run = command(
        CLOCHE, "recipe", "run", write_recipe(scratch / "one.yaml", [{"command": "echo hi"}]), cwd=work, env=env
    )
    run()
    (first,) = (scratch / f"state{scale}/cloche/runs").iterdir()
    for _ in range(500 * scale - 1):
        copy = shutil.copytree(first, first.with_name(run_id := str(uuid.uuid4())))
        (copy / "run.json").write_text(json.dumps(json.loads((first / "run.json").read_text()) | {"run_id": run_id}))
    yield "runs list: 500 records", seconds(command(CLOCHE, "runs", "list", cwd=work, env=env))
    yield "  runs show, of the latest", seconds(command(CLOCHE, "runs", "show", cwd=work, env=env))
    yield "  a new run", seconds(run)


def plan(scratch: Path, scale: int) -> Iterator[tuple[str, float]]:
    script = "set -eu\ncurl -fsS https://h{0}.example.com/{{{{x}}}} | jq -r .name > out{0}\ngit fetch origin\ngh pr view {0}\n"
    recipe = write_recipe(scratch / "plan.yaml", [{"command": script.format(n)} for n in range(100 * scale)])
    yield "plan: 100 steps", seconds(command(CLOCHE, "recipe", "plan", recipe, cwd=folder(scratch / "empty")))


def agents(scratch: Path, scale: int) -> Iterator[tuple[str, float]]:
    recipe = write_recipe(scratch / "ask.yaml", [{"prompt": "Answer this. " * 1000 * scale, "model": "mock"}])
    for cli, program in PROGRAMS.items():
        with Model(in_order("done")) as model:
            env = {
                "PATH": f"{program.parent}:{os.environ['PATH']}",
                KEY_VARIABLES[cli]: KEY,
                "CLOCHE_AGENTS__BASE_URL": model.base_url,
            }
            run = command(
                "env",
                "-i",
                f"HOME={scratch}",
                *(f"{k}={v}" for k, v in env.items()),
                CLOCHE,
                "recipe",
                "run",
                recipe,
                "--agent",
                cli,
                cwd=folder(scratch / "empty"),
            )
            yield f"a run of one {cli} step: a 13 kB prompt", min(seconds(run), seconds(run))


def main(scratch: Path) -> None:
    print("\nMilliseconds at the size given, and at ten times that")
    for suite in (changes, records, plan, agents):
        for (name, usual), (_, large) in zip(list(suite(scratch, 1)), list(suite(scratch, 10)), strict=True):
            print(f"  {name:44}{usual * 1e3:8.0f}{large * 1e3:8.0f}", flush=True)
