"""Tests scripts that just one rule keeps from being repeated. Each stands beside a near twin that is safe."""

import pytest

from cloche_recipe.commands.judgement import judge_script

FETCH = "curl -f https://a.test"

# By the rule: the script that must run once, and its twin.
PAIRS = {
    "printf's clock": (f"""{FETCH} -o "$(printf '%(%s)T')" """, f"""n=$(printf '%s' a); {FETCH} -o "$n" """),
    "a function may replace a command": (f"cat() {{ {FETCH}; }}", f"{{ {FETCH}; }}"),
    "a later round has another value": (
        "o=https://a.test/; p=https://b.test/; for n in 1 2 3; do curl -f $o; o=$p; p=-dx; done",
        "o=https://a.test/; for n in 1 2 3; do curl -f $o; done",
    ),
    "a branch may not have set its value": (
        'o="-d x"; if [ -n "$X" ]; then o=-s; fi; curl -f $o https://a.test',
        'o="-d x"; o=https://b.test; curl -f $o https://a.test',
    ),
    "a pager is a program": ("GIT_PAGER=./deploy git log", "GIT_PAGER=cat git log"),
    ">& with a name writes a file": (f"cat a; {FETCH} >&a", f"cat a; {FETCH} >&2"),
    "a program's name has a space": ("'git ls-remote' origin", "git ls-remote origin"),
    "continue with a number is no failure": (
        f"for n in a b; do {FETCH} && continue 1; touch failed; done",
        f"for n in a b; do {FETCH} && exit 1; touch failed; done",
    ),
    "a trap's text is not known": (f'trap "echo $X" EXIT; {FETCH}', f"trap 'echo x' EXIT; {FETCH}"),
    "read gives a variable another value": ("u=https://a.test; read u; curl -f $u", "u=https://a.test; curl -f $u"),
    "a longer name is another file": (f": > a; {FETCH}; echo x >> ab", f": > ab; {FETCH}; echo x >> ab"),
    "two spellings of one file": (f"cat d/; {FETCH} -o d/a", f"cat e/; {FETCH} -o d/a"),
    "only a written file may be moved": (f"rm -rf a; mkdir -p a; mv a b; {FETCH}", f": > a; mv a b; {FETCH}"),
    "a folder is written in after a read": (f"cat d; {FETCH} -o d/a", f"cat e; {FETCH} -o d/a"),
    "a value in sed's program": (f'{FETCH} | sed "s/a/$X/"', f'{FETCH} | sed "s/a/b/"'),
    "awk picks its own files": (f"""{FETCH} | awk 'BEGIN {{ ARGV[1] = "a" }}'""", f"{FETCH} | awk 'BEGIN {{ a = 1 }}'"),
    "awk includes a file": (f"""{FETCH} | awk '@include "a"'""", f"""{FETCH} | awk '/a/'"""),
    "gpg writes beside its input": (f"gpg --dearmor key; {FETCH}", f"{FETCH} | gpg --dearmor"),
    "a value in a GraphQL query": (
        r'''gh api graphql -f query="{ a(b: \"$X\") }"''',
        r'''gh api graphql -f query="{ a(b: \"x\") }"''',
    ),
    "GraphQL with no query in sight": ("gh api graphql -f other=x", "gh api graphql -f query='{ a }'"),
    "a value for a flag that takes none": (f"{FETCH} --silent=x", f"{FETCH} --silent"),
    "a word goes on after a continued line": ("git ls-remote\\\nx origin", "git ls-remote \\\nx origin"),
    "an indirect name may be an array": ('curl -f "https://a.test/${!X}"', 'curl -f "https://a.test/${X}"'),
    "a glob may match an option": (f"{FETCH}; sort *", f"{FETCH}; sort ./*"),
    "a glob reads its folder": (f"echo ./*; {FETCH} -o a", f"echo ./b; {FETCH} -o a"),
    "the body of a while is a branch": (f"while {FETCH}; do touch a; done", f"{FETCH}; touch a"),
    "a long value is not known to its end": (
        f'{FETCH} -o "{"a" * 2000}$(date)"',
        f'{FETCH} -o "{"a" * 2000}"',
    ),
    "a variable that is read from an answer": (
        f'{FETCH} -o list; read n < list; touch "$n"',
        f'read n < names; {FETCH} -o list.txt; echo "$n"',
    ),
}


@pytest.mark.parametrize(("doubtful", "safe"), PAIRS.values(), ids=PAIRS)
def test_a_doubtful_script_runs_once_and_its_twin_may_be_repeated(doubtful, safe):
    assert not judge_script(doubtful).idempotent
    assert judge_script(safe).idempotent, judge_script(safe).reason
