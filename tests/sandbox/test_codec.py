"""Records to JSON data and back."""

import json
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_sandbox.core.codec import Misfit, from_data, to_data
from cloche_sandbox.records.state import RunStatus


class Inner(NamedTuple):
    name: str
    size: int = 0


class Outer(NamedTuple):
    status: RunStatus
    kind: Literal["a", "b"]
    inner: Inner | None = None
    rows: Sequence[Inner] = []
    words: tuple[str, ...] = ()
    table: Mapping[str, float] | None = None
    is_on: bool = False


TEXT = st.text(st.characters(exclude_categories=["Cs"]) | st.just("\udcff"))
INNER = st.builds(Inner, TEXT, st.integers(-(1 << 63), 1 << 63))
OUTER = st.builds(
    Outer,
    st.sampled_from(RunStatus),
    st.sampled_from("ab"),
    st.none() | INNER,
    st.lists(INNER),
    st.lists(TEXT).map(tuple),
    st.none() | st.dictionaries(TEXT, st.floats(-1e9, 1e9)),
    st.booleans(),
)
LEAST = {"status": "running", "kind": "a"}


@settings(derandomize=True, deadline=None, database=None)
@given(OUTER)
def test_a_record_comes_back_through_json(record):
    assert from_data(Outer, json.loads(json.dumps(to_data(record)))) == record


def test_fields_go_by_name_and_defaults_are_left_out():
    assert to_data(Outer(RunStatus.RUNNING, "a", Inner("x"))) == LEAST | {"inner": {"name": "x"}}


@pytest.mark.parametrize(
    "data",
    [
        ["running", "a"],
        {"status": "running"},
        *(LEAST | {"status": bad} for bad in ("RUNNING", None, [])),
        *(
            LEAST | {"inner": bad}
            for bad in (["x", 1], {}, {"name": 1}, {"name": "x", "size": True}, {"name": "x", "more": 1})
        ),
        *(
            LEAST | bad
            for bad in ({"kind": "c"}, {"rows": {}}, {"words": "ab"}, {"words": [1]}, {"is_on": 1}, {"more": 1})
        ),
        *(LEAST | {"table": bad} for bad in ([], {"a": "1"}, {"a": float("nan")}, {"a": 1 << 64})),
    ],
)
def test_what_does_not_fit_is_refused(data):
    with pytest.raises(Misfit):
        from_data(Outer, data)


def test_unknown_keys_are_passed_over_only_on_request():
    data = LEAST | {"more": 1, "inner": {"name": "x", "more": 1}}
    assert from_data(Outer, data, allow_unknown=True) == Outer(RunStatus.RUNNING, "a", Inner("x"))
