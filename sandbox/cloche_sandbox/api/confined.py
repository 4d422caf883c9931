"""The API for a caller that is not the operator, as the MCP server's client is not."""

from collections.abc import Mapping

from cloche_policy.model import Policy
from cloche_policy.secrets import looks_secret
from cloche_policy.tool_names import MCP_SERVER
from cloche_recipe import catalog, search
from cloche_sandbox.api import recipes, running
from cloche_sandbox.api.finding import found_run
from cloche_sandbox.core.caller import Caller
from cloche_sandbox.progress.events import Controls
from cloche_sandbox.records.outcome import Outcome
from cloche_sandbox.records.state import RunStatus
from cloche_sandbox.records.steps import Step, every_step
from cloche_sandbox.run.confinement import Confinement
from cloche_sandbox.run.request import Request

__all__ = ["MCP_SERVER", "ConfinedRecipes", "Step", "every_step"]


class ConfinedRecipes:
    """The recipes of the operator's directory, under the operator's policy. No argument can change either."""

    def __init__(self, policy: Policy, operator: Caller) -> None:
        self._policy = policy
        self._operator = operator
        self._confinement = Confinement(policy, operator)
        self._secret_context: dict[str, dict[str, str]] = {}  # by run, for `resume`, since a record has no secrets

    def run(self, recipe: str, context: Mapping[str, str], controls: Controls, *, dry_run: bool = False) -> Outcome:
        self._confinement.check_repo_path(context.get("repo_path"))
        path = self._confinement.recipe_path(recipe)
        request = Request(str(path), context, str(self._confinement.directory), dry_run)
        outcome = running.start_run(request, self._policy, self._operator, controls)
        if outcome.state.status is not RunStatus.SUCCESS:
            secret = {key: text for key, text in context.items() if looks_secret(key, text)}
            self._secret_context[outcome.state.run_id] = secret
        return outcome

    def resume(self, run_id: str, controls: Controls) -> Outcome:
        with found_run(run_id, self._operator) as record:
            self._confinement.check_resumable(record, run_id)
        secret_context = self._secret_context.get(record.id, {})
        return running.resume_run(record.id, secret_context, self._policy, self._operator, controls)

    def list_recipes(self) -> list[recipes.ListedRecipe]:
        """The project's recipes and the packaged ones, since an agent has no other way to learn of those."""
        own = recipes.list_recipes(caller=self._operator)
        names = {recipe["name"] for recipe in own}
        packaged = catalog.listing(self._confinement.places, search.PACKAGED).recipes
        return own + [recipe for recipe in packaged if recipe["name"] not in names]

    def validate(self, recipe: str) -> recipes.Validation:
        return recipes.validate(self._confinement.recipe_path(recipe), caller=self._operator)
