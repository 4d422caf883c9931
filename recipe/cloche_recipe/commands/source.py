"""Reads the text and the words that the nodes of tree-sitter-bash's tree stand for."""

import re

from tree_sitter import Node

from cloche_recipe.commands.parts import TEMPORARY, UNKNOWN, Word

_HEAD_BYTES = 200
_PLAIN_VARIABLE = r"""(?x) \s* \$ (?:
    (?P<bare> \w+ )
  | \{ (?P<braced> \w+ ) (?: :?\?[^}]* | :?- )? \}      # `${x:?message}` and `${x:-}` give the value of x too
)"""
_MKTEMP = r"\s*\$\(mktemp( -d)?\)"
_HEX_STRING = r"\$'((?:\\x[0-9a-f]{2})+)'"  # as the runner writes each word of a value that it splits
_ESCAPED_CHARACTER = r"(?s)\\(.)"
_ESCAPE_IN_DOUBLE_QUOTES = r'\\([$`"\\])|\\\n'
_GLOB_CHARACTER = r"[*?\[]"


class Source:
    """Holds a script's bytes, into which its nodes point."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def bytes_of(self, node: Node) -> bytes:
        """Returns all of a node's text."""
        return self.data[node.start_byte : node.end_byte]

    def head(self, node: Node) -> str:
        """Returns a node's first characters. Whole expansions would be copied once for each level of nesting."""
        end = min(node.end_byte, node.start_byte + _HEAD_BYTES)
        return self.data[node.start_byte : end].decode(errors="replace")

    def before(self, node: Node, count: int) -> bytes:
        """Returns at most `count` bytes that come just before a node."""
        return self.data[max(node.start_byte - count, 0) : node.start_byte]

    def word(self, node: Node) -> Word:
        """Returns the word that a node stands for, with UNKNOWN for whatever cannot be told from its text."""
        kind = node.type
        if kind in ("command_name", "concatenation"):
            return self._concatenation(node)
        if kind == "string":
            return self._double_quoted(node)
        if kind in ("simple_expansion", "expansion"):
            return Word(_variable_in(self.head(node)), dynamic=True, splits=True)
        if kind == "command_substitution" and re.fullmatch(_MKTEMP, self.head(node)):
            return Word(TEMPORARY, dynamic=True)
        if kind == "process_substitution":
            return Word("/dev/stdin")
        if kind in ("arithmetic_expansion", "brace_expression"):
            return Word("0" + UNKNOWN, dynamic=True)
        if escapes := re.fullmatch(_HEX_STRING, self.head(node)):
            return Word(bytes.fromhex(escapes[1].replace("\\x", "")).decode(errors="replace"))
        if node.child_count or kind in ("ansi_c_string", "$"):
            globs = kind == "array" and b"*" in self.bytes_of(node)
            return Word(UNKNOWN, dynamic=True, splits=True, globs=globs)
        text = self.bytes_of(node).decode(errors="replace")
        if kind == "raw_string":
            return Word(text[1:-1])
        return _unquoted_word(text)

    def _concatenation(self, node: Node) -> Word:
        pieces = [self.word(child) for child in node.children]
        text = "".join(piece.text for piece in pieces)
        unquoted = "".join(self.head(child) for child in node.children if child.type == "word")
        expands_braces = "{" in unquoted and ("," in unquoted or ".." in unquoted)
        # The later words of `a/{b,c}` and `a/*` begin as the first does, so none of them is an option.
        a_piece_splits = any(piece.splits and (index == 0 or "${" in piece.text) for index, piece in enumerate(pieces))
        braces_split = expands_braces and not re.match(r"[\w./]", text)
        return Word(
            text,
            dynamic=expands_braces or any(piece.dynamic for piece in pieces),
            splits=a_piece_splits or braces_split,
            globs=any(piece.globs for piece in pieces),
        )

    def _double_quoted(self, node: Node) -> Word:
        expansions = [child for child in node.named_children if child.type != "string_content"]
        text = ""
        position = node.start_byte + 1
        splits = False
        for expansion in expansions:
            head = self.head(expansion)
            spaces = head[: -len(head.lstrip())]  # the grammar counts these as part of the expansion
            text += self._unescaped(position, expansion.start_byte) + spaces + self.word(expansion).text
            position = expansion.end_byte
            # Even in quotes, `$@`, `${a[@]}` and `${!name}` can give several words.
            if expansion.type != "command_substitution" and ("@" in head or "${!" in head):
                splits = True
        text += self._unescaped(position, node.end_byte - 1)
        return Word(text, dynamic=bool(expansions), splits=splits)

    def _unescaped(self, start: int, end: int) -> str:
        return re.sub(_ESCAPE_IN_DOUBLE_QUOTES, r"\1", self.data[start:end].decode(errors="replace"))


def _variable_in(expansion: str) -> str:
    variable = re.fullmatch(_PLAIN_VARIABLE, expansion)
    if variable is None:
        return UNKNOWN
    return "${" + (variable["bare"] or variable["braced"]) + "}"


def _unquoted_word(written: str) -> Word:
    text = re.sub(_ESCAPED_CHARACTER, r"\1", written)
    if not re.search(_GLOB_CHARACTER, re.sub(_ESCAPED_CHARACTER, "", written)):
        return Word(text)
    may_match_an_option = not re.match(r"[\w./~]", written)
    return Word(text, dynamic=True, splits=may_match_an_option, globs=True)
