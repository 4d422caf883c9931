"""Whole runs, beside `act`, `docker run` and, if RECIPE_RUNNER_RS_PATH is set, recipe-runner-rs in a container."""

import os
from pathlib import Path

import yaml

from benchmarks.changes import checkout
from benchmarks.timing import BIN, CLOCHE, IMAGE, Work, command, folder, race, report, write_recipe

DOCKER_RUN = "docker run --rm IMAGE true"


def steps(count: int) -> list[dict[str, object]]:
    """Each prints, and passes on a number made from the one before, if that one is not negative."""
    later = [
        {
            "command": f"echo step {n} >&2; echo $(( {{{{v{n - 1}}}}} + 1 ))",
            "output": f"v{n}",
            "condition": f"v{n - 1} >= 0",
        }
        for n in range(1, count)
    ]
    return [{"command": "echo step 0 >&2; echo 0", "output": "v0"}, *later]


def act(count: int, work: Path, scratch: Path, *, with_checkout: bool = False) -> Work:
    """The same steps as a workflow. It gets no network, which also keeps it from looking for updates."""
    jobs: list[dict[str, str]] = [{"uses": "actions/checkout@v4"}] if with_checkout else []
    jobs.append({"id": "s0", "run": 'echo step 0 >&2; echo "v=0" >> "$GITHUB_OUTPUT"'})
    for n in range(1, count):
        before = f"steps.s{n - 1}.outputs.v"
        script = f'echo step {n} >&2; echo "v=$(( ${{{{ {before} }}}} + 1 ))" >> "$GITHUB_OUTPUT"'
        jobs.append({"id": f"s{n}", "if": f"{before} >= 0", "run": script})
    workflow = scratch / f"act-{count}-{with_checkout}.yml"
    workflow.write_text(yaml.safe_dump({"on": "push", "jobs": {"job": {"runs-on": "bench", "steps": jobs}}}))
    options = ("--pull=false", "--no-cache-server", "--action-offline-mode", "--container-daemon-socket", "-")
    isolated = ("unshare", "-n", *["-r"] * bool(os.geteuid()))
    env = {"ACT_DISABLE_VERSION_CHECK": "1", "HOME": str(scratch), "XDG_CACHE_HOME": str(scratch)}
    return command(*isolated, BIN / "act", "-W", workflow, "-P", f"bench={IMAGE}", *options, cwd=work, env=env)


def engine_in_docker(recipe: Path, work: Path) -> dict[str, Work]:
    if not (program := os.environ.get("RECIPE_RUNNER_RS_PATH")):
        return {}
    mounts = [word for path in (program, recipe, work) for word in ("-v", f"{path}:{path}")]
    run = ("docker", "run", "--rm", "-e", "RECIPE_RUNNER_NO_UPDATE_CHECK=1", *mounts, "-w", work, IMAGE)
    return {"recipe-runner-rs in docker run": command(*run, program, recipe, "--output-format", "json", cwd=work)}


def main(scratch: Path) -> None:
    work = checkout(folder(scratch / "work"), 10)
    plain = command("docker", "run", "--rm", IMAGE, "true", cwd=work)
    recipes = {count: write_recipe(scratch / f"steps-{count}.yaml", steps(count)) for count in (1, 20, 200)}
    run = (CLOCHE, "recipe", "run")
    (policy := scratch / "policy.yaml").write_text("network: {allow: [example.com]}\nlimits: {memory: 4g}\n")
    one = {
        "cloche": command(*run, recipes[1], cwd=work),
        "cloche, a policy file and an allowed host": command(*run, recipes[1], "--policy", policy, cwd=work),
        DOCKER_RUN: plain,
        "act": act(1, work, scratch),
    }
    report("1 step", race(one | engine_in_docker(recipes[1], work), 21))
    for count, rounds in ((20, 2), (200, 1)):
        contenders = {"cloche": command(*run, recipes[count], cwd=work), "act": act(count, work, scratch)}
        report(f"{count} steps", race(contenders | engine_in_docker(recipes[count], work), 11, {"act": rounds}))
    large = checkout(scratch / "large", 100_000)
    contenders = {
        "cloche": command(*run, recipes[1], cwd=large),
        "cloche, copied": command(*run, recipes[1], cwd=large, env={"CLOCHE_WORKSPACE__TRANSFER": "copy"}),
        "act with a checkout": act(1, large, scratch, with_checkout=True),
    }
    report(
        "1 step in a checkout of 100,000 files", race(contenders, 7, {"cloche, copied": 2, "act with a checkout": 2})
    )
