"""Waits between attempts. It is imported only for a step that is run again, since tenacity takes 24 ms to load."""

from __future__ import annotations

from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_exponential, wait_random

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from cloche_runner.shared.frames import Message


async def repeat(
    first: Message, attempt: Callable[[], Awaitable[Message]], pause: Callable[[float, Message], Awaitable[None]]
) -> None:
    """`first` is the host's verdict on the attempt that has been made; `attempt` makes another and returns its."""
    verdicts: list[Message] = []

    async def next_verdict() -> Message:
        verdicts.append(await attempt() if verdicts else first)
        return verdicts[-1]

    def delay(state: RetryCallState) -> float:
        ceiling = wait_exponential(multiplier=first["initial_delay"], max=first["max_delay"])(state)
        return max(wait_random(ceiling / 2, ceiling)(state), float(verdicts[-1]["wait"]))

    again = retry_if_result(lambda verdict: bool(verdict.get("again")))
    await AsyncRetrying(retry=again, wait=delay, sleep=lambda seconds: pause(seconds, verdicts[-1]))(next_verdict)
