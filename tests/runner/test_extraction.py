import json
import time
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_runner.shared.values import to_json
from cloche_runner.steps.extraction import extract

quick = settings(derandomize=True, deadline=None, database=None, max_examples=150)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ('{"b": 1.10, "a": "é"}', '{"a":"é","b":1.10}'),
        ("null", "null"),
        ('"```1```"', '"```1```"'),
        ('{"a":1}\n```json\n{"b":2}\n```', '{"b":2}'),
        ("See\r\n```\r\n42\r\n```", "42"),
        ('```sh\nls\n```\n```json\n{"b":2}\n```', '{"b":2}'),
        ('Found [{"a":1},{"a":2}].', '[{"a":1},{"a":2}]'),
        ('See [1], [] and {"a":1} or {"b":2}', '{"a":1}'),
        ("See [x], [1] and [2]", "[1]"),
        ('See [1, {"a":1}] now', '[1,{"a":1}]'),
        ('A {stray} one, {"a":1}', '{"a":1}'),
        ('A { stray one, {"a":1} ]', '{"a":1}'),
        ('} a { 5" nail {"a":1}', '{"a":1}'),
        (r'It is {"a":"}\"]"}!', r'{"a":"}\"]"}'),
        ('{broken: {"inner":1}} {"a":1}', '{"a":1}'),
        pytest.param("{ " * 50_000 + '{"a":1}', '{"a":1}', id="many strays"),
    ],
)
def test_finds(text, wanted):
    assert to_json(extract(text)) == wanted


@pytest.mark.parametrize("text", ["", "prose", "{'a': 1}", "[NaN]", '{"a":1', '{"a": {"b": 1},}', "``````"])
def test_finds_nothing(text):
    with pytest.raises(ValueError, match="no JSON"):
        extract(text)


@pytest.mark.parametrize("unit", ["[", "{", "]", '"', "`", "\\", '[\\"', '["' + "x" * 98, "{" + " " * 98 + "}"])
def test_walls_take_linear_time(unit):
    began = time.process_time()
    with suppress(ValueError):
        extract(unit * (10_000_000 // len(unit)))
    assert time.process_time() - began < 10


@pytest.mark.parametrize("unit", ["[", "[]", "{]", "[x]", '["', '[\\"', '"[', '{"a":'])
def test_closed_walls_take_linear_time(unit):
    began = time.process_time()
    with suppress(ValueError):
        extract("x" + unit * (200_000 // len(unit)) + "}]")
    assert time.process_time() - began < 5


@quick
@given(st.text("ab .\n{["), st.dictionaries(st.text('{}[]"\\a'), st.text('{}[]"\\a\n')), st.text("ab .\n"))
def test_an_object_is_found_after_stray_brackets(before, value, after):
    assert extract(f"So {before}{json.dumps(value)}{after}") == value


@quick
@given(st.text('{}[]"\\`:,1 \n'))
def test_what_is_found_is_json_and_nothing_else_is_raised(text):
    try:
        value = extract(text)
    except ValueError:
        return
    assert json.loads(to_json(value)) == value
