"""`runs diff` beside git's own diff, and how it grows with files and commits."""

import hashlib
import sys
from pathlib import Path

from benchmarks.changes import checkout
from benchmarks.timing import CLOCHE, command, folder, race, report, write_recipe

COMMIT = "git -c user.name=b -c user.email=b@example.invalid -c gc.auto=0 commit -qam"


def lock_file(lines: int, *, updated: bool) -> str:
    """In the form of Cargo.lock. An update gives every second package a new version and checksum."""
    packages = []
    for number in range(lines // 7):
        version = f"1.{number % 9}.{number % 2 if updated else 0}"
        checksum = hashlib.sha256(f"{number} {version}".encode()).hexdigest()
        packages.append(
            f'[[package]]\nname = "p{number}"\nversion = "{version}"\nsource = "registry"\n'
            f'checksum = "{checksum}"\ndependencies = []\n\n'
        )
    return "".join(packages)


def run_in(project: Path, script: str) -> Path:
    command(CLOCHE, "recipe", "run", write_recipe(project.parent / "edit.yaml", [{"command": script}]), cwd=project)()
    return project


def one_large_file(scratch: Path, lines: int) -> None:
    project = folder(scratch / f"lock-{lines}")
    (project / "old").write_text(lock_file(lines, updated=False))
    (project / "new").write_text(lock_file(lines, updated=True))
    command("git", "init", "-q", cwd=project)()
    run_in(project, "cp new old")
    medians = race(
        {
            "cloche": command(CLOCHE, "runs", "diff", cwd=project),
            "git": command("sh", "-c", "git diff --no-index old new; test $? = 1", cwd=project),
            "Python's start": command(sys.executable, "-c", "", cwd=project),
            "cloche --help": command(CLOCHE, "--help", cwd=project),
        },
        21,
    )
    medians["git and Python's start"] = medians["git"] + medians["Python's start"]
    report(f"diff of a lock file of {lines:,} lines", medians, base="git and Python's start")


def main(scratch: Path) -> None:
    for lines in (14_000, 140_000):
        one_large_file(scratch, lines)
    projects = {}
    for files in (1_000, 10_000):
        project = checkout(scratch / f"files-{files}", files)
        projects[f"{files:,} edited files"] = run_in(project, "git ls-files | xargs sed -i '1s/$/!/'")
    for commits in (200, 2_000):
        script = f"for n in $(seq {commits}); do echo $n >> pkg0/mod0/file_$((n % 40)).py; {COMMIT} $n; done"
        projects[f"{commits:,} commits"] = run_in(checkout(scratch / f"commits-{commits}", 40), script)
    report("diff", race({name: command(CLOCHE, "runs", "diff", cwd=path) for name, path in projects.items()}, 5))
