"""Loads recipes whose files are inside a container, and are sent to the host as it asks for them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from cloche_recipe import search
from cloche_recipe.places import Places
from cloche_recipe.roots import SUFFIXES
from cloche_recipe.tree import RecipeTree, TreeLoader


class FilesNeeded(Exception):
    """Tells the sender to ask again with these files, each as None if it does not exist."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths


class SentFiles:
    """Stands in for the file system with the files that were sent. It raises FilesNeeded for any other path."""

    def __init__(self, files: Mapping[str, bytes | None]) -> None:
        self.files = files

    def tree(self, reference: str, places: Places) -> RecipeTree:
        """Builds the tree of the recipe that a name or path means."""
        top = self.find(reference, places.cwd, search.search_path(places), "Recipe")
        directories = search.sub_recipe_path(Path(top).parent, places)
        sent = self

        # A walk may start again as a new instance of its class, so the class itself has to know the files.
        class SentWalk(TreeLoader):
            """Takes every file from those that were sent."""

            def locate(self, reference: str, source: str, *, parent: bool) -> str:
                """Returns the key of the sent file that `source` refers to."""
                role = "Parent recipe" if parent else "Sub-recipe"
                return sent.find(reference, Path(source).parent, directories, role)

            def read(self, path: Path) -> bytes:
                """Returns the content of a sent file."""
                return sent.read(path)

        return SentWalk(Path(top).parent, places).tree(Path(top), top, open_children=True)

    def read(self, path: Path) -> bytes:
        """Returns the content of a sent file."""
        return self.files[self._first_existing([path], path.name)] or b""

    def find(self, reference: str, beside: Path, directories: list[Path], role: str) -> str:
        """Finds the sent file that a reference means: a path from `beside`, or a name in one of `directories`."""
        if search.is_path(reference):
            candidates = [beside / reference]
        else:
            candidates = [directory / (reference + suffix) for directory in directories for suffix in SUFFIXES]
        return self._first_existing(candidates, f"{role} '{reference[:200]}'")

    def _first_existing(self, candidates: Iterable[Path], what: str) -> str:
        paths = list(dict.fromkeys(map(os.path.normpath, candidates)))
        if not_sent := [path for path in paths if path not in self.files]:
            raise FilesNeeded(not_sent)
        for path in paths:
            if self.files[path] is not None:
                return path
        directories = dict.fromkeys(map(os.path.dirname, paths))
        raise search.RecipeNotFound(f"{what} not found. Searched: {', '.join(directories)}")
