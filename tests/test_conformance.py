"""Model-written cases. A `reference` case has the values of recipe-runner-rs 0.3.6; a `corrected` one says why not."""

import json
import shutil
from pathlib import Path

import pytest

CASES = sorted(Path(__file__).with_name("conformance").iterdir())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(project, case):
    want = json.loads((case / "expect.json").read_text())
    shutil.copytree(case, project.dir, dirs_exist_ok=True)
    done = project.cloche("recipe", "run", "recipe.yaml", *want["args"], "--format", "json")
    assert done.code == want["exit_code"], done
    steps = done.steps if done.stdout else []
    assert [{key: step.get(key) for key in each} for step, each in zip(steps, want["steps"], strict=True)] == want[
        "steps"
    ]
