"""Tests the rarer spellings by which a builtin could take a value for a variable's name, or for arithmetic."""

import subprocess

import pytest

from cloche_recipe.shell.placeholders import compile_script
from cloche_runner.shared.errors import ClocheError, StepError
from cloche_runner.steps.bash import invocation

OPTION = "-va[$(touch canary)]"


@pytest.mark.parametrize(
    "text",
    [
        "printf {{v}} x",
        'command printf 2>/dev/null "{{v}}" x',
        "printf -v y '{{v}}' x; printf %s \"$y\"",
        'printf -vy {{v}} x; printf %s "$y"',
        "printf -- {{v}} x",
        'printf %s "`printf {{v}} x`"',
    ],
)
def test_a_value_at_the_start_of_printfs_format_is_no_option(text, tmp_path):
    command, variables, _ = invocation(compile_script(text), {"v": OPTION})
    assert subprocess.check_output(["/bin/bash", "-c", command], env=variables, cwd=tmp_path, text=True) == OPTION


def test_nor_is_a_value_after_a_dash(tmp_path):
    command, variables, _ = invocation(compile_script("printf -{{v}} x"), {"v": OPTION.removeprefix("-")})
    assert subprocess.check_output(["/bin/bash", "-c", command], env=variables, cwd=tmp_path, text=True) == OPTION


@pytest.mark.parametrize(
    "text",
    [
        "printf -v{{v}} x",
        "printf -v y -v {{v}} x",
        "wait -p {{v}}",
        "wait -np {{v}}",
        "wait -n -p{{v}}",
        "unset {{v}} -f",
        "test -v {{v}}",
        "command -p read {{v}}",
        "r'ea'd {{v}}",
        "read -p prompt {{v}}",
        "typeset {{v}}=1",
        "declare -A x={{v}}",
    ],
)
def test_a_value_in_place_of_a_name_is_refused(text):
    with pytest.raises(ClocheError, match="bash"):
        compile_script(text)


@pytest.mark.parametrize("text", ["wait -np x {{v}}", "unset -f {{v}}", "printf -v x %s -v {{v}}"])
def test_a_value_that_is_only_near_a_name_is_data(text):
    assert compile_script(text)["slots"] == [{"template": "{{v}}", "integer": False}]


@pytest.mark.parametrize(
    "text",
    [
        "echo 1>&{{v}}",
        "declare -i x; : ${x:={{v}}}",
        "f() { declare -A a; }; declare -a a; a[{{v}}]=1",
        "a[{{v}}]+=1",
        "declare -i x; select x in {{v}}; do :; done",
        "OPTIND={{v}}",
        *(f"[[ 1 {operator} {{{{v}}}} ]]" for operator in ("-ne", "-le", "-gt", "-ge")),
    ],
)
def test_a_value_in_arithmetic_must_be_an_integer_to_its_end(text):
    with pytest.raises(StepError, match="not an integer"):
        invocation(compile_script(text), {"v": "1+a[$(touch canary)]"})


def test_no_line_of_a_script_closes_the_heredoc_that_replaces_a_quoted_one():
    text = "cat <<CLOCHE_END_\n$(cat <<'E'\n{{v}}\nE\n)\nCLOCHE_END_\n"
    command, variables, _ = invocation(compile_script(text), {"v": "value"})
    assert subprocess.check_output(["/bin/bash", "-c", command], env=variables, text=True) == "value\n"
