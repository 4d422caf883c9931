import time

import pytest

from cloche_policy.retry import Failure, Traffic, Verdict, decide, judge_step, retry_after
from cloche_recipe.commands.judgement import judge_script

GET = "curl -fsS https://a.test"
CLONE = "git clone https://a.test/r"
NO_FAULT = Verdict(False, "neither its error output nor the gateway shows a transient network fault")
MESSAGES = [
    "curl: (22) The requested URL returned error: N",
    "error: RPC failed; HTTP N curl 22\nfatal: the remote end hung up unexpectedly",
    "ERROR N: Something.",
    "wget: server returned error: HTTP/1.1 N Something",
    "npm error code EN",
    "Max retries exceeded (Caused by ResponseError('too many N error responses'))",
    "requests.exceptions.HTTPError: N Server Error: Something for url: https://a.test",
    "failed to get successful HTTP response from `https://a.test`, got N",
    "non-200 OK status code: N Something",
    "fatal: returned error: N",
    "http error N",
    "server replied http N",
    "status: N",
]


def verdict(script=GET, *, declared=None, attempt=1, code=1, error="", timed_out=False, attempts=3, **traffic):
    return decide(script, declared, Failure(attempt, code, error, timed_out), Traffic(**traffic), attempts)


@pytest.mark.parametrize(
    ("script", "declared", "attempts", "expected"),
    [
        (GET, None, 2, Verdict(True, "every command only reads")),
        (GET, None, 1, Verdict(False, "the policy allows one attempt")),
        (GET, False, 2, Verdict(False, "it says idempotent: false")),
        ("git push", None, 2, Verdict(False, "`git push` writes to the remote")),
        ("git push", True, 2, Verdict(True, "it says idempotent: true")),
        ("sh fetch", True, 2, Verdict(True, "it says idempotent: true")),
        ("sh fetch", None, 2, Verdict(False, "it shows no network use")),
        ("ls", True, 2, Verdict(False, "it shows no network use")),
    ],
)
def test_the_rules_that_need_no_run(script, declared, attempts, expected):
    assert judge_step(judge_script(script), declared, attempts) == expected


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ({"script": "ls"}, ""),
        ({"script": "ls", "used": True}, "it shows no network use"),
        ({"script": "git push"}, "it may not be safe to repeat, since `git push` writes to the remote"),
        ({"declared": False}, "it says idempotent: false"),
        ({"attempts": 1}, "the policy allows one attempt"),
        ({"write": "POST"}, "the gateway saw a POST"),
        ({"refusal": "not allowed"}, "the policy refused a request"),
        ({"script": CLONE, "timed_out": True}, "it timed out, and `git clone` may have left its work half done"),
        ({"failure": "a bad certificate", "permanent": True}, "a bad certificate"),
        ({"status": 400}, "the server answered 400"),
        ({"attempt": 3}, "connection reset, and that was attempt 3 of 3"),
        ({"wait": 900.5}, "connection reset, and the wait that it asked for is longer than 900s"),
    ],
)
def test_each_rule_alone_stops_a_retry(case, reason):
    assert verdict(error="Connection reset", **case) == Verdict(False, reason)


@pytest.mark.parametrize(
    ("case", "reason", "wait"),
    [
        ({}, "connection reset", 0),
        ({"attempt": 2}, "connection reset", 0),
        ({"status": 399}, "connection reset", 0),
        ({"script": CLONE}, "connection reset", 0),
        ({"script": "sh fetch", "declared": True, "used": True}, "connection reset", 0),
        ({"timed_out": True}, "it timed out", 0),
        ({"script": CLONE, "declared": True, "timed_out": True}, "it timed out", 0),
        ({"failure": "no route", "status": 404}, "no route", 0),
        ({"wait": 1.2}, "connection reset, and asked for a wait of 2s", 2),
        ({"wait": 900}, "connection reset, and asked for a wait of 900s", 900),
    ],
)
def test_a_retry_says_its_cause_and_its_wait(case, reason, wait):
    assert verdict(error="Connection reset", **case) == Verdict(True, reason, wait)


@pytest.mark.parametrize(
    "fault",
    [
        *(f"Connection {end}" for end in ("refused", "reset", "closed", "aborted", "timed out")),
        *(f"{start} timed out" for start in ("Operation", "request", "Read", "handshake")),
        *("i/o timeout", "Could not resolve", "Temporary failure in name", "Failed to connect"),
        *("Empty reply from server", "unexpected EOF", "early EOF", "remote end hung up", "transfer closed with"),
        *("ECONNRESET", "ECONNREFUSED", "ETIMEDOUT", "EAI_AGAIN"),
        *("Bad Gateway", "Service Unavailable", "Gateway Time-out", "Gateway Timeout", "Too Many Requests"),
    ],
)
def test_the_last_transient_fault_in_the_error_output_is_the_cause(fault):
    assert verdict(error=f"early EOF\nbad gateway\nfatal: {fault} (more)") == Verdict(True, fault.lower())


@pytest.mark.parametrize(
    "name", ["Client Error", "Server Error", "Internal Server Error", "Not Implemented", "Not Found", "Forbidden"]
)
def test_the_last_printed_status_outranks_the_gateways(name):
    assert verdict(error=f"HTTP 503\n404 {name}", status=502) == Verdict(False, "the server answered 404")


def test_a_silent_curl_is_judged_by_its_exit_code():
    assert [code for code in range(1, 100) if verdict(code=code).again] == [6, 7, 18, 28, 52, 55, 56]
    assert verdict(code=7) == Verdict(True, "the connection failed")
    assert verdict(code=22) == NO_FAULT
    assert verdict("wget -O f https://a.test", code=7) == NO_FAULT


@pytest.mark.parametrize("message", MESSAGES)
def test_only_transient_statuses_are_retried(message):
    def retried(status):
        return decide(GET, None, Failure(1, 1, message.replace("N", str(status)), False), Traffic(), 3).again

    assert [status for status in range(400, 600) if retried(status)] == [408, 429, 500, 502, 503, 504, 522, 524]


def test_the_status_that_the_gateway_saw_outranks_loose_words():
    assert not decide(GET, None, Failure(1, 1, "early EOF", False), Traffic(True, status=501), 3).again
    assert decide(GET, None, Failure(1, 1, "early EOF", False), Traffic(True, status=200), 3).again


def test_a_clone_that_was_cut_short_is_not_repeated():
    timed_out = Failure(1, 124, "", True)
    assert decide(GET, None, timed_out, Traffic(), 3).again
    assert not decide("git clone https://a.test/r", None, timed_out, Traffic(), 3).again
    assert decide("rm -rf r; git clone https://a.test/r", None, timed_out, Traffic(), 3).again


def test_a_neighbours_traffic_does_not_repeat_a_local_step():
    assert not decide("cat absent", None, Failure(1, 1, "", False), Traffic(True, status=503), 3).again


@pytest.mark.parametrize(
    ("value", "server_date", "seconds"),
    [
        ("60", "", 60),
        ("1.5", "", 1.5),
        ("Thu, 01 Jan 1970 01:03:00 +0100", "", 80),
        ("Thu, 01 Jan 1970 00:03:00 GMT", "", 80),
        ("Thursday, 01-Jan-70 00:03:00 GMT", "nonsense", 80),
        ("Thu Jan  1 00:03:00 1970", "", 80),
        ("Sun, 06 Nov 1994 08:50:37 GMT", "Sun, 06 Nov 1994 08:49:37 GMT", 60),
        ("Thu, 01 Jan 1970 00:00:01 GMT", "", 0),
        *((value, "", 0) for value in ("", "-5", "soon", "nan", "²", "Sun, 99 Nov 99999999999999999999 08:50:37 GMT")),
    ],
)
def test_retry_after(value, server_date, seconds):
    assert retry_after(value, server_date, now=100) == seconds


def test_a_date_with_no_zone_is_in_utc_wherever_this_machine_is(monkeypatch):
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "EST5")
            time.tzset()
            assert retry_after("Thu Jan  1 00:03:00 1970", "", now=100) == 80
    finally:
        time.tzset()
