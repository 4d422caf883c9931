"""A bare placeholder in Amplifier's dialect, run by the real bash: it splits as if pasted, and nothing in it runs."""

import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cloche_recipe.shell.placeholders import compile_script
from cloche_runner.shared.errors import StepError
from cloche_runner.steps import words
from cloche_runner.steps.bash import invocation
from cloche_runner.system import channel

SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
PRINT = "p() { for w; do printf '<%s>' \"$w\"; done; }\n"


@pytest.fixture(autouse=True)
def notes(monkeypatch):
    said = []
    monkeypatch.setattr(channel, "note", said.append)
    return said


@pytest.fixture
def folder(tmp_path):
    for name in ("a", "a.py", "b c.py"):
        (tmp_path / name).touch()
    return tmp_path


def bash(text, folder, variables=None):
    environment = {b"PATH": b"/usr/bin:/bin", b"HOME": b"/home/a b", **(variables or {})}
    return subprocess.run(["bash", "-c", text], cwd=folder, env=environment, capture_output=True).stdout.decode()


def ours(script, value, folder):
    step = {"id": "s", "kind": "bash", "script": compile_script(PRINT + script, splits=True)}
    text, variables, _ = invocation(words.with_words(step, {"v": value})["script"], {"v": value})
    return bash(text, folder, variables)


@pytest.mark.parametrize(
    "script",
    [
        "p {{v}}",
        "set -u; p x{{v}}z",
        "for n in {{v}}; do p $n; done",
        'a=({{v}}); p "${a[@]}"',
        "IFS=:; p {{v}}",
        'x=`p {{v}}`; p "$(p {{v}})" "$x"',
        "printf '[%s]' {{v}}",
    ],
)
@pytest.mark.parametrize(
    "value", ["1 2 3", " a\tb ", "", "-m 'a  b' \"c\\\"d\" e\\ f ''", "*.py", "'*.py' [!b].p?", "é ü", "x=1 done"]
)
def test_the_words_are_those_of_pasted_text(folder, script, value):
    assert ours(script, value, folder) == bash(PRINT + script.replace("{{v}}", value), folder)


@pytest.mark.parametrize(
    ("script", "value", "printed"),
    [
        ("{{v}} 1", "echo size", "size 1\n"),
        ("{{v}} p 1", "", "<1>"),
        ("p {{v}}", "~/x a~", "</home/a b/x><a~>"),
        ("p {{v}}/build", "out\n", "<out/build>"),
        ("p {{v}}", "one\ntwo\n", "<one><two>"),
        ("p {{v}}", "it's here", "<it's><here>"),
        ("p {{v}}", ["a", "b c"], '<["a","b c"]>'),
        ("p {{v}}#x", "a ", "<a><#x>"),
        ("p \"{{v}}\" '{{v}}' {{v}}", "a b", "<a b><a b><a><b>"),
        ('x={{v}}; export y={{v}}; a=([1]={{v}}); p "$x" "$y" "${a[@]}"', "a b", "<a b><a b><a b>"),
        ("[ {{v}} = 'a b' ] && cat <<<{{v}}", "a b", "a b\n"),
    ],
)
def test_other_positions_and_values(folder, script, value, printed):
    assert ours(script, value, folder) == printed


def test_operators_are_words_and_the_run_says_so(folder, notes):
    assert ours("p {{v}}", "x; touch f && $(id) `id` >g $HOME", folder) == "<x;><touch><f><&&><$(id)><`id`><>g><$HOME>"
    assert notes == [
        "Warning: the shell operators in {{v}} are plain text to step 's'. To run them, write eval \"{{v}}\""
    ]


@pytest.mark.parametrize(
    "script", ["test {{v}}", "[ {{v}} ]", "printf {{v}} x", "printf -v x {{v}}", "read -p {{v}} <<<1"]
)
def test_a_split_never_gives_a_builtin_a_variables_name(folder, script):
    ours(script, "-v 'a[$(touch canary)]'", folder)
    assert not (folder / "canary").exists()


PIECES = [*" \n'\"\\;&|<>()[]{}#=!$`*", "$(touch canary)", "`touch canary`", "touch canary", ">canary", "done", "2"]


@SEEDED
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_no_value_runs_or_changes_the_script(folder, value):
    script = 'p {{v}} x{{v}}#y "`p {{v}}`" >/dev/null; a=({{v}}); for n in {{v}}; do :; done; p {{v}}>/dev/null; p end'
    assert ours(script, value, folder) == "<end>"
    assert len(list(folder.iterdir())) == 3


def test_a_value_too_long_to_split_fails_its_step(folder):
    with pytest.raises(StepError, match="too long to split"):
        ours("p {{v}}", "a " * words.MAX_CHARACTERS, folder)
