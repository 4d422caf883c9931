"""The limits on a caller that is not the operator, such as an agent: one directory and one policy."""

import os
import re
from dataclasses import replace
from pathlib import Path

from cloche_policy.model import Policy
from cloche_recipe import search
from cloche_recipe.roots import SUFFIXES
from cloche_recipe.tree import load_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.records.store import Record
from cloche_sandbox.run.job import git_for
from cloche_sandbox.run.request import Request, places_for, saved_request
from cloche_sandbox.workspace.areas import locate, own_folders
from cloche_sandbox.workspace.hiding import scanning
from cloche_sandbox.workspace.places import can_be_workspace


class Confinement:
    """Checks such a caller's arguments. Each check raises ClocheError."""

    def __init__(self, policy: Policy, caller: Caller) -> None:
        self.directory = Path(caller.real("."))
        self.places = places_for(Request("", working_dir=str(self.directory)), caller)
        self._policy = policy
        self._environ = caller.environ
        # A run takes these for the operator's `repo_path` whenever the caller gives none.
        for name in ("AMPLIHACK_CONTEXT_REPO_PATH", "AMPLIHACK_REPO_PATH"):
            self.check_repo_path(caller.environ.get(name), f"${name}")

    def recipe_path(self, argument: str) -> Path:
        """The file of a recipe that may be read: one on the search path, or a YAML file inside the directory."""
        # The home directory and its like hold YAML files with tokens in them, and no rule hides those.
        is_workspace = can_be_workspace(self.directory, self._environ)
        if not search.is_path(argument):
            path = search.find(argument, self.places)
        elif not is_workspace:
            raise ClocheError(f"{self.directory} is never a workspace, so give recipe_path as a recipe's name.")
        else:
            path = self._inside(argument, "recipe_path")
            if path.suffix not in SUFFIXES:
                raise ClocheError(f"recipe_path must be a recipe's name or a .yaml file, and '{argument}' is neither.")
        if is_workspace:
            self._check_not_hidden(path)
        return path

    def check_repo_path(self, path: str | None, what: str = "repo_path") -> None:
        """A `repo_path` may not give the run a second workspace."""
        if not path:
            return
        self._inside(path, what)
        # Even a path inside adds one under --scratch, in the home directory, or through a linked worktree.
        if self._area_paths(path) != self._area_paths(None):
            raise ClocheError(f"{what} '{path}' would add a second workspace, which only the operator can do.")

    def check_resumable(self, record: Record, named: str) -> None:
        """Only a run that this caller could have started may be resumed. It was `named` so."""
        if record.read().started_from != str(self.directory):
            raise ClocheError(f"Run {named} was not started in {self.directory}, so it cannot be resumed here.")
        self.check_repo_path(saved_request(record).context.get("repo_path"), "The run's repo_path")

    def _area_paths(self, repo_path: str | None) -> list[str]:
        return [area.path for area in locate(self.directory, repo_path, self._policy, self._environ).areas]

    def _inside(self, path: str, what: str) -> Path:
        """The real path. The refusal is the same whether or not the file exists."""
        if len(path) > search.MAX_PATH or not path.isprintable():
            raise ClocheError(f"{what} is not a usable path.")
        real = Path(os.path.realpath(self.directory / path))
        # At a loop of links `realpath` gives up and leaves the rest unresolved, so it is asked twice.
        if not real.is_relative_to(self.directory) or os.path.realpath(real) != str(real):
            raise ClocheError(f"{what} must stay inside {self.directory}, and '{path}' leads out of it.")
        return real

    def _check_not_hidden(self, path: Path) -> None:
        """An error can quote the file that it is about, be that the recipe, a parent or a sub-recipe."""
        rules = replace(self._policy.workspace, scratch=False)
        workspace = locate(self.directory, None, replace(self._policy, workspace=rules), self._environ)
        area = workspace.main
        git = git_for(workspace, self._environ)
        scan = scanning.scan(area.path, area.repository, rules, own_folders(self._environ), git, is_git_dir=False)
        try:
            tree = load_tree(path, self.places)
            mentions = [*tree.written, *tree.defects.values()]
        except ClocheError as error:
            mentions = [str(error)]
        text = "\n".join([os.path.realpath(path), *mentions])
        for name in scan.hidden:
            if re.search(re.escape(f"{area.path}/{name}") + r"(?![\w.-])", text):
                raise ClocheError(f"recipe_path leads to {name}, which is hidden from runs.")
