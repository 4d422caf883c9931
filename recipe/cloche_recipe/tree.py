"""Loads a recipe together with its parents and every sub-recipe that it can reach, within fixed bounds.

A file's *key* is its real path. A *reference* is the name or path by which one recipe names another.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cloche_recipe import loader, search
from cloche_recipe.inheritance import inherit
from cloche_recipe.model import Recipe, Step, every_step, steps_of
from cloche_recipe.places import Places, distinct_paths
from cloche_recipe.roots import Roots
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER

MAX_FILES = 500
MAX_LOOKUPS = 2000
MAX_TOTAL_BYTES = 10_000_000
MAX_TOTAL_WEIGHT = 64_000_000  # aliases and shared parents make small files large


class Call(NamedTuple):
    """Identifies what a recipe step calls. One reference can mean different files from different directories."""

    source: str  # the file that holds the step
    reference: str


class ExtendsError(ClocheError):
    """Says that a file loads, but cannot be joined to its parents."""

    def __init__(self, message: str, recipe_name: str) -> None:
        super().__init__(message)
        self.recipe_name = recipe_name


class RecipeTree(NamedTuple):
    """Holds every recipe of a run, and which of them each call leads to."""

    path: Path
    key: str  # of the top recipe
    recipes: Mapping[str, Recipe]  # by key, with `extends` expanded
    written: Mapping[str, Recipe]  # by key: every file that loaded, as it stands
    children: Mapping[Call, str]  # the key that each call leads to
    defects: Mapping[Call, str]  # why a call has no child
    contents: tuple[bytes, ...]  # of every file that was read
    loaded: tuple[bytes, ...]  # the contents of the files in `written`
    definitions: Mapping[str, str]  # of the agents that steps name, where one was found

    @property
    def top(self) -> Recipe:
        """Returns the recipe that was asked for, with its parents' content."""
        return self.recipes[self.key]

    @property
    def choosers(self) -> set[str]:
        """Returns the files with a step whose sub-recipe is chosen by a value."""
        sources = set()
        for recipe in self.recipes.values():
            for step in every_step(recipe.steps):
                if is_chosen(step, recipe.dialect):
                    sources.add(step.origin.source)
        return sources

    @property
    def digest(self) -> str:
        """Returns a hash that changes if any of the files does."""
        import hashlib  # only a run needs it

        return hashlib.sha256(b"".join(b"%d:%b" % (len(data), data) for data in self.contents)).hexdigest()


def call_of(step: Step) -> Call:
    """Returns the call that a recipe step makes, by which a tree knows its child or its defect."""
    return Call(step.origin.source, step.recipe or "")


def is_chosen(step: Step, dialect: str) -> bool:
    """Tells whether a value chooses the step's sub-recipe, which therefore cannot be read before the run."""
    return dialect == "amplifier" and step.kind == "recipe" and bool(PLACEHOLDER.search(step.recipe or ""))


def load_tree(path: Path, places: Places, *, open_children: bool = True) -> RecipeTree:
    """Loads a recipe and its parents. With `open_children` it also loads sub-recipes and agents' definitions."""
    path = places.absolute(path)
    tree = TreeLoader(path.parent, places).tree(path, os.path.realpath(path), open_children=open_children)
    return with_definitions(tree, places) if open_children else tree


def with_definitions(tree: RecipeTree, places: Places) -> RecipeTree:
    """Returns the tree with the definitions of the agents that its steps name."""
    references = agent_references(tree.recipes.values())
    if not references:
        return tree
    from cloche_recipe import agents  # most runs have no agent step

    return tree._replace(definitions=agents.definitions(references[:MAX_LOOKUPS], places))


def agent_references(recipes: Iterable[Recipe]) -> list[str]:
    """Lists the agents that the recipes' steps name, less `self`, which has no definition."""
    named = {step.agent for step in steps_of(recipes) if step.kind == "agent" and step.agent}
    return sorted(named - {"self"})


class TreeLoader:
    """Follows one recipe's references to build its tree. An instance builds only one.

    A subclass changes where files come from with `locate` and `read`, and what a step is told with `describe_defect`.
    """

    def __init__(self, top_dir: Path, places: Places) -> None:
        self.top_dir = top_dir
        self.places = places
        self._roots: Roots | None = None  # built on first use, since most recipes refer to no other

        # These become the fields of `RecipeTree` with the same names.
        self._recipes: dict[str, Recipe] = {}
        self._written: dict[str, Recipe] = {}
        self._children: dict[Call, str] = {}
        self._defects: dict[Call, str] = {}
        self._contents: list[bytes] = []
        self._loaded: list[bytes] = []

        self._load_errors: dict[str, ClocheError] = {}
        self._queue: list[tuple[Call, str | None]] = []  # each with its recipe's dialect, unless that is assumed
        self._lookups = 0
        self._weight = 0

    def tree(self, path: Path, key: str, *, open_children: bool, called_from: str | None = None) -> RecipeTree:
        """Builds the tree below one file. `called_from` is the dialect of a recipe that calls it."""
        top = self._read_recipe(path, key, self.places.dialect, called_from)
        try:
            self._add(key)
        except ClocheError as error:
            raise ExtendsError(str(error), top.name) from None
        if open_children or top.dialect_is_assumed:
            self._open_children()
        dialect = self._dialect_shown_below(key) if top.dialect_is_assumed else None
        if dialect:
            again = type(self)(self.top_dir, self.places._replace(dialect=dialect))
            return again.tree(path, key, open_children=open_children)
        return RecipeTree(
            path=path,
            key=key,
            recipes=self._recipes,
            written=self._written,
            children=self._children,
            defects=self._defects,
            contents=tuple(self._contents),
            loaded=tuple(self._loaded),
            definitions={},
        )

    def locate(self, reference: str, source: str, *, parent: bool) -> str:
        """Returns the key of the parent or sub-recipe that the file `source` refers to."""
        if self._roots is None:
            self._roots = search.search_roots(self.top_dir, self.places)
        roots = self._roots
        beside = Path(source).parent
        if reference.startswith("@"):  # Amplifier's `@bundle:path`; the bundle is a directory above the calling file
            _, _, path = reference.partition(":")
            if found := search.first_file(roots.admit(folder / path) for folder in Path(source).parents):
                return str(found)
            reference = f"./{path}"
        if parent:
            directories = distinct_paths([self.top_dir, *search.search_path(self.places), beside, search.PACKAGED])
            return str(search.resolve(reference, beside, directories, roots, "Parent recipe"))
        return str(search.resolve(reference, beside, roots.directories, roots, "Sub-recipe"))

    def read(self, path: Path) -> bytes:
        """Returns the content of a recipe's file."""
        return loader.read(path)

    def describe_defect(self, reference: str, error: ClocheError) -> str:
        """Words what a step is told of a sub-recipe that is missing or does not load."""
        if isinstance(error, search.RecipeNotFound):
            return str(error)
        return f"Sub-recipe '{reference[:200]}' did not load: {str(error)[:2000]}"

    def _open_children(self) -> None:
        # The queue grows as it is walked, so the bounds cut off the most distant recipes first.
        for call, dialect in self._queue:
            if call in self._children or call in self._defects:
                continue
            try:
                key = self._locate_within_bounds(call.reference, call.source, parent=False)
                if key not in self._recipes:
                    self._add(key, dialect)
                self._children[call] = key
            except ClocheError as error:
                self._defects[call] = self.describe_defect(call.reference, error)

    def _add(self, key: str, called_from: str | None = None) -> None:
        """Puts a file in the tree with its parents' content, and queues the calls that it makes."""
        recipe = self._load_once(key, None, called_from)
        self._add_weight(recipe.weight)
        for parent in self._ancestors(key, recipe):
            recipe = inherit(parent, recipe)
        self._recipes[key] = recipe
        known_dialect = None if recipe.dialect_is_assumed else recipe.dialect
        for step in every_step(recipe.steps):
            if step.kind == "recipe" and not step.lack and not is_chosen(step, recipe.dialect):
                self._queue.append((call_of(step), known_dialect))

    def _ancestors(self, key: str, recipe: Recipe) -> list[Recipe]:
        """Loads the chain of recipes that this one extends, nearest first."""
        names = {key: recipe.name}
        ancestors = []
        child = recipe
        while child.extends:
            try:
                parent_key = self._locate_within_bounds(child.extends, child.origin.source, parent=True)
                if parent_key in names:
                    cycle = " -> ".join([*names.values(), names[parent_key]])
                    raise ClocheError(f"'extends' forms a cycle: {cycle}")
                parent = self._load_once(parent_key, "amplihack", None)
            except ClocheError as error:
                raise ClocheError(f"{child.origin.at('extends')}: {error}") from None
            self._add_weight(parent.weight)
            names[parent_key] = parent.name
            ancestors.append(parent)
            child = parent
        return ancestors

    def _dialect_shown_below(self, key: str) -> str | None:
        """Returns the dialect of the nearest recipe below this one that shows which it is in."""
        keys = [key]  # grows as it is walked, breadth first
        for caller in keys:
            recipe = self._recipes[caller]
            if not recipe.dialect_is_assumed:
                return recipe.dialect
            for step in recipe.steps:
                child = self._children.get(call_of(step)) if step.kind == "recipe" else None
                if child and child not in keys:
                    keys.append(child)
        return None

    def _load_once(self, key: str, dialect: str | None, called_from: str | None) -> Recipe:
        if key not in self._written and key not in self._load_errors:
            self._check_room_for_a_file()
            try:
                self._read_recipe(Path(key), key, dialect, called_from)
            except ClocheError as error:
                self._load_errors[key] = error
        if key in self._load_errors:
            raise self._load_errors[key].with_traceback(None)
        return self._written[key]

    def _read_recipe(self, path: Path, key: str, dialect: str | None, called_from: str | None) -> Recipe:
        data = self.read(path)
        self._contents.append(data)
        recipe = loader.loads(data, str(path), dialect, called_from=called_from)
        self._written[key] = recipe
        self._loaded.append(data)
        return recipe

    def _locate_within_bounds(self, reference: str, source: str, *, parent: bool) -> str:
        self._lookups += 1
        if self._lookups > MAX_LOOKUPS:
            raise ClocheError(f"the recipes refer to others more than {MAX_LOOKUPS} times; split the run")
        return self.locate(reference, source, parent=parent)

    def _check_room_for_a_file(self) -> None:
        self._check_weight()
        if len(self._contents) >= MAX_FILES or sum(map(len, self._contents)) >= MAX_TOTAL_BYTES:
            raise ClocheError(f"a run reads at most {MAX_FILES} recipes or {MAX_TOTAL_BYTES} bytes; split the run")

    def _add_weight(self, weight: int) -> None:
        self._weight += weight
        self._check_weight()

    def _check_weight(self) -> None:
        if self._weight > MAX_TOTAL_WEIGHT:
            raise ClocheError("the recipes expand to too much data; split the run")
