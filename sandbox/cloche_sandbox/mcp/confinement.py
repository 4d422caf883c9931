"""The API for a caller that is not the operator: one directory and one policy, which no argument can change."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from cloche_policy.model import Policy
from cloche_policy.secrets import looks_secret
from cloche_recipe import catalog, search
from cloche_recipe.tree import load_tree
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox import api
from cloche_sandbox.core.caller import Listener
from cloche_sandbox.records.store import read_json
from cloche_sandbox.run.request import Request, places_for
from cloche_sandbox.workspace import areas
from cloche_sandbox.workspace.hiding import scanning


class Confinement:
    def __init__(self, directory: Path, policy: Policy) -> None:
        self.directory, self.policy = Path(os.path.realpath(directory)), policy
        self.places = places_for(Request("", working_dir=str(self.directory)), os.environ)
        self._secrets: dict[str, dict[str, str]] = {}  # of each run's context, since its record has none
        # A run takes these for the operator's `repo_path` whenever the caller gives none.
        for name in ("AMPLIHACK_CONTEXT_REPO_PATH", "AMPLIHACK_REPO_PATH"):
            self._check_repo_path(os.environ.get(name), f"${name}")

    def run(
        self, recipe: str, context: Mapping[str, str], on_event: Listener, stop: api.Stop, *, dry_run: bool = False
    ) -> api.Result:
        self._check_repo_path(context.get("repo_path"))
        result = api.run(
            self._recipe(recipe),
            context,
            working_dir=self.directory,
            policy=self.policy,
            dry_run=dry_run,
            on_event=on_event,
            stop=stop,
        )
        if not result["success"]:
            self._secrets[result["run_id"]] = {key: text for key, text in context.items() if looks_secret(key, text)}
        return result

    def resume(self, run_id: str, on_event: Listener, stop: api.Stop) -> api.Result:
        record = api.find(run_id)
        if record.read().get("started_from") != str(self.directory):
            raise ClocheError(f"Run {run_id} was not started in {self.directory}, so it cannot be resumed here.")
        saved = read_json(record.folder / "request.json")["request"]
        self._check_repo_path(saved["context"].get("repo_path"), "The run's repo_path")
        return api.resume(
            record.id, context=self._secrets.get(record.id), policy=self.policy, on_event=on_event, stop=stop
        )

    def list_recipes(self) -> list[dict[str, Any]]:
        """With the packaged ones, since an agent has no other way to learn of them."""
        own = api.list_recipes(working_dir=self.directory)
        names = {recipe["name"] for recipe in own}
        return own + [
            each for each in catalog.listing(self.places, search.PACKAGED).recipes if each["name"] not in names
        ]

    def validate(self, recipe: str) -> dict[str, Any]:
        return api.validate(self._recipe(recipe), working_dir=self.directory)

    def _inside(self, path: str, what: str) -> Path:
        """The real path. The refusal is the same whether or not the file exists."""
        if len(path) > search.MAX_PATH or not path.isprintable():
            raise ClocheError(f"{what} is not a usable path.")
        real = Path(os.path.realpath(self.directory / path))
        # At a loop of links `realpath` gives up and leaves the rest unresolved, so it is asked twice.
        if not real.is_relative_to(self.directory) or os.path.realpath(real) != str(real):
            raise ClocheError(f"{what} must stay inside {self.directory}, and '{path}' leads out of it.")
        return real

    def _check_repo_path(self, path: str | None, what: str = "repo_path") -> None:
        if not path:
            return
        self._inside(path, what)
        # Even a path inside adds one under --scratch, in the home directory, or through a linked worktree.
        given, plain = (areas.locate(self.directory, each, self.policy, os.environ) for each in (path, None))
        if [area.path for area in given.areas] != [area.path for area in plain.areas]:
            raise ClocheError(f"{what} '{path}' would add a second workspace, which only the operator can do.")

    def _recipe(self, argument: str) -> Path:
        # The home directory and its like hold YAML files with tokens in them, and no rule hides those.
        shared = areas.is_shared(self.directory, areas.real_home(os.environ))
        if not search.is_path(argument):
            path = search.find(argument, self.places)
        elif shared:
            raise ClocheError(f"{self.directory} is never a workspace, so give recipe_path as a recipe's name.")
        else:
            path = self._inside(argument, "recipe_path")
            if path.suffix not in search.SUFFIXES:
                raise ClocheError(f"recipe_path must be a recipe's name or a .yaml file, and '{argument}' is neither.")
        if not shared:
            self._check_not_hidden(path)
        return path

    def _check_not_hidden(self, path: Path) -> None:
        """An error can quote the file that it is about, be that the recipe, a parent or a sub-recipe."""
        rules = replace(self.policy.workspace, scratch=False)
        area = areas.locate(self.directory, None, replace(self.policy, workspace=rules), os.environ).areas[0]
        secrets = scanning.scan(area.path, area.repository, rules, areas.own_folders(os.environ), is_git_dir=False)
        try:
            tree = load_tree(path, self.places)
            mentions = [*tree.written, *tree.defects.values()]
        except ClocheError as error:
            mentions = [str(error)]
        text = "\n".join([os.path.realpath(path), *mentions])
        for name in secrets.hidden:
            if re.search(re.escape(f"{area.path}/{name}") + r"(?![\w.-])", text):
                raise ClocheError(f"recipe_path leads to {name}, which is hidden from runs.")
