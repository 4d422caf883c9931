"""The runner is PID 1 in the sandbox, where it runs a plan and reports to the host.

`main` holds the conversation with the host. `steps` runs the plan, `system` deals with the kernel and the channel,
and `shared` is all that the host may import.

Every run pays for the runner's start-up, so it imports no `typing`, `dataclasses`, `logging` or `asyncio`. That is why
records are small plain classes, why types are imported under a local `TYPE_CHECKING = False`, which mypy takes for
true, and why a module that few runs need is imported where it is used.
"""
