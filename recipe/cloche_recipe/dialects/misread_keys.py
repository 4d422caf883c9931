"""Unknown keys that cannot be ignored, since a step would then run when, where or as often as its author did not mean.

Most are the words of other tools, such as `if` and `working-directory`.
"""

import re
from collections.abc import Iterable

from cloche_recipe.dialects.fields import Fields

_CONDITIONS = (
    *("condition", "cond", "if", "when", "unless", "only", "onlyif", "onlywhen", "runif", "runwhen", "skip", "skipif"),
    *("skipwhen", "skipunless", "enabled", "enable", "disabled", "disable", "guard", "precondition"),
    *("skipon", "onlyon", "runonlywhen", "active"),
)
_WITH_IF = r"(?i)^(?:if|unless)[ _-]|[ _-](?:if|unless)$"  # `if_exists`, `run_only_if`
_DIRECTORIES = ("workingdir", "workingdirectory", "workdir", "cwd", "chdir", "dir", "directory")
_LOOPS = ("foreach", "for", "loop", "withitems", "matrix", "repeat", "while", "whilecondition", "until")
_VARIABLES = ("env", "environment")
_IN_AMPLIFIERS = "A recipe in Amplifier's dialect has them; see --dialect"


def nearest(name: str, known: Iterable[str], cutoff: float = 0.75) -> str | None:
    """The known name that this one is likely a misspelling of."""
    from difflib import get_close_matches

    by_case = {other.lower(): other for other in known}
    close = get_close_matches(name[:80].lower(), by_case, n=1, cutoff=cutoff)
    return by_case[close[0]] if close else None


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]", "", key[:80].lower())


def _is_like(key: str, words: tuple[str, ...]) -> bool:
    """Whether it is one of the words, or a misspelling of the first, which is the field that we do have."""
    letters = _letters(key)
    return letters in words or (letters[:1] == words[0][0] and nearest(letters, words[:1], 0.82) is not None)


def _with_content(fields: Fields) -> list[str]:
    """The unread keys, less those that are empty. A list or map with an anchor is only there to be used elsewhere."""
    return [
        key
        for key, node in fields.unread.items()
        if node.value not in (None, {}, []) and not (node.anchored and isinstance(node.value, dict | list))
    ]


def refuse_conditions(fields: Fields, owner: str) -> None:
    """Call it once the known fields have been read."""
    for key in _with_content(fields):
        if _is_like(key, _CONDITIONS) or re.search(_WITH_IF, key):
            advice = "to skip a step, give it a 'condition', as in condition: \"false\""
            raise fields.error(key, f"'{key[:80]}' is not a field of {owner}, and would be ignored; {advice}")


def refuse_in_step(fields: Fields) -> None:
    """For a step in amplihack's dialect, once its known fields have been read."""
    refuse_conditions(fields, "a step")
    for key in _with_content(fields):
        if _is_like(key, _DIRECTORIES):
            advice = "write 'working_dir'"
        elif _letters(key) in _LOOPS:
            advice = f"amplihack's dialect has no loops, so loop in the command. {_IN_AMPLIFIERS}"
        elif _letters(key) in _VARIABLES:
            advice = f"amplihack's dialect has no step variables, so set them in the command. {_IN_AMPLIFIERS}"
        else:
            continue
        raise fields.error(key, f"'{key[:80]}' is not a field of a step, and would be ignored; {advice}")
