"""From what the operator asked for to a job: the plan, and the workspace that it runs in."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from cloche_policy.compile import CompileOptions, compile_plan
from cloche_policy.model import Policy
from cloche_recipe import context, search
from cloche_recipe.lint import checks
from cloche_recipe.tree import agent_references, load_tree
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.messages import Replayed
from cloche_runner.shared.plan import Plan, PlanStep
from cloche_sandbox.core import git
from cloche_sandbox.core.wording import name_some
from cloche_sandbox.workspace import areas


class Request(NamedTuple):
    recipe: str  # a name or a path
    context: Mapping[str, str] = MappingProxyType({})
    working_dir: str = "."
    dry_run: bool = False
    options: CompileOptions = CompileOptions()
    recipe_dirs: tuple[str, ...] = ()
    want_context: bool = False
    dialect: str | None = None
    runner: str = "cloche"  # or external
    run_id: str = ""  # by default, a new one


class Job(NamedTuple):
    request: Request
    path: Path
    digest: str
    plan: Plan
    given: context.Given
    workspace: areas.Workspace
    warnings: list[str]
    replay: Mapping[str, Replayed] = MappingProxyType({})
    earlier_files: Iterator[bytes] = iter(())
    stale: Sequence[tuple[int, str]] = ()  # the user has changed these since the earlier run changed them
    tools: Sequence[str] = ()
    files: Mapping[str, str] = MappingProxyType({})  # to write in the container
    shell: Callable[[Any], Any] | None = None  # gives the handlers for a wire

    @property
    def name(self) -> str:
        return self.plan["recipes"][self.plan["top"]]["name"]

    @property
    def calls_agents(self) -> bool:
        return any((step["kind"] == "agent" or "recover" in step) and "filtered" not in step for step in self.steps())

    def steps(self) -> Iterator[PlanStep]:
        pending = [step for recipe in self.plan["recipes"].values() for step in recipe["steps"]]
        while pending:
            yield (step := pending.pop())
            pending += step["loop"]["body"] if "loop" in step else ()

    def saved_request(self) -> dict[str, Any]:
        """The same request, whatever directory and variables it is later made with."""
        fixed = self.request._replace(
            recipe=str(self.path),
            context={name: self.given.text[name] for name in (*self.request.context, *self.given.from_operator)},
            working_dir=os.path.realpath(self.request.working_dir),
            recipe_dirs=tuple(map(os.path.abspath, self.request.recipe_dirs)),
        )
        return fixed._asdict()


def places_for(request: Request, environ: Mapping[str, str]) -> search.Places:
    directory = Path(os.path.realpath(request.working_dir))
    if not directory.is_dir():
        raise ClocheError(f"The working directory does not exist: {request.working_dir}")
    return search.Places(
        Path.cwd(), directory, environ, tuple(Path(path).absolute() for path in request.recipe_dirs), request.dialect
    )


def workspace_for(
    places: search.Places, given: context.Given, policy: Policy, environ: Mapping[str, str]
) -> areas.Workspace:
    """Only the operator's `repo_path` counts. From here on, no git is taken from the workspace's directories."""
    repo_path = given.text["repo_path"] if "repo_path" in given.from_operator else None
    located = areas.locate(places.run_dir, repo_path, policy, environ)
    git.untrusted.update(area.source for area in located.areas if area.source)
    return located


def require_text(given: context.Given) -> None:
    """A context is JSON, which cannot hold bytes that are not text."""
    for key, text in given.text.items():
        try:
            f"{key}{text}".encode()
        except UnicodeEncodeError:
            source = f"${given.inferred[key]}" if key in given.inferred else f"The context value '{key}'"
            raise ClocheError(f"{source} is not UTF-8 text. Convert it with iconv, or pass it in a file.") from None


def make_job(request: Request, policy: Policy, environ: Mapping[str, str]) -> Job:
    places = places_for(request, environ)
    path = search.find(request.recipe, places)
    tree = load_tree(path, places, open_children=not request.dry_run)
    given = context.resolve(tree, request.context, environ)
    require_text(given)
    plan = compile_plan(tree, given, policy, request.options)
    located = workspace_for(places, given, policy, environ)
    warnings = checks.run_warnings(tree, {key: given.text[key] for key in request.context})
    if not request.dry_run and (
        unknown := [name for name in agent_references(tree.recipes.values()) if name not in tree.definitions]
    ):
        warnings.append(f"no definition was found for {name_some(unknown)}, so those steps run without one")
    job = Job(request, path, f"sha256:{tree.digest}", plan, given, located, warnings)
    if request.runner == "external" and not request.dry_run:
        from cloche_sandbox.amplihack import external

        program = external.find(environ)
        wrapped, files = external.wrap(plan, tree, request.options, program)
        return job._replace(plan=wrapped, files=files, tools=[program])
    return job
