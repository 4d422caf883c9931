"""Finds the operands that make a known command unsafe to repeat, although all its flags are safe."""

import re

from cloche_recipe.commands.graphql_text import only_queries
from cloche_recipe.commands.options import MAY_BE_OPTION, Arguments
from cloche_recipe.commands.table.row import WRITES_FILE, Row

# Seds disagree on whether a delimiter inside brackets ends a pattern, so none may be there.
_SED_ADDRESS = r"""(?:
    \d++ | \$                                                   # a line's number, or the last line
  | / (?: [^\\/\n\[] | \\.                                      # a pattern of plain and escaped characters,
        | \[ \^?+ \]?+ (?: \[:\w+:\] | [^\]/\n] )*+ \]          # and of brackets
      )*+ / I?
)"""
_SED_SUBSTITUTION = r"""
    s (?P<delimiter> [/|\#,@:!] )
    (?: (?!(?P=delimiter)) [^\\\n\[] | \\.                      # a pattern, as in an address
      | \[ \^?+ \]?+ (?: \[:\w+:\] | (?!(?P=delimiter)) [^\]\n] )*+ \]
    )*+ (?P=delimiter)
    (?: (?!(?P=delimiter)) [^\\\n] | \\. )*+ (?P=delimiter)     # the replacement
    [gpiI\d]*+                                                  # flags, but not `w` or `e`
"""
# Only substitutions and commands that select lines: `w` writes and `e` runs.
_HARMLESS_SED = rf"""(?x) (?:
    [\s;{{}}]++
  | {_SED_ADDRESS} (?: , {_SED_ADDRESS} )? !?
  | {_SED_SUBSTITUTION}
  | [pdqnN=]
)*+"""
_AWK_EFFECT = r"""(?sx)
    system | getline | ARGV     # run a command, or read other files
  | (?<!\|) \| (?!\|)           # a pipe, but not `||`
  | @                           # gawk's includes and indirect calls
  | \$\{ | \\\n                 # a value from the shell, or a continued line, could hide any of those
"""
_EXPANSION_WITHOUT_PATH = r"\$\{[^/]*"
_GH_FIELD_FLAGS = "-f -F --field --raw-field"
_PROGRAM_HAS_EFFECTS = "has a program that may write or run something"


def objection_to_operands(row: Row, arguments: Arguments) -> str:
    """Says why these operands make the command unsafe, if they do, as a clause that follows its name."""
    if row.requires and not arguments.has(row.requires):
        return f"is known to be safe only with `{row.requires.split()[0]}`"
    if not re.fullmatch(row.pattern, " ".join(arguments.operand_texts), re.DOTALL):
        return "with these operands is not known to be safe"
    match row.kind:
        case "sed":
            return _objection_to_sed(arguments)
        case "awk":
            return _objection_to_awk(arguments)
        case "curl":
            return _objection_to_urls(arguments) or _objection_to_curl_data(arguments)
        case "wget":
            return _objection_to_urls(arguments)
        case "gpg":
            return _objection_to_gpg(arguments)
        case "endpoint":
            return _objection_to_gh_api(arguments)
    return ""


def _first_operand(arguments: Arguments) -> str:
    return arguments.operands[0].text if arguments.operands else ""


def _objection_to_sed(arguments: Arguments) -> str:
    for program in arguments.values("-e") or [_first_operand(arguments)]:
        if "${" in program or not re.fullmatch(_HARMLESS_SED, program):
            return _PROGRAM_HAS_EFFECTS
    return ""


def _objection_to_awk(arguments: Arguments) -> str:
    program = _first_operand(arguments)
    _, _, after_print = program.partition("print")
    if re.search(_AWK_EFFECT, program) or ">" in after_print:
        return _PROGRAM_HAS_EFFECTS
    return ""


def _objection_to_urls(arguments: Arguments) -> str:
    urls = arguments.operand_texts
    if len(urls + arguments.values("--url")) <= 1:  # a lone value that turned out to be an option would fetch nothing
        return ""
    if any(re.fullmatch(_EXPANSION_WITHOUT_PATH, url) for url in urls):
        return MAY_BE_OPTION
    return ""


def _objection_to_curl_data(arguments: Arguments) -> str:
    if arguments.has("-d --data --data-urlencode") and not arguments.has("-G --get"):
        return "with data sends a POST"
    return ""


def _objection_to_gpg(arguments: Arguments) -> str:
    writes_beside_its_input = arguments.operands and arguments.has("--dearmor")
    writes_without_yes = arguments.marked(WRITES_FILE) and not arguments.has("--yes")
    if writes_beside_its_input or writes_without_yes:
        return "may stop to ask before it overwrites a file"
    return ""


def _objection_to_gh_api(arguments: Arguments) -> str:
    fields = arguments.values(_GH_FIELD_FLAGS)
    if arguments.operand_texts == ["graphql"]:
        documents = [field.removeprefix("query=") for field in fields if field.startswith("query=")]
        if not documents or any("${" in document or not only_queries(document) for document in documents):
            return "sends GraphQL that is not known to be a query"
    elif fields and not arguments.has("-X --method"):
        return "with fields sends a POST"
    return ""
