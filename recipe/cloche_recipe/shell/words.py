"""Follows bash's quoting and expansions within a word, and rewrites each placeholder to suit its position."""

import re
from abc import ABC, abstractmethod
from typing import Literal, NamedTuple, Self

from cloche_recipe.shell.compilation import Compilation
from cloche_recipe.shell.evaluation import NAME, variable_name_error
from cloche_runner.shared.values import PLACEHOLDER

# "operand" is arithmetic, or the word of a quoted `${x:-word}`: nothing is split there, but quotes still pair up.
Quoting = Literal["bare", "double", "heredoc", "operand"]

_SPECIAL_CHARACTERS = "\\$`'\"{"
# A `$` or backslash before a placeholder would act on its reference, so they are taken with it.
_PREFIXED_PLACEHOLDER = r"(?:\$(?:\\\n)*)?\\?" + PLACEHOLDER.pattern
_SINGLE_QUOTED = r"[^']*"
_ANSI_C_QUOTED = r"(?:[^'\\]+|\\.)*"  # within `$'…'`
_BACKTICKED = r"(?:[^`\\]+|\\.)*"
# The escapes that bash removes before it runs the text of backticks. Group 1 is what is left of each.
_ESCAPE_IN_BACKTICKS = r"\\(?:\n|([\\`$]))"
_ESCAPE_IN_QUOTED_BACKTICKS = r'\\(?:\n|([\\`$"]))'
_NEEDS_ESCAPE_IN_BACKTICKS = r'`|\\(?=[\\`$"\n]|\Z)'
_PARAMETER_NAME = rf"[#!]?(?:{NAME}|[0-9]+)|[-@*#?$!]"  # what follows `${`
_PARAMETER_OPERATOR = r":?[-+=?]|:|//?"
_CHANGED_BY_DOUBLE_QUOTES = r"^~|['\\]"


class Edit(NamedTuple):
    """Replaces the text from `start` up to `end`."""

    start: int
    end: int
    replacement: str


class WordScanner(ABC):
    """Moves through a text once, and collects the edits that turn its placeholders into references.

    A method named after a construct starts just inside it and moves past its end, or to the end of the text.
    """

    def __init__(self, text: str, compilation: Compilation) -> None:
        self.text = text
        self.position = 0
        self.compilation = compilation
        self.evaluation = compilation.evaluation
        self.edits: list[Edit] = []
        self.pending: list[str] = []  # placeholders whose values flow into the words that are being scanned

    @abstractmethod
    def script(self) -> str:
        """Compiles the whole text as commands."""

    @abstractmethod
    def substitution(self) -> None:
        """Moves past the commands of `$(…)`."""

    def scanner_for(self, text: str) -> Self:
        """Returns a scanner for a text within this one, such as a heredoc's body."""
        return type(self)(text, self.compilation)

    def peek(self) -> str:
        """Returns the next character, which is empty at the end of the text."""
        return self.text[self.position : self.position + 1]

    def take(self, pattern: str) -> str:
        """Moves past what matches here, and returns it. It is empty if nothing does."""
        if match := re.compile(pattern, re.DOTALL).match(self.text, self.position):
            self.position = match.end()
            return match[0]
        return ""

    def edited(self) -> str:
        """Returns the text with every edit made."""
        pieces = []
        copied_to = 0
        for edit in sorted(self.edits, key=lambda edit: (edit.start, edit.end)):
            pieces += [self.text[copied_to : edit.start], edit.replacement]
            copied_to = edit.end
        return "".join(pieces) + self.text[copied_to:]

    def pop_pending(self, mark: int) -> list[str]:
        """Removes and returns the placeholders met since `pending` had the length `mark`. They flow no further."""
        placeholders = self.pending[mark:]
        del self.pending[mark:]
        return placeholders

    def scan(self, stops: str, quoting: Quoting, *, splits: bool = False) -> None:
        """Moves to the next of the characters `stops` that is not quoted or within an expansion."""
        ordinary_characters = "[^" + re.escape(stops + _SPECIAL_CHARACTERS) + "]*"
        with self.compilation.nested():
            while True:
                self.take(ordinary_characters)
                character = self.peek()
                if not character or character in stops:
                    return
                if not self._placeholder(quoting, splits=splits and self.compilation.splits):
                    self.position += 1
                    self._special(character, quoting)

    def bracketed(self, brackets: str, quoting: Quoting) -> None:
        """Moves past the bracket that closes the one just opened. `brackets` is the pair, such as "()"."""
        opening = brackets[0]
        depth = 1
        while depth and self.peek():
            self.scan(brackets, quoting)
            if self.take(".") == opening:
                depth += 1
            else:
                depth -= 1

    def arithmetic(self) -> bool:
        """Moves past `((…))` and returns True, or else stays put, as at `((a) | b)`, which opens two subshells."""
        start = self.position
        if (self.text, start) in self.compilation.subshells or not self.take(r"\(\("):
            return False
        edits_before = len(self.edits)
        mark = len(self.pending)
        self.bracketed("()", "operand")
        placeholders = self.pop_pending(mark)
        if self.take(r"\)") or not self.peek():
            self.evaluation.arithmetic(placeholders)
            return True
        # Remembered, or nested retries would take exponential time.
        self.compilation.subshells.add((self.text, start))
        self.position = start
        del self.edits[edits_before:]
        return False

    def _reference(self, placeholder: str, *, splits: bool = False) -> str:
        self.pending.append(placeholder)
        return self.compilation.reference(placeholder, splits=splits)

    def _placeholder(self, quoting: Quoting, *, splits: bool) -> bool:
        """Rewrites the placeholder that starts here, and returns whether there is one."""
        start = self.position
        source = self.take(_PREFIXED_PLACEHOLDER)
        if not source:
            return False
        prefix, braces, rest = source.partition("{{")
        replacement = self._reference(braces + rest, splits=splits)
        if quoting == "bare":
            replacement = f'"{replacement}"'
        elif prefix.endswith("\\"):
            replacement = "\\\\" + replacement
        if prefix.startswith("$"):
            replacement = "\\$" + replacement
        self.edits.append(Edit(start, self.position, replacement))
        return True

    def _special(self, character: str, quoting: Quoting) -> None:
        """Moves past whatever the character just taken begins."""
        if character == "\\":
            self.take(".")
        elif character == "$":
            self._dollar(quoting)
        elif character == "`":
            self._backticks(quoting)
        elif character == "'" and quoting == "bare":
            self._single_quotes("'", _SINGLE_QUOTED)
        elif character == '"' and quoting == "bare":
            self.scan(character, "double")
            self.take(".")
        elif character in "'\"" and quoting == "operand":
            # Here even single quotes only hide a closing bracket, and do not stop expansion.
            self.scan(character, "heredoc")
            self.take(".")

    def _single_quotes(self, opening: str, content_pattern: str) -> None:
        """Closes the quotes before each placeholder, and opens them again after its reference."""
        start = self.position
        self.take(content_pattern)
        for match in PLACEHOLDER.finditer(self.text, start, self.position):
            replacement = f'\'"{self._reference(match[0])}"{opening}'
            if opening == "$'" and _ends_in_open_escape(self.text[start : match.start()]):
                replacement = "\\" + replacement  # or the closing quote would be escaped
            self.edits.append(Edit(match.start(), match.end(), replacement))
            start = match.end()
        self.take(".")

    def _dollar(self, quoting: Quoting) -> None:
        if self.arithmetic():
            return
        if self.take(r"\("):
            self.substitution()
        elif self.take(r"\{"):
            self._parameter(quoting)
        elif self.take(r"\["):  # the old form of arithmetic
            mark = len(self.pending)
            self.bracketed("[]", "operand")
            self.evaluation.arithmetic(self.pop_pending(mark))
        elif quoting in ("bare", "operand") and self.take("'"):
            self._single_quotes("$'", _ANSI_C_QUOTED)
        else:
            self.take(r"\$")

    def _backticks(self, quoting: Quoting) -> None:
        """Unescapes the text as bash would, compiles it as a script, and escapes it again."""
        start = self.position
        source = self.take(_BACKTICKED)
        if PLACEHOLDER.search(source):
            escape = _ESCAPE_IN_QUOTED_BACKTICKS if quoting == "double" else _ESCAPE_IN_BACKTICKS
            compiled = self.scanner_for(re.sub(escape, r"\1", source)).script()
            escaped = re.sub(_NEEDS_ESCAPE_IN_BACKTICKS, r"\\\g<0>", compiled)
            self.edits.append(Edit(start, self.position, escaped))
        self.take(".")

    def _parameter(self, quoting: Quoting) -> None:
        """Moves past `${name[subscript] operator word}`."""
        start = self.position - len("${")
        mark = len(self.pending)
        name = self.take(_PARAMETER_NAME).lstrip("#!")
        if in_name := PLACEHOLDER.match(self.text, self.position):
            raise variable_name_error(in_name[0])
        if self.take(r"\["):
            self.bracketed("[]", "bare")
            self.evaluation.subscript(name, self.pop_pending(mark))
        operator = self.take(_PARAMETER_OPERATOR)
        word_start = self.position
        self._parameter_word(operator, quoting)
        self.take(".")
        in_result = self.pending[mark:]
        if operator.endswith("="):
            self.evaluation.assignment(name, in_result)
        if quoting == "bare" and in_result and self._needs_outer_quotes(operator, word_start):
            self.edits.append(Edit(start, start + 1, '"$'))
            self.edits.append(Edit(self.position, self.position, '"'))

    def _parameter_word(self, operator: str, quoting: Quoting) -> None:
        """Moves from an operator in `${…}` to the closing brace."""
        mark = len(self.pending)
        if operator == ":":  # an offset and a length
            self.scan("}", "operand")
            self.evaluation.arithmetic(self.pop_pending(mark))
        elif operator.endswith(("-", "+", "=")):  # a default or an alternative
            self.scan("}", "bare" if quoting == "bare" else "operand")
        else:
            # A pattern is read as if unquoted wherever it stands, and is no part of the result. Its replacement is.
            self.scan("/}" if operator.startswith("/") else "}", "bare")
            self.pop_pending(mark)
            self.scan("}", "bare")

    def _needs_outer_quotes(self, operator: str, word_start: int) -> bool:
        """Tells whether bash splits the result despite quotes within, and quotes around it change nothing else."""
        if operator.endswith("="):
            return not re.search(_CHANGED_BY_DOUBLE_QUOTES, self.text[word_start : self.position])
        return operator.startswith("/")


def _ends_in_open_escape(text: str) -> bool:
    backslashes = len(text) - len(text.rstrip("\\"))
    return backslashes % 2 == 1
