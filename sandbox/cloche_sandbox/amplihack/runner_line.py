"""Reads the command line of recipe-runner-rs, which both `cloche-runner` and a step's `recipe-runner-rs` take."""

import argparse
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from cloche_policy.compile import CompileOptions
from cloche_recipe.model import Recipe
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import parse_json, text_form
from cloche_sandbox.amplihack import runner_output
from cloche_sandbox.amplihack.runner_output import BAD_ARGUMENTS, FAILED, PARSE_ERROR, EarlyExit

# amplihack reads the version to decide whether its runner is new enough.
VERSION = "recipe-runner 0.3.6 (Cloche)"


class CommandLine(NamedTuple):
    """Holds what a command line asks for. Its paths are as they were typed."""

    recipe: str  # a path, a name, or `list`
    working_dir: str
    recipe_dirs: tuple[str, ...]
    assignments: tuple[str, ...]  # each `--set`, as KEY=VALUE
    context_file: str | None
    options: CompileOptions
    output_format: str  # text or json
    audit_dir: str | None
    agent_binary: str | None
    dry_run: bool
    validate_only: bool
    explain: bool


def parse(argv: Sequence[str]) -> CommandLine:
    """Reads the arguments. Raises EarlyExit where they leave nothing to run."""
    parser = _parser()
    given = parser.parse_args(argv)
    if given.help:
        raise EarlyExit(0, parser.format_help())
    if given.version:
        raise EarlyExit(0, f"{VERSION}\n")
    if given.recipe is None:
        raise runner_output.error(BAD_ARGUMENTS, "Recipe path is required. Give a path or a name, or `list`.")
    if given.recipe == "update":
        raise runner_output.error(
            FAILED, "this runner is part of Cloche; upgrade that with the tool that installed it."
        )
    return CommandLine(
        recipe=given.recipe,
        working_dir=given.working_dir,
        recipe_dirs=tuple(given.recipe_dir),
        assignments=tuple(given.set),
        context_file=given.context_file,
        options=CompileOptions(
            include_tags=tuple(given.include_tags),
            exclude_tags=tuple(given.exclude_tags),
            auto_stage=not given.no_auto_stage,
        ),
        output_format=given.output_format,
        audit_dir=given.audit_dir,
        agent_binary=given.agent_binary,
        dry_run=given.dry_run,
        validate_only=given.validate_only,
        explain=given.explain,
    )


def context(line: CommandLine, file_content: bytes | None) -> dict[str, str]:
    """Returns the context as text: what `--context-file` holds, with each `--set` laid over it."""
    try:
        from_file = parse_json(file_content.decode("utf-8-sig")) if file_content else {}
        pairs = {key: text_form(value) for key, value in from_file.items()}
    except (ValueError, AttributeError, RecursionError):
        raise ClocheError(f"{line.context_file} is not a JSON object") from None
    for assignment in line.assignments:
        key, equals, text = assignment.partition("=")
        if equals:  # recipe-runner-rs, too, drops one that has none
            pairs[key] = text
    return pairs


def exit_if_only_describing(line: CommandLine, recipe: Recipe) -> None:
    """Raises EarlyExit for `--explain` and `--validate-only`."""
    if line.explain:
        raise EarlyExit(0, runner_output.explanation(recipe))
    if line.validate_only:
        raise EarlyExit(0, runner_output.validity(recipe))


class _Parser(argparse.ArgumentParser):
    """Raises where argparse would print and exit, since a step's command line is read in the host's process."""

    def error(self, message: str) -> NoReturn:
        raise runner_output.error(PARSE_ERROR, f"{message}; see --help")


def _parser() -> _Parser:
    parser = _Parser(
        "cloche-runner", description="Run a recipe in Cloche's sandbox.", add_help=False, allow_abbrev=False
    )
    parser.add_argument("recipe", nargs="?", help="a path or a name; or `list`")
    parser.add_argument("-C", "--working-dir", default=".")
    parser.add_argument("-s", "--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("-R", "--recipe-dir", action="append", default=[], metavar="DIR")
    parser.add_argument("--output-format", default="text", type=str.lower, choices=("text", "json"))
    for name in ("--include-tags", "--exclude-tags"):
        parser.add_argument(name, action="extend", default=[], type=lambda text: text.split(","), metavar="A,B")
    for name in ("--context-file", "--audit-dir", "--agent-binary"):
        parser.add_argument(name)
    for name in ("--dry-run", "--no-auto-stage", "--validate-only", "--explain", "--progress"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-V", "--version", action="store_true")
    return parser
