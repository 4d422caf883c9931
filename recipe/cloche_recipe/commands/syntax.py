"""A script as what it runs, assigns and redirects, in the order in which bash does so, from tree-sitter-bash's tree."""

import re
from itertools import pairwise
from typing import Literal, NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

UNKNOWN = "${?}"  # stands for any expansion but a plain variable
TEMPORARY = "${?mktemp}"
_COMMANDS = ("command", "declaration_command", "unset_command")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_BRANCHES = ("elif_clause", "else_clause", "case_item")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
# These set a variable in ways that are not followed, and the grammar often ends a here-document in the wrong place.
_UNFOLLOWED = ("++", "--", "+=", ":=", "c_style_for_statement", "heredoc_redirect")
_SPLIT_DIFFERENTLY = re.compile(rb"[\x00\x0b-\x0d]|&-|\\\\'|\xef\xbb\xbf|\$\\\n|\)\(\(|\$\(\((?![^\n]{0,200}\)\))")
_RUNS_TEXT = re.compile(rb"`|[$<>]\(")
# A condition with none of these holds unless something failed, so it holds in a clean attempt if it ever does.
_QUESTION = re.compile(rb"(^|[\s;&|(])(\[\[?|!|\(\(|test|[ef]?grep|cmp|diff|jq( -\w+)* -\w*e\w*)\s|\|\|")


class Word(NamedTuple):
    text: str  # without quotes, and with `${NAME}` for each variable
    dynamic: bool = False
    splits: bool = False  # it could become several words, and one of them an option
    globs: bool = False


class Call(NamedTuple):
    words: list[Word]
    has_no_input: bool = False  # it plainly reads /dev/null, or a pipe from a bare `echo`


class Assignment(NamedTuple):
    name: str
    values: list[Word]


class Redirect(NamedTuple):
    operator: str
    target: Word


class Block(NamedTuple):
    """Parts that leave nothing certain behind them. A capture's output is used; a branch runs on some condition."""

    kind: Literal["plain", "capture", "branch", "loop"]
    parts: list["Part"]


class Function(NamedTuple):
    name: str
    parts: list["Part"]


class Doubt(NamedTuple):
    reason: str = "its syntax cannot be read with certainty"


Part = Call | Assignment | Redirect | Block | Function | Doubt


def parts_of(script: str) -> list[Part]:
    """Raises RecursionError for a script that is nested too deeply."""
    source = script.encode(errors="replace")
    reads_left = 1000 + len(source)  # on some errors the lexer rereads the rest at each token

    def read(offset: int, _point: object) -> bytes:
        nonlocal reads_left
        reads_left -= 1
        return source[offset : offset + 256] if reads_left > 0 else b""

    root = Parser(Language(tree_sitter_bash.language())).parse(read).root_node
    tree = _Tree(source)
    parts = tree.parts(root, [])
    if root.has_error or reads_left <= 0:
        return [Doubt("it does not parse"), *parts]
    # The grammar misses some substitutions, and bash runs some that are quoted. So each must be accounted for.
    if _SPLIT_DIFFERENTLY.search(source) or len(_RUNS_TEXT.findall(source)) != tree.substitutions:
        return [Doubt(), *parts]
    return parts


class _Tree:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.substitutions = 0  # those that were followed, and those in comments

    def parts(self, node: Node, redirects: list[Node]) -> list[Part]:
        """`redirects` follow the node. The grammar gives them to a whole list, and bash to its last command."""
        kind, children = node.type, node.children
        found: list[Part] = [Doubt()] if self._misread(node) else []
        if kind in (*_SUBSTITUTIONS, "arithmetic_expansion") and children[0].type != "`":
            self.substitutions += 1
        elif kind == "comment":
            self.substitutions += len(_RUNS_TEXT.findall(self._bytes(node)))
        if kind == "redirected_statement" and (body := node.child_by_field_name("body")):
            return found + self.parts(body, [child for child in children if child != body] + redirects)
        if kind in _COMMANDS:
            return found + self._command(node, redirects)
        if kind == "pipeline":
            *piped, last = children
            return [*found, *(Block("capture", self.parts(child, [])) for child in piped), *self.parts(last, redirects)]
        if kind == "list":
            *left, last = children
            is_branch = _QUESTION.search(self.source[node.start_byte : last.start_byte])
            found += self._each(left)
            right = self.parts(last, redirects)
            return found + ([Block("branch", right)] if is_branch else right)
        return found + self._each(redirects) + self._compound(node)

    def _each(self, nodes: list[Node]) -> list[Part]:
        return [part for node in nodes for part in self.parts(node, [])]

    def _command(self, node: Node, outer: list[Node]) -> list[Part]:
        redirects = [child for child in node.children if child.type in _REDIRECTS] + outer
        settings = [child for child in node.children if child.type == "variable_assignment"]
        words = [child for child in node.children if child.type not in (*_REDIRECTS, "variable_assignment", "comment")]
        assigned = self._each(settings)
        if node.type == "command":  # they hold for this command alone
            assigned = [Block("plain", assigned)]
        call = Call([self._word(word) for word in words], self._has_no_input(node, redirects))
        globs = [] if self._start(node).startswith("rm ") else _glob_reads(call.words)
        return [*self._each(words), *globs, *assigned, *self._each(redirects), call]

    def _has_no_input(self, node: Node, redirects: list[Node]) -> bool:
        if inputs := [self._start(each) for each in redirects if "<" in self._start(each)]:
            return all(re.fullmatch(r"< */dev/null", text) for text in inputs)
        before = (b"\n" + self.source[max(node.start_byte - 80, 0) : node.start_byte])[-80:]
        return bool(re.search(rb"(?<!\\)([\n;(]|&&) *(echo|true) *\| *\Z", before))

    def _compound(self, node: Node) -> list[Part]:
        kind, children, field = node.type, node.children, node.child_by_field_name
        if kind == "if_statement":
            start = next((index for index, child in enumerate(children) if child.type == "then"), 0)
            body = [child for child in children[start:] if child.type not in _BRANCHES]
            others = [child for child in children[start:] if child.type in _BRANCHES]
            asks = _QUESTION.search(self.source[node.start_byte : children[start].start_byte])
            then = Block("branch" if asks else "plain", self._each(body))
            return [*self._each(children[:start]), then, *self._each(others)]
        if kind in ("for_statement", "while_statement"):
            head, loop = self._each(children[:-1]), self._each(children[-1:])
            if kind == "for_statement":
                return [*head, *self._assignment(node), Block("loop", loop)]
            if re.match(r"while (IFS=\S* )?read ", self._start(node)):  # as a `for` over its input
                return [*head, Block("loop", loop)]
            return [Block("loop", [*head, Block("branch", loop)])]
        inner = self._each(children)
        if kind in _BRANCHES:
            return [Block("branch", inner)]
        if kind in (*_SUBSTITUTIONS, "subshell"):
            return [Block("plain" if kind == "subshell" else "capture", inner)]
        if kind == "function_definition" and (name := field("name")):
            return [Function(self._start(name), inner)]
        if kind == "test_command":
            return [*inner, Call([Word("test"), *map(self._word, _test_words(node))])]
        if kind == "file_redirect" and (target := field("destination")):
            return [*inner, Redirect(next(each.type for each in children if not each.is_named), self._word(target))]
        if kind == "variable_assignment":
            return inner + self._assignment(node)
        if kind == "&" and node.parent and node.parent.type != "binary_expression":
            return [Doubt("it starts a background job")]
        return inner

    def _bytes(self, node: Node) -> bytes:
        return self.source[node.start_byte : node.end_byte]

    def _start(self, node: Node) -> str:
        """The node's first characters. Whole expansions would be copied once for each level of nesting."""
        return self.source[node.start_byte : min(node.end_byte, node.start_byte + 200)].decode(errors="replace")

    def _assignment(self, node: Node) -> list[Part]:
        name = node.child_by_field_name("name") or node.child_by_field_name("variable") or node
        values = [self._word(value) for value in node.children_by_field_name("value")]
        return [*_glob_reads(values), Assignment(self._start(name).partition("[")[0], values)]

    def _word(self, node: Node) -> Word:
        kind = node.type
        if kind in ("command_name", "concatenation"):
            pieces = [self._word(child) for child in node.children]
            text = "".join(piece.text for piece in pieces)
            bare = "".join(self._start(child) for child in node.children if child.type == "word")
            braces = "{" in bare and ("," in bare or ".." in bare)
            # The later words of `a/{b,c}` and `a/*` begin as the first does, so none of them is an option.
            splits = any(piece.splits and (index == 0 or "${" in piece.text) for index, piece in enumerate(pieces))
            splits |= braces and not re.match(r"[\w./]", text)
            dynamic = braces or any(piece.dynamic for piece in pieces)
            return Word(text, dynamic, splits, any(piece.globs for piece in pieces))
        if kind == "string":
            return self._string(node)
        if kind in ("simple_expansion", "expansion"):
            match = re.fullmatch(r"\s*\$(?:(\w+)|\{(\w+)(?::?\?[^}]*|:?-)?\})", self._start(node))
            return Word(f"${{{match[1] or match[2]}}}" if match else UNKNOWN, True, True)
        if kind == "command_substitution" and re.fullmatch(r"\s*\$\(mktemp( -d)?\)", self._start(node)):
            return Word(TEMPORARY, True)
        if kind == "process_substitution":
            return Word("/dev/stdin")
        if kind in ("arithmetic_expansion", "brace_expression"):
            return Word("0" + UNKNOWN, True)
        if escapes := re.fullmatch(r"\$'((?:\\x[0-9a-f]{2})+)'", self._start(node)):  # as a split value is written
            return Word(bytes.fromhex(escapes[1].replace("\\x", "")).decode(errors="replace"))
        if node.child_count or kind in ("ansi_c_string", "$"):
            return Word(UNKNOWN, True, True, globs=kind == "array" and b"*" in self._bytes(node))
        text = self._bytes(node).decode(errors="replace")
        if kind == "raw_string":
            return Word(text[1:-1])
        globs = bool(re.search(r"[*?\[]", re.sub(r"(?s)\\.", "", text)))
        return Word(re.sub(r"(?s)\\(.)", r"\1", text), globs, globs and not re.match(r"[\w./~]", text), globs)

    def _string(self, node: Node) -> Word:
        text, position, splits = "", node.start_byte + 1, False
        expansions = [child for child in node.named_children if child.type != "string_content"]
        for child in expansions:
            start = self._start(child)
            spaces = start[: -len(start.lstrip())]  # the grammar counts these as part of the expansion
            text += self._unquoted(position, child.start_byte) + spaces + self._word(child).text
            position = child.end_byte
            splits |= child.type != "command_substitution" and ("@" in start or "${!" in start)
        return Word(text + self._unquoted(position, node.end_byte - 1), bool(expansions), splits)

    def _unquoted(self, start: int, end: int) -> str:
        return re.sub(r'\\([$`"\\])|\\\n', r"\1", self.source[start:end].decode(errors="replace"))

    def _misread(self, node: Node) -> bool:
        """Whether this is one of the places where the grammar is known to differ from bash's own."""
        kind = node.type
        if kind in ("word", "regex", "extglob_pattern"):
            return b"\n" in self._bytes(node).replace(b"\\\n", b"")
        if kind == "file_redirect" and len(node.children_by_field_name("destination")) > 1:
            return True  # in `curl url >file -d x`, the grammar gives `-d x` to the redirection
        if kind in (*_COMMANDS, "file_redirect"):
            gaps = (self.source[left.end_byte : right.start_byte] for left, right in pairwise(node.children))
            return not all(re.fullmatch(rb"|(\\\n)*[ \t]([ \t]|\\\n)*", gap) for gap in gaps)
        if kind == "comment":
            before = self.source[max(node.start_byte - 2, 0) : node.start_byte]
            return before[-1:] not in b" \t\n;" or before[:1] == b"\\"
        if kind == "test_command" and node.children[0].type == "[":  # a plain command, which these end or redirect
            return bool(re.search(rb"[>;\n&|]", re.sub(rb"""(?s)\\.|"[^"]*"|'[^']*'""", b"", self._bytes(node))))
        if kind == "simple_expansion":
            return not re.fullmatch(rb"\s*\$(\w+|[-@*#?$!])", self._bytes(node))
        return kind in _UNFOLLOWED


def _glob_reads(words: list[Word]) -> list[Part]:
    return [Redirect("<", word) for word in words if word.globs and "://" not in word.text]


def _test_words(node: Node) -> list[Node]:
    if node.type in ("test_command", "unary_expression", "binary_expression", "parenthesized_expression"):
        return [word for child in node.named_children for word in _test_words(child)]
    return [node]
