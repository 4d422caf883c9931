"""Whole runs beside `docker run`."""

from pathlib import Path

from benchmarks.timing import CLOCHE, IMAGE, command, folder, race, report, write_recipe


def main(scratch: Path) -> None:
    work = folder(scratch / "work")
    recipe = write_recipe(scratch / "one.yaml", [{"command": "echo hello"}])
    contenders = {
        "cloche": command(CLOCHE, "recipe", "run", recipe, cwd=work),
        "docker run --rm IMAGE true": command("docker", "run", "--rm", IMAGE, "true", cwd=work),
    }
    report("1 step", race(contenders, 21))
