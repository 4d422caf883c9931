"""A script as a flat list of what it runs, assigns and redirects, from tree-sitter-bash's tree.

That grammar is not bash's own. Wherever the two are known to differ, the part is a `Doubt`.
"""

from __future__ import annotations

import re
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Iterator

    from tree_sitter import Language, Node

UNKNOWN = "${?}"  # stands for any expansion but a plain variable
UNREADABLE = "its syntax cannot be read with certainty"
_MAX_NAME = 200
_MAX_TEST = 2000
_COMMANDS = ("command", "declaration_command", "unset_command")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_PLAIN_TEXT = ("word", "regex", "extglob_pattern", "string_content")
_SUBSTITUTION = re.compile(rb"`|\$\(|[<>]\(")
_TRAPS = re.compile(
    rb"[\x00\x0b-\x0d]|\xef\xbb\xbf|\$\\\n|\$`|\)\(\("  # the grammar splits words differently at these
    rb"""|@P\}|=['"]\([^\n]{0,200}(\$\(|`)"""  # bash runs text held in a prompt or an array
)


class Word(NamedTuple):
    text: str  # without quotes, and with `${NAME}` for each variable
    dynamic: bool = False
    splits: bool = False  # it could become several words

    @property
    def opaque(self) -> bool:
        """Even its first character is unknown, so it could be an option."""
        return self.dynamic and self.text.startswith("${")


class Call(NamedTuple):
    words: list[Word]


class Assignment(NamedTuple):
    name: str
    values: list[Word]


class Redirect(NamedTuple):
    operator: str
    target: Word


class Function(NamedTuple):
    name: str
    certain: bool  # defined at the top level, so whatever follows can call it


class Doubt(NamedTuple):
    reason: str


Part = Call | Assignment | Redirect | Function | Doubt


@cache
def _language() -> Language:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def parts_of(script: str) -> Iterator[Part]:
    """Roughly in the order in which they run."""
    source = script.encode(errors="replace")
    root, whole = _parse(source)
    if root.has_error or not whole:
        yield Doubt("it does not parse")
    if _TRAPS.search(source):
        yield Doubt(UNREADABLE)
    yield from _Walk(source).parts(root)


def _parse(source: bytes) -> tuple[Node, bool]:
    """The tree, and whether it is whole. On some errors the lexer rereads the rest at each token, so reads are few."""
    import tree_sitter

    reads_left = 1000 + len(source)

    def read(offset: int, _point: object) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return source[offset : offset + 256] if reads_left > 0 else b""

    root = tree_sitter.Parser(_language()).parse(read).root_node
    return root, reads_left > 0


class _Walk:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.strays: dict[int, list[Node]] = {}  # by command: its words that follow a redirection

    def parts(self, root: Node) -> Iterator[Part]:
        top = {node.id for node in root.children}
        pending: list[Node | Call] = [root]
        while pending:
            if isinstance(node := pending.pop(), Call):
                yield node
                continue
            if node.type in _COMMANDS:  # it runs after the substitutions in it
                pending.append(Call([self._word(word) for word in self._words_of(node)]))
            pending += reversed(node.children)
            if self._misread(node):
                yield Doubt(UNREADABLE)
            if node.type == "&" and node.parent and node.parent.type != "binary_expression":
                yield Doubt("it starts a background job")
            elif node.type == "function_definition" and (name := node.child_by_field_name("name")):
                yield Function(self._text(name), node.id in top)
            elif node.type == "unary_expression" and re.match(r"-[efs] ", self._start(node)):
                yield Redirect("<", self._word(node.children[-1]))  # to test for a file is to read it
            elif node.type == "redirected_statement":
                yield from self._adopt_strays(node)
            elif node.type == "file_redirect" and (target := node.child_by_field_name("destination")):
                yield Redirect(next((each.type for each in node.children if not each.is_named), ""), self._word(target))
            elif node.type in ("variable_assignment", "for_statement"):
                yield self._assignment(node)
            elif node.type == "expansion" and (match := re.match(r"\$\{(\w+):?=", self._start(node))):
                yield Assignment(match[1], [Word(UNKNOWN, True)])

    def _bytes(self, node: Node) -> bytes:
        return self.source[node.start_byte : node.end_byte]

    def _text(self, node: Node) -> str:
        return self._bytes(node).decode(errors="replace")

    def _start(self, node: Node) -> str:
        """Whole expansions would be copied once for each level of nesting."""
        return self.source[node.start_byte : min(node.end_byte, node.start_byte + _MAX_NAME)].decode(errors="replace")

    def _words_of(self, command: Node) -> list[Node]:
        skipped = (*_REDIRECTS, "comment", "variable_assignment")
        own = [child for child in command.children if child.type not in skipped]
        return own + _stray_words(command) + self.strays.pop(command.id, [])

    def _adopt_strays(self, statement: Node) -> Iterator[Part]:
        """In `curl url >file -d x`, the grammar gives `-d x` to the redirection."""
        if not (strays := _stray_words(statement)):
            return
        last = statement.child_by_field_name("body")
        while last and last.type in ("list", "pipeline", "negated_command"):
            last = last.named_children[-1] if last.named_children else None
        if last and last.type in _COMMANDS:
            self.strays.setdefault(last.id, []).extend(strays)
        else:
            yield Doubt(UNREADABLE)

    def _assignment(self, node: Node) -> Assignment:
        name = node.child_by_field_name("name") or node.child_by_field_name("variable")
        values = [
            each
            for value in node.children_by_field_name("value")
            for each in (value.named_children if value.type == "array" else [value])
        ]
        return Assignment(self._start(name).partition("[")[0] if name else "", [self._word(each) for each in values])

    def _word(self, node: Node) -> Word:
        kind = node.type
        if kind in ("command_name", "concatenation"):
            pieces = [self._word(child) for child in node.children]
            text = "".join(piece.text for piece in pieces)
            bare = "".join(self._text(child) for child in node.children if child.type == "word")
            braces = "{" in bare and ("," in bare or ".." in bare)
            # The later words of `a/{b,c}` and `a/*` begin as the first does, so none of them is an option.
            spreads = braces and not re.match(r"[\w./]", text)
            dynamic = braces or any(piece.dynamic for piece in pieces)
            splits = any(piece.splits and (index == 0 or "${" in piece.text) for index, piece in enumerate(pieces))
            return Word(text, dynamic, spreads or splits)
        if kind == "string":
            return self._string(node)
        if kind == "raw_string":
            return Word(self._text(node)[1:-1])
        if kind in ("simple_expansion", "expansion"):
            match = re.fullmatch(r"\s*\$(?:(\w+)|\{(\w+)(?::?\?[^}]*|:?-)?\})", self._start(node))
            return Word(f"${{{match[1] or match[2]}}}" if match else UNKNOWN, True, True)
        if kind == "process_substitution":
            return Word("/dev/fd/63")
        if kind in ("arithmetic_expansion", "brace_expression"):
            return Word("0" + UNKNOWN, True)
        if kind == "ansi_c_string" and not re.search(r"\\[^nt]", text := self._text(node)[2:-1]):
            return Word(text.replace("\\n", "\n").replace("\\t", "\t"))
        if node.child_count or kind in ("ansi_c_string", "$"):
            return Word(UNKNOWN, True, kind != "ansi_c_string")
        text = self._text(node)
        pattern = bool(re.search(r"[*?\[]", re.sub(r"(?s)\\.", "", text)))
        return Word(re.sub(r"(?s)\\(.)", r"\1", text), pattern, pattern and not re.match(r"[\w./~]", text))

    def _string(self, node: Node) -> Word:
        pieces, position, splits = [], node.start_byte + 1, False
        for child in node.named_children:
            if child.type != "string_content":
                start = self._start(child)
                # The grammar counts spaces before an expansion as part of it.
                pieces += [
                    self._quoted(position, child.start_byte),
                    start[: -len(start.lstrip())],
                    self._word(child).text,
                ]
                position = child.end_byte
                splits |= child.type != "command_substitution" and ("@" in start or "${!" in start)
        return Word("".join(pieces) + self._quoted(position, node.end_byte - 1), bool(pieces), splits)

    def _quoted(self, start: int, end: int) -> str:
        return re.sub(r'\\([$`"\\])|\\\n', r"\1", self.source[start:end].decode(errors="replace"))

    def _misread(self, node: Node) -> bool:
        kind = node.type
        if kind in _PLAIN_TEXT:
            text = re.sub(rb"(?s)\\.", b"", self._bytes(node))
            if kind == "string_content":
                return b"`" in text or b"$(" in text
            return bool(_SUBSTITUTION.search(text)) or b"\n" in text
        if kind in _COMMANDS or kind == "file_redirect":
            gaps = (self.source[left.end_byte : right.start_byte] for left, right in pairwise(node.children))
            return any(b"\n" in gap.replace(b"\\\n", b"") or (gap and not gap.replace(b"\\\n", b"")) for gap in gaps)
        if kind == "comment":
            before = self.source[max(node.start_byte - 2, 0) : node.start_byte]
            return before[-1:] not in b" \t\n;" or before[:1] == b"\\"
        if kind == "command_substitution" and self._start(node).lstrip().startswith("`"):
            inside = self._bytes(node).strip()[1:-1]
            return b"\\" in inside or b"`" in inside
        if kind == "test_command" and node.children[0].type == "[":
            # To bash `[` is a plain command, which these characters end or redirect.
            if node.end_byte - node.start_byte > _MAX_TEST:
                return True
            return bool(re.search(rb"[>;\n&|]", re.sub(rb"""(?s)\\.|"[^"]*"|'[^']*'""", b"", self._bytes(node))))
        if kind == "ansi_c_string" and not re.fullmatch(rb"(?s)\$'(?:[^'\\]|\\.)*+'", self._bytes(node)):
            return True
        if kind in ("raw_string", "ansi_c_string") and re.search(rb"[$`]", self._bytes(node)[1:]):
            # In arithmetic, a subscript or a quoted `${x:-…}`, single quotes protect nothing.
            owner = node.parent.parent if node.parent and node.parent.type == "concatenation" else node.parent
            return not owner or owner.type not in (*_COMMANDS, *_REDIRECTS, "variable_assignment")
        if kind == "simple_expansion":
            return not re.fullmatch(rb"\s*\$(\w+|[-@*#?$!])", self._bytes(node))
        return kind == "heredoc_redirect" and self._misread_heredoc(node)

    def _misread_heredoc(self, node: Node) -> bool:
        children = {child.type: child for child in node.children}
        start, body, end = (children.get(f"heredoc_{part}") for part in ("start", "body", "end"))
        if not (start and body and end and (match := re.fullmatch(rb"""\\?(['"]?)([\w.-]+)\1""", self._bytes(start)))):
            return True
        indent = rb"\t*" if "<<-" in children else b""
        closing = re.compile(rb"(?m)^%b%b$" % (indent, re.escape(match[2]))).search(self.source, start.end_byte)
        if not closing or closing.end() != end.end_byte:
            return True
        if match[0] != match[2]:
            return False
        # The grammar misses backticks in a body, and substitutions at the start of an indented line.
        read = [child for child in body.children if child.type != "heredoc_content"]
        edges = [body.start_byte, *(edge for each in read for edge in (each.start_byte, each.end_byte)), end.start_byte]
        rest = b" ".join(self.source[left:right] for left, right in zip(edges[::2], edges[1::2], strict=True))
        return b"\\\n" in rest or bool(re.search(rb"`|\$\(", re.sub(rb"\\.", b"", rest)))


def _stray_words(node: Node) -> list[Node]:
    words = []
    for child in node.children:
        if child.type == "file_redirect":
            closes = any(each.type in (">&-", "<&-") for each in child.children)
            words += child.children_by_field_name("destination")[0 if closes else 1 :]
        elif child.type == "heredoc_redirect":
            words += child.children_by_field_name("argument") + _stray_words(child)
    return words
