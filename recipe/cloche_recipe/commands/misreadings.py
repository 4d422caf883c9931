"""Recognises the places where tree-sitter-bash's grammar is known to differ from bash's own."""

import re
from itertools import pairwise

from tree_sitter import Node

from cloche_recipe.commands.source import Source

COMMAND_NODES = ("command", "declaration_command", "unset_command")

# These set a variable in ways that are not followed, and the grammar often ends a here-document in the wrong place.
_UNFOLLOWED_NODES = ("++", "--", "+=", ":=", "c_style_for_statement", "heredoc_redirect")
_SPLIT_DIFFERENTLY = re.compile(
    rb"""
      [\x00\x0b-\x0d]                       # NUL, vertical tab, form feed or carriage return
    | &-                                    # closes a descriptor
    | \\\\'                                 # an escaped backslash before a quote
    | \xef\xbb\xbf                          # a byte order mark
    | \$\\\n                                # a line that is continued just after `$`
    | \)\(\(                                # `((` straight after a `case` pattern
    | \$\(\( (?! [^\n]{0,200} \)\) )        # `$((` that may open a subshell, and not arithmetic
    """,
    re.VERBOSE,
)
_GAP_BETWEEN_WORDS = rb"|(\\\n)*[ \t]([ \t]|\\\n)*"  # nothing, or blanks with any continued lines among them
_ESCAPED_OR_QUOTED = rb"""(?s)\\.|"[^"]*"|'[^']*'"""
_SIMPLE_EXPANSION = rb"\s*\$(\w+|[-@*#?$!])"


def is_split_differently(script: bytes) -> bool:
    """Tells whether a script has text that the grammar may cut into other tokens than bash does."""
    return bool(_SPLIT_DIFFERENTLY.search(script))


def is_misread(node: Node, source: Source) -> bool:
    """Tells whether bash may read a node otherwise than the tree has it."""
    kind = node.type
    if kind in ("word", "regex", "extglob_pattern"):  # to bash, a newline ends them
        return b"\n" in source.bytes_of(node).replace(b"\\\n", b"")
    if kind == "file_redirect" and len(node.children_by_field_name("destination")) > 1:
        return True  # in `curl url >file -d x`, the grammar gives `-d x` to the redirection
    if kind in COMMAND_NODES or kind == "file_redirect":
        return _skips_text(node, source)
    if kind == "comment":
        return not _starts_a_word(node, source)
    if kind == "test_command" and node.children[0].type == "[":  # a plain command, which these end or redirect
        unquoted = re.sub(_ESCAPED_OR_QUOTED, b"", source.bytes_of(node))
        return bool(re.search(rb"[>;\n&|]", unquoted))
    if kind == "simple_expansion":
        return not re.fullmatch(_SIMPLE_EXPANSION, source.bytes_of(node))
    return kind in _UNFOLLOWED_NODES


def _skips_text(node: Node, source: Source) -> bool:
    for left, right in pairwise(node.children):
        if not re.fullmatch(_GAP_BETWEEN_WORDS, source.data[left.end_byte : right.start_byte]):
            return True
    return False


def _starts_a_word(node: Node, source: Source) -> bool:
    before = source.before(node, 2)
    follows_a_separator = not before or before.endswith((b" ", b"\t", b"\n", b";"))
    separator_is_escaped = before.startswith(b"\\")
    return follows_a_separator and not separator_is_escaped
