"""A recipe together with its parents and every sub-recipe that it can reach."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_recipe import loader, search
from cloche_recipe.model import Recipe, Recursion, Step, every_step
from cloche_recipe.search import Places
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER

MAX_FILES = 500
MAX_LOOKUPS = 2000
MAX_TOTAL_BYTES = 10_000_000
MAX_TOTAL_WEIGHT = 64_000_000  # aliases and shared parents make small files large

Call = tuple[str, str]  # the file that holds a recipe step, and what the step names


class ExtendsError(ClocheError):
    """The file loads, but cannot be joined to its parents."""

    def __init__(self, message: str, recipe_name: str) -> None:
        super().__init__(message)
        self.recipe_name = recipe_name


class RecipeTree(NamedTuple):
    path: Path
    key: str  # of the top recipe
    recipes: Mapping[str, Recipe]  # by real path, with `extends` expanded
    written: Mapping[str, Recipe]  # every file that loaded, as it stands
    children: Mapping[Call, str]  # keys in `recipes`
    defects: Mapping[Call, str]  # why a call has no child
    contents: tuple[bytes, ...]
    loaded: tuple[bytes, ...]  # of the files in `written`
    definitions: Mapping[str, str]  # of the agents that steps name, where one was found

    @property
    def top(self) -> Recipe:
        return self.recipes[self.key]

    @property
    def choosers(self) -> set[str]:
        """The files with a step whose sub-recipe is chosen by a value."""
        return {
            step.origin.source
            for recipe in self.recipes.values()
            for step in every_step(recipe.steps)
            if is_chosen(step, recipe.dialect)
        }

    @property
    def digest(self) -> str:
        import hashlib

        return hashlib.sha256(b"".join(b"%d:%b" % (len(data), data) for data in self.contents)).hexdigest()


def call_of(step: Step) -> Call:
    return step.origin.source, step.recipe or ""


def is_chosen(step: Step, dialect: str) -> bool:
    """Whether a value chooses the step's sub-recipe, which therefore cannot be read before the run."""
    return dialect == "amplifier" and step.kind == "recipe" and bool(PLACEHOLDER.search(step.recipe or ""))


def inherit(parent: Recipe, child: Recipe) -> Recipe:
    earlier = {step.id: step for step in parent.steps}
    for step in child.steps:
        if step.id in earlier:
            other = earlier[step.id].origin.at("id")
            raise ClocheError(
                f"{step.origin.at('id')}: Duplicate step id: '{step.id}' is inherited from {other}; rename one"
            )
    return child._replace(
        steps=parent.steps + child.steps,
        tags=tuple(dict.fromkeys(parent.tags + child.tags)),
        context={**parent.context, **child.context},
        context_validation={**parent.context_validation, **child.context_validation},
        hooks={**parent.hooks, **child.hooks},
        recursion=parent.recursion if child.recursion == Recursion() else child.recursion,
        weight=parent.weight + child.weight,
    )


def load_tree(path: Path, places: Places, *, open_children: bool = True) -> RecipeTree:
    path = places.absolute(path)
    tree = Walk(path.parent, places).tree(path, os.path.realpath(path), open_children=open_children)
    return with_definitions(tree, places) if open_children else tree


def with_definitions(tree: RecipeTree, places: Places) -> RecipeTree:
    """The tree, with the definitions of the agents that its steps name."""
    if named := agent_references(tree.recipes.values()):
        from cloche_recipe import agents

        return tree._replace(definitions=agents.definitions(named[:MAX_LOOKUPS], places))
    return tree


def agent_references(recipes: Iterable[Recipe]) -> list[str]:
    return sorted(
        {step.agent for recipe in recipes for step in every_step(recipe.steps) if step.kind == "agent" and step.agent}
        - {"self"}
    )


class Walk:
    def __init__(self, top_dir: Path, places: Places) -> None:
        self.top_dir, self.places = top_dir, places
        self.recipes: dict[str, Recipe] = {}
        self.written: dict[str, Recipe] = {}
        self.children: dict[Call, str] = {}
        self.defects: dict[Call, str] = {}
        self.contents: list[bytes] = []
        self._loaded: list[bytes] = []
        self._broken: dict[str, ClocheError] = {}
        self._roots: search.Roots | None = None
        self._calls: list[tuple[Step, str | None]] = []  # each with its recipe's dialect, unless that is assumed
        self._lookups = self._weight = 0

    def tree(self, path: Path, key: str, *, open_children: bool, called_from: str | None = None) -> RecipeTree:
        self.contents.append(data := self.read(path))
        top = self.written[key] = loader.loads(data, str(path), self.places.dialect, called_from=called_from)
        self._loaded.append(data)
        try:
            self.add(key)
        except ClocheError as error:
            raise ExtendsError(str(error), top.name) from None
        if open_children or top.dialect_is_assumed:
            self.open_children()
        if top.dialect_is_assumed and (told := self._dialect_of_callees(key)):
            again = type(self)(self.top_dir, self.places._replace(dialect=told))
            return again.tree(path, key, open_children=open_children)
        files = tuple(self.contents), tuple(self._loaded)
        return RecipeTree(path, key, self.recipes, self.written, self.children, self.defects, *files, {})

    def _dialect_of_callees(self, key: str) -> str | None:
        """A file that could be in either dialect is in that of the nearest recipe below it that shows one."""
        keys = [key]
        for caller in keys:
            if not (recipe := self.recipes[caller]).dialect_is_assumed:
                return recipe.dialect
            called = (self.children.get(call_of(step)) for step in recipe.steps if step.kind == "recipe")
            keys += [child for child in dict.fromkeys(called) if child and child not in keys]
        return None

    def why_not(self, reference: str, error: ClocheError) -> str:
        """What a step is told of a sub-recipe that is missing or does not load."""
        if isinstance(error, search.RecipeNotFound):
            return str(error)
        return f"Sub-recipe '{reference[:200]}' did not load: {str(error)[:2000]}"

    def read(self, path: Path) -> bytes:
        return loader.read(path)

    def _spend(self, weight: int) -> None:
        self._weight += weight
        if self._weight > MAX_TOTAL_WEIGHT:
            raise ClocheError("the recipes expand to too much data; split the run")

    def _find(self, reference: str, source: str, *, parent: bool) -> str:
        self._lookups += 1
        if self._lookups > MAX_LOOKUPS:
            raise ClocheError(f"the recipes refer to others more than {MAX_LOOKUPS} times; split the run")
        return self.locate(reference, source, parent=parent)

    def locate(self, reference: str, source: str, *, parent: bool) -> str:
        self._roots = roots = self._roots or search.Roots(self.top_dir, self.places)
        beside = Path(source).parent
        if reference.startswith("@"):  # Amplifier's `@bundle:path`; the bundle is a directory above the calling file
            path = reference.partition(":")[2]
            above = (roots.admit(folder / path) for folder in Path(source).parents)
            if found := next((real for real in above if real and os.path.isfile(real)), None):
                return str(found)
            reference = f"./{path}"
        if not parent:
            return str(roots.resolve(reference, beside, roots.directories, "Sub-recipe"))
        directories = list(dict.fromkeys([self.top_dir, *search.search_path(self.places), beside, search.PACKAGED]))
        return str(roots.resolve(reference, beside, directories, "Parent recipe"))

    def _load(self, key: str, dialect: str | None, called_from: str | None) -> Recipe:
        if key not in self.written and key not in self._broken:
            self._spend(0)
            if len(self.contents) >= MAX_FILES or sum(map(len, self.contents)) >= MAX_TOTAL_BYTES:
                raise ClocheError(f"a run reads at most {MAX_FILES} recipes or {MAX_TOTAL_BYTES} bytes; split the run")
            try:
                self.contents.append(self.read(Path(key)))
                self.written[key] = loader.loads(self.contents[-1], key, dialect, called_from=called_from)
                self._loaded.append(self.contents[-1])
            except ClocheError as error:
                self._broken[key] = error
        if key in self._broken:
            raise self._broken[key].with_traceback(None)
        return self.written[key]

    def add(self, key: str, called_from: str | None = None) -> None:
        """Puts a file in the table with its parents' content."""
        recipe = last = self._load(key, None, called_from)
        chain = {key: last.name}
        self._spend(recipe.weight)
        ancestors = []
        while last.extends:
            try:
                above = self._find(last.extends, last.origin.source, parent=True)
                if above in chain:
                    raise ClocheError(f"'extends' forms a cycle: {' -> '.join([*chain.values(), chain[above]])}")
                parent = self._load(above, "amplihack", None)
            except ClocheError as error:
                raise ClocheError(f"{last.origin.at('extends')}: {error}") from None
            self._spend(parent.weight)
            chain[above], last = parent.name, parent
            ancestors.append(parent)
        for parent in ancestors:
            recipe = inherit(parent, recipe)
        self.recipes[key] = recipe
        for step in every_step(recipe.steps):
            if step.kind == "recipe" and not step.lack and not is_chosen(step, recipe.dialect):
                self._calls.append((step, None if recipe.dialect_is_assumed else recipe.dialect))

    def open_children(self) -> None:
        # The list grows as it is walked, so the bounds cut off the most distant recipes first.
        for step, dialect in self._calls:
            source, reference = call = call_of(step)
            if call in self.children or call in self.defects:
                continue
            try:
                if (key := self._find(reference, source, parent=False)) not in self.recipes:
                    self.add(key, dialect)
                self.children[call] = key
            except ClocheError as error:
                self.defects[call] = self.why_not(reference, error)
