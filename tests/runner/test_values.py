import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_runner.shared.values import from_output, from_text, render, text_form, to_json

quick = settings(derandomize=True, deadline=None, database=None, max_examples=100)


@pytest.mark.parametrize(
    ("text", "value", "written"),
    [
        (" true ", True, "true"),
        ("False", False, "false"),
        ("null", None, ""),
        ('{"b": [1.50], "a": "é"}', {"a": "é", "b": [1.5]}, '{"a":"é","b":[1.50]}'),
        *[(text, float(text), text) for text in ("42", "007", "+5", ".5", "5.", "1.10", "1234567e8", "-0")],
        ("9" * 40, 10**40 - 1, "9" * 40),
    ],
)
def test_given_text_is_typed(text, value, written):
    typed = from_text(text)
    assert (typed, isinstance(typed, bool), text_form(typed)) == (value, isinstance(value, bool), written)


@pytest.mark.parametrize("text", ["", "TRUE", '"q"', "nan", "NaN", "Infinity", "1e999", "1_000", "0x1F", "٣", "[1,]"])
def test_other_given_text_is_unchanged(text):
    assert from_text(text) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [("false", False), ("12", 12), ("null", None), ('"q"', "q"), (r'"\ud83d\ude00"', "😀")]
    + [(text, text) for text in ("False", "007", ".5", r'"\ud800"')],
)
def test_output_is_stored_as_json_or_text(text, value):
    assert from_output(text) == value


@pytest.mark.parametrize("depth", [200, 100_000])
def test_deep_nesting_stays_text(depth):
    assert from_output(text := "[" * depth + "]" * depth) == text


def test_render():
    context = {"a": "{{b}}", "b": True, "my-map": {"k": [1]}, "list": [1]}
    assert render("{{a}}|{{b}}|{{my-map.k}}|{{list.0}}|{{no}}|{{ a }}", context) == "{{b}}|true|[1]|||{{ a }}"


@quick
@given(st.from_regex(r"[+-]?[0-9]{1,30}(\.[0-9]{0,9})?(e[0-9])?", fullmatch=True))
def test_a_number_keeps_its_spelling(text):
    value = from_text(text)
    assert text_form(value) == text
    assert float(value) == float(text) == float(json.loads(to_json(value)))


@quick
@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=6,
    )
)
def test_json_is_written_compact_and_sorted(value):
    wanted = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert to_json(from_output(json.dumps(value))) == wanted
