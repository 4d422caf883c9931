"""Waits between attempts. It is imported only for a step that is run again, since tenacity takes 24 ms to load."""

from __future__ import annotations

from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_exponential, wait_random

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from cloche_runner.shared.messages import RetryVerdict


async def repeat(
    first: RetryVerdict,
    attempt: Callable[[], Awaitable[RetryVerdict | None]],
    wait: Callable[[float, RetryVerdict], Awaitable[None]],
) -> None:
    """Waits and makes another attempt, until `attempt` returns no verdict.

    `first` is the host's verdict on the attempt that has been made.
    """
    verdicts: list[RetryVerdict] = []

    async def needs_another() -> bool:
        # tenacity begins with an attempt, and the one that has been made stands in for that.
        verdict = await attempt() if verdicts else first
        if verdict is None:
            return False
        verdicts.append(verdict)
        return True

    def delay(state: RetryCallState) -> float:
        ceiling = wait_exponential(multiplier=first["initial_delay"], max=first["max_delay"])(state)
        jittered = wait_random(ceiling / 2, ceiling)(state)
        return max(jittered, float(verdicts[-1]["wait"]))

    retrying = AsyncRetrying(retry=retry_if_result(bool), wait=delay, sleep=lambda seconds: wait(seconds, verdicts[-1]))
    await retrying(needs_another)
