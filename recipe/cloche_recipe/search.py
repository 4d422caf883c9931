"""Finds the file that a recipe's name or path means. `roots` says which files a look-up may lead to."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from cloche_recipe.places import Places, distinct_paths, git_root
from cloche_recipe.roots import SUFFIXES, Roots
from cloche_runner.shared.errors import ClocheError

BUNDLE = "amplifier-bundle/recipes"
PACKAGED = Path(__file__).parent / "recipes"
MAX_ANCESTORS = 10
MAX_PATH = 4096

_RECIPE_NAME = r"[A-Za-z0-9_-]+"


class RecipeNotFound(ClocheError):
    """Says that a name or path leads to no file that may be read."""


def search_path(places: Places) -> list[Path]:
    """Lists the directories in which a recipe is looked for by name, highest priority first."""
    base = places.base
    repository = git_root(base)
    return distinct_paths(
        [
            *map(places.absolute, places.extra_dirs),
            base / ".claude/recipes",
            base / "src/amplihack" / BUNDLE,
            base / BUNDLE,
            places.variable("HOME", ".amplihack/.claude/recipes"),
            places.variable("AMPLIHACK_HOME", BUNDLE),
            repository / BUNDLE if repository else None,
        ]
    )


def sub_recipe_path(top_dir: Path | None, places: Places) -> list[Path]:
    """Lists the directories in which a sub-recipe is looked for, highest priority first. They are the search roots."""
    base = places.base
    repository = git_root(base)
    ancestors = list(base.parents[:MAX_ANCESTORS])
    if repository:
        ancestors = [above for above in ancestors if above.is_relative_to(repository)]
    listed = places.environ.get("RECIPE_RUNNER_RECIPE_DIRS", "").split(":")
    return distinct_paths(
        [
            top_dir,
            *search_path(places),
            base,
            *(above / BUNDLE for above in ancestors),
            places.variable("AMPLIHACK_PACKAGE_RECIPE_DIR"),
            *(places.absolute(directory) for directory in listed if directory),
            places.variable("HOME", f".amplihack/{BUNDLE}"),
            PACKAGED,
        ]
    )


def search_roots(top_dir: Path | None, places: Places) -> Roots:
    """Returns the roots that confine a run whose top recipe is in `top_dir`."""
    return Roots(sub_recipe_path(top_dir, places), places)


def is_path(reference: str) -> bool:
    """Tells a recipe's path from a recipe's name."""
    return "/" in reference or reference.endswith(SUFFIXES)


def find(argument: str, places: Places) -> Path:
    """Finds the file that a command's RECIPE argument means.

    A path is the operator's own choice, and is not confined.
    """
    if "\0" in argument:
        raise RecipeNotFound(f"Recipe file not found: {argument!r}")
    if os.path.isabs(argument):
        if not os.path.exists(argument):
            raise RecipeNotFound(f"Recipe file not found: {argument}")
        return Path(argument)
    if is_path(argument) or argument.endswith(".json"):
        return _find_relative_path(argument, places)
    return _find_name(argument, places)


def resolve(reference: str, caller_dir: Path, directories: Sequence[Path], roots: Roots, role: str) -> Path:
    """Finds the real path of a file that one recipe refers to, by name or by a path from the recipe's directory.

    `role` is what the error calls the file, such as "Sub-recipe".
    """
    not_found = f"{role} '{reference[:200]}' not found"
    if len(reference) > MAX_PATH or not (is_path(reference) or re.fullmatch(_RECIPE_NAME, reference)):
        raise RecipeNotFound(
            f"{not_found}. A name has only letters, digits, _ and -, a path has / or ends in .yaml, "
            "and neither is a template"
        )
    if is_path(reference):
        return _resolve_path(reference, caller_dir, roots, not_found)
    found, searched = _first_named(reference, directories, roots)
    real = roots.admit(found) if found else None
    if real is None:
        raise RecipeNotFound(f"{not_found}. {searched}")
    return real


def first_file(paths: Iterable[Path | None]) -> Path | None:
    """Returns the first of the paths that is an existing file."""
    for path in paths:
        if path and os.path.isfile(path):
            return path
    return None


def _find_relative_path(argument: str, places: Places) -> Path:
    bases = distinct_paths(
        [
            places.cwd,
            places.base,
            git_root(places.base),
            places.variable("AMPLIHACK_HOME"),
            places.variable("HOME", ".amplihack"),
        ]
    )
    found = first_file(base / argument for base in bases)
    if found is None:
        raise RecipeNotFound(f"Recipe file not found: {argument}. Searched: {_listed(bases)}")
    return places.absolute(found)


def _find_name(name: str, places: Places) -> Path:
    directories = search_path(places)
    if PACKAGED.is_dir():
        directories.append(PACKAGED)
    found, searched = _first_named(name, directories, search_roots(None, places))
    if found:
        return found
    message = f"Recipe not found by name: {name}. {searched}"
    if here := first_file(places.cwd / (name + suffix) for suffix in SUFFIXES):
        message += f". For the file in this directory, write {here.name}"
    raise RecipeNotFound(message)


def _resolve_path(reference: str, caller_dir: Path, roots: Roots, not_found: str) -> Path:
    names = [reference] if reference.endswith(SUFFIXES) else [reference + suffix for suffix in SUFFIXES]
    admitted = distinct_paths(roots.admit(caller_dir / name) for name in names)
    if not admitted:
        raise RecipeNotFound(
            f"{not_found}. A path must lead to a YAML file within the search roots: {_listed(roots.real_directories)}"
        )
    found = first_file(admitted)
    if found is None:
        raise RecipeNotFound(f"{not_found}. Searched: {caller_dir}")
    return found


def _first_named(name: str, directories: Sequence[Path], roots: Roots) -> tuple[Path | None, str]:
    """Returns the first `name.yaml` or `name.yml`, or else None and a sentence on where it was looked for."""
    passed_over = ""
    for directory in directories:
        for suffix in SUFFIXES:
            path = directory / (name + suffix)
            if not os.path.lexists(path):
                continue
            if not roots.admit(path):
                passed_over = f". Passed over {path}: a link must lead to a YAML file within these directories"
            elif os.path.isfile(path):
                return path, ""
    return None, f"Searched: {_listed(directories)}{passed_over}"


def _listed(directories: Iterable[Path]) -> str:
    return ", ".join(map(str, directories))
