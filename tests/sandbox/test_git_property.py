"""A seeded property: `apply` leaves what a direct run would, `diff` showed all of it, and `undo` reverses it."""

import os
import random
import re

import pytest

from tests.support.git_states import every_blob, git_state
from tests.support.programs import require
from tests.support.project import CLOCHE

FILES = ["a", "b", "src/c", "src/d e", "docs/é", "far/f", "notes.mine", "crlf.txt", "one.bin", "src/two.bin"]
FIRST = {
    "a": "1\n",
    "b": "2\n",
    "src/c": "3\n",
    "docs/é": "4\n",
    "far/f": "5\n",
    "crlf.txt": "x\r\n",
    "one.bin": "big\n",
}
BRANCHES = ["main", "old", "topic", "x/y"]


def user_settings(choose):
    """A script that sets the user's git up, before the first commit and after it."""
    before = [
        "mkdir -p ~/.config/git; echo '*.mine' > ~/.config/git/ignore",
        "echo '*.mine' > ~/ignores; git config --global core.excludesFile '~/ignores'",
        f"git config --global core.autocrlf {choose.choice(['true', 'input'])}",
        "mkdir -p ~/.config/git; echo '*.txt text eol=crlf' > ~/.config/git/attributes",
        "git lfs install --skip-repo; git lfs track '*.bin'",
        "git config --global merge.conflictStyle diff3; git config --global merge.ff false",
    ]
    after = [
        "git sparse-checkout set src docs",
        "echo mine >> b; git stash -q",
        "echo staged >> a; git add a",
        "echo loose >> b; echo mine > notes.mine",
        "git pack-refs --all",
    ]
    return [[each for each in group if choose.random() < 0.4] for group in (before, after)]


def operations(choose):
    count = iter(range(1000))

    def file():
        return f"'{choose.choice(FILES)}'"

    def branch():
        return choose.choice(BRANCHES)

    def write(is_added=False):
        # A file outside a sparse checkout is written only to be added; the manual has what `undo` does otherwise.
        name = file()
        name = "a" if name == "'far/f'" and not is_added else name
        ending = choose.choice([r"\n", r"\r\n"])
        return (
            f"mkdir -p \"$(dirname {name})\"; printf 'line {next(count)}{ending}' {choose.choice(['>', '>>'])} {name}"
        )

    def commit():
        return f"{write(is_added=True)}; git add -A --sparse; git commit -qm c{next(count)}"

    ways = [
        write,
        commit,
        commit,
        commit,
        lambda: f"{write()}; git commit -qam c{next(count)}",
        lambda: f"{write()}; git add {file()}",
        lambda: f"git add -N {file()}",
        lambda: f"git switch -qc {branch()}",
        lambda: f"git switch -q {branch()}",
        lambda: f"git branch {branch()}",
        lambda: f"git branch -qD {branch()}",
        lambda: "git switch -q --detach",
        lambda: f"git merge -q -m m{next(count)} {branch()}",
        lambda: f"git cherry-pick {branch()}",
        lambda: f"{write()}; git stash -q {choose.choice(['', '-u'])}",
        lambda: f"git stash {choose.choice(['pop', 'drop'])} -q",
        lambda: f"git mv {file()} {file()}",
        lambda: "git mv src moved",
        lambda: f"git rm -qf {choose.choice(['', '--cached'])} {file()}",
        lambda: f"chmod +x {file()}",
        lambda: f"git reset -q {choose.choice(['', '--soft HEAD~', '--hard HEAD~'])}",
        lambda: f"git commit -q --amend -m c{next(count)}",
        lambda: f"git tag -f {choose.choice(['', '-am note'])} v1",
        lambda: (
            f"git worktree add -q -b w{(n := next(count))} trees/{n} && (cd trees/{n}; {commit()}; {write()}; git add -u)"
        ),
    ]
    return "\n".join(choose.choice(ways)() for _ in range(choose.randint(4, 16))) + "\ntrue"


def stored(project, blob):
    """Its exact bytes, which text from a pipe would not keep."""
    return bytes.fromhex(project.sh(f"git cat-file blob {blob} | od -An -v -tx1"))


def readable(project, review, had):
    """Each content that a reader can work out from the patches of the commits, knowing only what the user had."""
    known = {b"", *(stored(project, blob) for blob in had)}
    for file in (file for commit in review["commits"] for file in commit["files"]):
        hunks = file["patch"].encode().partition(b"\n@@")[2]
        if hunks:
            known |= {new for old in known if (new := patched(old, b"@@" + hunks)) is not None}
    return known


def not_renamed(files, text):
    """Less each pair that the text gives as a rename, and whose patches show that it is one."""

    def body(file):
        return [line[1:] for line in file["patch"].partition("\n@@")[2].split("\n")[1:]]

    pairs = [
        (old, new)
        for old in files
        for new in files
        if (old["change"], new["change"]) == ("deleted", "added")
        and f"the same: {old['path']} -> {new['path']}" in text
        and (body(old), old["old_mode"]) == (body(new), new["new_mode"])
    ]
    return [file for file in files if not any(file in pair for pair in pairs)]


def patched(old, hunks):
    """None if the hunks do not fit."""
    lines, new, position = old.splitlines(keepends=True), [], 0
    for start, body in re.findall(rb"(?m)^@@ -(\d+).*\n((?:[ +\\-].*\n)*)", hunks):
        rows = re.findall(rb"(?m)^([ +-])(.*\n)(\\.*\n)?", body)
        signed = [(sign, line[:-1] if is_unended else line) for sign, line, is_unended in rows]
        expected, first = [line for sign, line in signed if sign != b"+"], max(int(start) - 1, 0)
        if lines[first : first + len(expected)] != expected or (lines and not expected):
            return None
        new += lines[position:first] + [line for sign, line in signed if sign != b"-"]
        position = first + len(expected)
    return b"".join(new + lines[position:])


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("SEEDS", "0,8").split(","))))
def test_apply_leaves_what_a_direct_run_would(make_project, transfer, seed):
    require("git-lfs")
    choose, project = random.Random(seed), make_project(4321 if seed % 2 and os.geteuid() == 0 else None)
    umask = f"umask {choose.choice(['022', '002', '077'])}"
    (before, after), script = user_settings(choose), operations(choose)
    project.write({**FIRST, ".gitignore": "trees/\n"})
    first_commits = (
        "git add -A; git commit -qm first; git switch -qc old; echo old > a; git commit -qam old; git switch -q main"
    )
    project.sh("\n".join([umask, "git init -q", *before, first_commits, *after, "cp -a . ../direct"]))
    first, had, direct = git_state(project, project.dir), every_blob(project, project.dir), project.base / "direct"
    project.sh(f"set +e; {umask}; {script}", cwd=direct)
    project.sh(f"{umask}; {CLOCHE} recipe run {project.recipe(script)}", env=transfer)
    shown = project.cloche("runs", "diff", "-f", "json").ok().json
    as_text = (
        project.sh(f"PAGER=cat NO_COLOR=1 script -qec '{CLOCHE} runs diff' /dev/null"),
        project.sh(f"{CLOCHE} runs diff"),
    )
    assert git_state(project, project.dir) == first
    project.sh(f"{umask}; {CLOCHE} runs apply --allow-protected")
    assert git_state(project, project.dir) == git_state(project, direct), script
    project.sh("git fsck --strict --no-dangling; test ! -d .git/lfs || git lfs fsck --objects")
    gained = every_blob(project, project.dir) - had
    assert not {stored(project, blob) for blob in gained} - readable(project, shown, had), script
    for text in as_text:
        patches = (file["patch"] for commit in shown["commits"] for file in not_renamed(commit["files"], text))
        lines = {line.removeprefix("# ") for line in text.splitlines()}
        assert {line for patch in patches for line in patch.splitlines()} <= lines
    if shown["state"] != "none":
        project.sh(f"{umask}; {CLOCHE} runs undo")
    assert git_state(project, project.dir) == first
