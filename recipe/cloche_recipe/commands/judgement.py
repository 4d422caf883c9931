"""Judges from a script's text whether it uses the network, and whether it is safe to run again."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from cloche_recipe.shell.placeholders import compile_script
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER

# Parsing time grows faster than the text on some inputs. The longest command in amplihack's bundle is a third of this.
MAX_CHARACTERS = 64_000
MAX_PIPES = 2000  # the parser's memory grows with the square of a broken pipeline's length
_NETWORK_WORDS = r"\b(curl|wget|gh|git (clone|fetch|ls-remote|pull|push)|pip3?|npm|npx|ssh)\b"
_NUMBERED_UNKNOWN = r"\$\{\?\w+\}"  # as `variables` writes them


class Judgement(NamedTuple):
    """Holds the judgement of one script, and what the script needs.

    In `urls` and `remotes`, `${NAME}` is a variable that the script does not set, and `${?}` any other value.
    """

    uses_network: bool
    idempotent: bool
    reason: str  # why it is idempotent, or why not
    one_way: str = ""  # a command that is safe only after its own failure, and not after being cut short
    programs: tuple[str, ...] = ()
    urls: tuple[str, ...] = ()
    remotes: tuple[str, ...] = ()  # git's, by name or URL
    services: tuple[str, ...] = ()  # presets of hosts; `other` where a tool picks its own
    credentials: tuple[str, ...] = ()  # `github`, or `remote` for whatever a push needs


def uses_network(command: str) -> bool:
    """Tells whether any command in a script is known to use the network."""
    return judge_script(command).uses_network


@lru_cache(maxsize=1024)
def judge_script(text: str) -> Judgement:
    """Judges a recipe's command, or its compiled form. It never raises: what cannot be read is unsafe to repeat."""
    if _is_too_long(text):
        return _too_long_to_read(text)
    try:
        compiled = compile_script(text)["text"]
    except ClocheError:
        reading = _read(PLACEHOLDER.sub("x", text))  # for what it needs
        return reading._replace(idempotent=False, reason="a placeholder stands where it cannot be data")
    if _is_too_long(compiled):
        return _too_long_to_read(compiled)
    return _read(compiled)


def _is_too_long(text: str) -> bool:
    return len(text) > MAX_CHARACTERS or text.count("|") > MAX_PIPES


def _too_long_to_read(text: str) -> Judgement:
    return Judgement(
        uses_network=bool(re.search(_NETWORK_WORDS, text)), idempotent=False, reason="it is too long to read"
    )


def _read(script: str) -> Judgement:
    from cloche_recipe.commands.attempt import Attempt, TooIntricate  # the parser and the table are slow to load

    attempt = Attempt()
    try:
        attempt.follow_script(script)
    except (TooIntricate, RecursionError):
        return _too_long_to_read(script)
    if attempt.objections:
        reason = attempt.objections[0]
    elif attempt.files.writes:
        reason = "every command is safe to repeat"
    else:
        reason = "every command only reads"
    needs = attempt.needs
    return Judgement(
        uses_network=bool(needs.services),
        idempotent=not attempt.objections,
        reason=reason,
        one_way=attempt.one_way,
        programs=_distinct(name for name in needs.programs if name not in attempt.functions),
        urls=_distinct(needs.urls),
        remotes=_distinct(needs.remotes),
        services=_distinct(name for name in needs.services if name not in ("url", "remote")),
        credentials=_distinct(needs.credentials),
    )


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(re.sub(_NUMBERED_UNKNOWN, "${?}", name) for name in names))
