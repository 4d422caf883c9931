"""Operands that can make a known command unsafe: one check for each kind that the table names."""

import re
from collections.abc import Callable

from cloche_recipe.command_options import MAY_BE_OPTION, Arguments

# Seds disagree on whether a delimiter inside brackets ends a pattern, so none may be there.
_SED_ADDRESS = r"(?:\d++|\$|/(?:[^\\/\n\[]|\\.|\[\^?+\]?+(?:\[:\w+:\]|[^\]/\n])*+\])*+/I?)"
_SED_PATTERN = r"(?:(?!(?P=mark))[^\\\n\[]|\\.|\[\^?+\]?+(?:\[:\w+:\]|(?!(?P=mark))[^\]\n])*+\])*+"
_SED_EDIT = rf"s(?P<mark>[/|#,@:!]){_SED_PATTERN}(?P=mark)(?:(?!(?P=mark))[^\\\n]|\\.)*+(?P=mark)[gpiI\d]*+"
# Only substitutions and commands that select lines: `w` writes and `e` runs.
_SED = rf"(?:[\s;{{}}]++|{_SED_ADDRESS}(?:,{_SED_ADDRESS})?!?|{_SED_EDIT}|[pdqnN=])*+"


def _sed(arguments: Arguments) -> str:
    scripts = arguments.values("-e") or arguments.operands[:1]
    safe = all(not script.dynamic and re.fullmatch(_SED, script.text) for script in scripts)
    return "" if safe else "has a program that may write or run something"


def _awk(arguments: Arguments) -> str:
    for program in arguments.operands[:1]:
        # A `>` can redirect only after a `print`.
        redirects = ">" in program.text.partition("print")[2]
        if program.dynamic or redirects or re.search(r"system|\||@|/inet|\\\n", program.text.replace("||", "")):
            return "has a program that may write or run something"
    return ""


def _urls(arguments: Arguments) -> str:
    urls = arguments.operands + arguments.values("--url")
    # Alone, a value that turned out to be an option would leave nothing to fetch.
    if len(urls) > 1 and any(url.opaque for url in arguments.operands):
        return MAY_BE_OPTION
    other = any(re.match(r"(?i)(?!https?:|ftps?:|file:)[a-z]+://", url.text) for url in urls)
    return "uses a protocol that can send data" if other else ""


def _endpoint(arguments: Arguments) -> str:
    if arguments.values("-f", "-F", "--field", "--raw-field") and not arguments.values("-X", "--method"):
        return "with fields sends a POST"
    return MAY_BE_OPTION if len(arguments.operands) > 1 else ""


def _packages(arguments: Arguments) -> str:
    local = any(re.match(r"[./~]|file:|[\w-]+/", package.text) for package in arguments.operands)
    return "runs the build code of a local project" if local else ""


def _find(arguments: Arguments) -> str:
    return MAY_BE_OPTION if any(operand.opaque for operand in arguments.operands[1:]) else ""


def _date(arguments: Arguments) -> str:
    return "" if all(operand.text.startswith("+") for operand in arguments.operands) else "sets the clock"


def _tar(arguments: Arguments) -> str:
    return "" if arguments.values("-x", "-t", "--extract") else "is known only to list and extract"


def _clone(arguments: Arguments) -> str:
    return "passes options to git" if any(operand.text.startswith("-") for operand in arguments.operands) else ""


def _at_most(count: int) -> Callable[[Arguments], str]:
    return lambda arguments: "with these operands may change something" if arguments.operands[count:] else ""


CHECKS: dict[str, Callable[[Arguments], str]] = {
    "awk": _awk,
    "clone": _clone,
    "date": _date,
    "endpoint": _endpoint,
    "find": _find,
    "none": _at_most(0),
    "one": _at_most(1),
    "packages": _packages,
    "sed": _sed,
    "tar": _tar,
    "urls": _urls,
}
