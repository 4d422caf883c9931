"""Follows bash's quoting and expansions within a word, and rewrites each placeholder to suit its position."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, Self

from cloche_recipe.shell.slots import NAME, Slots, variable_name_error
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER

MAX_NESTING = 64

# "operand" is arithmetic, or the word of a quoted `${x:-word}`: nothing is split there, but quotes still pair up.
Quoting = Literal["bare", "double", "heredoc", "operand"]


class Compilation:
    """What the scanner of a script shares with the scanners of its backticks and heredoc bodies."""

    def __init__(self, text: str, slots: Slots, *, splits: bool) -> None:
        self.slots = slots
        self.splits = splits  # whether the dialect splits a bare placeholder into words
        self.depth = 0
        self.subshells: set[tuple[str, int]] = set()  # each `((` that turned out not to be arithmetic
        self.fresh_delimiter = "CLOCHE_END" + max(re.findall("CLOCHE_END(_*)", text), default="") + "_"

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self.depth >= MAX_NESTING:
            raise ClocheError("the script's quotes and substitutions are nested too deeply; move some into variables")
        self.depth += 1
        yield
        self.depth -= 1


class WordScanner(ABC):
    """A method named after a construct starts just inside it and moves past its end, or to the end of the text."""

    def __init__(self, text: str, compilation: Compilation) -> None:
        self.text = text
        self.at = 0
        self.compilation = compilation
        self.slots = compilation.slots
        self.edits: list[tuple[int, int, str]] = []
        self.seen: list[str] = []  # placeholders whose values flow into the words being scanned

    @abstractmethod
    def script(self) -> str:
        """The whole text, compiled as commands."""

    @abstractmethod
    def substitution(self) -> None:
        """The commands of `$(…)`."""

    def inner(self, text: str) -> Self:
        return type(self)(text, self.compilation)

    def peek(self) -> str:
        return self.text[self.at : self.at + 1]

    def take(self, pattern: str) -> str:
        """Moves past what matches here, and returns it."""
        if match := re.compile(pattern, re.DOTALL).match(self.text, self.at):
            self.at = match.end()
            return match[0]
        return ""

    def replace(self, start: int, replacement: str) -> None:
        self.edits.append((start, self.at, replacement))

    def edited(self) -> str:
        pieces, done = [], 0
        for start, end, replacement in sorted(self.edits, key=lambda edit: edit[:2]):
            pieces += [self.text[done:start], replacement]
            done = end
        return "".join(pieces) + self.text[done:]

    def claim(self, mark: int) -> list[str]:
        """The placeholders seen since there were `mark` of them. They flow no further."""
        placeholders = self.seen[mark:]
        del self.seen[mark:]
        return placeholders

    def scan(self, stops: str, quoting: Quoting, *, splits: bool = False) -> None:
        """Moves to the next of the characters `stops` that is not quoted or within an expansion."""
        ordinary = "[^" + re.escape(stops + "\\$`'\"{") + "]*"
        with self.compilation.nested():
            while True:
                self.take(ordinary)
                character = self.peek()
                if not character or character in stops:
                    return
                if not self._placeholder(quoting, splits=splits and self.compilation.splits):
                    self.at += 1
                    self._special(character, quoting)

    def bracketed(self, brackets: str, quoting: Quoting) -> None:
        depth = 1
        while depth and self.peek():
            self.scan(brackets, quoting)
            depth += 1 if self.take(".") == brackets[0] else -1

    def arithmetic(self) -> bool:
        """Moves past `((…))`. Stays put if there is none here, as in `((a) | b)`, which opens two subshells."""
        start, edits, mark = self.at, len(self.edits), len(self.seen)
        if (self.text, start) in self.compilation.subshells or not self.take(r"\(\("):
            return False
        self.bracketed("()", "operand")
        placeholders = self.claim(mark)
        if self.take(r"\)") or not self.peek():
            self.slots.arithmetic(placeholders)
            return True
        # Remembered, or nested retries would take exponential time.
        self.compilation.subshells.add((self.text, start))
        self.at = start
        del self.edits[edits:]
        return False

    def _reference(self, placeholder: str, *, splits: bool = False) -> str:
        self.seen.append(placeholder)
        return self.slots.reference(placeholder, splits=splits)

    def _placeholder(self, quoting: Quoting, *, splits: bool) -> bool:
        """Also takes a `$` or backslash before the placeholder, which would otherwise act on the reference."""
        start = self.at
        if not (source := self.take(r"(?:\$(?:\\\n)*)?\\?" + PLACEHOLDER.pattern)):
            return False
        prefix, braces, rest = source.partition("{{")
        reference = self._reference(braces + rest, splits=splits)
        if quoting == "bare":
            reference = f'"{reference}"'
        elif prefix.endswith("\\"):
            reference = "\\\\" + reference
        self.replace(start, "\\$" + reference if prefix.startswith("$") else reference)
        return True

    def _special(self, character: str, quoting: Quoting) -> None:
        if character == "\\":
            self.take(".")
        elif character == "$":
            self._dollar(quoting)
        elif character == "`":
            self._backticks(quoting)
        elif character == "'" and quoting == "bare":
            self._single_quotes("'", r"[^']*")
        elif character in "'\"" and quoting in ("bare", "operand"):
            # In an operand, single quotes hide a closing bracket but do not stop expansion.
            self.scan(character, "double" if (character, quoting) == ('"', "bare") else "heredoc")
            self.take(".")

    def _single_quotes(self, opening: str, content: str) -> None:
        start = self.at
        self.take(content)
        for match in PLACEHOLDER.finditer(self.text, start, self.at):
            before = self.text[start : match.start()]
            dangling = opening == "$'" and (len(before) - len(before.rstrip("\\"))) % 2
            self.edits.append((*match.span(), "\\" * dangling + f'\'"{self._reference(match[0])}"{opening}'))
            start = match.end()
        self.take(".")

    def _dollar(self, quoting: Quoting) -> None:
        if self.arithmetic():
            return
        if self.take(r"\("):
            self.substitution()
        elif self.take(r"\{"):
            self._parameter(quoting)
        elif self.take(r"\["):
            mark = len(self.seen)
            self.bracketed("[]", "operand")
            self.slots.arithmetic(self.claim(mark))
        elif quoting in ("bare", "operand") and self.take("'"):
            self._single_quotes("$'", r"(?:[^'\\]+|\\.)*")
        else:
            self.take(r"\$")

    def _backticks(self, quoting: Quoting) -> None:
        start = self.at
        source = self.take(r"(?:[^`\\]+|\\.)*")
        if PLACEHOLDER.search(source):
            escaped = r'\\(?:\n|([\\`$"]))' if quoting == "double" else r"\\(?:\n|([\\`$]))"
            compiled = self.inner(re.sub(escaped, r"\1", source)).script()
            self.replace(start, re.sub(r'`|\\(?=[\\`$"\n]|\Z)', r"\\\g<0>", compiled))
        self.take(".")

    def _parameter(self, quoting: Quoting) -> None:
        start, mark = self.at - len("${"), len(self.seen)
        name = self.take(rf"[#!]?(?:{NAME}|[0-9]+)|[-@*#?$!]").lstrip("#!")
        if in_name := PLACEHOLDER.match(self.text, self.at):
            raise variable_name_error(in_name[0])
        if self.take(r"\["):
            self.bracketed("[]", "bare")
            self.slots.subscript(name, self.claim(mark))
        operator = self.take(r":?[-+=?]|:|//?")
        word_start = self.at
        if operator == ":":
            self.scan("}", "operand")
            self.slots.arithmetic(self.claim(mark))
        elif operator.endswith(("-", "+", "=")):
            self.scan("}", "bare" if quoting == "bare" else "operand")
        else:
            # A pattern is read as if unquoted wherever it stands, and is no part of the result.
            self.scan("/}" if operator.startswith("/") else "}", "bare")
            self.claim(mark)
            self.scan("}", "bare")
        self.take(".")
        if operator.endswith("="):
            self.slots.assignment(name, self.seen[mark:])
        if quoting == "bare" and len(self.seen) > mark and self._loses_quotes(operator, word_start):
            self.edits.append((start, start + 1, '"$'))
            self.replace(self.at, '"')

    def _loses_quotes(self, operator: str, word_start: int) -> bool:
        """Whether bash splits the result despite quotes within, and double quotes around it change nothing else."""
        if operator.endswith("="):
            return not re.search(r"^~|['\\]", self.text[word_start : self.at])
        return operator.startswith("/")
