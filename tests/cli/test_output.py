"""Tests that what is printed keeps its value, and cannot drive a terminal or a CI runner."""

import io
import json
import re
from contextlib import redirect_stdout

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cloche_cli.display import output

quick = settings(derandomize=True, deadline=None, database=None, max_examples=200)
PARTS = [*"#:[ \t\r\n\x00\x07\x1b\x7f\x85\x9b\u2028\u202e\ufeff\\\"'aé", "##", "::", "vso[", "\x1b[0m", "no", "null"]
hostile = st.lists(st.sampled_from(PARTS), max_size=12).map("".join)
# A control character, a mark that breaks or reorders a line, or the start of a command to a CI runner.
ACTIVE = r"(?mi)[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u202e]|^\s*::|##(vso)?\["


def emitted(data, output_format):
    with redirect_stdout(io.StringIO()) as stream:
        output.emit(data, output_format, list)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("é\ttab\nstd::vector ## title", "é\ttab\nstd::vector ## title"),
        ("\x1b[31mred\x1b[0m\r\n", "red\n"),
        ("\x1b]0;title\x07", r"\x1b]0;title\x07"),
        ("a\rb\u202e\udcff", r"a\rb\u202e\udcff"),
        ("a\n  ::error::x", "a\n  :\\:error::x"),
        (":\x1b[0m:error::x", r":\:error::x"),
        ("a ##[error] ##VSO[task]", r"a ##\[error] ##\VSO[task]"),
    ],
)
def test_sanitise(text, wanted):
    assert output.sanitise(text) == wanted


@quick
@given(hostile)
def test_sanitised_text_is_inert_and_stable(text):
    clean = output.sanitise(text)
    assert not re.search(ACTIVE, clean)
    assert output.sanitise(clean) == clean


@pytest.mark.parametrize(("output_format", "read"), [("json", json.loads), ("yaml", yaml.safe_load)])
@quick
@given(text=hostile)
@example(text="###[error]")
@example(text="1.10")
def test_data_is_exact_and_inert(output_format, read, text):
    data = {text: [text, 1, None, True]}
    printed = emitted(data, output_format)
    assert read(printed) == data
    assert not re.search(ACTIVE, printed)


@pytest.mark.parametrize("shift", range(4))
def test_a_command_cannot_straddle_two_slices_of_json(shift):
    data = {"output": "a" * ((1 << 20) - shift) + "##[error]"}
    printed = emitted(data, "json")
    # These are worked out first, or a failure would have pytest compare a megabyte of text.
    is_exact = json.loads(printed) == data
    is_inert = "##[" not in printed
    assert is_exact
    assert is_inert


@pytest.mark.parametrize(
    ("count", "shown"), [(999, "999 B"), (1000, "1.0 kB"), (1_500_000, "1.5 MB"), (2e12, "2000.0 GB")]
)
def test_size(count, shown):
    assert output.size(count) == shown


def test_a_cell_cannot_forge_a_row():
    assert output.columns([["a\nb", 1], ["c", 22]]) == [r"a\nb  1", "c     22"]
