"""A plan is all that the runner is told about a recipe, as plain JSON data.

A *template* is text with `{{name}}` placeholders, which `values.render` fills.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

StepKind = Literal["bash", "agent", "recipe", "loop", "approval"]


class Slot(TypedDict):
    """A slot is one value that a script reads from the shell variable `values.slot_name(index)`."""

    template: str
    integer: bool  # bash would evaluate it as arithmetic, so only an integer or nothing may pass
    splits: NotRequired[bool]  # it stands bare in Amplifier's dialect; see `steps.words`


class Script(TypedDict):
    """In this shell text, each placeholder has become a variable reference, quoted to suit its position."""

    text: str
    slots: list[Slot]


class PlanLoop(TypedDict):
    """A `foreach` or `while` loop runs its body once for each round."""

    body: "list[PlanStep]"
    items: str  # the name of a list; none in a while loop
    variable: str  # the name that holds a round's item
    collect: str  # the name that gets the list of the rounds' values, if any
    at_once: int  # how many rounds run in parallel; 0 for one after another
    width: str  # template; if there is one, `at_once` is the most that it may ask for
    most: int  # rounds
    condition: str
    break_when: str
    updates: dict[str, str]  # templates


class Gate(TypedDict):
    """A gate pauses the run until someone approves."""

    prompt: str  # template
    timeout: int
    approves: bool  # once the time is up


class PlanStep(TypedDict, total=False):
    """This is one step of a recipe. Fields at their default (absent, false, empty) are left out."""

    id: Required[str]
    kind: Required[StepKind]
    name: str
    defect: str  # why the step cannot run; it fails with this when reached
    filtered: bool  # dropped by the tag filter
    condition: str
    script: Script
    idempotent: bool  # absent: judged from the script, if it fails
    agent: str
    prompt: str  # template
    model: str
    models: dict[str, str]  # by CLI, over `model`
    mode: str
    recipe: str  # as the step wrote it
    child: str  # key in Plan.recipes
    chosen_from: str  # in place of `child` when `recipe` is a template: the file that holds the step
    context: dict[str, Any]  # overrides for the child, as `values.packed` has them; strings are templates
    output: str
    parse_json: bool
    parse_json_required: bool
    working_dir: str  # template
    timeout: int  # seconds, with the policy's rules applied
    tolerated: bool
    group: str
    auto_stage: bool
    recover: bool
    env: dict[str, str]  # templates
    exit_code_output: str
    skips_rest: bool  # a failure ends its recipe or stage, with success
    stage: tuple[str, int]  # its name and its index
    loop: PlanLoop
    gate: Gate


class PlanRecipe(TypedDict):
    """This is one recipe, with `extends` expanded."""

    name: str
    defaults: dict[str, Any]  # as `values.packed` has them
    rules: dict[str, str]  # context_validation
    hooks: dict[str, Script]  # pre_step, post_step, on_error
    steps: list[PlanStep]
    about: NotRequired[dict[str, str]]  # only in Amplifier's dialect, whose steps can read it
    is_round: NotRequired[bool]  # the runner made it from the body of a loop


class Denylist(TypedDict):
    """Context never sets these upper-case names in a step's environment."""

    names: list[str]
    prefixes: list[str]


class Plan(TypedDict):
    """A plan holds the recipe to run, and each one that it is known to call."""

    recipes: dict[str, PlanRecipe]
    top: str  # key in recipes
    given: dict[str, str]  # text laid over the top recipe's defaults, typed by `values.from_text`
    definitions: dict[str, str]  # of the agents that were found
    max_depth: int
    max_total_steps: int
    denylist: Denylist
