"""PID 1: one conversation with the host, from `setup` until the host hangs up."""

from __future__ import annotations

import os

from cloche_runner.shared import hook
from cloche_runner.shared.frames import MAX_BODY, NESTED_SOCKET
from cloche_runner.shared.values import parse_json, to_json
from cloche_runner.steps.interpreter import run_top
from cloche_runner.steps.state import NEVER, Frame, Run, top_frame
from cloche_runner.system import channel, event_loop, processes, proxy
from cloche_runner.system.files import Workspaces
from cloche_runner.system.limits import Limits
from cloche_runner.system.outside import Outside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from cloche_runner.shared.frames import Message
    from cloche_runner.shared.messages import Setup, Start
    from cloche_runner.shared.plan import Plan


def main() -> None:
    try:
        processes.become_init()
        os.umask(0o022)
        event_loop.run(_converse())
    except Exception as error:
        # The host shows the last line. Python's own exit would print warnings about unfinished work after it.
        os.write(2, f"\n{_describe_crash(error)}\n".encode(errors="replace"))
        os._exit(1)


def _describe_crash(error: Exception) -> str:
    """One line, with the place in the code unless the cause is the machine's."""
    text = " ".join(str(error).split())[:500]
    if isinstance(error, OSError):
        return text
    place, trace = "", error.__traceback__
    while trace:
        place = f"{os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno}"
        trace = trace.tb_next
    return f"{type(error).__name__}: {text} (at {place})"


async def _converse() -> None:
    prepared, ordered, stopped = event_loop.Future(), event_loop.Future(), event_loop.Future()

    def on_setup(message: Message, _body: bytes) -> None:
        prepared.set((message["setup"], Workspaces(message["setup"]["roots"])))

    channel.handlers.update(
        setup=on_setup,
        run=lambda message, body: ordered.set((message["start"], parse_json(body.decode()))),
        stop=lambda message, _body: stopped.set(message["reason"]),
    )
    collect = channel.expect("collect")
    channel.listen()
    setup, workspaces = await prepared
    channel.send("ready", sees_workspace=os.path.lexists(setup["proof_of_mount"]), **_protections())
    await event_loop.first(ordered, collect)
    if ordered.done:
        start, plan = ordered.value
        await _run(setup, start, plan, stopped)
    order = await collect
    workspaces.send_changes(order["look"], order["only"], setup["disk"])
    channel.send("collected", unreplaced=workspaces.unreplaced())
    await _answer_git(setup)


async def _answer_git(setup: Setup) -> None:
    """The files are frozen by now, so nothing that the run put in git's config can add to them."""
    environment = {b"PATH": os.fsencode(setup["fixed"]["PATH"]), b"GIT_CONFIG_NOSYSTEM": b"1"}
    while True:
        order = await channel.expect("git")
        code = -1
        if (program := processes.which("git", environment)) and os.path.isdir(order["directory"]):
            argv = [program, "-c", "safe.directory=*", "-c", "core.fsmonitor=false", *order["arguments"]]
            process = processes.Process(
                argv, environment, order["directory"], key="git", stdin=os.fsencode(order["stdin"])
            )
            code = (
                -1
                if (ended := await process.wait(event_loop.now() + order["seconds"], event_loop.Future())) is None
                else ended
            )
        channel.send("exited", code=code)


async def _run(setup: Setup, start: Start, plan: Plan, stopped: event_loop.Future) -> None:
    home = setup["fixed"]["HOME"]
    _furnish(setup)
    os.umask(setup["umask"])
    proxy.listen(setup["proxy"])
    callers: dict[str, Frame] = {}

    async def answer_hook(fd: int) -> None:
        from cloche_runner.steps import agents

        await agents.answer_hook(fd)

    async def answer_nested(fd: int) -> None:
        from cloche_runner.steps import nested

        await nested.serve(fd, setup, callers)

    event_loop.serve(hook.SOCKET, answer_hook)
    event_loop.serve(NESTED_SOCKET, answer_nested)
    roots = [root["path"] for root in setup["roots"]]
    outside = Outside(roots, home)
    limits = Limits(roots, setup["disk"], ["/tmp", "/var/tmp", "/dev/shm", home])
    event_loop.start(limits.watch())
    run = Run(plan, start, limits, stopped, has_gateway=bool(setup["proxy"]), callers=callers)
    frame = top_frame(run, setup, setup["directory"], NEVER, "")
    frame.deadline = frame.deadline_for(start["timeout"], "the run")
    success, error = await run_top(frame)
    if run.gate:
        channel.send("paused", **run.gate)
    await processes.end_all(min(setup["grace"], 1) if stopped.done else setup["grace"])
    if (cause := limits.hit_since(limits.reported)) and success:  # by a background job or a hook, after the last step
        success, error = False, cause
    final = to_json(frame.context.values).encode(errors="replace") if start["want_context"] else b""
    if len(final) > MAX_BODY:
        final, success, error = b"", False, error or f"the final context is over {MAX_BODY >> 20} MiB; keep less in it"
    channel.send("finished", final, success=success, error=error, outside=outside.written())


def _furnish(setup: Setup) -> None:
    fixed = setup["fixed"]
    os.makedirs(fixed["TMPDIR"], exist_ok=True)
    os.makedirs(fixed["AMPLIHACK_WORKFLOW_ARTIFACT_DIR"], exist_ok=True)
    for path, text in setup["files"].items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", errors="surrogateescape") as file:
            file.write(text)
        os.chmod(path, 0o755 if text.startswith("#!") else 0o644)
    for name, target in setup["programs"].items():
        os.symlink(target, os.path.join(fixed["PATH"].partition(":")[0], name))


def _protections() -> Message:
    with open("/proc/self/status") as file:
        status = dict(line.partition(":")[::2] for line in file)
    with open("/proc/net/dev") as file:
        interfaces = [line.partition(":")[0].strip() for line in file if ":" in line]
    with open("/proc/self/mountinfo", errors="replace") as file:  # gVisor's statvfs does not tell
        root_options = [fields[5] for fields in map(str.split, file) if fields[4] == "/"]
    return {
        "capabilities": int(status["CapEff"], 16) | int(status["CapBnd"], 16),
        "sealed": processes.is_sealed(),
        "no_new_privileges": processes.has_no_new_privileges(),
        "seccomp": status.get("Seccomp", "").strip() == "2",
        "interfaces": [name for name in interfaces if _is_up(name)],
        "read_only_root": root_options[-1].startswith("ro"),
    }


def _is_up(interface: str) -> bool:
    """Some kernels give every namespace idle tunnel devices, which nothing without capabilities can raise."""
    try:
        with open(f"/sys/class/net/{interface}/flags") as file:
            return bool(int(file.read(), 16) & 1)
    except OSError:
        return True
