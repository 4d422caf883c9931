"""Whether a failed bash step is run again. Every rule must hold."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from cloche_recipe.commands.judgement import Judgement

TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 522, 524)  # the last two are Cloudflare's timeouts
MAX_WAIT = 900  # seconds; otherwise a server could hold for ever a run that has no timeout

# A status as clients report it: after words of their own, or before its name.
_STATUS = (
    r"(?:returned error|HTTP(?:/[\d.]+)?(?: error| status)?|status(?: code)?|ERROR|code E|too many|, got)"
    r"[: ]*([45]\d\d)\b"
    r"|\b([45]\d\d) (?:Client Error|Server Error|Internal Server Error|Not Implemented|Not Found|Forbidden)"
)
_TROUBLE = (
    r"connection (?:refused|reset|closed|aborted|timed out)|(?:operation|request|read|i/o|handshake) time(?:d )?out"
    r"|could not resolve|temporary failure in name|failed to connect|empty reply from server|unexpected eof|early eof"
    r"|remote end hung up|transfer closed with|\b(?:ECONNRESET|ECONNREFUSED|ETIMEDOUT|EAI_AGAIN)\b"
    r"|bad gateway|service unavailable|gateway time-?out|too many requests"
)
# curl -s says nothing: cannot resolve, cannot connect, cut short, timed out, no reply, cannot send, cannot receive.
_CURL_TROUBLE = (6, 7, 18, 28, 52, 55, 56)


class Failure(NamedTuple):
    attempt: int
    exit_code: int
    error: str
    timed_out: bool


class Traffic(NamedTuple):
    """What the gateway saw during one attempt. Of a tunnel it sees only that there was one."""

    used: bool = False
    write: str = ""
    refusal: str = ""
    status: int | None = None  # of the last request
    failure: str = ""  # why the last request got no answer
    permanent: bool = False  # as a bad certificate is
    wait: float = 0  # the longest Retry-After, in seconds


class Verdict(NamedTuple):
    again: bool
    reason: str
    wait: int = 0  # the least number of seconds before the next attempt


def judge_step(reading: Judgement, declared: bool | None, attempts: int) -> Verdict:
    """The rules that need no run, for `plan` and `decide` alike: would a transient failure have the step run again?"""
    if declared is False:
        return Verdict(False, "it says idempotent: false")
    # Only a script that runs unknown commands can use the network without showing it.
    if not reading.uses_network and (reading.idempotent or not declared):
        return Verdict(False, "it shows no network use")
    if not declared and not reading.idempotent:
        return Verdict(False, reading.reason)
    if attempts == 1:
        return Verdict(False, "the policy allows one attempt")
    return Verdict(True, "it says idempotent: true" if declared else reading.reason)


def decide(script: str, declared: bool | None, failure: Failure, traffic: Traffic, attempts: int) -> Verdict:
    """Whether to run a failed step again, and why. There is no reason to give for one that did not use the network."""
    from cloche_recipe.commands.judgement import judge_script

    reading = judge_script(script)
    if not (reading.uses_network or traffic.used):
        return Verdict(False, "")
    if not (verdict := judge_step(reading, declared, attempts)).again:
        is_about_script = verdict.reason == reading.reason
        return Verdict(False, f"it may not be safe to repeat, since {reading.reason}") if is_about_script else verdict
    if traffic.write:
        return Verdict(False, f"the gateway saw a {traffic.write}")
    if traffic.refusal:
        return Verdict(False, "the policy refused a request")
    if failure.timed_out and reading.one_way and not declared:
        return Verdict(False, f"it timed out, and `{reading.one_way}` may have left its work half done")
    transient, cause = _cause(failure, traffic, uses_curl="curl" in script)
    if not transient:
        return Verdict(False, cause)
    if failure.attempt >= attempts:
        return Verdict(False, f"{cause}, and that was attempt {failure.attempt} of {attempts}")
    if traffic.wait > MAX_WAIT:
        return Verdict(False, f"{cause}, and the wait that it asked for is longer than {MAX_WAIT}s")
    if wait := math.ceil(traffic.wait):
        return Verdict(True, f"{cause}, and asked for a wait of {wait}s", wait)
    return Verdict(True, cause)


def _cause(failure: Failure, traffic: Traffic, *, uses_curl: bool) -> tuple[bool, str]:
    """Whether the failure was transient, and what it was."""
    if failure.timed_out:
        return True, "it timed out"
    if traffic.failure:  # the step was told 502, but this is the cause
        return not traffic.permanent, traffic.failure
    # A status outranks other words: git follows a final 501 with "the remote end hung up".
    printed = [int(match[1] or match[2]) for match in re.finditer(_STATUS, failure.error, re.IGNORECASE)]
    status = printed[-1] if printed else traffic.status
    if status and status >= 400:
        return status in TRANSIENT_STATUSES, f"the server answered {status}"
    if troubles := re.findall(_TROUBLE, failure.error, re.IGNORECASE):
        return True, troubles[-1].lower()
    if uses_curl and failure.exit_code in _CURL_TROUBLE:
        return True, "the connection failed"
    return False, "neither its error output nor the gateway shows a transient network fault"


def retry_after(value: str, server_date: str, now: float) -> float:
    """The seconds that Retry-After asks for, or 0. A date counts from the server's clock, if it gave one."""
    if re.fullmatch(r"[0-9]+(?:\.[0-9]+)?", value):
        return float(value)
    until = _timestamp(value)
    return max(until - (_timestamp(server_date) or now), 0) if until else 0


def _timestamp(date: str) -> float | None:
    from datetime import UTC
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
