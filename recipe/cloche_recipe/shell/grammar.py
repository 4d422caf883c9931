"""Follows as much of bash's grammar as decides how a word is read: comments, `case`, `[[ ]]`, arrays and heredocs."""

import re
from typing import NamedTuple

from cloche_recipe.shell.slots import NAME, Word, may_split_after
from cloche_recipe.shell.words import Compilation, WordScanner
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER

_DECIDING_WORDS = 20  # a command's name and options are among its first words
_WORD_ENDS = " \t\n;&|()<>"
_WHOLE = r"(?![^ \t\n;&|()<>])"
_BLANKS = r"(?:[ \t]+|\\\n)*"
_BEFORE_COMMAND = r"(?:if|then|elif|else|while|until|do|time(?:[ \t]+-p)?|coproc(?: +\w+ +\{)?|[!{])" + _WHOLE
_REDIRECTION = r"[0-9]*(?:<<<|<<-?|[<>]&|>[>|]|<>|[<>](?!\())|&>>?"
_QUOTED = r"""\\(.)|\$?'([^']*)'|\$?"((?:[^"\\]|\\.)*)\""""


class Heredoc(NamedTuple):
    """A heredoc whose body starts after the next newline."""

    delimiter: str
    span: tuple[int, int]  # of the delimiter as written
    quoted: bool
    strips_tabs: bool


class CommandScanner(WordScanner):
    def __init__(self, text: str, compilation: Compilation) -> None:
        super().__init__(text, compilation)
        self._heredocs: list[Heredoc] = []
        self._in_substitution = False

    def script(self) -> str:
        while self.peek():
            self._commands()
        return self.edited()

    def substitution(self) -> None:
        # A newline in here does not start the body of a heredoc opened outside.
        heredocs, in_substitution = self._heredocs, self._in_substitution
        self._heredocs, self._in_substitution = [], True
        self._commands()
        heredocs += self._heredocs
        self._heredocs, self._in_substitution = heredocs, in_substitution

    def arithmetic(self) -> bool:
        waiting = len(self._heredocs)
        if not (found := super().arithmetic()):
            del self._heredocs[waiting:]
        return found

    def _commands(self) -> None:
        """Moves past the `)` that closes them."""
        with self.compilation.nested():
            while self._skip_space() and not self.take(r"\)"):
                if self.take(r";;&?|;&"):
                    self._case_patterns()
                elif self.take(_BEFORE_COMMAND + "|[;&|]") or self.arithmetic():
                    continue
                elif self.take(r"\("):
                    self._commands()
                elif self.take(r"\[\[" + _WHOLE):
                    self._conditional()
                elif self.take("function" + _WHOLE):
                    self._word()
                elif self.take("case" + _WHOLE):
                    self._word()
                    self._skip_space()
                    self.take("in")
                    self._case_patterns()
                else:
                    self._simple_command()

    def _skip_space(self) -> bool:
        """Moves past blanks, comments, newlines and the heredoc bodies after them. False at the end of the text."""
        while True:
            self.take(_BLANKS + r"(?:#[^\n]*)?")
            if not self.take(r"\n"):
                return bool(self.peek())
            heredocs, self._heredocs = self._heredocs, []
            for heredoc in heredocs:
                self._heredoc_body(heredoc)

    def _simple_command(self) -> None:
        words: list[Word] = []
        splits = False
        while True:
            self.take(_BLANKS)
            in_loop_head = len(words) == 2 and words[0].source in ("for", "select")
            if operator := self.take(_REDIRECTION):
                self._redirection(operator)
            elif self.peek() in "#\n;&|()" or (in_loop_head and self.take("do" + _WHOLE)):
                break
            elif array := self.take(NAME + r"\+?=\("):
                variable = array.rstrip("+=(")
                self._array(variable)
                if words:  # an argument of `declare`, whose options apply to it
                    words.append(Word(variable, []))
            elif words:
                if self.compilation.splits and len(words) <= _DECIDING_WORDS:
                    splits = may_split_after(words)
                words.append(self._word(splits=splits))
            else:
                words += self._assignment_or_word()
        self.slots.command(words)

    def _word(self, *, splits: bool = False) -> Word:
        self.take(_BLANKS)
        start, mark = self.at, len(self.seen)
        while True:
            self.scan(_WORD_ENDS, "bare", splits=splits)
            if self.take(r"[<>]\("):
                self.substitution()
            elif self.take(r"(?<=[?*+@!])\("):
                self.bracketed("()", "bare")
            else:
                return Word(self.text[start : self.at], self.claim(mark))

    def _assignment_or_word(self) -> list[Word]:
        """The command's name, or nothing if an assignment comes first."""
        variable = self.take(NAME + r"(?=\[|\+?=)")
        if not variable:
            return [self._word(splits=True)]
        self._element(variable)
        return []

    def _element(self, variable: str, *, splits: bool = False) -> None:
        """What follows a variable's name in an assignment, or one element of its array literal."""
        mark = len(self.seen)
        if self.take(r"\["):
            self.bracketed("[]", "bare")
            placeholders = self.claim(mark)
            if self.text.startswith(("=", "+="), self.at):
                self.slots.subscript(variable, placeholders)
                splits = False
        if self.peek() not in " \t":
            self.slots.assignment(variable, self._word(splits=splits).placeholders)

    def _array(self, variable: str) -> None:
        self.slots.declare(variable, "(")
        while self._skip_space() and not self.take(r"\)"):
            if not self.take(r"[;&|(]|[<>](?!\()"):
                self._element(variable, splits=True)

    def _case_patterns(self) -> None:
        self._skip_space()
        if self.take("esac" + _WHOLE):
            return
        while self._skip_space() and not self.take(r"\)"):
            if not self.take(r"[;&|(<>]"):
                self._word()

    def _conditional(self) -> None:
        words: list[Word] = []
        while self._skip_space() and not self.take(r"\]\]" + _WHOLE):
            if words and words[-1].source == "=~":
                words.append(self._regex())
            elif not self.take(r"[;&|()]|[<>!](?!\()|!(?=\()"):
                words.append(self._word())
        self.slots.conditional(words)

    def _regex(self) -> Word:
        mark = len(self.seen)
        self.scan(" \t\n;&()<>", "bare")
        while self.take(r"\("):
            self.bracketed("()", "bare")
            self.scan(" \t\n;&()<>", "bare")
        return Word("", self.claim(mark))

    def _redirection(self, operator: str) -> None:
        if operator.lstrip("0123456789") in ("<<", "<<-"):
            self._heredoc_delimiter(strips_tabs=operator.endswith("-"))
            return
        target = self._word()
        if operator in (">&", "1>&"):
            # Unless it is a descriptor's number, bash expands this word a second time.
            self.slots.arithmetic(target.placeholders)

    def _heredoc_delimiter(self, strips_tabs: bool) -> None:
        source = self._word().source
        if placeholder := PLACEHOLDER.search(source):
            raise ClocheError(f"{placeholder[0]} is in a heredoc's delimiter; use a fixed word such as END")
        span = (self.at - len(source), self.at)
        source = source.replace("\\\n", "")
        delimiter, quotes = re.subn(_QUOTED, _unquote, source)
        if source:
            self._heredocs.append(Heredoc(delimiter, span, quotes > 0, strips_tabs))

    def _heredoc_body(self, heredoc: Heredoc) -> None:
        start = self.at
        body, end, delimiter_end = self._heredoc_lines(heredoc)
        if not PLACEHOLDER.search(body):
            return
        if heredoc.quoted:
            # Nothing expands in a quoted body, so the runner fills all of it and an unquoted heredoc delivers it.
            template = body.removesuffix("\n")
            padding = "\\\n" * template.count("\n")  # keeps the numbers of later lines
            fresh = self.compilation.fresh_delimiter
            self.edits.append((*heredoc.span, fresh))
            self.edits.append((start, delimiter_end, f"{padding}{self.slots.reference(template)}\n{fresh}"))
        else:
            scanner = self.inner(body)
            scanner.scan("", "heredoc")
            self.edits.append((start, end, scanner.edited()))

    def _heredoc_lines(self, heredoc: Heredoc) -> tuple[str, int, int]:
        """The body without stripped tabs, where it ends, and where the delimiter after it ends."""
        lines: list[str] = []
        while self.peek():
            start = self.at
            if heredoc.strips_tabs:
                self.take(r"\t*")
            indent_end = self.at
            line = self.take(r"[^\n]*" if heredoc.quoted else r"(?:[^\n\\]+|\\.?)*")
            end = self.at
            newline = self.take(r"\n")
            if line.replace("\\\n", "") == heredoc.delimiter:
                return "".join(lines), start, end
            if self._in_substitution and line.startswith(heredoc.delimiter) and ")" in line[len(heredoc.delimiter) :]:
                # bash lets `END)` close both the heredoc and the substitution.
                self.at = indent_end + len(heredoc.delimiter)
                return "".join(lines), start, self.at
            lines.append(line + newline)
        return "".join(lines), self.at, self.at


def _unquote(match: re.Match[str]) -> str:
    return match[1] or match[2] or re.sub(r'\\([\\`$"])', r"\1", match[3] or "")
