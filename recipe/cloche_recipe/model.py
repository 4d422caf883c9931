"""Defines the records of a recipe, which are the same whichever dialect it was written in."""

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple, Never

from cloche_runner.shared.plan import StepKind

EMPTY: Mapping[str, Never] = MappingProxyType({})
REQUIRED_FIELD: Mapping[StepKind, str] = {"bash": "command", "agent": "prompt", "recipe": "recipe"}


class Origin(NamedTuple):
    """Records where a recipe or step was written."""

    source: str = ""
    line: int = 1
    lines: Mapping[str, int] = EMPTY  # by field; a nested one is dotted, as in `hooks.pre_step`

    def at(self, field: str = "") -> str:
        """Returns `file:line` for a field, or for the whole if the field was not written."""
        return f"{self.source}:{self.lines.get(field, self.line)}"


class Approval(NamedTuple):
    """Describes a pause in which the operator approves or denies the rest of the run."""

    prompt: str
    timeout: int  # seconds; 0 for none
    approves: bool  # when the time is up


class Loop(NamedTuple):
    """Describes a `foreach` or `while_condition` loop of Amplifier's dialect."""

    body: "tuple[Step, ...]"
    items: str  # the name of a list; none in a while loop
    variable: str  # the name under which a round gets its item
    collect: str  # the name under which the rounds' results are kept
    at_once: int  # 0: one after another, in the loop's own context
    width: str  # a template for `parallel`, whose value `at_once` then caps
    most: int  # the most rounds that it may run
    condition: str
    break_when: str
    updates: Mapping[str, str]  # templates, by the context key that each sets after a round


class Preference(NamedTuple):
    """Names a provider that an agent step would like, and the model to ask it for."""

    provider: str
    model: str  # empty for the provider's default


class Stage(NamedTuple):
    """Identifies the stage of Amplifier's dialect that a step belongs to."""

    name: str
    position: int  # among the recipe's stages, from 0


class Step(NamedTuple):
    """Describes one step. A text field is None where it was not written."""

    id: str
    kind: StepKind
    name: str | None = None
    command: str | None = None
    agent: str | None = None
    prompt: str | None = None
    model: str | None = None
    mode: str | None = None
    recipe: str | None = None
    context: Mapping[str, object] = EMPTY
    condition: str | None = None
    output: str | None = None
    parse_json: bool = False
    parse_json_required: bool = False
    working_dir: str | None = None
    timeout: int | None = None
    continue_on_error: bool = False
    fatal: bool = True
    parallel_group: str | None = None
    when_tags: tuple[str, ...] = ()
    auto_stage: bool | None = None  # None: only if it is an agent step
    recovery_on_failure: bool = False
    idempotent: bool | None = None
    # Only Amplifier's dialect sets the next seven.
    on_error: str = "fail"
    env: Mapping[str, str] = EMPTY
    exit_code_output: str | None = None
    preferences: tuple[Preference, ...] = ()
    loop: Loop | None = None
    stage: Stage | None = None
    approval: Approval | None = None
    ignored: Mapping[str, object] = EMPTY  # fields that have no effect
    origin: Origin = Origin()

    @property
    def tolerated(self) -> bool:
        """Tells whether the run can still succeed if this step fails."""
        return self.continue_on_error or not self.fatal or self.on_error != "fail"

    @property
    def lack(self) -> str | None:
        """Says that the step is without its command, prompt or recipe. It is None for a complete step."""
        field = REQUIRED_FIELD.get(self.kind, "id")
        text = getattr(self, field) or ""
        if text.strip():
            return None
        return f"{self.kind} step '{self.id}' has no '{field}'"


class Recursion(NamedTuple):
    """Limits how deeply recipes may call each other, and how many steps may run in all."""

    max_depth: int = 6
    max_total_steps: int = 200


class Recipe(NamedTuple):
    """Describes one recipe, either as its file has it or joined to its parents."""

    name: str
    steps: tuple[Step, ...]
    description: str = ""
    author: str = ""
    version: str = "1.0.0"
    tags: tuple[str, ...] = ()
    context: Mapping[str, object] = EMPTY
    context_validation: Mapping[str, str] = EMPTY
    recursion: Recursion = Recursion()
    hooks: Mapping[str, str] = EMPTY
    extends: str | None = None
    ignored: Mapping[str, object] = EMPTY  # fields that have no effect, less those that only hold anchors
    origin: Origin = Origin()
    weight: int = 0  # about its size in memory, with aliases and parents expanded
    dialect: str = "amplihack"
    dialect_is_assumed: bool = False  # nothing shows which it is
    remarks: tuple[str, ...] = ()  # warnings that came up while it was read


def every_step(steps: Iterable[Step]) -> Iterator[Step]:
    """Yields each step in order, followed by the steps in its body if it is a loop."""
    for step in steps:
        yield step
        if step.loop:
            yield from every_step(step.loop.body)


def steps_of(recipes: Iterable[Recipe]) -> Iterator[Step]:
    """Yields every step of several recipes, with the steps in the bodies of loops."""
    for recipe in recipes:
        yield from every_step(recipe.steps)
