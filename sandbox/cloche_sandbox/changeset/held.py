"""Puts a run's frozen changes and artifacts into its record, and sums them up."""

import os
from collections import Counter
from typing import Any

from cloche_runner import tree
from cloche_runner.errors import ClocheError
from cloche_sandbox import advice
from cloche_sandbox.box.variables import ARTIFACTS
from cloche_sandbox.changeset.changes import Blobs, ChangeSet
from cloche_sandbox.channel.gaps import Cutter, names_of_gaps
from cloche_sandbox.store.records import Record, Store


def keep(record: Record, frozen: ChangeSet, cutter: Cutter) -> dict[str, Any]:
    """Returns the facts to add to the record."""
    frozen.save(record.folder)
    facts: dict[str, Any] = {"changes": summary(frozen)}
    if withheld := _write_artifacts(record, frozen, cutter):
        facts["withheld"] = f"Artifacts withheld, since each holds a secret: {advice.few(withheld)}."
    if (record.folder / ARTIFACTS).exists():
        facts["artifacts"] = str(record.folder / ARTIFACTS)
    return facts


def summary(frozen: ChangeSet) -> dict[str, Any]:
    counts = Counter("ignored" if change.ignored else change.verb for change in frozen.visible())
    totals = {name: counts[name] for name in ("added", "modified", "deleted", "ignored")}
    totals["git"] = sum(len(each.refs) + sum(c.head != c.head_before for c in each.checkouts) for each in frozen.git)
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
        from cloche_sandbox.changeset.apply import apply

        try:
            facts["changes"] = apply(store, record)
        except (ClocheError, OSError) as error:
            facts["changes"] = {**changes, "refusal": str(error)}


def _write_artifacts(record: Record, frozen: ChangeSet, cutter: Cutter) -> list[str]:
    """Write each artifact exactly, or not at all if it held a secret. Returns a description of each of those.

    Only regular files are written, so that nothing that reads or uploads the folder can be led elsewhere.
    """
    tree.remove(str(record.folder / ARTIFACTS))
    blobs, withheld = Blobs(record.folder), []
    for change in frozen.private:
        is_artifact = frozen.areas[change.area].role == "results" and change.path.startswith(f"{ARTIFACTS}/")
        if not (is_artifact and change.after and change.after.type == "file"):
            continue
        if not cutter.is_idle and (names := names_of_gaps(blobs.pieces(change.after), cutter.salt)):
            withheld.append(f"{change.path.partition('/')[2]} ({', '.join(sorted(names))})")
            continue
        path = record.folder / change.path
        os.makedirs(path.parent, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(blobs.pieces(change.after))
    return withheld
