"""What a known command does with files, and the operands that make it unsafe, for each kind that the table names."""

import re

from cloche_recipe.commands.files import Use
from cloche_recipe.commands.graphql_text import only_queries
from cloche_recipe.commands.options import MAY_BE_OPTION, Arguments
from cloche_recipe.commands.table.row import Known

# Seds disagree on whether a delimiter inside brackets ends a pattern, so none may be there.
_SED_ADDRESS = r"(?:\d++|\$|/(?:[^\\/\n\[]|\\.|\[\^?+\]?+(?:\[:\w+:\]|[^\]/\n])*+\])*+/I?)"
_SED_PATTERN = r"(?:(?!(?P=mark))[^\\\n\[]|\\.|\[\^?+\]?+(?:\[:\w+:\]|(?!(?P=mark))[^\]\n])*+\])*+"
_SED_EDIT = rf"s(?P<mark>[/|#,@:!]){_SED_PATTERN}(?P=mark)(?:(?!(?P=mark))[^\\\n]|\\.)*+(?P=mark)[gpiI\d]*+"
# Only substitutions and commands that select lines: `w` writes and `e` runs.
_SED = rf"(?:[\s;{{}}]++|{_SED_ADDRESS}(?:,{_SED_ADDRESS})?!?|{_SED_EDIT}|[pdqnN=])*+"
_AWK_EFFECT = r"(?s)system|getline|ARGV|(?<!\|)\|(?!\|)|@|\$\{|\\\n"
_FIELDS = "-f -F --field --raw-field"


def objection_to(known: Known, arguments: Arguments) -> str:
    """Why these operands make the command unsafe, as a clause that follows its name. Empty if they do not."""
    words = [word.text for word in arguments.operands]
    first = "".join(words[:1])
    if known.needs and not arguments.values(known.needs):
        return f"is known to be safe only with `{known.needs.split()[0]}`"
    if not re.fullmatch(known.pattern, " ".join(words), re.DOTALL):
        return "with these operands is not known to be safe"
    match known.operands:
        case "sed" if any("${" in text or not re.fullmatch(_SED, text) for text in arguments.values("-e") or [first]):
            return "has a program that may write or run something"
        case "awk" if re.search(_AWK_EFFECT, first) or ">" in first.partition("print")[2]:
            return "has a program that may write or run something"
        # Alone, a value that turned out to be an option would leave nothing to fetch.
        case "curl" | "wget" if len(words + arguments.values("--url")) > 1 and any(
            re.fullmatch(r"\$\{[^/]*", w) for w in words
        ):
            return MAY_BE_OPTION
        case "curl" if arguments.values("-d --data --data-urlencode") and not arguments.values("-G --get"):
            return "with data sends a POST"
        case "gpg" if (words and arguments.values("--dearmor")) or (
            arguments.marked(">") and not arguments.values("--yes")
        ):
            return "may stop to ask before it overwrites a file"
        case "endpoint" if words == ["graphql"]:
            queries = [field.partition("=")[2] for field in arguments.values(_FIELDS) if field.startswith("query=")]
            if not queries or any("${" in query or not only_queries(query) for query in queries):
                return "sends GraphQL that is not known to be a query"
        case "endpoint" if arguments.values(_FIELDS) and not arguments.values("-X --method"):
            return "with fields sends a POST"
    return ""


def uses_of(known: Known, arguments: Arguments) -> list[Use]:
    """The files that the command uses, in order. What it unpacks or installs is taken not to replace its own input."""
    return [
        *(Use("update", path, deep=path != ".git") for path in arguments.marked("/") or known.updates.split()),
        *(Use("read", path, deep=path == ".") for path in arguments.marked("<") + known.reads.split()),
        *_operand_uses(known.operands, arguments),
        *(Use("replace", path) for path in arguments.marked(">")),
    ]


def _operand_uses(kind: str, arguments: Arguments) -> list[Use]:
    words = [word.text for word in arguments.operands]
    deep = bool(arguments.values("-r -R -a --recursive"))
    match kind:
        case "files" | "sums" | "gpg":
            return [Use("read", path) for path in words]
        case "folders":
            return [Use("read", path, deep=True) for path in words or ["."]]
        case "grep" if arguments.values("-r -R"):
            return [Use("read", ".", deep=True)]
        case "grep" | "sed" if arguments.values("-e -f"):
            return [Use("read", path) for path in words]
        case "filter" | "grep" | "sed" | "awk":  # a program, and then its input
            return [Use("read", path) for path in words[1:]]
        case "test" if any(re.fullmatch(r"-([^nz]|nt|ot|ef)", word) for word in words):
            return [Use("read", word) for word in words if not word.startswith("-")]
        # No fetch moves the branch that is checked out.
        case "revisions" if words == ["HEAD"] or arguments.values("--show-current --show-toplevel"):
            return [Use("read", "HEAD")]
        case "revisions":
            return [Use("read", ".git")]
        case "changes" if not re.search(r"\w\.\.", " ".join(words)):  # only a range leaves the checkout out of it
            return [Use("read", ".", deep=True)]
        case "made":
            return [Use("update", path) for path in words]
        case "modes":  # it fails on a file that is yet to be written, and would not in the next attempt
            return [Use(action, path) for path in words[1:] for action in ("update", "read")]
        case "chart":
            return [Use("read", path, deep=True) for path in words if "://" not in path]
        case "target":
            return [Use("update", path, deep=True) for path in words[-1:]]
        case "tee":
            return [Use("replace", path) for path in words]
        case "removed":  # without -f it fails where there is nothing to remove
            looked_for = [] if arguments.values("-f --force") else words
            return [Use("read", path) for path in looked_for] + [Use("remove", path, deep) for path in words]
        case "copied":  # a folder is copied into its target if that exists, and otherwise to it
            target = [Use("read", path) for path in words[-1:] if deep] + [Use("update", p, True) for p in words[-1:]]
            return target + [Use("read", path, deep) for path in words[:-1]]
        case "moved":
            return [Use("move", path) for path in words[:-1]] + [Use("update", path, True) for path in words[-1:]]
        case "packed":
            return [Use("move", path) for path in words] + [Use("update", ".", True) for _ in words]
        case "curl" if arguments.values("-O --remote-name"):
            return [Use("replace", _last_name(url)) for url in words + arguments.marked("@")]
        case "wget" if arguments.values("-N --timestamping -c --continue"):
            return [Use("update", _last_name(url)) for url in words]
        case "clone":
            return [Use("update", path, True) for path in words[1:2] or map(_last_name, words)]
    return []


def _last_name(url: str) -> str:
    return re.split(r"(?<!\$\{)[?#]", url)[0].rstrip("/").rpartition("/")[2]
