"""Tests that a GraphQL query is a read, and that nothing that only looks like one is."""

import json

import h11
import pytest

from cloche_sandbox.gateway import reads
from tests.support.programs import require
from tests.support.servers import Web, proxy_to

QUERY = json.dumps({"query": "query Q($n: Int) { a(n: $n) }", "variables": {"n": 1}})
MUTATION = json.dumps({"query": "mutation { b }"})
JSON = [("Content-Type", "application/json; charset=utf-8")]


def document(text):
    return json.dumps({"query": text})


def is_read(body, path="/graphql", headers=JSON, method="POST"):
    """Returns the ruling on a request whose body comes in pieces, and checks that all of the body is given back."""
    data = body if isinstance(body, bytes) else body.encode()
    request = h11.Request(
        method=method, target=path, headers=[("Host", "a"), ("Content-Length", str(len(data))), *headers]
    )
    pieces = [data[start : start + 1000] for start in range(0, len(data), 1000)]
    checked = reads.check(request, path, iter(pieces))
    assert b"".join(checked.body) == data
    return checked.is_read


@pytest.mark.parametrize(
    "body",
    [
        QUERY,
        f"[{QUERY}, {QUERY}]",
        document('# mutation\r\n{ mutation(text: "} mutation { b") { ...F } } fragment F on T { a }'),
        json.dumps({"query": "query A { a } query B { b }", "operationName": "B", "variables": None}),
    ],
)
def test_queries_read(body):
    assert is_read(body)
    assert is_read(body, "/api/graphql")


WRITES = {
    "mutation": MUTATION,
    "subscription": document("subscription { b }"),
    "batch": f"[{QUERY}, {MUTATION}]",
    "empty batch": "[]",
    "one of two": json.dumps({"query": "query A { a } mutation B { b }", "operationName": "A"}),
    "only a fragment": document("fragment F on T { a }"),
    "schema": document("{ a } type T { a: Int }"),
    "broken": document("{ a"),
    "disputed comment": document("{ a } #\u2028mutation { b }"),
    "deep": document("{a" * 5000 + "}" * 5000),
    "persisted": json.dumps({"query": "{ a }", "extensions": {"persistedQuery": {"sha256Hash": "0"}}}),
    "stored": json.dumps({"id": "0"}),
    "duplicate": '{"query": "mutation { b }", "\\u0071uery": "{ a }"}',
    "other case": '{"query": "{ a }", "Query": "mutation { b }"}',
    "not text": '{"query": ["{ a }"]}',
    "two values": QUERY + MUTATION,
    "deep JSON": "[" * 100_000,
    "UTF-16": QUERY.encode("utf-16"),
    "oversized": QUERY + " " * reads.MAX_GRAPHQL_BODY * 2,
}


@pytest.mark.parametrize("name", WRITES)
def test_these_bodies_may_write(name):
    assert not is_read(WRITES[name])


@pytest.mark.parametrize(
    "change",
    [
        {"path": "/repos/o/r/issues"},
        {"path": "/files/graphql"},
        {"path": "/graphql?query=mutation%7Bb%7D"},
        {"method": "PUT"},
        {"method": "GET"},
        {"headers": []},
        {"headers": [("Content-Type", "application/x-www-form-urlencoded"), *JSON]},
        {"headers": [("Content-Type", "application/json; charset=utf-7")]},
        {"headers": [*JSON, ("Content-Encoding", "br")]},
        {"headers": [*JSON, ("X-HTTP-Method-Override", "DELETE")]},
        {"headers": [*JSON, ("X_HTTP_Method_Override", "DELETE")]},
    ],
    ids=str,
)
def test_a_query_in_these_requests_may_write(change):
    assert not is_read(QUERY, **change)


def test_a_get_is_held_to_the_same_rule():
    def get(path):
        return is_read("", path, [], "GET")

    assert get("/graphql?query=%7Ba%7D")
    assert get("/graphql")  # as for the npm package of that name
    assert get("/search?query=mutation")
    assert not get("/graphql?query=mutation%7Bb%7D")
    assert not get("/graphql?query=mutation%7Bb%7D&query=%7Ba%7D")
    assert not get("/graphql?extensions=%7B%7D")
    assert not get("/a?%5Fmethod=DELETE")


def test_what_was_checked_is_what_arrives(project):
    large = QUERY + " " * reads.MAX_GRAPHQL_BODY * 2
    project.write({"query": QUERY, "large": large})
    with Web(lambda _: (200, {}, b"")) as reading, Web(lambda _: (200, {}, b"")) as writing:
        project.policy(network={"allow": [{"host": reading.host, "access": "read"}, writing.host]})
        post = "curl -fsS -H 'Content-Type: application/json' -H 'Expect: 100-continue' --expect100-timeout 600"
        commands = [
            f"{post} {framing} --data-binary @{file} {web.url}/graphql"
            for web in (reading, writing)
            for file in ("query", "large")
            for framing in ("", "-H 'Transfer-Encoding: chunked'")
        ]
        project.run(*({"command": command, "continue_on_error": True} for command in commands))
    assert [seen.body.decode() for seen in reading.seen] == [QUERY] * 2
    assert [seen.body.decode() for seen in writing.seen] == [QUERY, QUERY, large, large]


@pytest.mark.parametrize("access", ["write", "read"])
def test_gh_queries_are_retried_and_its_mutations_are_not(project, access):
    require("gh")

    def respond(seen):
        if len(web.seen) == 1 or b"mutation" in seen.body:
            return 503, {}, b""
        return 200, {}, {"data": {"repository": {"pullRequest": {"number": 7, "title": "Seven"}}}}

    with Web(respond, ["api.github.com"]) as web, proxy_to(web, []) as proxy:
        web.trusted_by(project)
        project.policy(retries={"initial_delay": 0.01}, network={"allow": [{"host": "github", "access": access}]})
        done = project.run(
            "gh pr view 7 -R o/r --json title --jq .title",
            {"command": "gh api graphql -f query='mutation { b }'", "idempotent": True},
            args=["--credential", "github"],
            env={"GH_TOKEN": "made-up-token-0123", "HTTPS_PROXY": f"http://127.0.0.1:{proxy.getsockname()[1]}"},
        )
    assert [(step["status"], step["attempts"]) for step in done.steps] == [("completed", 2), ("failed", 1)]
    assert done.steps[0]["output"] == "Seven"
    assert sum(b"mutation" in seen.body for seen in web.seen) == (1 if access == "write" else 0)
