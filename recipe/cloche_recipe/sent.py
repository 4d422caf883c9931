"""Recipes whose files are somewhere else, and are sent as they are asked for."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from cloche_recipe import search
from cloche_recipe.search import Places, RecipeNotFound
from cloche_recipe.tree import RecipeTree, Walk


class Wanted(Exception):
    """Ask again with these files, each as None if it does not exist."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths


class SentFiles:
    def __init__(self, files: Mapping[str, bytes | None]) -> None:
        self.files = files

    def first(self, candidates: Iterable[Path], what: str) -> str:
        paths = list(dict.fromkeys(map(os.path.normpath, candidates)))
        if unknown := [path for path in paths if path not in self.files]:
            raise Wanted(unknown)
        if found := next((path for path in paths if self.files[path] is not None), None):
            return found
        raise RecipeNotFound(f"{what} not found. Searched: {', '.join(dict.fromkeys(map(os.path.dirname, paths)))}")

    def read(self, path: Path) -> bytes:
        return self.files[self.first([path], path.name)] or b""

    def find(self, reference: str, beside: Path, directories: list[Path], role: str) -> str:
        named = (directory / (reference + suffix) for directory in directories for suffix in search.SUFFIXES)
        return self.first([beside / reference] if search.is_path(reference) else named, f"{role} '{reference[:200]}'")

    def tree(self, reference: str, places: Places) -> RecipeTree:
        top = self.find(reference, places.cwd, search.search_path(places), "Recipe")
        directories, sent = search.sub_recipe_path(Path(top).parent, places), self

        class SentWalk(Walk):
            def locate(self, reference: str, source: str, *, parent: bool) -> str:
                return sent.find(
                    reference, Path(source).parent, directories, "Parent recipe" if parent else "Sub-recipe"
                )

            def read(self, path: Path) -> bytes:
                return sent.read(path)

        return SentWalk(Path(top).parent, places).tree(Path(top), top, open_children=True)
