"""Whether a failed bash step is run again. Every rule must hold."""

import re
from typing import NamedTuple

_STATUS = r"(?:returned error|HTTP(?:/[\d.]+)?(?: error| status)?|status(?: code)?|ERROR|code E)[: ]*([45]\d\d)\b"
_TROUBLE = (
    r"connection (?:refused|reset|closed|aborted|timed out)|(?:operation|request|read|i/o|handshake) time(?:d )?out"
    r"|could not resolve|temporary failure in name|failed to connect|empty reply from server|unexpected eof|early eof"
    r"|remote end hung up|transfer closed with|\b(?:ECONNRESET|ECONNREFUSED|ETIMEDOUT|EAI_AGAIN)\b"
    r"|bad gateway|service unavailable|gateway time-?out|too many requests|too many 5\d\d error"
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


def _status_cause(status: int) -> tuple[bool, str]:
    return status in (408, 429) or status >= 500, f"the server answered {status}"


def _cause(failure: Failure, traffic: Traffic, *, uses_curl: bool) -> tuple[bool, str]:
    """Whether the failure was transient, and what it was."""
    if failure.timed_out:
        return True, "it timed out"
    if traffic.failure:  # the step was told 502, but this is the cause
        return not traffic.permanent, traffic.failure
    if signs := list(re.finditer(f"{_STATUS}|{_TROUBLE}", failure.error, re.IGNORECASE)):
        return _status_cause(int(signs[-1][1])) if signs[-1][1] else (True, signs[-1][0].lower())
    if traffic.status and traffic.status >= 400:
        return _status_cause(traffic.status)
    if uses_curl and failure.exit_code in _CURL_TROUBLE:
        return True, "the connection failed"
    return False, "neither its error output nor the gateway shows a transient network fault"


def decide(script: str, declared: bool | None, failure: Failure, traffic: Traffic, attempts: int) -> tuple[bool, str]:
    """Whether to run it again, and why. There is no reason to give for a step that does not use the network."""
    from cloche_recipe.commands import read_script

    reading = read_script(script)
    if not (reading.uses_network or traffic.used):
        return False, ""
    transient, cause = _cause(failure, traffic, uses_curl="curl" in script)
    objections = (
        declared is False and "it says idempotent: false",
        declared is None and not reading.idempotent and f"it may not be safe to repeat, since {reading.reason}",
        traffic.write and f"the gateway saw a {traffic.write}",
        traffic.refusal and "the policy refused a request",
        not transient and cause,
        failure.attempt >= attempts and f"{cause}, and that was attempt {failure.attempt} of {attempts}",
    )
    objection = next(filter(None, objections), "")
    return not objection, str(objection or cause)
