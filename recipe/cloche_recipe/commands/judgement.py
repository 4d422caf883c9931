"""What a script does, judged from its text: whether it uses the network, and whether it is safe to run again."""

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


class Reading(NamedTuple):
    """In `urls` and `remotes`, `${NAME}` is a variable that the script does not set, and `${?}` any other value."""

    uses_network: bool
    idempotent: bool
    reason: str
    one_way: str = ""  # a command that is safe only after its own failure, and not after being cut short
    programs: tuple[str, ...] = ()
    urls: tuple[str, ...] = ()
    remotes: tuple[str, ...] = ()  # git's, by name or URL
    services: tuple[str, ...] = ()  # presets of hosts; `other` where a tool picks its own
    credentials: tuple[str, ...] = ()  # `github`, or `remote` for whatever a push needs


def uses_network(command: str) -> bool:
    return read_script(command).uses_network


@lru_cache(maxsize=1024)
def read_script(text: str) -> Reading:
    """Takes a recipe's command or its compiled form, and reads both as the latter. Never raises."""
    if _fits(text):
        try:
            text = compile_script(text)["text"]
        except ClocheError:
            plain = _read(PLACEHOLDER.sub("x", text))
            return plain._replace(idempotent=False, reason="a placeholder stands where it cannot be data")
    return _read(text) if _fits(text) else _unread(text)


def _fits(text: str) -> bool:
    return len(text) <= MAX_CHARACTERS and text.count("|") <= MAX_PIPES


def _read(script: str) -> Reading:
    from cloche_recipe.commands.rules import Findings, TooIntricate

    found = Findings()
    try:
        found.script(script)
    except (TooIntricate, RecursionError):
        return _unread(script)
    harmless = "every command is safe to repeat" if found.files.written else "every command only reads"
    return Reading(
        uses_network=bool(found.needs.services),
        idempotent=not found.objections,
        reason=found.objections[0] if found.objections else harmless,
        one_way=found.one_way,
        programs=_distinct(name for name in found.needs.programs if name not in found.functions),
        urls=_distinct(found.needs.urls),
        remotes=_distinct(found.needs.remotes),
        services=_distinct(name for name in found.needs.services if name not in ("url", "remote")),
        credentials=_distinct(found.needs.credentials),
    )


def _unread(text: str) -> Reading:
    return Reading(bool(re.search(_NETWORK_WORDS, text)), False, "it is too long to read")


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(re.sub(r"\$\{\?\w+\}", "${?}", name) for name in names))
