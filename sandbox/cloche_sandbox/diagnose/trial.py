"""A run of Cloche's own steps, by which `doctor` tries an engine."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from cloche_policy.model import Policy, Workspace
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.stop import Stop
from cloche_sandbox.progress.events import Controls
from cloche_sandbox.records.outcome import Outcome
from cloche_sandbox.records.store import Store
from cloche_sandbox.run import lifecycle
from cloche_sandbox.run.request import Request


def trial(steps: Sequence[Mapping[str, str]], folder: Path, policy: Policy, caller: Caller) -> Outcome:
    """Runs steps in `folder` with the operator's engine, image and limits, and none of their grants.

    The recipe is written beside the folder, and no record stays.
    """
    bare = Policy(
        image=policy.image,
        runtime=policy.runtime,
        workspace=Workspace(transfer=policy.workspace.transfer),
        limits=policy.limits,
    )
    recipe = folder.parent / "trial.yaml"
    recipe.write_text(yaml.safe_dump({"name": "doctor", "steps": steps}))
    environ = {name: value for name, value in caller.environ.items() if not name.startswith("AMPLIHACK_")}
    request = Request(str(recipe), working_dir=str(folder))
    outcome = lifecycle.run(request, bare, caller._replace(environ=environ), Controls(lambda _: None, None, Stop()))
    Store(environ).record(outcome.state.run_id).remove()
    return outcome
