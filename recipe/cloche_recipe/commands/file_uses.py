"""Lists what a known command does with files, for each kind of command that the table names."""

import re
from collections.abc import Iterable

from cloche_recipe.commands.files import Action, Use
from cloche_recipe.commands.options import Arguments
from cloche_recipe.commands.table.row import READS_FILE, UPDATES_FOLDER, URL, WRITES_FILE, Kind, Row

_FILE_TEST = r"-([^nz]|nt|ot|ef)"  # `-n` and `-z` test text
_REVISION_RANGE = r"\w\.\."
_QUERY_OR_FRAGMENT = r"(?<!\$\{)[?#]"  # but not the `?` of an unknown value


def uses_of(row: Row, arguments: Arguments) -> list[Use]:
    """Lists the files that a command uses, in order. What it unpacks or installs is taken not to replace its input."""
    updated = arguments.marked(UPDATES_FOLDER) or row.updates.split()
    read = arguments.marked(READS_FILE) + row.reads.split()
    return [
        *(Use("update", path, deep=path != ".git") for path in updated),
        *(Use("read", path, deep=path == ".") for path in read),
        *_operand_uses(row.kind, arguments),
        *_uses("replace", arguments.marked(WRITES_FILE)),
    ]


def _uses(action: Action, paths: Iterable[str], *, deep: bool = False) -> list[Use]:
    return [Use(action, path, deep) for path in paths]


def _operand_uses(kind: Kind, arguments: Arguments) -> list[Use]:
    operands = arguments.operand_texts
    match kind:
        case "files" | "sums" | "gpg":
            return _uses("read", operands)
        case "folders":
            return _uses("read", operands or ["."], deep=True)
        case "grep" if arguments.has("-r -R"):
            return [Use("read", ".", deep=True)]
        case "grep" | "sed" if arguments.has("-e -f"):
            return _uses("read", operands)
        case "filter" | "grep" | "sed" | "awk":  # a program, and then its input
            return _uses("read", operands[1:])
        case "test" if any(re.fullmatch(_FILE_TEST, operand) for operand in operands):
            return _uses("read", [operand for operand in operands if not operand.startswith("-")])
        # No fetch moves the branch that is checked out.
        case "revisions" if operands == ["HEAD"] or arguments.has("--show-current --show-toplevel"):
            return [Use("read", "HEAD")]
        case "revisions":
            return [Use("read", ".git")]
        # Only a range leaves the checkout out of the comparison.
        case "git diff" if not re.search(_REVISION_RANGE, " ".join(operands)):
            return [Use("read", ".", deep=True)]
        case "create":
            return _uses("update", operands)
        case "chmod":
            return _chmod_uses(operands)
        case "chart":
            return _uses("read", [path for path in operands if "://" not in path], deep=True)
        case "target":
            return _uses("update", operands[-1:], deep=True)
        case "tee":
            return _uses("replace", operands)
        case "remove":
            return _remove_uses(arguments)
        case "copy":
            return _copy_uses(arguments)
        case "move":
            return _uses("move", operands[:-1]) + _uses("update", operands[-1:], deep=True)
        case "compress":  # each file gives way to one with another name
            return _uses("move", operands) + [Use("update", ".", deep=True) for _ in operands]
        case "curl" if arguments.has("-O --remote-name"):
            return _uses("replace", map(_file_name_in, operands + arguments.marked(URL)))
        case "wget" if arguments.has("-N --timestamping -c --continue"):
            return _uses("update", map(_file_name_in, operands))
        case "clone":
            return _clone_uses(operands)
    return []


def _is_recursive(arguments: Arguments) -> bool:
    return arguments.has("-r -R -a --recursive")


def _chmod_uses(operands: list[str]) -> list[Use]:
    uses = []
    for path in operands[1:]:  # after the mode
        # It is also a read: it fails on a file that is yet to be written, and would not in the next attempt.
        uses += [Use("update", path), Use("read", path)]
    return uses


def _remove_uses(arguments: Arguments) -> list[Use]:
    paths = arguments.operand_texts
    removals = _uses("remove", paths, deep=_is_recursive(arguments))
    if arguments.has("-f --force"):
        return removals
    return _uses("read", paths) + removals  # it fails where there is nothing to remove


def _copy_uses(arguments: Arguments) -> list[Use]:
    if not arguments.operands:
        return []
    *sources, target = arguments.operand_texts
    is_recursive = _is_recursive(arguments)
    uses = []
    if is_recursive:  # a folder is copied into its target if that exists, and otherwise to it
        uses.append(Use("read", target))
    uses.append(Use("update", target, deep=True))
    return uses + _uses("read", sources, deep=is_recursive)


def _clone_uses(operands: list[str]) -> list[Use]:
    match operands:
        case [url]:
            return [Use("update", _file_name_in(url), deep=True)]
        case [_url, folder, *_]:
            return [Use("update", folder, deep=True)]
    return []


def _file_name_in(url: str) -> str:
    without_query = re.split(_QUERY_OR_FRAGMENT, url)[0]
    _, _, name = without_query.rstrip("/").rpartition("/")
    return name
