"""What a recipe appears to need, and how its steps would be timed and retried, from its text alone."""

import re
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from cloche_policy import retry, timeouts
from cloche_policy.model import Policy
from cloche_recipe.commands.judgement import Judgement, judge_script
from cloche_recipe.context import StartingContext
from cloche_recipe.model import Recipe, Step, every_step
from cloche_recipe.shell.placeholders import compile_script
from cloche_recipe.tree import RecipeTree, call_of
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER, from_text, lookup, slot_name, text_form

UNKNOWN = "${?}"  # as in a Judgement
MAX_CONTEXTS = 8  # for one recipe; calls beyond that count as one in which nothing is known
_MAX_VALUE = 2000

Context = Mapping[str, Any]


class Need(NamedTuple):
    kind: str  # url, remote, service, credential, program or agent
    name: str
    pushes: bool = False  # to this remote


class Survey(NamedTuple):
    needs: dict[Need, list[str]]  # with the steps that have each, as `recipe/step`
    steps: list[dict[str, Any]]  # each recipe's once, however often it is called
    warnings: list[str]


class _Script(NamedTuple):
    reading: Judgement
    templates: dict[str, str]  # by the variable that holds each
    defect: str = ""


def survey(tree: RecipeTree, given: StartingContext, policy: Policy) -> Survey:
    walk = _Walk(tree)
    walk.follow({**tree.top.context, **{key: from_text(text) for key, text in given.text.items()}})
    steps, warnings = [], []
    for recipe in tree.recipes.values():
        for step in every_step(recipe.steps):
            script = walk.script(step.command or "") if step.kind == "bash" else None
            verdict = _retry_class(step, script.reading if script else None, policy.retries.attempts)
            timeout = timeouts.seconds_for(step, policy.timeouts.step, policy.timeouts.network_floor)
            row = {"recipe": recipe.name, "id": step.id, "type": step.kind, "timeout": timeout}
            steps.append(row | {"retry": "transient" if verdict.again else "never", "reason": verdict.reason})
            if defect := step.lack or (script.defect if script else tree.defects.get(call_of(step))):
                warnings.append(f"{recipe.name}/{step.id} cannot run: {defect}")
    return Survey({need: list(users) for need, users in walk.needs.items()}, steps, warnings)


def _retry_class(step: Step, reading: Judgement | None, attempts: int) -> retry.Verdict:
    """Whether a transient failure would have the step run again, and why."""
    if reading:
        return retry.judge_step(reading, step.idempotent, attempts)
    if step.kind == "agent":
        return retry.Verdict(False, "agent steps are never run again")
    return retry.Verdict(False, "its steps are judged one by one")


class _Walk:
    def __init__(self, tree: RecipeTree) -> None:
        self.tree = tree
        self.needs: dict[Need, dict[str, None]] = defaultdict(dict)
        self._scripts: dict[str, _Script] = {}
        self._contexts: dict[str, list[Context]] = defaultdict(list)
        self._pending: deque[tuple[Recipe, Context]] = deque()

    def script(self, text: str) -> _Script:
        if text not in self._scripts:
            try:
                slots, defect = compile_script(text)["slots"], ""
            except ClocheError as error:
                slots, defect = [], str(error)
            templates = {slot_name(index): slot["template"] for index, slot in enumerate(slots)}
            self._scripts[text] = _Script(judge_script(text), templates, defect)
        return self._scripts[text]

    def follow(self, starting: Context) -> None:
        self._enter(self.tree.key, starting)
        while self._pending:
            recipe, context = self._pending.popleft()
            self._recipe(recipe, dict(context))

    def _enter(self, key: str, context: Context) -> None:
        earlier = self._contexts[key]
        if context not in earlier and len(earlier) <= MAX_CONTEXTS:
            earlier.append(context if len(earlier) < MAX_CONTEXTS else {})
            self._pending.append((self.tree.recipes[key], earlier[-1]))

    def _recipe(self, recipe: Recipe, context: dict[str, Any]) -> None:
        for name, text in recipe.hooks.items():
            self._command(f"{recipe.name}/hooks.{name}", text, context)
        for step in every_step(recipe.steps):
            user = f"{recipe.name}/{step.id}"
            if step.kind == "bash":
                self._command(user, step.command or "", context)
            elif step.kind == "agent" or step.recovery_on_failure:
                self.needs[Need("agent", step.agent or "(unnamed)")][user] = None
            if step.kind == "recipe" and (child := self.tree.children.get(call_of(step))):
                passed = {k: _render(v, context) if isinstance(v, str) else v for k, v in step.context.items()}
                self._enter(child, {**self.tree.recipes[child].context, **context, **passed})
            if step.output:
                context[step.output] = UNKNOWN

    def _command(self, user: str, text: str, context: Context) -> None:
        reading, templates, _ = self.script(text)
        pushes = "remote" in reading.credentials
        found = [
            *(Need("url", _filled(url, templates, context)) for url in reading.urls),
            *(Need("remote", _filled(remote, templates, context), pushes) for remote in reading.remotes),
            *(Need("service", name) for name in reading.services),
            *(Need("credential", name) for name in reading.credentials if name != "remote"),
            *(Need("program", name) for name in reading.programs),
        ]
        for need in found:
            self.needs[need][user] = None


def _render(template: str, context: Context) -> str:
    def value(match: re.Match[str]) -> str:
        found = lookup(context, match[1])
        return UNKNOWN if found is None or isinstance(found, dict | list) else text_form(found)[:_MAX_VALUE]

    return PLACEHOLDER.sub(value, template[:_MAX_VALUE])[:_MAX_VALUE]


def _filled(text: str, templates: Mapping[str, str], context: Context) -> str:
    """A script reads the context through placeholders, `$RECIPE_VAR_name` and `$NAME`."""

    def value(match: re.Match[str]) -> str:
        name = match[1]
        key = name.removeprefix("RECIPE_VAR_").replace("__", ".") if name.startswith("RECIPE_VAR_") else name.lower()
        is_context = name.startswith("RECIPE_VAR_") or name.isupper()
        return _render(templates.get(name, f"{{{{{key}}}}}" if is_context else UNKNOWN), context)

    return re.sub(r"\$\{(\w+)\}", value, text)[:_MAX_VALUE]
