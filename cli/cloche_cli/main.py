"""The `cloche` command: its tree of subcommands."""

import importlib
from typing import Any, NoReturn

import click

from cloche_cli.display import output
from cloche_cli.process import add_debug_option, serve
from cloche_sandbox.api import Caller
from cloche_sandbox.api.process import finish_applying


class LazyGroup(click.Group):
    """Imports a subcommand only when it is used. `members` maps its name to `module:attribute` and its summary."""

    def __init__(self, name: str, summary: str, members: dict[str, tuple[str, str]], **options: Any) -> None:
        super().__init__(name, help=summary, **options)
        self.members = members

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.members)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.members:
            return None
        module, attribute = self.members[cmd_name][0].split(":")
        command: click.Command = getattr(importlib.import_module(f"cloche_cli.{module}"), attribute)
        return add_debug_option(command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self.members.items()])


recipe = LazyGroup(
    "recipe",
    "Find, check and run recipes.",
    {
        "list": ("commands.recipe_info:list_command", "List the recipes on the search path."),
        "show": ("commands.recipe_info:show_command", "Show a recipe's steps and context."),
        "validate": ("commands.recipe_info:validate_command", "Check a recipe without running it."),
        "plan": ("commands.recipe_plan:plan_command", "Show what a recipe needs, beside what the policy grants."),
        "run": ("commands.recipe_run:run_command", "Run a recipe in a disposable container."),
    },
)
runs = LazyGroup(
    "runs",
    "Review past runs and their held changes.\n\nRUN is an id or its start; by default, this directory's latest run.",
    {
        "list": ("commands.runs:list_command", "List runs, newest first."),
        "show": ("commands.runs:show", "Print a run's result again."),
        "logs": ("commands.runs:logs", "Print everything that a run's steps printed."),
        "diff": ("commands.diff:diff", "Show what a run changed."),
        "apply": ("commands.changes:apply", "Make a run's changes in the workspace."),
        "undo": ("commands.changes:undo", "Reverse apply."),
        "export": ("commands.changes:export", "Copy a run's files, logs and artifacts into a directory."),
        "resume": ("commands.resume:resume", "Go on from the first step that did not finish."),
        "approve": ("commands.resume:approve", "Approve the stage that a run is waiting at."),
        "shell": ("commands.resume:shell", "Open a shell where a run stopped."),
        "rm": ("commands.runs:rm", "Remove runs."),
    },
)


cloche = LazyGroup(
    "cloche",
    "Run amplihack recipes in disposable containers, under a policy that only you set.",
    {
        "recipe": ("main:recipe", "Find, check and run recipes."),
        "runs": ("main:runs", "Review past runs and their held changes."),
        "policy": ("commands.policy:policy", "Show or start a policy."),
        "image": ("commands.image:image", "Build the standard image."),
        "mcp": ("commands.mcp:mcp", "Serve recipes to an agent, over MCP on stdio."),
        "mode": ("commands.mode:mode", "List modes, or start your agent in one."),
        "doctor": ("commands.doctor:doctor", "Check this machine, or try the sandbox's guards on it."),
        "schema": ("commands.schema:schema", "Print a JSON Schema for editors."),
        "completion": ("commands.completion:completion", "Print a shell's completion script."),
    },
    callback=lambda: finish_applying(Caller.here(output.warn)),
    context_settings={"help_option_names": ["-h", "--help"]},
)
click.version_option(package_name="cloche")(cloche)
add_debug_option(cloche)


def main() -> NoReturn:
    serve(cloche, "cloche")
