"""Refuses the unknown keys that, if ignored, would run a step when, where or as often as its author did not mean.

Most are the words of other tools, such as `if` and `working-directory`.
"""

import re

from cloche_recipe.dialects.fields import Fields
from cloche_recipe.spelling import nearest

# Each list has keys as `_letters` gives them.
_CONDITIONS = (
    "condition", "cond", "if", "when", "unless", "only", "onlyif", "onlywhen", "runif", "runwhen", "skip", "skipif",
    "skipwhen", "skipunless", "enabled", "enable", "disabled", "disable", "guard", "precondition",
    "skipon", "onlyon", "runonlywhen", "active",
)  # fmt: skip
_WITH_IF = r"(?i)^(?:if|unless)[ _-]|[ _-](?:if|unless)$"  # `if_exists`, `run_only_if`
_DIRECTORIES = ("workingdir", "workingdirectory", "workdir", "cwd", "chdir", "dir", "directory")
_LOOPS = ("foreach", "for", "loop", "withitems", "matrix", "repeat", "while", "whilecondition", "until")
_VARIABLES = ("env", "environment")
_IN_AMPLIFIERS = "A recipe in Amplifier's dialect has them; see --dialect"


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]", "", key[:80].lower())


def _is_misspelling(key: str, field: str) -> bool:
    letters = _letters(key)
    return letters.startswith(field[0]) and nearest(letters, [field], cutoff=0.82) is not None


def _keys_with_content(fields: Fields) -> list[str]:
    keys = []
    for key, node in fields.unread.items():
        is_empty = node.value in (None, {}, [])
        is_for_aliases = node.anchored and isinstance(node.value, dict | list)  # it is only there to be used elsewhere
        if not is_empty and not is_for_aliases:
            keys.append(key)
    return keys


def refuse_conditions(fields: Fields, owner: str) -> None:
    """Raises ClocheError for an unread key that looks like a condition. Call it once the known fields are taken."""
    for key in _keys_with_content(fields):
        if _letters(key) in _CONDITIONS or _is_misspelling(key, "condition") or re.search(_WITH_IF, key):
            advice = "to skip a step, give it a 'condition', as in condition: \"false\""
            raise fields.error(key, f"'{key[:80]}' is not a field of {owner}, and would be ignored; {advice}")


def refuse_in_step(fields: Fields) -> None:
    """Raises ClocheError for an unread key that looks like a condition, a directory, a loop or variables.

    It is for a step in amplihack's dialect, once its known fields are taken.
    """
    refuse_conditions(fields, "a step")
    for key in _keys_with_content(fields):
        if _letters(key) in _DIRECTORIES or _is_misspelling(key, "workingdir"):
            advice = "write 'working_dir'"
        elif _letters(key) in _LOOPS:
            advice = f"amplihack's dialect has no loops, so loop in the command. {_IN_AMPLIFIERS}"
        elif _letters(key) in _VARIABLES:
            advice = f"amplihack's dialect has no step variables, so set them in the command. {_IN_AMPLIFIERS}"
        else:
            continue
        raise fields.error(key, f"'{key[:80]}' is not a field of a step, and would be ignored; {advice}")
