import pytest

from cloche_policy.retry import Failure, Traffic, decide, retry_after

GET = "curl -fsS https://a.test"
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
]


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
