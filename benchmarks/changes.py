"""What the size of the tree, and of the change, costs."""

from pathlib import Path

from benchmarks.timing import CLOCHE, command, folder, race, report, write_recipe


def fill(path: Path, files: int, suffix: str) -> Path:
    for number in range(files):
        (folder(path / f"pkg{number // 2000}/mod{number // 40}") / f"file_{number}.{suffix}").write_text(
            f"value = {number}\n" * 8
        )
    return path


def checkout(path: Path, files: int) -> Path:
    fill(path, files, "py")
    script = (
        "git init -q && git add -A && git -c user.name=b -c user.email=b@example.invalid -c gc.auto=0 commit -qm all"
    )
    command("sh", "-c", f"{script} && git gc -q && sync", cwd=path)()
    return path


def main(scratch: Path) -> None:
    trees = {files: checkout(scratch / str(files), files) for files in (10, 100_000)}
    recipe = write_recipe(scratch / "edit.yaml", [{"command": "echo edited >> pkg0/mod0/file_0.py"}])
    runs = {f"{files:,} files": command(CLOCHE, "recipe", "run", recipe, cwd=tree) for files, tree in trees.items()}
    report("A mounted run that changes one file", race(runs, 9), base="10 files")
    both = f"{CLOCHE} runs apply && {CLOCHE} runs undo"
    report(
        "apply, then undo",
        race({f"{n:,} files": command("sh", "-c", both, cwd=tree) for n, tree in trees.items()}, 9),
        "10 files",
    )
