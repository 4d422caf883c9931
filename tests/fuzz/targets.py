"""What must hold for any bytes given to each of our own parsers."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from cloche_policy.hosts import parse_rules, parse_target, rule_for
from cloche_recipe.commands.graphql_text import only_queries
from cloche_recipe.commands.judgement import judge_script
from cloche_recipe.shell.placeholders import compile_script
from cloche_runner.shared.conditions import amplifier, amplihack
from cloche_runner.shared.errors import ClocheError, StepError
from cloche_runner.shared.frames import FrameError, FrameReader, pack
from cloche_runner.shared.values import PLACEHOLDER
from cloche_sandbox.changes.freezing import noting
from cloche_sandbox.changes.freezing.baseline import Baseline
from cloche_sandbox.changes.freezing.freezer import Freezer
from cloche_sandbox.changes.model.nodes import Blobs
from cloche_sandbox.changes.model.plain_paths import is_git_path
from cloche_sandbox.changes.review import patch, versions
from cloche_sandbox.changes.rules import protected
from cloche_sandbox.channel import messages
from cloche_sandbox.core.git import Git
from cloche_sandbox.core.masking import Masker
from cloche_sandbox.gateway.reads import json_only_queries
from cloche_sandbox.records.journal import StepEnd, StepStart
from cloche_sandbox.records.steps import StepTree
from cloche_sandbox.workspace.areas import Area
from cloche_sandbox.workspace.hiding.scanning import Scan

CONTEXT = {"s": " a,b ", "n": 7, "f": 1.5, "t": True, "l": [1, "x", [None]], "m": {"k": {"j": 2}}}


def text_of(data):
    return data.decode(errors="surrogateescape")


def condition(data):
    for holds in (amplihack.holds, amplifier.holds):
        with suppress(StepError):
            assert type(holds(text_of(data), CONTEXT)) is bool


def placeholder(data):
    with suppress(ClocheError):
        script = compile_script(text := text_of(data))
        assert script["slots"] or script["text"] == text or PLACEHOLDER.search(text)
        assert all(PLACEHOLDER.search(slot["template"]) for slot in script["slots"])


def classifier(data):
    judge_script(text := text_of(data))
    assert not judge_script(f"git push origin main\n{text}").idempotent
    assert not judge_script(f"curl -fsS -d x https://example.com/;{text}").idempotent


def graphql_body(data):
    if json_only_queries(data):
        assert not json_only_queries(b'[%b, {"query": "mutation { a }"}]' % data.strip().strip(b"[]"))
    assert not only_queries(f"mutation {{ a }} {text_of(data)}")


def host_rule(data):
    rule, _, target = text_of(data).partition(" ")
    with suppress(ValueError):
        parsed = parse_target(target, 443)
        assert parse_target(str(parsed), None) == parsed
        if rule_for(parsed, parse_rules("*.example.org:8443")):
            assert re.fullmatch(r"([a-z0-9_-]+\.)+example\.org\.?:8443", target, re.ASCII | re.IGNORECASE)
        if found := rule_for(parsed, parse_rules(rule)):
            assert parsed.host == found.host or (found.host[:2] == "*." and parsed.host.endswith(found.host[1:]))


def frame(data):
    """Raw bytes, and then each line as a well-framed header, so that the checks behind the framing are reached."""
    framed = b"".join(len(line).to_bytes(4) + bytes(4) + line for line in data.split(b"\n"))
    for stream in (data, framed):
        steps = StepTree()
        with suppress(FrameError):
            for header, body in FrameReader().feed(stream):
                message = messages.decode(header, body)
                if isinstance(message, messages.Started):
                    steps.start(StepStart(message, at=""))
                elif isinstance(message, messages.Ended):
                    steps.end(StepEnd(message, at=""))


def change_set(data):
    """Lines of `TYPE PATH REST`, as a runner that had been taken over might report them."""
    judged_changes(text_of(data).split("\n"))


def judged_changes(lines):
    """Returns the paths for which the properties were checked."""
    with tempfile.TemporaryDirectory() as name:
        base = Path(name).resolve()
        (base / "tree/d").mkdir(parents=True)
        for path, text in (("tree/d/f", "1\n2\n"), ("tree/.env", "SECRET"), ("outside", "SECRET")):
            (base / path).write_text(text)
        (base / "tree/up").symlink_to("..")
        areas = [Area(f"{base}/tree", "workspace", f"{base}/tree")]
        scans = [Scan([".env"], {}, [], {"": ["d", ".env", "up"], "d": ["f"]})]
        baseline = Baseline(noting.note(areas[0].source), scans[0].listing)
        freezer = Freezer(base, areas, 4096, Masker({}))
        try:
            for line in lines:
                kind, path, rest = [*line.split(" ", 2), "", ""][:3]
                entry = {
                    "kind": "entry",
                    "root": 0,
                    "path": path,
                    "type": kind,
                    "mode": 0o7777,
                    "target": rest,
                    "whole": bool(rest),
                }
                with suppress(FrameError):  # a run would end here, but the later lines are worth trying too
                    freezer.take(messages.decode(entry, os.fsencode(rest).replace(b"SECRET", b"")))
            git = Git(os.environ, [])
            frozen = freezer.finish(scans, [baseline], 0, git)
        except FrameError:  # the lines contradict each other, so each half is tried alone
            half = len(lines) // 2
            return judged_changes(lines[:half]) + judged_changes(lines[half:]) if half else []
        finally:
            freezer.close()
        assert b"SECRET" not in (base / "blobs").read_bytes()
        flagged = protected.find(frozen, frozen.changes, [], git)
        for change in frozen.changes:
            assert os.path.normpath(f"/r/{change.path}") == f"/r/{change.path}"
            assert not is_git_path(change.path)
            assert change.problem or change.path.split("/")[0] != ".env"
            assert not (change.after and change.after.mode & 0o4000)
            if change.after and change.after.type == "link" and change.path not in flagged:
                assert f"{os.path.normpath(os.path.join('/r/r', os.path.dirname(change.path), change.after.content))}/".startswith(
                    "/r/r/"
                )
            b"".join(patch.exact([versions.of_change(change, change.path)], Blobs(base), git))
        return [change.path for change in frozen.changes]


STARTED = '{"kind":"started","key":"0","recipe":"r","id":"a","name":"a","phase":"bash","index":1,"total":1,"child":"b","runs":true}'
SEEDS = {
    condition: [
        "s.strip().split(',')[0] in ['a', n] and not min(len(l), f) >= m.k['j']",
        "{{n}} < 10 or not ({{s}} == 'a')",
        "int(float(str(t)))",
    ],
    placeholder: [
        "cat <<'E' \"${x:-{{a}}}\" $(( {{n}} )) `echo '{{b}}'`\n{{c}}\nE\n[[ {{a}} -eq $'{{b}}' ]]; case x in a) declare -A m=([{{k}}]=1);; esac"
    ],
    classifier: [
        'set -e; f() { gh api "$X" | jq .; }; for x in $(git ls-remote); do curl -f -o y {{u}} 2>&1; done <<E\nE'
    ],
    graphql_body: [
        '[{"query": "query Q($n: Int) { a(n: $n) { ...F } } fragment F on T { b }", "variables": {"n": 1}}]'
    ],
    host_rule: [
        "*.example.org:8443 a.example.org:8443",
        "[2001:db8::1] [2001:DB8::1]:443",
        "pypi pypi.org",
        "10.0.0.1:80 10.0.0.1:80",
    ],
    frame: [
        f'{STARTED}\n{{"kind":"ended","key":"0","status":"failed","error":"","duration":1,"pid":2,"usage":{{"a":1}}}}',
        text_of(pack({"kind": "collected"}, b"x")),
    ],
    change_set: [
        "dir d x\nfile d/g 1\nlink l ../x\ngone up\nfile up/outside y\nfile .env z\ndir .git\nspecial s\nomitted o",
        "file d 2\nlink .github a",
        "file ../outside x\nfile up/outside y\nfile .env z\nfile .git/config x\nlink l ../x",
    ],
}
