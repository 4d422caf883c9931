"""From a request to a job: the plan, and the workspace that it runs in. No engine is needed for this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from cloche_policy.compile import compile_plan
from cloche_policy.model import Policy
from cloche_recipe import context, search
from cloche_recipe.lint import checks
from cloche_recipe.places import Places
from cloche_recipe.tree import RecipeTree, agent_references, load_tree
from cloche_runner.shared.messages import Replayed
from cloche_runner.shared.plan import Plan, PlanRecipe, PlanStep
from cloche_sandbox.amplihack.context_text import require_text
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.wording import name_some
from cloche_sandbox.run.request import Request, places_for
from cloche_sandbox.workspace.areas import Workspace, locate

if TYPE_CHECKING:
    from cloche_sandbox.channel.session import Handlers
    from cloche_sandbox.channel.wire import Wire


class Job(NamedTuple):
    """All that is to be done in a sandbox."""

    request: Request
    path: Path  # of the recipe
    digest: str  # of the recipe and all that it can reach
    plan: Plan
    given: context.StartingContext
    workspace: Workspace
    warnings: Sequence[str]
    # For `resume` and `shell`:
    replay: Mapping[str, Replayed] = MappingProxyType({})  # the steps that have finished, by key
    earlier_files: Iterator[bytes] = iter(())  # the frames of what they wrote
    shell: "Callable[[Wire, Handlers], None] | None" = None  # serves a shell in place of the first step that would run
    # For `--runner external`:
    tools: Sequence[str] = ()
    files: Mapping[str, str] = MappingProxyType({})  # to write in the sandbox, by path

    @property
    def recipe(self) -> PlanRecipe:
        """The one that was asked for."""
        return self.plan["recipes"][self.plan["top"]]

    @property
    def name(self) -> str:
        return self.recipe["name"]

    @property
    def calls_agents(self) -> bool:
        return any((step["kind"] == "agent" or "recover" in step) and "filtered" not in step for step in self.steps())

    def steps(self) -> Iterator[PlanStep]:
        """Every step of every recipe in the plan, with those in the bodies of loops."""
        pending = [step for recipe in self.plan["recipes"].values() for step in recipe["steps"]]
        while pending:
            step = pending.pop()
            yield step
            if "loop" in step:
                pending += step["loop"]["body"]


def make_job(request: Request, policy: Policy, caller: Caller) -> Job:
    """Finds, loads and compiles the recipe."""
    places = places_for(request, caller)
    path = search.find(request.recipe, places)
    tree = load_tree(path, places, open_children=not request.dry_run)
    given = context.resolve(tree, request.context, caller.environ)
    require_text(given)
    plan = compile_plan(tree, given, policy, request.options)
    workspace = workspace_for(places, given, policy)
    job = Job(request, path, f"sha256:{tree.digest}", plan, given, workspace, _warnings(request, tree, given))
    if request.runner == "external" and not request.dry_run:
        from cloche_sandbox.amplihack import external

        program = external.find(caller)
        wrapped, files = external.wrap(plan, tree, request.options, program)
        return job._replace(plan=wrapped, files=files, tools=[program])
    return job


def workspace_for(places: Places, given: context.StartingContext, policy: Policy) -> Workspace:
    """A `repo_path` adds to the workspace only if it came from the operator, and not from the recipe."""
    repo_path = given.text["repo_path"] if "repo_path" in given.from_operator else None
    return locate(places.run_dir, repo_path, policy, places.environ)


def git_for(workspace: Workspace, environ: Mapping[str, str]) -> Git:
    """The caller's git, which takes no program from this workspace."""
    return Git(environ, [area.source for area in workspace.areas if area.source])


def _warnings(request: Request, tree: RecipeTree, given: context.StartingContext) -> list[str]:
    warnings = checks.run_warnings(tree, {key: given.text[key] for key in request.context})
    if not request.dry_run:
        undefined = [name for name in agent_references(tree.recipes.values()) if name not in tree.definitions]
        if undefined:
            warnings.append(f"no definition was found for {name_some(undefined)}, so those steps run without one")
    return warnings
