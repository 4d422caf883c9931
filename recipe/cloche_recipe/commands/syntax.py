"""Turns a script into its parts, in the order in which bash comes to them, from tree-sitter-bash's tree."""

import re

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from cloche_recipe.commands.misreadings import COMMAND_NODES, is_misread, is_split_differently
from cloche_recipe.commands.parts import Assignment, Block, Command, Function, Part, Redirect, Unreadable, Word
from cloche_recipe.commands.source import Source

_REDIRECT_NODES = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_BRANCH_NODES = ("elif_clause", "else_clause", "case_item")
_SUBSTITUTION_NODES = ("command_substitution", "process_substitution")
_TEST_NODES = ("test_command", "unary_expression", "binary_expression", "parenthesized_expression")
_NOT_WORDS = (*_REDIRECT_NODES, "variable_assignment", "comment")

_SUBSTITUTION_START = re.compile(rb"`|[$<>]\(")
# A condition with none of these holds unless something failed, so it holds in a clean attempt if it ever does.
_TESTS_SOMETHING = re.compile(
    rb"""
      (^ | [\s;&|(])
      (\[\[? | ! | \(\( | test | [ef]?grep | cmp | diff | jq ([ ]-\w+)* [ ]-\w*e\w*)    # the last is `jq -e`
      \s
    | \|\|
    """,
    re.VERBOSE,
)
_ENDS_IN_EMPTY_PIPE = rb"(?<!\\)([\n;(]|&&) *(echo|true) *\| *\Z"  # `echo |` or `true |`, where a command starts
_EMPTY_PIPE_BYTES = 80
_WHILE_READ = r"while (IFS=\S* )?read "


def parts_of(script: str) -> list[Part]:
    """Parses a script into its parts. It raises RecursionError for one that is nested too deeply."""
    data = script.encode(errors="replace")
    reader = _BoundedReader(data)
    root = Parser(Language(tree_sitter_bash.language())).parse(reader.read).root_node
    walk = _TreeWalk(Source(data))
    parts = walk.parts(root, [])
    if root.has_error or reader.reads_left <= 0:
        return [Unreadable("it does not parse"), *parts]
    # The grammar misses some substitutions, and bash runs some that are quoted. So each must be accounted for.
    if is_split_differently(data) or len(_SUBSTITUTION_START.findall(data)) != walk.substitutions:
        return [Unreadable(), *parts]
    return parts


class _BoundedReader:
    """Feeds the parser, and cuts it off if it asks too often: on some errors it rereads the rest at each token."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.reads_left = 1000 + len(data)

    def read(self, offset: int, _point: object) -> bytes:
        """Returns the next few bytes from an offset, or none once the reads are used up."""
        self.reads_left -= 1
        if self.reads_left <= 0:
            return b""
        return self._data[offset : offset + 256]


class _TreeWalk:
    """Visits every node of a script's tree once."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.substitutions = 0  # those that were followed, and those in comments

    def parts(self, node: Node, redirects: list[Node]) -> list[Part]:
        """Returns the parts of a node.

        `redirects` follow the node. The grammar gives them to a whole list, and bash to its last command.
        """
        found: list[Part] = []
        if is_misread(node, self._source):
            found.append(Unreadable())
        kind = node.type
        children = node.children
        if kind == "comment":
            self.substitutions += len(_SUBSTITUTION_START.findall(self._source.bytes_of(node)))
        elif kind in (*_SUBSTITUTION_NODES, "arithmetic_expansion") and children[0].type != "`":
            self.substitutions += 1  # backticks are never counted, so a script with any is unreadable

        body = node.child_by_field_name("body") if kind == "redirected_statement" else None
        if body:
            own_redirects = [child for child in children if child != body]
            found += self.parts(body, own_redirects + redirects)
        elif kind in COMMAND_NODES:
            found += self._command(node, redirects)
        elif kind == "pipeline":
            *piped, last = children
            found += [Block("capture", self.parts(child, [])) for child in piped]
            found += self.parts(last, redirects)
        elif kind == "list":  # `a && b` or `a || b`
            *earlier, last = children
            found += self._parts_of_each(earlier)
            if self._tests_something(node, last):
                found.append(Block("branch", self.parts(last, redirects)))
            else:
                found += self.parts(last, redirects)
        else:
            found += self._parts_of_each(redirects)
            found += self._other(node)
        return found

    def _parts_of_each(self, nodes: list[Node]) -> list[Part]:
        return [part for node in nodes for part in self.parts(node, [])]

    def _tests_something(self, node: Node, up_to: Node) -> bool:
        return bool(_TESTS_SOMETHING.search(self._source.data[node.start_byte : up_to.start_byte]))

    def _command(self, node: Node, outer_redirects: list[Node]) -> list[Part]:
        redirects = [child for child in node.children if child.type in _REDIRECT_NODES] + outer_redirects
        assignments = [child for child in node.children if child.type == "variable_assignment"]
        word_nodes = [child for child in node.children if child.type not in _NOT_WORDS]
        words = [self._source.word(child) for child in word_nodes]
        found = self._parts_of_each(word_nodes)
        if not self._source.head(node).startswith("rm "):
            found += _glob_reads(words)
        if node.type == "command":  # they hold for this command alone
            found.append(Block("plain", self._parts_of_each(assignments)))
        else:
            found += self._parts_of_each(assignments)
        found += self._parts_of_each(redirects)
        found.append(Command(words, has_no_input=self._has_no_input(node, redirects)))
        return found

    def _has_no_input(self, node: Node, redirects: list[Node]) -> bool:
        inputs = [text for text in map(self._source.head, redirects) if "<" in text]
        if inputs:
            return all(re.fullmatch(r"< */dev/null", text) for text in inputs)
        before = self._source.before(node, _EMPTY_PIPE_BYTES)
        if len(before) < _EMPTY_PIPE_BYTES:  # the start of the script is the start of a line
            before = b"\n" + before
        return bool(re.search(_ENDS_IN_EMPTY_PIPE, before))

    def _other(self, node: Node) -> list[Part]:
        """Returns the parts of any node but a command, a pipeline or a list."""
        kind = node.type
        if kind == "if_statement":
            return self._if_statement(node)
        if kind in ("for_statement", "while_statement"):
            return self._loop(node)
        inner = self._parts_of_each(node.children)
        if kind in _BRANCH_NODES:
            return [Block("branch", inner)]
        if kind in _SUBSTITUTION_NODES:
            return [Block("capture", inner)]
        if kind == "subshell":
            return [Block("plain", inner)]
        if kind == "function_definition":
            return self._function(node, inner)
        if kind == "test_command":
            return [*inner, Command([Word("test"), *map(self._source.word, _test_operands(node))])]
        if kind == "file_redirect":
            return inner + self._redirect(node)
        if kind == "variable_assignment":
            return inner + self._assignment(node)
        if kind == "&" and node.parent and node.parent.type != "binary_expression":
            return [Unreadable("it starts a background job")]
        return inner

    def _if_statement(self, node: Node) -> list[Part]:
        children = node.children
        then = next((index for index, child in enumerate(children) if child.type == "then"), 0)
        body = self._parts_of_each([child for child in children[then:] if child.type not in _BRANCH_NODES])
        alternatives = [child for child in children[then:] if child.type in _BRANCH_NODES]
        return [
            *self._parts_of_each(children[:then]),
            Block("branch" if self._tests_something(node, children[then]) else "plain", body),
            *self._parts_of_each(alternatives),
        ]

    def _loop(self, node: Node) -> list[Part]:
        head = self._parts_of_each(node.children[:-1])
        body = self._parts_of_each(node.children[-1:])
        if node.type == "for_statement":
            return [*head, *self._assignment(node), Block("loop", body)]
        if re.match(_WHILE_READ, self._source.head(node)):  # as a `for` over its input
            return [*head, Block("loop", body)]
        return [Block("loop", [*head, Block("branch", body)])]

    def _function(self, node: Node, body: list[Part]) -> list[Part]:
        name = node.child_by_field_name("name")
        if name is None:
            return body
        return [Function(self._source.head(name), body)]

    def _redirect(self, node: Node) -> list[Part]:
        target = node.child_by_field_name("destination")
        if target is None:
            return []
        operator = next(child.type for child in node.children if not child.is_named)
        return [Redirect(operator, self._source.word(target))]

    def _assignment(self, node: Node) -> list[Part]:
        target = node.child_by_field_name("name") or node.child_by_field_name("variable") or node
        name, _, _ = self._source.head(target).partition("[")
        values = [self._source.word(value) for value in node.children_by_field_name("value")]
        return [*_glob_reads(values), Assignment(name, values)]


def _glob_reads(words: list[Word]) -> list[Part]:
    """Counts each glob as a read, since what it expands to depends on which files exist."""
    return [Redirect("<", word) for word in words if word.globs and "://" not in word.text]


def _test_operands(node: Node) -> list[Node]:
    if node.type in _TEST_NODES:
        return [operand for child in node.named_children for operand in _test_operands(child)]
    return [node]
