"""What the host says to the runner. Each message travels as one frame.

The runner's own messages are untrusted, so the host declares and checks them, in `cloche_sandbox.channel.messages`.

host:   setup, ([entry, data]*, filled)*, run, answer*, stop?, collect, git*
runner: ready, (started, log, ended, note, a question, a connection)*, finished,
        [entry, data]*, collected, (log*, exited)*
"""

from typing import Literal, NotRequired, TypedDict

from cloche_runner.shared.plan import PlanRecipe

StepStatus = Literal["completed", "failed", "skipped", "paused"]


class Root(TypedDict):
    """A directory whose changes come back."""

    path: str
    copied: bool  # filled from the channel, and so compared with what arrived; else an overlay


class Setup(TypedDict):
    roots: list[Root]
    directory: str
    proof_of_mount: str  # a path that is there only if the engine mounted the right tree
    programs: dict[str, str]  # links to make in the first folder of PATH
    files: dict[str, str]  # to write, by path
    has_agent: bool
    proxy: str  # see `proxy.listen`
    environment: dict[str, str]  # context may replace these
    fixed: dict[str, str]  # context never replaces these
    environment_budget: int | None
    disk: int
    umask: int
    grace: float


class ReplayedDetails(TypedDict, total=False):
    usage: dict[str, float]
    exit_code: int
    recovered: bool


class Replayed(TypedDict):
    """A step that an earlier run finished."""

    status: StepStatus
    output: str
    error: str
    whole: bool  # false for a sub-recipe that is entered again, to replay its steps
    details: ReplayedDetails


class Start(TypedDict):
    """Travels beside the plan in `run`."""

    timeout: int | None
    replay: dict[str, Replayed]  # by step key
    began: str
    want_context: bool
    shell: bool  # open a shell in place of the first step that would run


class Refusal(TypedDict):
    """Answers `agent`, if the step may not start one."""

    refusal: str


class AgentGranted(TypedDict):
    """Answers `agent`."""

    cli: str
    url: str  # of the gateway, without /v1
    token: str  # stands in for the key while this step runs
    key_variable: str
    model: str
    has_mode: bool
    no_tools: bool
    guidance: str


class AgentDone(TypedDict):
    """Answers `agent_done`."""

    limit: str  # the limit on model requests that was reached, if one was


class ToolRuling(TypedDict):
    """Answers `tool`."""

    reason: str  # why the call is refused; empty if it is allowed


class RetryVerdict(TypedDict):
    """Answers `may_retry`."""

    again: bool
    reason: str
    wait: int  # the least number of seconds before the next attempt
    initial_delay: float
    max_delay: float


class Chosen(TypedDict):
    """Answers `choose`, with what the runner adds to its plan."""

    child: str
    recipes: dict[str, PlanRecipe]
    definitions: dict[str, str]
    warnings: list[str]


class Defect(TypedDict):
    """Answers `choose`, if the step must fail."""

    defect: str


class FilesWanted(TypedDict):
    """Answers `compile`: ask again, with these files."""

    wanted: list[str]


class NestedPlan(TypedDict):
    """Answers `compile`, if there is something to run."""

    plan: str  # as JSON
    directory: str
    format: str


class Exit(TypedDict):
    """Answers `compile` or `nested_result`, with how the step's `recipe-runner-rs` ends."""

    code: int
    stdout: NotRequired[str]
    stderr: NotRequired[str]


class Terminal(TypedDict):
    """Answers `shell`, if a person is at the keys."""

    term: str
    rows: int
    columns: int


class ShellScript(TypedDict):
    """Answers `shell`, if its input is piped."""

    script: str


Answer = (
    Refusal
    | AgentGranted
    | AgentDone
    | ToolRuling
    | RetryVerdict
    | Chosen
    | Defect
    | FilesWanted
    | NestedPlan
    | Exit
    | Terminal
    | ShellScript
)
