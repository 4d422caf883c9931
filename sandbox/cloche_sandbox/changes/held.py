"""Puts a run's frozen changes and artifacts into its record, and sums them up."""

import os
from collections import Counter
from typing import Any

from cloche_runner.shared import file_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.changes.model.change_set import ChangeSet, load
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.model.secret_files import secrets_in
from cloche_sandbox.core.faults import describe
from cloche_sandbox.core.wording import name_some
from cloche_sandbox.records.store import Record, Store
from cloche_sandbox.run.run_secrets import Redaction
from cloche_sandbox.workspace.areas import ARTIFACTS


def keep(record: Record, frozen: ChangeSet, redaction: Redaction) -> dict[str, Any]:
    """Returns the facts to add to the record."""
    frozen = _with_secrets_named(frozen, record, redaction)
    frozen.save(record.folder)
    facts: dict[str, Any] = {"changes": summary(frozen)}
    if frozen.git and not redaction.is_idle:
        from cloche_sandbox.changes.review.secrets import noted_in_git

        facts |= noted_in_git(frozen, record, redaction.files)
    if withheld := _write_artifacts(record, frozen, redaction):
        facts["withheld"] = f"Artifacts withheld: {name_some(withheld)}. Files in the workspace are always kept."
    if (record.folder / ARTIFACTS).exists():
        facts["artifacts"] = str(record.folder / ARTIFACTS)
    return facts


def _with_secrets_named(frozen: ChangeSet, record: Record, redaction: Redaction) -> ChangeSet:
    """A resumed run may have been given another value, so a file that held a secret before still counts as one."""
    is_resumed = (record.folder / "changes.json").exists()
    earlier = {each[:2]: each.secrets for each in load(record.folder).changes if each.secrets} if is_resumed else {}
    if redaction.is_idle and not earlier:
        return frozen
    blobs, marked = Blobs(record.folder), []
    for change in frozen.changes:
        names = secrets_in(change, blobs, redaction.files) or earlier.get(change[:2], ())
        marked.append(change._replace(secrets=names))
    return frozen._replace(changes=marked)


def summary(frozen: ChangeSet) -> dict[str, Any]:
    visible = frozen.visible()
    counts = Counter("ignored" if change.ignored else change.verb for change in visible)
    totals = {name: counts[name] for name in ("added", "modified", "deleted", "ignored")}
    totals |= Counter(f"ignored_{change.verb}" for change in visible if change.ignored and change.before)
    totals["git"] = sum(history.size() for history in frozen.git)
    state = "held" if frozen.changes or frozen.git else "none"
    return {"state": state, **totals, **({} if frozen.areas[0].source else {"scratch": True})}


def settle(record: Record, facts: dict[str, Any], choice: str, store: Store) -> None:
    """Do with held changes what the policy says."""
    changes = facts.get("changes", {})
    if changes.get("state") == "held" and choice == "discard":
        facts["changes"] = {**changes, "state": "discarded"}
        for name in ("changes.json", "blobs"):
            (record.folder / name).unlink()
    elif (
        changes.get("state") == "held"
        and choice == "apply"
        and facts["status"] == "success"
        and "scratch" not in changes
    ):
        from cloche_sandbox.changes.applying.apply import apply

        try:
            facts["changes"] = apply(store, record)
        except (ClocheError, OSError) as error:
            refusal = describe(error)
            facts["changes"] = {**changes, "refusal": refusal}
            facts.update(status="failure", error=f"the steps succeeded, but their changes were not applied. {refusal}")


def _write_artifacts(record: Record, frozen: ChangeSet, redaction: Redaction) -> list[str]:
    """Write each artifact exactly, or not at all if it held a secret. Returns a description of each of those.

    Only regular files are written, so that nothing that reads or uploads the folder can be led elsewhere.
    """
    file_tree.remove(str(record.folder / ARTIFACTS))
    blobs, withheld = Blobs(record.folder), []
    for change in frozen.private:
        is_artifact = frozen.areas[change.area].role == "results" and change.path.startswith(f"{ARTIFACTS}/")
        if not (is_artifact and change.after and change.after.type == "file"):
            continue
        name = change.path.removeprefix(f"{ARTIFACTS}/")
        if held := redaction.files.cut_from(blobs.pieces(change.after)) or redaction.files.held_in([os.fsencode(name)]):
            withheld.append(f"{redaction.masker.text(name)} (it holds the secret {held[0]})")
            continue
        if redaction.unknown:
            withheld.append(f"{name} (it could not be searched for the secret {redaction.unknown[0]})")
            continue
        path = record.folder / change.path
        os.makedirs(path.parent, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(blobs.pieces(change.after))
    return withheld
