"""The definition itself, in real bash: a failed attempt and then a whole one leave what one clean attempt does."""

import random
import subprocess

from cloche_recipe.commands.judgement import judge_script
from tests.support.project import snapshot
from tests.support.servers import Web

FETCHES = ["curl -fs U/X -o Y", "curl -fsO U/X", "curl -fs U/X > Y", "curl -fs U/X", "v=$(curl -fs U/X)", "curl -fs U/X | tee Y"]  # fmt: skip
OTHERS = [
    *("cat X", "cp X Y", "cp -r X Y", "mv X Y", "rm -f X", "rm X", "rm -rf d", "touch X", ": > X", "mkdir -p d", "cd d"),
    *("echo x >> X", "sort X > Y", "wc -c X > Y", "ls", "ls > X", "echo ./* > X", "[ -f X ]", "! grep -q new X"),
    *("v=$(cat X)", "v=a", 'echo "$v" > X', 'touch "x$v"', 'cat "$v"', "exit 0", "trap 'rm -f X' EXIT", "set -e"),
]  # fmt: skip
JOINS = ["A; B", "A; B", "A && B", "A && B", "A || B", "(A); B", "if A; then B; fi", "for v in a b; do A; done; B"]


def random_script(chance, url):
    commands = [chance.choice(FETCHES), *chance.choices(FETCHES + OTHERS, k=chance.randint(1, 3))]
    chance.shuffle(commands)
    names = ["a", "b", "c", "d/a"]
    script, *rest = (each.replace("X", chance.choice(names), 1).replace("Y", chance.choice(names)) for each in commands)
    for command in rest:
        script = (
            chance.choice(JOINS)
            .replace("B", command)
            .replace("A", f"{{ {script}; }}" if chance.random() < 0.2 else script)
        )
    return script.replace("U/", f"{url}/")


def attempts(folder, script, web, *failing):
    """Runs it once for each item, which is the number of the request that fails. Returns what the last one left."""
    (folder / "d").mkdir(parents=True)
    for name in ("a", "b"):
        (folder / name).write_text(f"old {name}\n")
    for web.failing in failing:
        web.seen.clear()
        done = subprocess.run(["bash", "-c", script], cwd=folder, env={"PATH": "/usr/bin:/bin"}, capture_output=True)
    return done.returncode, done.stdout, snapshot(folder)


def test_what_is_repeated_ends_as_one_clean_attempt_does(tmp_path_factory):
    chance = random.Random(1)
    scripts = 80
    with Web(lambda seen: (503 if len(web.seen) == web.failing else 200, {}, f"new {seen.path}\n".encode())) as web:
        while scripts:
            script = random_script(chance, f"http://127.0.0.1:{web.port}")
            if not judge_script(script).idempotent:
                continue
            clean = attempts(tmp_path_factory.mktemp("clean"), script, web, None)
            if clean[0] == 0:  # there is no result to change in a script that fails by itself
                scripts -= 1
                for request in range(1, len(web.seen) + 1):
                    assert attempts(tmp_path_factory.mktemp("again"), script, web, request, None) == clean, script
