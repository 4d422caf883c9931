import random
import subprocess
import sys
import time
from pathlib import Path

import pytest

from cloche_recipe.commands import MAX_CHARACTERS, read_script
from cloche_recipe.placeholders import compile_script


def labelled() -> tuple[list[str], list[str]]:
    text = Path(__file__).with_name("network_commands.txt").read_text().partition("\n[safe]\n")[2]
    safe, unsafe = (part.strip().replace("\n| ", "\0").split("\n") for part in text.split("\n[unsafe]\n"))
    return [each.replace("\0", "\n") for each in safe], [each.replace("\0", "\n") for each in unsafe]


SAFE, UNSAFE = labelled()
# Places where bash runs the command that stands for the @.
PLACES = [
    *("@", "(@)", "{ @; }", "! @", "true && @", "false || @", "true | @", "x=$(@)", 'echo "a $(@) b"', "echo `@`"),
    *("cat <(@)", "echo > >(@)", "if @; then :; fi", "while @; do :; done", "for x in $(@); do :; done"),
    *("case a in a) @ ;; esac", "case a in $(@)) ;; esac", "f() { @; }; f", "trap '@' EXIT", "bash -c '@'"),
    *("timeout 5 @", "env A=1 @", "command @", "exec @", "time @", "time { @; }", "nice -n 1 @", "xargs @", "coproc @"),
    *("echo ${x:-$(@)}", "echo ${x:-`@`}", "echo ${x#$(@)}", "echo ${x/a/`@`}", "echo \"${x:-'$(@)'}\""),
    *("echo $((1 + $(@)))", "echo $((@) )", "((@) )", "[[ $(@) ]]", "[[ a =~ `@` ]]", "[[ a == *$(@)* ]]", "[ `@` ]"),
    *("a=(1 $(@))", "a[$(@)]=1", "export A=$(@)", "A=$(@) true", "cat <<<$(@)", 'echo > "$(@)"', "echo `echo \\`@\\``"),
    *("cat <<E\n$(@)\nE", "cat <<E\n`@`\nE", "cat <<-E\n\t$(@)\n\tE", "cat <<E\n  $(@)\nE", "cat <<E && @\nx\nE"),
    *("cat <<E\n E\necho '\nE\n@\n# '", "cat <<E\nEx '\nE\n@\n# '", "cat <<E\n$x `@`\nE", "cat <<E | @\nx\nE"),
    *("echo\n\\@", "echo a\\\n#; @", 'echo ""#; @', "echo \\ #; @", "# a \\\n@", "echo 'a\\'; @ #'", "[ a\n@ ]"),
    *("x='a[$(@)]'; echo $((x))", "x='$(@)'; echo ${x@P}", "declare -a x='($(@))'", "echo $'a\\\\'; @ #'"),
    *("find . -exec @ \\;", "awk 'BEGIN { system(\"@\") }'", "sed '1e @'", "echo | cat\n@", "[ a || @ ]"),
    *('echo "$ $(@)"', "echo \"${x:-'$(@)'$}\"", "x='a[($(@))]'; echo $((x))", "echo $(x=$\n@)", "a['$(@)']=1"),
    *("echo $`echo \\`@\\``", "echo $(('$(@)'))", "case a in a)((@) ) ;; esac"),
]  # fmt: skip
EFFECTS = ["git push", "curl -d x https://example.com", "./deploy", "gh issue create", "tee -a log"]


def test_the_table_is_large_and_uses_the_network() -> None:
    assert len({*SAFE, *UNSAFE}) == len(SAFE + UNSAFE) >= 200
    unnoticed = {script for script in SAFE + UNSAFE if not read_script(script).uses_network}
    assert unnoticed <= {"pip list --outdated"}  # the table goes by command, not by flag


def test_no_unsafe_command_is_idempotent() -> None:
    assert [script for script in UNSAFE if read_script(script).idempotent] == []


def test_most_safe_commands_are_recognised() -> None:
    missed = {script: read_script(script).reason for script in SAFE if not read_script(script).idempotent}
    print(f"{len(SAFE) - len(missed)} of {len(SAFE)} safe commands recognised; {len(UNSAFE)} unsafe ones")
    assert len(missed) <= len(SAFE) / 10, missed


def test_the_compiled_form_reads_alike() -> None:
    for script in SAFE + UNSAFE:
        assert read_script(compile_script(script)["text"]) == read_script(script)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("git push", "`git push` writes to the remote"),
        ("curl a; ./script", "`./script` is not a known command"),
        ("curl a >> log", "it appends to a file"),
        ("curl -fsSd x a", "`curl` with `-d` is not known to be safe"),
        ("curl $FLAGS a", "`curl` has a word that could expand to options"),
        ("curl a &", "it starts a background job"),
        ("curl 'a", "it does not parse"),
        ("later; later() { :; }", "`later` is not a known command"),
        ('curl "a?since=$(cat cursor)" -o cursor', "`cursor` is read and then overwritten"),
        ("[ -f a ] || curl b -o a", "`a` is read and then overwritten"),
        ("sed 's/[/]/p/e;/p'", "`sed` has a program that may write or run something"),
        ("curl -f {{url}} | jq .", "every command only reads"),
        ("curl -f {{url}} -o file", "every command is safe to repeat"),
    ],
)
def test_reasons(script: str, reason: str) -> None:
    assert read_script(script).reason == reason


def test_what_a_script_needs() -> None:
    reading = read_script(
        'f() { jq .; }; B=https://a.example; curl -o x "$B/p" | f; timeout 5 git push up; gh pr list; pip download y'
    )
    assert reading.programs == ("jq", "curl", "timeout", "git", "gh", "pip")
    assert (reading.urls, reading.remotes) == (("https://a.example/p",), ("up",))
    assert (reading.services, reading.credentials) == (("github", "pypi"), ("remote", "github"))


def test_a_command_given_to_a_function_counts() -> None:
    assert read_script('retry() { "$@" || "$@"; }; retry git push').remotes == ("origin",)


def test_an_unsafe_command_is_found_in_every_place() -> None:
    scripts = [
        place.replace("@P", "\0").replace("@", effect).replace("\0", "@P") for place in PLACES for effect in EFFECTS
    ]
    assert [script for script in scripts if read_script(script).idempotent] == []


def test_adding_an_unsafe_command_anywhere_is_never_idempotent() -> None:
    chance = random.Random(1)
    nestable = [place for place in PLACES if not set(place) & set("'`#\\\n") and not place[:1].isalpha()]
    for _ in range(1500):
        unsafe = chance.choice(EFFECTS)
        for place in [*chance.choices(nestable, k=chance.randrange(3)), chance.choice(["@", "x=$(@)", "f() { @; }"])]:
            unsafe = place.replace("@", unsafe)
        lines = chance.sample(SAFE, chance.randrange(4))
        lines.insert(chance.randint(0, len(lines)), chance.choice([unsafe, chance.choice(UNSAFE)]))
        assert not read_script("\n".join(lines)).idempotent, lines


def test_damaged_text_never_raises() -> None:
    chance = random.Random(2)
    for _ in range(3000):
        text = list(chance.choice(SAFE + UNSAFE + PLACES))
        for _ in range(chance.randint(1, 5)):
            start = chance.randrange(len(text) + 1)
            text[start : start + chance.randrange(3)] = chance.choice([*"\"'`$(){}[]<>|&;\\\n#=- \0é\ud800", "{{x}}"])
        assert read_script("".join(text)).reason


@pytest.mark.parametrize("size", [MAX_CHARACTERS - 100, 1_000_000])
@pytest.mark.parametrize(
    "piece",
    ["$(", '"$(', "(", "${a:-", "a|", "a&&", "env ", "cat <<E\n", "<<E ", "`", "[ ", "{{a}}", "a=(", "{", ")", "[ $("],
)
def test_hostile_text_takes_bounded_time(piece: str, size: int) -> None:
    start = time.process_time()
    assert not read_script("git push; " + piece * (size // len(piece))).idempotent
    assert time.process_time() - start < 3


def test_the_parser_is_imported_only_when_needed() -> None:
    code = "import sys, cloche_recipe.commands; assert 'tree_sitter' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
