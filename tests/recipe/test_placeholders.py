"""Compiled scripts, run by the real bash: each value arrives exactly and nothing in it runs."""

import contextlib
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cloche_recipe.shell.placeholders import compile_script
from cloche_runner.shared.errors import ClocheError, StepError
from cloche_runner.steps.bash import invocation
from cloche_runner.system.processes import EXTRA_FD

AWKWARD = "a  b * ? [x] $HOME $(touch canary) `touch canary` \"q\" 's' \\n \\\\ & ; } ) é\nEND\n\ttouch canary #\\"
SUBSCRIPT = "a[$(touch canary)]"
SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))

# A script, and what it prints, with `@` for the value.
POSITIONS = [
    ("p {{v}} a{{v}}z {{v}}{{v}} {{missing}}", "<@><a@z><@@><>"),
    ('x={{v}}; p "$x"', "<@>"),
    ("p \"a {{v}} z\" 'a {{v}} z' \"'{{v}}'\" '\"{{v}}\"'", "<a @ z><a @ z><'@'><\"@\">"),
    (r"""p $'\t\'{{v}}\t' $"a {{v}}" """, "<\t'@\t><a @>"),
    (r"""p \{{v}} "\{{v}}" '\{{v}}' $'\{{v}}' \\{{v}} "\\{{v}}" $'\\{{v}}'""", r"<@><\@><\@><\@><\@><\@><\@>"),
    (r"""p ${{v}} "${{v}}" '${{v}}' \${{v}} $\{{v}}""", "<$@><$@><$@><$@><$@>"),
    ('n=N; p $n{{v}} "$n{{v}}_tail" a#{{v}} {x,{{v}}}', "<N@><N@_tail><a#@><x><@>"),
    ('x=$${{v}}; p "${x#$$}"', "<@>"),
    ("p ${u:-{{v}}} ${u-'{{v}}'} ${u:-\"{{v}}\"} ${PWD:+{{v}}}", "<@><@><@><@>"),
    ("""p "${u:-{{v}}}" "${u:-'{{v}}'}" "${u:-"{{v}}"}" "${u:-$'{{v}}'}" """, "<@><'@'><@><@>"),
    ('p ${u:={{v}}} "${w:={{v}}}" "$u"', "<@><@><@>"),
    ("""x={{v}}z; p ${x#{{v}}} "${x#{{v}}}" "${x##'{{v}}'}" "${x#"{{v}}"}" "${x#${u:-{{v}}}}" """, "<z>" * 5),
    ("""x=-; p ${x/-/{{v}}} "${x//-/{{v}}}" "${x/-/'{{v}}'}" ${x/#-/'{{v}}'}""", "<@>" * 4),
    ('x=z{{v}}; p "${x/z{{v}}/y}" "${x%{{v}}}"', "<y><z>"),
    ("[[ x{{v}} == x{{v}} && x{{v}} =~ ^(#| |x{{v}})$ && ! x =~ ^xx{{v}} ]] && p {{v}}", "<@>"),
    ("case x{{v}} in y|x{{v}}) p {{v}};; esac", "<@>"),
    ('p "$(case a in b) ;; (c) ;& a) p {{v}};; esac) {{v}}"', "<<@> @>"),
    ('p "$(echo case in a) {{v}}"', "<case in a @>"),
    ('p "$( # it\'s ) <<END\np {{v}})"', "<<@>>"),
    ('p "$((p {{v}}) | cat)"; ((p {{v}}) )', "<<@>><@>"),
    (r"""p "`p \"{{v}}\" '{{v}}'`"; x=`y=\`p {{v}}\`; p "\$y"`; p "$x" """, "<<@><@>><<<@>>>"),
    ("cat <(p {{v}}); cat <<<{{v}}; cat <<<'{{v}}'\np {{v}}", "<@>@\n@\n<@>"),
    ('a=({{v}} # it\'s\n [5]={{v}} \'{{v}}\'); declare -a b=({{v}}); p "${a[@]}" "${b[@]}"', "<@>" * 4),
    ('f() { p "${m[k{{v}}]}"; }; declare -A m=([k{{v}}]=1); m[k{{v}}]+=2; f', "<12>"),
    ('f() { local x={{v}}; export y={{v}}; p "$x" "$y"; }; f', "<@><@>"),
    ("read -rp {{v}} x <<<1; [ {{v}} -eq 1 ] 2>&-; p $(( $(p {{v}} | wc -c) > 0 ))", "<1>"),
    ("cat <<END\n'{{v}}' \"{{v}}_tail\" \\{{v}} ${{v}} $(p {{v}})\nEND", "'@' \"@_tail\" \\@ $@ <@>\n"),
    ("x={{v}}z; cat <<END\n${u:-{{v}}} ${u:-'{{v}}'} ${x#{{v}}} ${x#'{{v}}'}\nEND", "@ '@' z z\n"),
    ('x=-; cat <<END\n${x/-/{{v}}} `p "{{v}}"`\nEND', "@ <@>\n"),
    ("cat <<END\na\\\nEND\n'{{v}}'\nEND", "aEND\n'@'\n"),
    ("cat <<-END\n\t{{v}}\n\tEND\np {{v}}", "@\n<@>"),
    ("cat <<-'END'\n\t{{v}}\n\t\t$x \\\n\tEND\np $LINENO", "@\n$x \\\n<6>"),
    *((f"cat <<{word}\n$x `{{{{v}}}}`\n\nEND", "$x `@`\n\n") for word in ("'END'", ' "END"', r"\END", 'E"N"D')),
    ("cat <<''\n{{v}}\n\np {{v}}", "@\n<@>"),
    ("cat <<'END'\n{{v}}", "@\n"),
    ("cat <<A; cat <<'B'; p {{v}} # it's\n{{v}}\nA\n{{v}}\nB", "@\n@\n<@>"),
    ("p \"$(cat <<'END'\n) ' {{v}}.\nEND\n)\" {{v}}", "<) ' @.><@>"),
    ("p \"$(cat <<'END'\n{{v}}.\nEND)\" {{v}}", "<@.><@>"),
    ("cat <<CLOCHE_END_\n$(cat <<'B'\n{{v}}.\nB\n)\nCLOCHE_END_", "@.\n"),
    ("# <<'END'\n: '<<END' $((1<<2)); ((1<<2)); a[1<<2]=x\np {{v}}", "<@>"),
    ("shopt -s extglob\ncase x{{v}} in @(#|x{{v}})) p {{v}};; esac", "<@>"),
    ("bash -c 'printf %s \"$0\"' '{{v}}'", "@"),
]

ARITHMETIC = [
    "echo $(( {{v}} + 1 ))",
    'echo "$(( ("{{v}}") ))"',
    "(( x = ${u:-{{v}}} ))",
    "for ((i = 0; i < {{v}}; i++)); do :; done",
    "echo $[ {{v}} ]",
    "x=abc; echo ${x:{{v}}}",
    'x=abc; echo "${x:0:{{v}}}"',
    "echo ${a[{{v}}]}",
    "a[ {{v}} ]=1",
    "a=([{{v}}]=1)",
    "declare a[{{v}}]=1",
    "a=(1); unset 'a[{{v}}]'",
    "[[ -v a[{{v}}] ]]",
    "[[ {{v}} -eq 1 ]]",
    "if [[ -n x && ( 1 -lt '{{v}}' ) ]]; then :; fi",
    'let "x = {{v}}"',
    "y=1 builtin let x={{v}}",
    "coproc NAMED { let {{v}}; }; wait",
    "declare -i x={{v}}",
    'function f { local -ri x="{{v}}"; }; f',
    "declare -i x; x+={{v}}",
    "declare -ai x=({{v}})",
    "declare -i x; for x in {{v}}; do :; done",
    "RANDOM={{v}}",
    "echo >&{{v}}",
    "cat <<END\n$(( {{v}} ))\nEND",
    "echo `echo $(( {{v}} ))`",
]

REFUSED = [
    "cat <<{{v}}\nx",
    "cat <<'E{{v}}'\nx",
    "echo ${{{v}}}",
    "[[ -v {{v}} ]]",
    "[ ! -v '{{v}}' ]",
    "printf -v {{v}} x",
    "read -r {{v}}",
    "unset {{v}}",
    "declare {{v}}=1",
    "declare -n x={{v}}",
    "declare -a x={{v}}",
    "declare -a x='({{v}})'",
    "readonly -a x={{v}}",
    "x=(); declare x={{v}}",
]


def run(text: str, value: str, directory: Path) -> str:
    """What the script prints, with `p` showing each of its arguments."""
    command, variables, extra = invocation(compile_script("p() { printf '<%s>' \"$@\"; }\n" + text), {"v": value})
    (directory / "extra").write_bytes(extra)
    result = subprocess.run(
        ["/bin/bash", "-c", f'exec /bin/bash -c "$0" {EXTRA_FD}<extra', command],
        env={b"PATH": b"/usr/bin:/bin", b"LC_ALL": b"C.UTF-8", **variables},
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=10,
    )
    assert not (directory / "canary").exists()
    return result.stdout.decode()


@pytest.mark.parametrize(("text", "expected"), POSITIONS)
def test_value_arrives_exactly(text: str, expected: str, tmp_path: Path) -> None:
    for value in (AWKWARD, SUBSCRIPT, "*", ""):
        assert run(text, value, tmp_path) == expected.replace("@", value)


def test_large_value_arrives_whole(tmp_path: Path) -> None:
    value = AWKWARD * 2000
    assert run("p {{v}}; cat <<'END'\n{{v}}.\nEND", value, tmp_path) == f"<{value}>{value}.\n"


@pytest.mark.parametrize("text", ARITHMETIC)
def test_arithmetic_takes_only_integers(text: str, tmp_path: Path) -> None:
    assert run(text + "\np $?", "1", tmp_path).endswith(("<0>", "<1>"))
    with pytest.raises(StepError, match="not an integer"):
        run(text, SUBSCRIPT, tmp_path)


def test_integers_are_evaluated(tmp_path: Path) -> None:
    assert run("x=abc; a=(d e); p $((1 - {{v}})) ${x:{{v}}} ${a[{{v}}]}", "-1", tmp_path) == "<2><c><e>"


@pytest.mark.parametrize("text", REFUSED)
def test_refuses_what_cannot_be_data(text: str) -> None:
    with pytest.raises(ClocheError, match=re.escape("{{v}}")):
        compile_script(text)


@pytest.mark.parametrize("text", ["echo 'open", "echo {{ v }} {{v|x}} {{}}", "true # {{v}}", "cat <<'E'\n$x\nE #{{}}"])
def test_script_without_live_placeholders_is_unchanged(text: str) -> None:
    script = compile_script(text)
    assert (script["text"], script["slots"]) == (text, [])


def test_uses_of_one_name_share_a_slot() -> None:
    assert compile_script("echo {{a}} '{{b}}' $(({{a}}))")["slots"] == [
        {"template": "{{a}}", "integer": True},
        {"template": "{{b}}", "integer": False},
    ]


@pytest.mark.parametrize("opening", ["$(", '"${x:-', "( ", "$((", "<(", "$(cat <<E\n", "a=($("])
def test_nesting_is_bounded(opening: str) -> None:
    with pytest.raises(ClocheError, match="nested too deeply"):
        compile_script(opening * 2000 + "{{v}}")


def test_long_and_ambiguous_scripts_compile_quickly() -> None:
    start = time.process_time()
    compile_script("$((a " * 20 + "{{v}}" + ") )" * 20)
    compile_script("echo '{{v}}' \"$(a {{v}})\" <<'E'\n{{v}}\nE\n" * 2000)
    assert time.process_time() - start < 3


def backticks(command: str) -> str:
    return "`" + re.sub(r"[\\`$]", r"\\\g<0>", command) + "`"


# Each makes, from a word and a unique number, another word with the same value.
NESTINGS: list[Callable[[str, int], str]] = [
    lambda word, _: f"${{u:-{word}}}",
    lambda word, _: f'"${{PWD/*/{word}}}"',
    lambda word, _: f'"$(printf %s {word})"',
    lambda word, _: f'"${{u:-$(printf %s {word})}}"',
    lambda word, _: f'"$(cat <(printf %s {word}))"',
    lambda word, _: f'"$(cat <<<{word})"',
    lambda word, _: f'"$(x={backticks(f"printf %s {word}")}; printf %s "$x")"',
    lambda word, _: f'"$(case a in b) ;; a) printf %s {word};; esac)"',
    lambda word, _: f'"$( # it\'s )\nprintf %s {word})"',
    lambda word, _: f'"$(a=({word}); printf %s "${{a[0]}}")"',
    lambda word, number: f'"$(cat <<E{number}\n$(printf %s {word})\nE{number}\n)"',
]
WORDS = [
    "={{v}}=",
    '"={{v}}="',
    "'={{v}}='",
    "$'={{v}}='",
    '$"={{v}}="',
    '"=${u:-{{v}}}="',
    '"$(cat <<END\n={{v}}=\nEND\n)"',
    "\"$(cat <<-'END'\n\t={{v}}=\n\tEND\n)\"",
]
VALUES = st.lists(
    st.sampled_from([*"'\"\\$`*?&~ \t\n(){}[]#!", "$(touch canary)", "`touch canary`", "\nEND\n", "{{v}}", SUBSCRIPT])
    | st.characters(codec="utf-8", min_codepoint=1),
    max_size=8,
).map("".join)
SHELL_TEXT = st.lists(
    st.sampled_from(
        [
            *"'\"\\$`(){}[]<>#;&|=:/!@ \t\naE",
            *("{{v}}", "$(", "${", "$((", "))", "[[ ", " ]]", " =~ ", "<<", "<<-", "<<'E'", "\nE\n", "a=(", "a[", ";;"),
            *("case ", " in ", "esac", "for ", "function ", "declare ", "read ", "-v ", "$'"),
        ]
    ),
    max_size=40,
).map("".join)


@settings(SEEDED, max_examples=100)
@given(position=st.sampled_from(POSITIONS), value=VALUES)
def test_any_value_in_any_position(position: tuple[str, str], value: str, tmp_path: Path) -> None:
    text, expected = position
    assert run(text, value, tmp_path) == expected.replace("@", value)


@settings(SEEDED, max_examples=150)
@given(word=st.sampled_from(WORDS), nestings=st.lists(st.sampled_from(NESTINGS), max_size=4), value=VALUES)
def test_any_value_in_any_nesting(
    word: str, nestings: list[Callable[[str, int], str]], value: str, tmp_path: Path
) -> None:
    for number, nest in enumerate(nestings):
        word = nest(word, number)
    assert run(f"p {word}", value, tmp_path) == f"<={value}=>"


@settings(SEEDED, max_examples=400)
@given(before=SHELL_TEXT, after=SHELL_TEXT)
def test_scanner_raises_nothing_but_its_own_error(before: str, after: str) -> None:
    with contextlib.suppress(ClocheError):
        compile_script(before + "{{v}}" + after)
