"""A recipe, whichever dialect it was written in."""

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from cloche_runner.shared.plan import StepKind

NOTHING: Mapping[str, Any] = MappingProxyType({})
REQUIRED_FIELD: Mapping[StepKind, str] = {"bash": "command", "agent": "prompt", "recipe": "recipe"}


class Origin(NamedTuple):
    """Where a recipe or step was written."""

    source: str = ""
    line: int = 1
    lines: Mapping[str, int] = NOTHING  # by field; a nested one is dotted, as in `hooks.pre_step`

    def at(self, field: str = "") -> str:
        return f"{self.source}:{self.lines.get(field, self.line)}"


class Approval(NamedTuple):
    prompt: str
    timeout: int  # seconds; 0 for none
    approves: bool  # when the time is up


class Loop(NamedTuple):
    body: "tuple[Step, ...]"
    items: str  # the name of a list; none in a while loop
    variable: str
    collect: str
    at_once: int  # 0: one after another, in the loop's own context
    width: str  # a template for `parallel`, whose value `at_once` then caps
    most: int
    condition: str
    break_when: str
    updates: Mapping[str, str]


class Step(NamedTuple):
    id: str
    kind: StepKind
    name: str | None = None
    command: str | None = None
    agent: str | None = None
    prompt: str | None = None
    model: str | None = None
    mode: str | None = None
    recipe: str | None = None
    context: Mapping[str, Any] = NOTHING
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
    env: Mapping[str, str] = NOTHING
    exit_code_output: str | None = None
    preferences: tuple[tuple[str, str], ...] = ()  # provider and model
    loop: Loop | None = None
    stage: tuple[str, int] | None = None
    approval: Approval | None = None
    ignored: Mapping[str, Any] = NOTHING  # fields that have no effect
    origin: Origin = Origin()

    @property
    def tolerated(self) -> bool:
        return self.continue_on_error or not self.fatal or self.on_error != "fail"

    @property
    def lack(self) -> str | None:
        """What to say of a step that is without its command, prompt or recipe."""
        field = REQUIRED_FIELD.get(self.kind, "id")
        return None if (getattr(self, field) or "").strip() else f"{self.kind} step '{self.id}' has no '{field}'"


class Recursion(NamedTuple):
    max_depth: int = 6
    max_total_steps: int = 200


class Recipe(NamedTuple):
    name: str
    steps: tuple[Step, ...]
    description: str = ""
    author: str = ""
    version: str = "1.0.0"
    tags: tuple[str, ...] = ()
    context: Mapping[str, Any] = NOTHING
    context_validation: Mapping[str, str] = NOTHING
    recursion: Recursion = Recursion()
    hooks: Mapping[str, str] = NOTHING
    extends: str | None = None
    ignored: Mapping[str, Any] = NOTHING  # fields that have no effect, less those that only hold anchors
    origin: Origin = Origin()
    weight: int = 0  # about its size in memory, with aliases and parents expanded
    dialect: str = "amplihack"
    dialect_is_assumed: bool = False  # nothing shows which it is
    remarks: tuple[str, ...] = ()  # warnings that its front end gave


def every_step(steps: Iterable[Step]) -> Iterator[Step]:
    """With the bodies of loops."""
    for step in steps:
        yield step
        yield from every_step(step.loop.body if step.loop else ())
