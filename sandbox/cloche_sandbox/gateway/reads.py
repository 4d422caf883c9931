"""Tells a request that only reads from one that may write, for `access: read` and for retries. On doubt it writes."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import h11

from cloche_recipe.commands.graphql_text import only_queries

MAX_GRAPHQL_BODY = 1 << 20
_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
_GIT_FETCH = r"(?:/(?!\.\.?/)(?:[\w.~+@-]|%20)+)*/git-upload-pack"
# At any other path the same JSON could be data for the server to store. A query string could hold a second document.
_GRAPHQL_PATH = r"(?:/api)?(?:/v\d+)?/graphql/?"
_GRAPHQL_KEYS = {"query", "variables", "operationName"}
_NAMES_A_DOCUMENT = {"query", "extensions", "id", "doc_id", "documentId", "queryId"}


class Checked(NamedTuple):
    is_read: bool
    body: Iterator[bytes]  # all of it, beginning with the very bytes that were checked


def may_be_graphql(request: h11.Request, path: str) -> bool:
    """Whether only its body can tell what the request does."""
    is_json = re.fullmatch(rb"(?i)application/json(?: *; *charset=utf-8)?", _header(request, b"content-type"))
    is_encoded = bool(_header(request, b"content-encoding"))
    return request.method == b"POST" and bool(is_json and re.fullmatch(_GRAPHQL_PATH, path)) and not is_encoded


def check(request: h11.Request, path: str, body: Iterator[bytes]) -> Checked:
    """Reads the body only if it may be GraphQL."""
    if any(name.replace(b"_", b"-") in _OVERRIDES for name, _ in request.headers):
        return Checked(False, body)
    if not may_be_graphql(request, path):
        return Checked(_head_only_reads(request, path), body)
    start = bytearray()
    for piece in body:
        start += piece
        if len(start) > MAX_GRAPHQL_BODY:
            return Checked(False, itertools.chain([bytes(start)], body))
    return Checked(json_only_queries(bytes(start)), iter([bytes(start)]))


def _header(request: h11.Request, wanted: bytes) -> bytes:
    return b", ".join(value for name, value in request.headers if name == wanted)


def _head_only_reads(request: h11.Request, path: str) -> bool:
    if re.search(r"[?&;](?:_method=|service=git-receive-pack)", unquote(path)):
        return False
    if request.method == b"POST":
        is_fetch = re.fullmatch(_GIT_FETCH, path, re.ASCII)
        return bool(is_fetch) and _header(request, b"content-type") == b"application/x-git-upload-pack-request"
    has_body = _header(request, b"transfer-encoding") or int(_header(request, b"content-length") or 0)
    if has_body or request.method not in (b"GET", b"HEAD", b"OPTIONS"):
        return False
    # Some servers carry out a mutation that comes in a GET.
    endpoint, _, query_string = path.partition("?")
    fields = parse_qsl(query_string)
    if unquote(endpoint).lower().rstrip("/").endswith("/graphql") and _NAMES_A_DOCUMENT & dict(fields).keys():
        return len(dict(fields)) == len(fields) and _is_query(dict(fields))
    return True


def json_only_queries(body: bytes) -> bool:
    """Whether the body is one GraphQL request, or a batch, that holds nothing but queries."""
    try:
        sent = json.loads(body.decode(), object_pairs_hook=_without_duplicates)
    except (ValueError, RecursionError):
        return False
    batch = sent if isinstance(sent, list) else [sent]
    return bool(batch) and all(map(_is_query, batch))


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) != len(pairs):
        raise ValueError("servers differ in which of two equal keys they take")
    return dict(pairs)


def _is_query(fields: object) -> bool:
    """Any other key could name a stored document that takes the place of this one."""
    if not isinstance(fields, dict) or not fields.keys() <= _GRAPHQL_KEYS:
        return False
    return isinstance(document := fields.get("query"), str) and only_queries(document)
