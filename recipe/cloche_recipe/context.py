"""A run's starting context: the top recipe's defaults, under variables, under `-c`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from cloche_recipe.tree import RecipeTree
from cloche_runner.shared.errors import ClocheError

_SHORT_VARIABLES = {"task_description": "AMPLIHACK_TASK_DESCRIPTION", "repo_path": "AMPLIHACK_REPO_PATH"}


class Given(NamedTuple):
    text: dict[str, str]  # laid over the defaults, and typed by the runner
    inferred: dict[str, str]  # key -> the variable that it came from
    from_operator: frozenset[str]  # keys whose value came from -c or a variable


def parse_pairs(arguments: Sequence[str]) -> dict[str, str]:
    pairs, bad = {}, []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if key and equals:
            pairs[key] = value
        else:
            shown = "\\n".join(argument.splitlines())
            bad.append(f"Invalid context format '{shown}'. Use key=value format (for example -c 'task=Fix the bug')")
    if bad:
        raise ClocheError("\n".join(bad))
    return pairs


def resolve(tree: RecipeTree, pairs: Mapping[str, str], environ: Mapping[str, str]) -> Given:
    declared = tree.top.context
    inferred = {
        key: variable for key in (*declared, *pairs) if not pairs.get(key) and (variable := variable_for(key, environ))
    }
    chosen = {**pairs, **{key: environ[variable] for key, variable in inferred.items()}}
    # Inherited defaults keep their YAML types, so only the top file's own strings are given as text.
    own = tree.written[tree.key].context if tree.top.dialect == "amplihack" else {}
    text = {key: value for key, value in own.items() if isinstance(value, str)} | chosen
    if "repo_path" in declared and text.get("repo_path", declared["repo_path"]) in ("", None):
        text["repo_path"] = "."
        chosen.pop("repo_path", None)
    return Given(text, inferred, frozenset(chosen))


def variable_for(key: str, environ: Mapping[str, str]) -> str | None:
    names = (f"AMPLIHACK_CONTEXT_{key.upper()}", _SHORT_VARIABLES.get(key))
    return next((name for name in names if name and environ.get(name)), None)
