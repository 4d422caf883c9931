"""Follows here-documents, whose bodies stand on the lines after the command that opens them."""

import re
from typing import NamedTuple

from cloche_recipe.shell.compilation import Compilation
from cloche_recipe.shell.words import Edit, WordScanner
from cloche_runner.shared.errors import ClocheError
from cloche_runner.shared.values import PLACEHOLDER

_QUOTED_PART = r"""(?x)
    \\ (?P<escaped> . )
  | \$? ' (?P<single> [^']* ) '
  | \$? " (?P<double> (?: [^"\\] | \\. )* ) "
"""
_ESCAPE_IN_DOUBLE_QUOTES = r'\\([\\`$"])'
_LINE = r"[^\n]*"
_CONTINUED_LINE = r"(?:[^\n\\]+|\\.?)*"  # a backslash at its end joins the next line to it


class Heredoc(NamedTuple):
    """Describes a heredoc whose body starts after the next newline."""

    delimiter: str  # without its quotes
    delimiter_start: int  # where it is written, after `<<`
    delimiter_end: int
    quoted: bool
    strips_tabs: bool


class _Body(NamedTuple):
    """Holds a heredoc's body, and where in the script it ends."""

    text: str  # without the tabs that `<<-` strips
    end: int
    closing_end: int  # where the delimiter after it ends


class HeredocScanner(WordScanner):
    """Keeps the heredocs that have been opened until their bodies come, and compiles those."""

    def __init__(self, text: str, compilation: Compilation) -> None:
        super().__init__(text, compilation)
        self.open_heredocs: list[Heredoc] = []
        self.in_substitution = False

    def arithmetic(self) -> bool:
        """Moves past `((…))` as a word does. If it is not arithmetic, the heredocs met in trying are forgotten."""
        already_open = len(self.open_heredocs)
        if super().arithmetic():
            return True
        del self.open_heredocs[already_open:]
        return False

    def open_heredoc(self, written: str, *, strips_tabs: bool) -> None:
        """Notes a heredoc whose delimiter, as `written`, has just been passed."""
        if placeholder := PLACEHOLDER.search(written):
            raise ClocheError(f"{placeholder[0]} is in a heredoc's delimiter; use a fixed word such as END")
        joined = written.replace("\\\n", "")
        if not joined:
            return
        delimiter, quoted_parts = re.subn(_QUOTED_PART, _unquote, joined)
        heredoc = Heredoc(
            delimiter=delimiter,
            delimiter_start=self.position - len(written),
            delimiter_end=self.position,
            quoted=quoted_parts > 0,
            strips_tabs=strips_tabs,
        )
        self.open_heredocs.append(heredoc)

    def heredoc_bodies(self) -> None:
        """Moves past the bodies of the open heredocs, from the start of a line."""
        heredocs = self.open_heredocs
        self.open_heredocs = []
        for heredoc in heredocs:
            self._compile_body(heredoc)

    def _compile_body(self, heredoc: Heredoc) -> None:
        start = self.position
        body = self._take_body(heredoc)
        if not PLACEHOLDER.search(body.text):
            return
        if heredoc.quoted:
            # Nothing expands in a quoted body, so the runner fills all of it and an unquoted heredoc delivers it.
            template = body.text.removesuffix("\n")
            padding = "\\\n" * template.count("\n")  # keeps the numbers of later lines
            reference = self.compilation.reference(template)
            delimiter = self.compilation.fresh_delimiter
            self.edits.append(Edit(heredoc.delimiter_start, heredoc.delimiter_end, delimiter))
            self.edits.append(Edit(start, body.closing_end, f"{padding}{reference}\n{delimiter}"))
        else:
            scanner = self.scanner_for(body.text)
            scanner.scan("", "heredoc")
            self.edits.append(Edit(start, body.end, scanner.edited()))

    def _take_body(self, heredoc: Heredoc) -> _Body:
        lines: list[str] = []
        while self.peek():
            line_start = self.position
            if heredoc.strips_tabs:
                self.take(r"\t*")
            indent_end = self.position
            line = self.take(_LINE if heredoc.quoted else _CONTINUED_LINE)
            line_end = self.position
            newline = self.take(r"\n")
            if line.replace("\\\n", "") == heredoc.delimiter:
                return _Body("".join(lines), end=line_start, closing_end=line_end)
            if self.in_substitution and _also_closes_substitution(line, heredoc.delimiter):
                self.position = indent_end + len(heredoc.delimiter)
                return _Body("".join(lines), end=line_start, closing_end=self.position)
            lines.append(line + newline)
        return _Body("".join(lines), end=self.position, closing_end=self.position)


def _also_closes_substitution(line: str, delimiter: str) -> bool:
    """Tells whether a line is like `END)`, which bash lets close both a heredoc and its substitution."""
    return line.startswith(delimiter) and ")" in line.removeprefix(delimiter)


def _unquote(part: re.Match[str]) -> str:
    if part["double"]:
        return re.sub(_ESCAPE_IN_DOUBLE_QUOTES, r"\1", part["double"])
    return part["escaped"] or part["single"] or ""
