"""Where recipes are looked for, and which files a look-up may lead to."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cloche_runner.shared.checkouts import git_top
from cloche_runner.shared.errors import ClocheError

SUFFIXES = (".yaml", ".yml")
BUNDLE = "amplifier-bundle/recipes"
PACKAGED = Path(__file__).parent / "recipes"
MAX_ANCESTORS = 10
MAX_PATH = 4096


class RecipeNotFound(ClocheError):
    pass


class Places(NamedTuple):
    cwd: Path
    run_dir: Path
    environ: Mapping[str, str]
    extra_dirs: tuple[Path, ...] = ()  # searched before the search path, first to last
    dialect: str | None = None  # of the recipe that is asked for; guessed if None

    def absolute(self, path: Path | str) -> Path:
        joined = self.cwd / path
        # Tidying `link/..` by its text would name another place.
        return Path(os.path.realpath(joined.parent), joined.name) if ".." in joined.parent.parts else joined

    def variable(self, name: str, below: str = "") -> Path | None:
        """The directory that a variable names, or one below it."""
        return self.absolute(value) / below if (value := self.environ.get(name)) else None

    @property
    def base(self) -> Path:
        directory = self.cwd / self.run_dir
        return Path(os.path.realpath(directory)) if ".." in directory.parts else directory


def git_root(directory: Path) -> Path | None:
    """The nearest directory at or above this one that holds `.git`."""
    top = git_top(os.path.abspath(directory))
    return Path(top) if top else None


def _distinct(directories: Iterable[Path | None]) -> list[Path]:
    return list(dict.fromkeys(directory for directory in directories if directory))


def search_path(places: Places) -> list[Path]:
    """Highest priority first."""
    base, root = places.base, git_root(places.base)
    return _distinct(
        [
            *map(places.absolute, places.extra_dirs),
            base / ".claude/recipes",
            base / "src/amplihack" / BUNDLE,
            base / BUNDLE,
            places.variable("HOME", ".amplihack/.claude/recipes"),
            places.variable("AMPLIHACK_HOME", BUNDLE),
            root / BUNDLE if root else None,
        ]
    )


def sub_recipe_path(top_dir: Path | None, places: Places) -> list[Path]:
    """Highest priority first. These are the search roots."""
    base, root = places.base, git_root(places.base)
    ancestors = [above for above in base.parents[:MAX_ANCESTORS] if root is None or above.is_relative_to(root)]
    return _distinct(
        [
            top_dir,
            *search_path(places),
            base,
            *(above / BUNDLE for above in ancestors),
            places.variable("AMPLIHACK_PACKAGE_RECIPE_DIR"),
            *(places.absolute(part) for part in places.environ.get("RECIPE_RUNNER_RECIPE_DIRS", "").split(":") if part),
            places.variable("HOME", f".amplihack/{BUNDLE}"),
            PACKAGED,
        ]
    )


def _real(path: Path) -> Path | None:
    try:
        return Path(os.path.realpath(path))
    except (OSError, ValueError, RecursionError):  # a NUL in the name, or a very long chain of links
        return None


class Roots:
    """The directories that look-ups stay within, so that a stranger's recipe or link cannot reach other files."""

    def __init__(self, top_dir: Path | None, places: Places) -> None:
        self.directories = sub_recipe_path(top_dir, places)
        home = places.variable("HOME")
        self._home = _real(home) if home else None
        root = git_root(places.base)
        workspace = _real(root) if root else None
        # A repository of dotfiles does not make the whole home directory a project.
        self._workspace = workspace if workspace and not self._holds_home(workspace) else _real(places.base)
        at_home = self._workspace and self._holds_home(self._workspace)
        self._operators = home / ".amplihack" if home and at_home else None  # its links are the operator's own
        self._real = _distinct(self.trusted(directory) for directory in self.directories if os.path.isdir(directory))

    def _holds_home(self, directory: Path) -> bool:
        return directory == directory.parent or (self._home is not None and self._home.is_relative_to(directory))

    def _in_workspace(self, real: Path | None) -> bool:
        return bool(real and self._workspace and real.is_relative_to(self._workspace))

    def trusted(self, directory: Path) -> Path | None:
        """Where a root really is, unless a link in the workspace leads out to it."""
        real = _real(directory)
        if real == directory or self._in_workspace(real):
            return real
        if self._operators and directory.is_relative_to(self._operators):
            return real
        return None if any(self._in_workspace(_real(above)) for above in directory.parents) else real

    def _holds(self, root: Path, real: Path) -> bool:
        if not real.is_relative_to(root):
            return False
        if not self._holds_home(root):
            return True
        # Running from the home directory must not open its dotfiles, nor running from `/` the whole machine.
        parts = real.relative_to(root).parts
        return len(parts) == 1 if root == root.parent else not any(part.startswith(".") for part in parts)

    def covers(self, directory: Path) -> bool:
        return _real(directory) in self._real

    def admit(self, path: Path) -> Path | None:
        """The real path, if it names a YAML file within the roots. Whether it exists is not asked."""
        real = _real(path)
        # The last test fails for a loop of links, where `realpath` gives up and returns the rest unresolved.
        inside = real and real.suffix in SUFFIXES and any(self._holds(root, real) for root in self._real)
        return real if real and inside and _real(real) == real else None

    def named(self, name: str, directories: Sequence[Path]) -> tuple[Path | None, str]:
        """The first `name.yaml` or `name.yml`, else a sentence on where it was looked for."""
        note = ""
        for path in (directory / (name + suffix) for directory in directories for suffix in SUFFIXES):
            if os.path.lexists(path):
                if not self.admit(path):
                    note = f". Passed over {path}: a link must lead to a YAML file within these directories"
                elif os.path.isfile(path):
                    return path, ""
        return None, f"Searched: {', '.join(map(str, directories))}{note}"

    def resolve(self, reference: str, caller_dir: Path, directories: Sequence[Path], role: str) -> Path:
        """The real path of the file that one recipe refers to: by name, or by a path from its own directory."""
        if len(reference) > MAX_PATH or not (is_path(reference) or re.fullmatch(r"[A-Za-z0-9_-]+", reference)):
            why = "A name has only letters, digits, _ and -, a path has / or ends in .yaml, and neither is a template"
        elif is_path(reference):
            names = [reference] if reference.endswith(SUFFIXES) else [reference + suffix for suffix in SUFFIXES]
            admitted = _distinct(self.admit(caller_dir / name) for name in names)
            if existing := next(filter(os.path.isfile, admitted), None):
                return existing
            why = f"Searched: {caller_dir}"
            if not admitted:
                why = f"A path must lead to a YAML file within the search roots: {', '.join(map(str, self._real))}"
        else:
            found, why = self.named(reference, directories)
            if found and (real := self.admit(found)):
                return real
        raise RecipeNotFound(f"{role} '{reference[:200]}' not found. {why}")


def is_path(reference: str) -> bool:
    return "/" in reference or reference.endswith(SUFFIXES)


def find(argument: str, places: Places) -> Path:
    """The file that a command's RECIPE argument means. A path is the operator's own choice, and is not confined."""
    if "\0" in argument:
        raise RecipeNotFound(f"Recipe file not found: {argument!r}")
    if os.path.isabs(argument):
        if not os.path.exists(argument):
            raise RecipeNotFound(f"Recipe file not found: {argument}")
        return Path(argument)
    if is_path(argument) or argument.endswith(".json"):
        homes = [places.variable("AMPLIHACK_HOME"), places.variable("HOME", ".amplihack")]
        bases = _distinct([places.cwd, places.base, git_root(places.base), *homes])
        if existing := next(filter(os.path.isfile, (base / argument for base in bases)), None):
            return places.absolute(existing)
        raise RecipeNotFound(f"Recipe file not found: {argument}. Searched: {', '.join(map(str, bases))}")
    directories = search_path(places) + ([PACKAGED] if PACKAGED.is_dir() else [])
    found, why = Roots(None, places).named(argument, directories)
    if found is None:
        beside = [name for suffix in SUFFIXES if os.path.isfile(places.cwd / (name := argument + suffix))]
        hint = f". For the file in this directory, write {beside[0]}" if beside else ""
        raise RecipeNotFound(f"Recipe not found by name: {argument}. {why}{hint}")
    return found
