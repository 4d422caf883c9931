import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_recipe.yaml_text import parse
from cloche_runner.errors import ClocheError

SCALARS = {
    "true": True,
    "FALSE": False,
    "~": None,
    "": None,
    "Null": None,
    "12": 12,
    "+5": 5,
    "0x1F": 31,
    "0o17": 15,
    "0b11": 3,
    "1.0": 1.0,
    "2.50": 2.5,
    "1e3": 1000.0,
    ".5": 0.5,
    "'12'": "12",
    "!!str 12": "12",
    "!!float 1": 1.0,
    **{text: text for text in ("on", "no", "2031-05-06", "1:30", "1_000", "010", "tRue", ".inf", "1e999", "=", "<<")},
}


@pytest.mark.parametrize(("text", "value"), SCALARS.items())
def test_scalars_follow_the_core_schema(text: str, value: object) -> None:
    found = parse(f"k: {text}".encode(), "f")["k"]
    assert (found, type(found)) == (value, type(value))


def test_a_number_too_long_to_print_stays_text() -> None:
    assert parse(b"9" * 5000, "f") == "9" * 5000


def test_own_keys_beat_merged_ones_and_earlier_merges_beat_later() -> None:
    data = parse(b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 0, <<: [*a, *b]}\nd: {'<<': 1, 2: 3}", "f")
    assert data["c"] == {"x": 0, "y": 1, "z": 2}
    assert data["d"] == {"<<": 1, "2": 3}


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf---\na: 'x'\nb: |\n  one\n  two\n",
        b"a: 'x'\r\nb: |\r\n  one\r\n  two\r\n",
        b"a: 'x' \t\n\t\nb: |  \n  one\n  two\n\t \n",
    ],
)
def test_editor_leftovers_change_nothing(data: bytes) -> None:
    assert parse(data, "f") == {"a": "x", "b": "one\ntwo\n"}


def test_blanks_inside_a_block_are_content() -> None:
    assert parse(b"a: |\n  x \n  \t\n  y\n", "f") == {"a": "x \n\t\ny\n"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a: 1\nb: 2\na: 3", "f:3: duplicate key 'a'"),
        (b"<<: {}\n<<: {}", "f:2: duplicate key '<<'"),
        (b"a: 1\n---\nb: 2", "f:2: more than one YAML document"),
        (b"a:\n  b: !env X", "f:2: the tag !env"),
        (b"a: !!python/object/apply:print []", "f:1: the tag !!python/object"),
        (b"a: !!int x", "f:1: the tag !!int"),
        (b"a: &a [*a]", "f:1: the alias .a is inside its own anchor"),
        (b"a: *b", "f:1: no anchor &b"),
        (b"<<: 3", "f:1: the merge key"),
        (b"a: 1\nb: {{x}}", "f:2: a key must be text; put quotes"),
        (b"a: 1\nb: \xff", "f:2: the file is not UTF-8"),
        (b"a: 1\nb: \x00", "f:2: invalid YAML: control characters"),
        (b"a: 1\nb: c: d", "f:2: invalid YAML at column 5"),
    ],
)
def test_errors_name_the_line(data: bytes, message: str) -> None:
    with pytest.raises(ClocheError, match=message):
        parse(data, "f")


def levels(count: int, member: str) -> str:
    return "l0: &l0 {k: v}\n" + "".join(f"l{n + 1}: &l{n + 1} {member.replace('@', f'*l{n}')}\n" for n in range(count))


BOMBS = {
    "aliases": (levels(30, "[@, @, @, @]"), "aliases expand"),
    "merges": (levels(30, "{<<: [@, @, @, @]}"), "aliases expand"),
    "long text": ("a: &a " + "x" * 500_000 + "\nb: [" + "*a, " * 1000 + "]", "aliases expand"),
    "deep aliases": (levels(500, "[@]"), "nested more than"),
    "flow": ("[" * 900_000, "nest"),  # some builds of the scanner refuse this one first
    "flow over lines": ("[\n" * 450_000, "nested more than"),
    "block": ("- " * 400_000, "nested more than"),
    "directives": ("".join(f"%TAG !{n}! x\n" for n in range(60_000)) + "--- a", "too many %TAG"),
    "size": ("#" * 1_000_001, r"too large \(1000001 bytes\)"),
}


@pytest.mark.parametrize(("text", "message"), BOMBS.values(), ids=BOMBS)
def test_bombs_are_refused_quickly(text: str, message: str) -> None:
    began = time.process_time()
    with pytest.raises(ClocheError, match=message):
        parse(text.encode(), "f")
    assert time.process_time() - began < 3


TEXT = st.text(st.characters(max_codepoint=0xD7FF), max_size=20)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, database=None)
@given(DATA)
def test_json_reads_as_itself(value: object) -> None:
    assert parse(json.dumps(value).encode(), "f") == value
