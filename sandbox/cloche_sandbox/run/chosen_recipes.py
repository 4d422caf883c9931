"""Sub-recipes that a value chooses during a run, as in `recipe: "{{which}}"`.

The value comes from the sandbox, so it gets no more than a path in a stranger's recipe does: a YAML file within the
search roots. It never gets a hidden file, nor a word of a file that is not a recipe.
"""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_policy.compile import compile_recipes
from cloche_policy.model import Policy
from cloche_recipe import search
from cloche_recipe.lint import checks
from cloche_recipe.places import Places
from cloche_recipe.tree import MAX_FILES, RecipeTree, TreeLoader, with_definitions
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.messages import Chosen, Defect
from cloche_sandbox.channel.messages import Choose
from cloche_sandbox.records.files import read_record, write_record
from cloche_sandbox.records.store import Record
from cloche_sandbox.run.job import Job


class _Stored(NamedTuple):
    digests: Mapping[str, str]  # by each recipe's path


class _DiscreetLoader(TreeLoader):
    """Reads no hidden file, and quotes no file in an error."""

    hidden: Collection[Path] = ()

    def read(self, path: Path) -> bytes:
        if any(place in self.hidden for place in (path, *path.parents)):
            raise search.RecipeNotFound(f"{path} is hidden from runs; --show lets it through")
        return super().read(path)

    def describe_defect(self, reference: str, error: ClocheError) -> str:
        if isinstance(error, search.RecipeNotFound):
            return str(error)
        return f"Sub-recipe '{reference[:200]}' did not load; `cloche recipe validate` on its file says why"


class ChosenRecipes:
    """Loads such sub-recipes on request. The record keeps their digests, so that a resumed run gets the same ones."""

    def __init__(self, job: Job, policy: Policy, places: Places, hidden: Collection[Path], record: Record) -> None:
        """Raises ClocheError if a recipe that this run chose earlier has changed."""
        self._job = job
        self._policy = policy
        self._hidden = hidden
        self._places = places._replace(dialect=None)
        self._file = record.folder / "chosen.json"
        self._callers = {step["chosen_from"] for step in job.steps() if "chosen_from" in step}
        self._trees: dict[str, RecipeTree] = {}
        earlier = read_record(self._file, _Stored).digests if self._file.exists() else {}
        for key, digest in earlier.items():
            try:
                same = self._load(key).digest == digest
            except ClocheError:
                same = False
            if not same:
                raise ClocheError(
                    f"{key} or one of its sub-recipes has changed since run {record.short_id}; start a new run."
                )

    def answer(self, question: Choose) -> Chosen | Defect:
        """What the runner adds to its plan, or why the step fails."""
        if question.caller not in self._callers:
            return {"defect": "a recipe that a step started cannot choose a sub-recipe by a value; write its path"}
        try:
            tree = self._load(self._loader().locate(question.reference, question.caller, parent=False))
            recipes = compile_recipes(tree, self._policy, self._job.request.options)
        except ClocheError as error:
            return {"defect": self._loader().describe_defect(question.reference, error)}
        write_record(self._file, _Stored({key: each.digest for key, each in self._trees.items()}))
        warnings = checks.field_warnings(tree)
        return {"child": tree.key, "recipes": recipes, "definitions": dict(tree.definitions), "warnings": warnings}

    def _loader(self) -> _DiscreetLoader:
        loader = _DiscreetLoader(self._job.path.parent, self._places)
        loader.hidden = self._hidden
        return loader

    def _load(self, key: str) -> RecipeTree:
        if key not in self._trees:
            if len(self._trees) >= MAX_FILES:
                raise search.RecipeNotFound(f"a run chooses at most {MAX_FILES} sub-recipes; split the run")
            tree = self._loader().tree(Path(key), key, open_children=True, called_from="amplifier")
            self._trees[key] = with_definitions(tree, self._places)
            self._callers.update(tree.choosers)
        return self._trees[key]
