"""Tests what the gateway takes for a read, and what it keeps of the traffic for retries and the closing lines."""

from unittest.mock import Mock

import h11
import pytest

from cloche_policy.model import Credential, Policy
from cloche_policy.retry import Traffic
from cloche_sandbox.gateway import reads
from cloche_sandbox.gateway.auditor import MAX_REFUSALS, Asked, Auditor
from cloche_sandbox.gateway.network import Network

FETCH = ("Content-Type", "application/x-git-upload-pack-request")


def is_read(method, path, *headers):
    request = h11.Request(method=method, target=path, headers=[("Host", "a"), *headers])
    return reads.check(request, path, iter([])).is_read


@pytest.mark.parametrize(
    "request_parts",
    [
        ("DELETE", "/a"),
        ("GET", "/a?_method=DELETE"),
        ("GET", "/a?b=1;%5Fmethod=DELETE"),
        ("GET", "/r.git/info/refs?service=git-receive-pack"),
        ("GET", "/a", ("X-HTTP-Method", "DELETE")),
        ("GET", "/a", ("X-Method-Override", "DELETE")),
        ("GET", "/a", ("Transfer-Encoding", "chunked")),
        ("GET", "/Graph%51L/?query=mutation%7Bb%7D"),
        ("GET", "/graphql?query=mutation%7Bb%7D&query=%7Ba%7D"),
        ("GET", "/graphql?doc_id=1"),
        ("POST", "/r.git/git-upload-pack"),
        ("POST", "/a/../git-upload-pack", FETCH),
        ("POST", "/a/%2e%2e/git-upload-pack", FETCH),
        ("POST", "/r.git/git-upload-pack/more", FETCH),
    ],
    ids=str,
)
def test_these_requests_may_write(request_parts):
    assert not is_read(*request_parts)


def test_a_plain_get_and_a_fetch_read():
    assert is_read("GET", "/a?method=1")
    assert is_read("POST", "/my%20repo.git/git-upload-pack", FETCH)


@pytest.fixture
def reporter():
    return Mock(**{"tree.running.return_value": {"0", "1"}})


@pytest.fixture
def auditor(reporter):
    auditor = Auditor(reporter)
    auditor.attempt_begins("0")
    return auditor


def test_a_write_counts_for_every_running_step_until_its_own_next_attempt(auditor):
    auditor.attempt_begins("1")
    auditor.will_write("POST")
    auditor.attempt_begins("1")
    assert auditor.traffic("0") == Traffic(used=True, write="POST")
    assert auditor.traffic("1") == Traffic()


def test_an_agents_request_says_nothing_of_a_bash_step(auditor):
    asked = Asked()
    asked.is_for_model = True
    auditor.answered(asked, 503)
    assert auditor.traffic("0") == Traffic()


def test_only_the_last_outcome_counts_but_the_longest_wait_and_any_refusal_stay(auditor):
    auditor.refused(Asked(), "no")
    auditor.answered(Asked(), 503, 9)
    auditor.failed(Asked(), "reset", is_permanent=True)
    assert auditor.traffic("0") == Traffic(used=True, refusal="no", failure="reset", permanent=True, wait=9)
    auditor.answered(Asked(), 503, 1)
    assert auditor.traffic("0") == Traffic(used=True, refusal="no", status=503, wait=9)
    auditor.tunnelled(Asked())
    assert auditor.traffic("0").status is None


def test_the_closing_lines_have_a_most_of_refusals_and_the_log_has_all(auditor, reporter):
    probe = Asked()
    probe.is_probe = True
    auditor.refused(probe, "a probe")
    for number in range(MAX_REFUSALS + 1):
        auditor.refused(Asked(), str(number))
    assert auditor.refusals == [str(number) for number in range(MAX_REFUSALS)]
    assert reporter.request_made.call_count == MAX_REFUSALS + 2


def test_nothing_is_written_once_the_run_is_over(auditor, reporter):
    auditor.close()
    auditor.refused(Asked(), "late")
    auditor.failed(Asked(), "late")
    assert (auditor.refusals, auditor.last_failure) == ([], "")
    reporter.request_made.assert_not_called()


def test_a_refusal_stays_on_one_line_and_names_a_credential_that_may_be_its_cause(reporter):
    network = Network(Policy(credentials={"github": Credential()}), {}, reporter)
    network.auditor.refused(Asked(), "one\ntwo")
    refusal, cause = network.closing_notes(has_failed=False)
    assert refusal == "Refused: one\\ntwo"
    assert "$GH_TOKEN is not set" in cause
