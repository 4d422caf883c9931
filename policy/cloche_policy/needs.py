"""Works out, from its text alone, what a recipe appears to need and how its steps would be timed and retried."""

import re
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Literal, NamedTuple

from cloche_policy import retry, timeouts
from cloche_policy.model import Policy
from cloche_recipe.commands.judgement import Judgement, judge_script
from cloche_recipe.context import StartingContext
from cloche_recipe.model import Recipe, Step, every_step
from cloche_recipe.shell.placeholders import compile_script
from cloche_recipe.tree import RecipeTree, call_of
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.plan import StepKind
from cloche_runner.shared.values import PLACEHOLDER, from_text, lookup, slot_name, text_form

UNKNOWN = "${?}"  # as in a Judgement
MAX_CONTEXTS = 8  # for one recipe; calls beyond that count as one in which nothing is known
_MAX_VALUE = 2000  # characters
_SHELL_VARIABLE = r"\$\{(?P<name>\w+)\}"  # as a Judgement writes one
_CONTEXT_PREFIX = "RECIPE_VAR_"

Context = Mapping[str, object]


class Need(NamedTuple):
    """Names one thing that a step appears to need."""

    kind: Literal["url", "remote", "service", "credential", "program", "agent"]
    name: str
    pushes: bool = False  # to this remote


class StepRules(NamedTuple):
    """Says how one step would be timed and retried."""

    recipe: str
    id: str
    kind: StepKind
    timeout: int | None
    verdict: retry.Verdict  # after a transient failure


class Survey(NamedTuple):
    """Holds all that can be told of a tree of recipes without running it."""

    needs: dict[Need, list[str]]  # with the steps that have each, as `recipe/step`
    steps: list[StepRules]  # each recipe's once, however often it is called
    warnings: list[str]


class _Script(NamedTuple):
    judgement: Judgement
    templates: dict[str, str]  # by the variable that holds each
    defect: str  # why it cannot be compiled


class _Scripts(dict[str, _Script]):
    """Reads each script of one survey once, when it is first looked up by its text."""

    def __missing__(self, text: str) -> _Script:
        self[text] = _read_script(text)
        return self[text]


def survey(tree: RecipeTree, given: StartingContext, policy: Policy) -> Survey:
    """Reads every step of a tree of recipes, and runs none."""
    scripts = _Scripts()
    given_values = {key: from_text(text) for key, text in given.text.items()}
    needs = _Walk(tree, scripts).needs_from({**tree.top.context, **given_values})
    steps = []
    warnings = []
    for recipe in tree.recipes.values():
        for step in every_step(recipe.steps):
            timeout = timeouts.seconds_for(step, policy.timeouts.step, policy.timeouts.network_floor)
            steps.append(StepRules(recipe.name, step.id, step.kind, timeout, _retry_verdict(step, scripts, policy)))
            if defect := _defect(step, scripts, tree):
                warnings.append(f"{recipe.name}/{step.id} cannot run: {defect}")
    return Survey(needs, steps, warnings)


def _read_script(text: str) -> _Script:
    try:
        slots = compile_script(text)["slots"]
    except ClocheError as error:
        return _Script(judge_script(text), templates={}, defect=str(error))
    templates = {slot_name(index): slot["template"] for index, slot in enumerate(slots)}
    return _Script(judge_script(text), templates, defect="")


def _retry_verdict(step: Step, scripts: _Scripts, policy: Policy) -> retry.Verdict:
    if step.kind == "bash":
        return retry.judge_step(scripts[step.command or ""].judgement, step.idempotent, policy.retries.attempts)
    if step.kind == "agent":
        return retry.Verdict(False, "agent steps are never run again")
    return retry.Verdict(False, "its steps are judged one by one")


def _defect(step: Step, scripts: _Scripts, tree: RecipeTree) -> str:
    if step.lack:
        return step.lack
    if step.kind == "bash":
        return scripts[step.command or ""].defect
    return tree.defects.get(call_of(step), "")


class _Walk:
    """Follows the calls from recipe to recipe with what is known of the context, and collects the needs on the way."""

    def __init__(self, tree: RecipeTree, scripts: _Scripts) -> None:
        self._tree = tree
        self._scripts = scripts
        self._users: dict[Need, list[str]] = defaultdict(list)
        self._seen_contexts: dict[str, list[Context]] = defaultdict(list)  # by the recipe's key
        self._pending: deque[tuple[Recipe, Context]] = deque()

    def needs_from(self, starting: Context) -> dict[Need, list[str]]:
        """Returns each need of the tree, with the steps that have it."""
        self._queue(self._tree.key, starting)
        while self._pending:
            recipe, context = self._pending.popleft()
            self._visit_recipe(recipe, dict(context))
        return {need: list(dict.fromkeys(users)) for need, users in self._users.items()}

    def _queue(self, key: str, context: Context) -> None:
        seen = self._seen_contexts[key]
        if context in seen or len(seen) > MAX_CONTEXTS:
            return
        if len(seen) == MAX_CONTEXTS:
            context = {}
        seen.append(context)
        self._pending.append((self._tree.recipes[key], context))

    def _visit_recipe(self, recipe: Recipe, context: dict[str, object]) -> None:
        for name, text in recipe.hooks.items():
            self._visit_script(f"{recipe.name}/hooks.{name}", text, context)
        for step in every_step(recipe.steps):
            user = f"{recipe.name}/{step.id}"
            if step.kind == "bash":
                self._visit_script(user, step.command or "", context)
            elif step.kind == "agent" or step.recovery_on_failure:
                self._users[Need("agent", step.agent or "(unnamed)")].append(user)
            if step.kind == "recipe":
                self._visit_call(step, context)
            if step.output:
                context[step.output] = UNKNOWN

    def _visit_call(self, step: Step, context: Context) -> None:
        child = self._tree.children.get(call_of(step))
        if not child:
            return
        child_context = {**self._tree.recipes[child].context, **context}
        for key, value in step.context.items():
            child_context[key] = _render(value, context) if isinstance(value, str) else value
        self._queue(child, child_context)

    def _visit_script(self, user: str, text: str, context: Context) -> None:
        for need in _needs_of(self._scripts[text], context):
            self._users[need].append(user)


def _needs_of(script: _Script, context: Context) -> list[Need]:
    judgement = script.judgement
    pushes = "remote" in judgement.credentials
    needs = [Need("url", _expand(url, script, context)) for url in judgement.urls]
    needs += [Need("remote", _expand(remote, script, context), pushes) for remote in judgement.remotes]
    needs += [Need("service", name) for name in judgement.services]
    needs += [Need("credential", name) for name in judgement.credentials if name != "remote"]
    needs += [Need("program", name) for name in judgement.programs]
    return needs


def _expand(text: str, script: _Script, context: Context) -> str:
    """Replaces the shell variables in a piece of a script with what the context gives them."""

    def value_of(match: re.Match[str]) -> str:
        return _render(_template_of(match["name"], script), context)

    return re.sub(_SHELL_VARIABLE, value_of, text)[:_MAX_VALUE]


def _template_of(variable: str, script: _Script) -> str:
    # A script reads the context through placeholders, `$RECIPE_VAR_name` and `$NAME`.
    if variable in script.templates:
        return script.templates[variable]
    if variable.startswith(_CONTEXT_PREFIX):
        key = variable.removeprefix(_CONTEXT_PREFIX).replace("__", ".")
    elif variable.isupper():
        key = variable.lower()
    else:
        return UNKNOWN
    return "{{" + key + "}}"


def _render(template: str, context: Context) -> str:
    """Fills a template's placeholders, with UNKNOWN for any whose value is not a known scalar."""

    def value_of(match: re.Match[str]) -> str:
        found = lookup(context, match[1])
        if found is None or isinstance(found, dict | list):
            return UNKNOWN
        return text_form(found)[:_MAX_VALUE]

    return PLACEHOLDER.sub(value_of, template[:_MAX_VALUE])[:_MAX_VALUE]
