import json
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cloche_recipe.yaml_text import parse
from cloche_runner.shared.errors import ClocheError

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
    assert found == value and isinstance(found, type(value))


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


TEXT = st.text(st.characters(codec="utf-8") | st.sampled_from('\\"u\x85\u2028\x7f\U0001f600'), max_size=20)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, database=None)
@given(DATA)
def test_json_reads_as_itself(value: object) -> None:
    for options in ({}, {"ensure_ascii": False, "indent": "\t"}):
        assert parse(json.dumps({"k": value}, **options).encode(), "f") == {"k": value}


def test_json_text_that_only_looks_like_an_escape() -> None:
    assert parse(rb'{"k": "\\ud83d\\ude00 \uD83D\uDE00"}', "f") == {"k": "\\ud83d\\ude00 \U0001f600"}


@pytest.mark.parametrize(
    ("lines", "line", "cause"),
    [
        ("- id: a\n\tcommand: ls", 4, "indented with a tab"),
        ("\t- id: a", 3, "indented with a tab"),
        ("- id: a\n  command: |\n\tls", 5, "indented with a tab"),
        ("- id: a\n  command:\u00a0ls", 4, "no-break"),
        ("- id:\u00a0a\n  command: ls", 3, "no-break"),
        ("- id:\u00a0a", 3, "no-break"),
        ("-\u00a0id: a", 3, "no-break"),
        ("- id: a\n\u00a0\u00a0condition: false", 4, "no-break"),
        ("- id: a\n  condition\u200b: false", 4, "special space"),
        ("- id: a\n  context:\n    k:\u00a0v", 5, "no-break"),
        ("- id: a\n```\nThat is all.", 4, "Markdown code fence"),
        ('- id: a\n  command: echo "a: b"', 4, "holds ': '"),
        ("- id: a\n  command: echo done:", 4, "holds ': '"),
        ('- id: a\n  command: "$X" --help', 4, "follows the closing quote"),
        ("- id: a\n  command: 'it's'", 4, "follows the closing quote"),
        ("- id: a\n  command: {{tool}} --help", 4, "starts with {{"),
        ("- id: a\n  command: [ -f x ] && ls", 4, "starts with \\["),
        ("- id: a\n  recipe: @bundle:x.yaml", 4, "cannot start with @"),
        ("- id: a\n  command: ! grep -q x f", 4, "drops a !"),
        ("- id: a\n  glob: *.py", 4, "starts with \\*"),
        ('- id: a\n  command: "grep \\d x"', 4, "backslash in double quotes"),
        ('- id: a\n  command: "\\ud83d\\ude00"', 4, "not a whole character"),
        ('- id: a\n  command: "ls\n- id: b', 4, "never closed"),
        ("- id: a\n  command: \u201ca: b\u201d", 4, "curly quotes"),
        ("- id: a\n  command:ls\n  output: o", 4, "colon needs a space"),
        ("- id: a\n  command = ls\n  output: o", 4, "not ="),
        ("-id: a\n  command: ls", 3, "dash needs a space"),
        ("- id: a\n    command: ls", 4, "not indented like"),
        ("- id: a\n command: ls", 4, "not indented like"),
        ('  {"a": 1,\n  // why\n  "b": 2}', 4, "this kind of comment"),
        ("<<<<<<< HEAD\n- id: a\n=======", 3, "merge conflict"),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_slip_is_named(lines: str, line: int, cause: str, ending: str) -> None:
    with pytest.raises(ClocheError, match=f"^f:{line}: .*{cause}"):
        parse(f"name: r\nsteps:\n{lines}\n".replace("\n", ending).encode(), "f")


@pytest.mark.parametrize("before", ["", "Here is the recipe:\n\n"])
def test_a_fence_round_the_file_is_named(before: str) -> None:
    with pytest.raises(ClocheError, match="Markdown code fence"):
        parse(f"{before}```yaml\nname: r\n```\n".encode(), "f")


def test_a_special_space_in_a_value_is_content() -> None:
    text = "a: Note:\u00a0x\nb: ['k:\u00a0v', 5\u00a0km]\nc: |\n  k:\u00a0v\n"
    assert parse(text.encode(), "f") == {"a": "Note:\u00a0x", "b": ["k:\u00a0v", "5\u00a0km"], "c": "k:\u00a0v\n"}
