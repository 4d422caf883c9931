"""Resolves a run's starting context: `-c` wins over variables, and both win over the top recipe's defaults."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cloche_recipe.tree import RecipeTree
from cloche_runner.shared.errors import ClocheError

_SHORT_VARIABLES = {"task_description": "AMPLIHACK_TASK_DESCRIPTION", "repo_path": "AMPLIHACK_REPO_PATH"}


class StartingContext(NamedTuple):
    """Holds the context that a run starts with, beyond its typed defaults."""

    text: dict[str, str]  # laid over the defaults, and typed by the runner
    inferred: dict[str, str]  # key -> the variable that it came from
    from_operator: frozenset[str]  # keys whose value came from -c or a variable


def parse_pairs(arguments: Sequence[str]) -> dict[str, str]:
    """Parses the `key=value` arguments of `-c`. Its error names every one that is malformed."""
    pairs = {}
    errors = []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if key and equals:
            pairs[key] = value
        else:
            shown = "\\n".join(argument.splitlines())
            errors.append(f"Invalid context format '{shown}'. Use key=value format (for example -c 'task=Fix the bug')")
    if errors:
        raise ClocheError("\n".join(errors))
    return pairs


def resolve(tree: RecipeTree, pairs: Mapping[str, str], environ: Mapping[str, str]) -> StartingContext:
    """Lays the operator's pairs and variables over the defaults. A pair that is empty gives way to a variable."""
    declared = tree.top.context
    from_operator = dict(pairs)
    inferred = {}
    for key in (*declared, *pairs):
        variable = variable_for(key, environ)
        if variable and not pairs.get(key):
            inferred[key] = variable
            from_operator[key] = environ[variable]
    text = _defaults_given_as_text(tree) | from_operator
    if "repo_path" in declared and text.get("repo_path", declared["repo_path"]) in ("", None):
        text["repo_path"] = "."
        from_operator.pop("repo_path", None)
    return StartingContext(text, inferred, frozenset(from_operator))


def variable_for(key: str, environ: Mapping[str, str]) -> str | None:
    """Names the variable that holds a value for a context key, if one does."""
    for name in (f"AMPLIHACK_CONTEXT_{key.upper()}", _SHORT_VARIABLES.get(key)):
        if name and environ.get(name):
            return name
    return None


def _defaults_given_as_text(tree: RecipeTree) -> dict[str, str]:
    """Returns the top file's own strings, which amplihack types as it does `-c`. Inherited ones keep their types."""
    if tree.top.dialect != "amplihack":
        return {}
    own = tree.written[tree.key].context
    return {key: value for key, value in own.items() if isinstance(value, str)}
