"""Decides whether a failed bash step is run again. Every rule must hold."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from cloche_recipe.commands.judgement import Judgement

TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504, 522, 524)  # the last two are Cloudflare's timeouts
MAX_WAIT = 900  # seconds; otherwise a server could hold for ever a run that has no timeout

_FIRST_ERROR_STATUS = 400
# A status as clients report it: after words of their own, or before its name.
_STATUS = (
    r"(?:returned error|HTTP(?:/[\d.]+)?(?: error| status)?|status(?: code)?|ERROR|code E|too many|, got)"
    r"[: ]*(?P<after_words>[45]\d\d)\b"
    r"|\b(?P<before_name>[45]\d\d) "
    r"(?:Client Error|Server Error|Internal Server Error|Not Implemented|Not Found|Forbidden)"
)
# What clients print of a fault that may pass.
_TRANSIENT_FAULT = (
    r"connection (?:refused|reset|closed|aborted|timed out)|(?:operation|request|read|i/o|handshake) time(?:d )?out"
    r"|could not resolve|temporary failure in name|failed to connect|empty reply from server|unexpected eof|early eof"
    r"|remote end hung up|transfer closed with|\b(?:ECONNRESET|ECONNREFUSED|ETIMEDOUT|EAI_AGAIN)\b"
    r"|bad gateway|service unavailable|gateway time-?out|too many requests"
)
# curl -s says nothing: cannot resolve, cannot connect, cut short, timed out, no reply, cannot send, cannot receive.
_TRANSIENT_CURL_CODES = (6, 7, 18, 28, 52, 55, 56)
_SECONDS = r"[0-9]+(?:\.[0-9]+)?"


class Failure(NamedTuple):
    """Describes how one attempt at a step failed."""

    attempt: int  # from 1
    exit_code: int
    error: str  # what it printed on standard error
    timed_out: bool


class Traffic(NamedTuple):
    """Holds what the gateway saw during one attempt. Of a tunnel it sees only that there was one."""

    used: bool = False
    write: str = ""  # a request that may have changed something
    refusal: str = ""  # why the policy refused a request
    status: int | None = None  # of the last request
    failure: str = ""  # why the last request got no answer
    permanent: bool = False  # as a bad certificate is
    wait: float = 0  # the longest Retry-After, in seconds


class Verdict(NamedTuple):
    """Says whether a step is run again, and why."""

    again: bool
    reason: str
    wait: int = 0  # the least number of seconds before the next attempt


class _Cause(NamedTuple):
    is_transient: bool
    description: str


def judge_step(judgement: Judgement, declared: bool | None, attempts: int) -> Verdict:
    """Tells whether a transient failure would have a step run again. `declared` is the step's `idempotent` field.

    These are the rules that need no run, so `cloche recipe plan` and `decide` both go by them.
    """
    if declared is False:
        return Verdict(False, "it says idempotent: false")
    # Only a script that runs unknown commands can use the network without showing it.
    may_hide_network_use = declared and not judgement.idempotent
    if not judgement.uses_network and not may_hide_network_use:
        return Verdict(False, "it shows no network use")
    if not declared and not judgement.idempotent:
        return Verdict(False, judgement.reason)
    if attempts == 1:
        return Verdict(False, "the policy allows one attempt")
    if declared:
        return Verdict(True, "it says idempotent: true")
    return Verdict(True, judgement.reason)


def decide(script: str, declared: bool | None, failure: Failure, traffic: Traffic, attempts: int) -> Verdict:
    """Decides whether to run a failed step again. It gives no reason for one that did not use the network."""
    from cloche_recipe.commands.judgement import judge_script

    judgement = judge_script(script)
    if not judgement.uses_network and not traffic.used:
        return Verdict(False, "")
    verdict = judge_step(judgement, declared, attempts)
    if not verdict.again:
        if verdict.reason == judgement.reason:  # which only names a command, so say what follows from it
            return Verdict(False, f"it may not be safe to repeat, since {judgement.reason}")
        return verdict
    if traffic.write:
        return Verdict(False, f"the gateway saw a {traffic.write}")
    if traffic.refusal:
        return Verdict(False, "the policy refused a request")
    if failure.timed_out and judgement.one_way and not declared:
        return Verdict(False, f"it timed out, and `{judgement.one_way}` may have left its work half done")
    cause = _cause(failure, traffic, uses_curl="curl" in script)
    if not cause.is_transient:
        return Verdict(False, cause.description)
    if failure.attempt >= attempts:
        return Verdict(False, f"{cause.description}, and that was attempt {failure.attempt} of {attempts}")
    return _after_waiting(cause, traffic.wait)


def _after_waiting(cause: _Cause, seconds: float) -> Verdict:
    """Allows another attempt, unless the server asked for too long a wait."""
    if seconds > MAX_WAIT:
        return Verdict(False, f"{cause.description}, and the wait that it asked for is longer than {MAX_WAIT}s")
    if wait := math.ceil(seconds):
        return Verdict(True, f"{cause.description}, and asked for a wait of {wait}s", wait)
    return Verdict(True, cause.description)


def _cause(failure: Failure, traffic: Traffic, *, uses_curl: bool) -> _Cause:
    if failure.timed_out:
        return _Cause(True, "it timed out")
    if traffic.failure:  # the step was told 502, but this is the cause
        return _Cause(not traffic.permanent, traffic.failure)
    # A status outranks other words: git follows a final 501 with "the remote end hung up".
    status = _last_printed_status(failure.error) or traffic.status
    if status and status >= _FIRST_ERROR_STATUS:
        return _Cause(status in TRANSIENT_STATUSES, f"the server answered {status}")
    if faults := re.findall(_TRANSIENT_FAULT, failure.error, re.IGNORECASE):
        return _Cause(True, faults[-1].lower())
    if uses_curl and failure.exit_code in _TRANSIENT_CURL_CODES:
        return _Cause(True, "the connection failed")
    return _Cause(False, "neither its error output nor the gateway shows a transient network fault")


def _last_printed_status(error: str) -> int | None:
    status = None
    for match in re.finditer(_STATUS, error, re.IGNORECASE):
        status = int(match["after_words"] or match["before_name"])
    return status


def retry_after(value: str, server_date: str, now: float) -> float:
    """Returns the seconds that Retry-After asks for, or 0. A date counts from the server's clock, if it gave one."""
    if re.fullmatch(_SECONDS, value):
        return float(value)
    until = _timestamp(value)
    if not until:
        return 0
    since = _timestamp(server_date) or now
    return max(until - since, 0)


def _timestamp(date: str) -> float | None:
    from datetime import UTC
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
