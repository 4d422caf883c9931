"""What the host and the runner say to each other. Each message travels as one frame.

host:   setup, ([entry, data]*, settle)*, run, answer*, stop?, collect, git*
runner: ready, (started, log, ended, note, a question, a connection)*, finished,
        [entry, data]*, collected, (log*, exited)*
"""

from typing import Any, Literal, NotRequired, TypedDict

from cloche_runner.shared.plan import StepKind

Status = Literal["completed", "failed", "skipped", "paused"]


class Root(TypedDict):
    """A directory whose changes come back."""

    path: str
    copied: bool  # filled from the channel, and so compared with what arrived; else an overlay


class Setup(TypedDict):
    roots: list[Root]
    directory: str
    witness: str  # a path that is there only if the engine mounted the right tree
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


class Replayed(TypedDict):
    """A step that an earlier run finished."""

    status: Status
    output: str
    error: str
    whole: bool  # false for a sub-recipe that is entered again, to replay its steps
    details: dict[str, Any]


class Start(TypedDict):
    """Travels beside the plan in `run`."""

    timeout: int | None
    replay: dict[str, Replayed]  # by step key
    began: str
    want_context: bool
    shell: bool  # open a shell in place of the first step that would run


class Ready(TypedDict):
    """The protections in force, as seen from inside."""

    kind: str
    capabilities: int
    sealed: bool  # other processes cannot open the runner's channel or memory
    no_new_privileges: bool
    seccomp: bool
    interfaces: list[str]
    read_only_root: bool
    sees_workspace: bool


class Started(TypedDict):
    """A step was reached. Its `key` is its position at each depth, such as `2.0.5`."""

    kind: str
    key: str
    recipe: str
    id: str
    name: str
    phase: StepKind
    index: int
    total: int
    child: str
    runs: bool  # false when it is about to be skipped or replayed


class Ended(TypedDict):
    """The body is the step's output."""

    kind: str
    key: str
    status: Status
    error: str
    duration: float
    exit_code: NotRequired[int]
    pid: NotRequired[int]
    attempts: NotRequired[int]
    tolerated: NotRequired[bool]
    degraded: NotRequired[bool]
    output_truncated: NotRequired[bool]
    replayed: NotRequired[bool]
    recovered: NotRequired[bool]
    usage: NotRequired[dict[str, float]]


class Log(TypedDict):
    """The body is what the step printed."""

    kind: str
    key: str
    stream: Literal["stdout", "stderr"]


class Note(TypedDict):
    kind: str
    text: str
    detail: bool  # shown only on request


class Question(TypedDict):
    """It waits for an `answer` with the same `id`."""

    kind: str
    id: int


class Begin(Question):
    """An attempt at a step is about to start."""

    key: str


class MayRetry(Begin):
    """The body is the step's script."""

    attempt: int
    exit_code: int
    error: str
    timed_out: bool
    idempotent: NotRequired[bool]


class AgentCall(Begin):
    mode: str
    no_tools: bool


class ToolCall(Question):
    token: str
    tool: str
    call: str
    input: str


class Shell(Question):
    step: str


class Choose(Question):
    """A recipe step's template has been filled, and names this sub-recipe."""

    caller: str
    reference: str


class Connection(TypedDict):
    """To the proxy port, when it is relayed."""

    kind: str
    stream: int


class Credit(Connection):
    size: int


class NestedResult(Question):
    """The body is its final context."""

    prefix: str
    name: str
    format: str
    success: bool


class Paused(TypedDict):
    kind: str
    key: str
    stage: str
    prompt: str
    timeout: int
    approves: bool


class Finished(TypedDict):
    """The body is the final context as JSON, when it was asked for."""

    kind: str
    success: bool
    error: str
    outside: NotRequired[list[str]]  # what steps wrote that is in no workspace, and so is not kept


class Entry(TypedDict):
    """One path below a root. A file's content is the body, then `data` frames while `more` is true."""

    kind: str
    root: int
    path: str
    type: Literal["file", "dir", "link", "gone", "special", "omitted"]
    mode: int
    target: NotRequired[str]
    mtime: NotRequired[int]
    whole: NotRequired[bool]  # a directory all of whose content follows; anything else that was in it is gone
    more: NotRequired[bool]


class Data(TypedDict):
    kind: str
    more: bool
    hole: NotRequired[int]  # in place of a body: so many zeros that take no space


class Collected(TypedDict):
    kind: str
    unreplaced: NotRequired[list[str]]  # see `Workspaces.unreplaced`


class Bare(TypedDict):
    kind: str


class Exited(TypedDict):
    kind: str
    code: int


FROM_RUNNER: dict[str, type] = {
    "ready": Ready,
    "started": Started,
    "ended": Ended,
    "log": Log,
    "note": Note,
    "begin": Begin,
    "may_retry": MayRetry,
    "agent": AgentCall,
    "agent_done": Begin,
    "tool": ToolCall,
    "shell": Shell,
    "compile": Question,
    "choose": Choose,
    "nested_result": NestedResult,
    "paused": Paused,
    "typing": Bare,
    "refused": Bare,
    **dict.fromkeys(("open", "relay", "close"), Connection),
    "credit": Credit,
    "finished": Finished,
    "entry": Entry,
    "data": Data,
    "collected": Collected,
    "exited": Exited,
}
