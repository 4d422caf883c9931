"""Follows as much of bash's grammar as decides how a word is read: comments, `case`, `[[ ]]`, arrays, redirections."""

from cloche_recipe.shell.evaluation import NAME, Word, format_that_may_be_an_option, may_split_after
from cloche_recipe.shell.heredocs import HeredocScanner
from cloche_recipe.shell.words import Edit

_DECIDING_WORDS = 20  # a command's name and options are among its first words
_WORD_ENDS = " \t\n;&|()<>"
_REGEX_ENDS = " \t\n;&()<>"  # after `=~`, a `|` is part of the word
_COMMAND_ENDS = "#\n;&|()"

_AT_WORD_END = r"(?![^ \t\n;&|()<>])"
_BLANKS = r"(?:[ \t]+|\\\n)*"
_BLANKS_AND_COMMENT = _BLANKS + r"(?:#[^\n]*)?"
_KEYWORD_BEFORE_COMMAND = r"(?:if|then|elif|else|while|until|do|time(?:[ \t]+-p)?|coproc(?: +\w+ +\{)?|[!{])"
_BEFORE_COMMAND = _KEYWORD_BEFORE_COMMAND + _AT_WORD_END + "|[;&|]"
_CASE_ITEM_END = r";;&?|;&"
_REDIRECTION = r"""(?x)
    [0-9]* (?: <<< | <<-? | [<>]& | >[>|] | <> | [<>](?!\() )   # but `<(` starts a process substitution
  | &>>?
"""
_PROCESS_SUBSTITUTION = r"[<>]\("
_EXTENDED_GLOB = r"(?<=[?*+@!])\("  # the bracket of `@(a|b)`
_ASSIGNED_NAME = NAME + r"(?=\[|\+?=)"
_ARRAY_ASSIGNMENT = NAME + r"\+?=\("
# These are no part of any word. They are stepped over, even where bash will refuse them.
_OPERATOR_IN_ARRAY = r"[;&|(]|[<>](?!\()"
_OPERATOR_IN_PATTERNS = r"[;&|(<>]"
_OPERATOR_IN_CONDITIONAL = r"[;&|()]|[<>!](?!\()|!(?=\()"


class CommandScanner(HeredocScanner):
    """Scans a whole script, command by command."""

    def script(self) -> str:
        """Compiles the whole text as commands."""
        while self.peek():
            self._commands()
        return self.edited()

    def substitution(self) -> None:
        """Moves past the commands of `$(…)`. A newline in there starts no body of a heredoc that was opened outside."""
        outer_heredocs = self.open_heredocs
        was_in_substitution = self.in_substitution
        self.open_heredocs = []
        self.in_substitution = True
        self._commands()
        outer_heredocs.extend(self.open_heredocs)
        self.open_heredocs = outer_heredocs
        self.in_substitution = was_in_substitution

    def _commands(self) -> None:
        """Moves past commands and the `)` that closes them."""
        with self.compilation.nested():
            while self._skip_space() and not self.take(r"\)"):
                if self.take(_CASE_ITEM_END):
                    self._case_patterns()
                elif self.take(_BEFORE_COMMAND) or self.arithmetic():
                    continue
                elif self.take(r"\("):
                    self._commands()
                elif self.take(r"\[\[" + _AT_WORD_END):
                    self._conditional()
                elif self.take("function" + _AT_WORD_END):
                    self._word()
                elif self.take("case" + _AT_WORD_END):
                    self._word()
                    self._skip_space()
                    self.take("in")
                    self._case_patterns()
                else:
                    self._simple_command()

    def _skip_space(self) -> bool:
        """Moves past blanks, comments, newlines and the heredoc bodies after them, and tells whether text is left."""
        while True:
            self.take(_BLANKS_AND_COMMENT)
            if not self.take(r"\n"):
                return bool(self.peek())
            self.heredoc_bodies()

    def _simple_command(self) -> None:
        words: list[Word] = []
        starts: dict[int, int] = {}  # where each word begins, by its index
        splits = False
        while True:
            self.take(_BLANKS)
            starts[len(words)] = self.position
            if operator := self.take(_REDIRECTION):
                self._redirection(operator)
            elif self._command_ends(words):
                break
            elif assignment := self.take(_ARRAY_ASSIGNMENT):
                variable = assignment.rstrip("+=(")
                self._array(variable)
                if words:  # an argument of `declare`, whose options apply to it
                    words.append(Word(variable, []))
            elif words:
                if self.compilation.splits and len(words) <= _DECIDING_WORDS:
                    splits = may_split_after(words)
                words.append(self._word(splits=splits))
            elif variable := self.take(_ASSIGNED_NAME):
                self._assigned_value(variable)
            else:
                words.append(self._word(splits=True))
        self.evaluation.command(words)
        format_index = format_that_may_be_an_option(words)
        if format_index is not None:
            self.edits.append(Edit(starts[format_index], starts[format_index], "-- "))

    def _command_ends(self, words: list[Word]) -> bool:
        """Tells whether a simple command ends here. It moves past the `do` of `for x do`, which needs no `;`."""
        character = self.peek()
        if not character or character in _COMMAND_ENDS:
            return True
        is_loop_head = len(words) == 2 and words[0].source in ("for", "select")
        return is_loop_head and bool(self.take("do" + _AT_WORD_END))

    def _word(self, *, splits: bool = False) -> Word:
        self.take(_BLANKS)
        start = self.position
        mark = len(self.pending)
        while True:
            self.scan(_WORD_ENDS, "bare", splits=splits)
            if self.take(_PROCESS_SUBSTITUTION):
                self.substitution()
            elif self.take(_EXTENDED_GLOB):
                self.bracketed("()", "bare")
            else:
                return Word(self.text[start : self.position], self.pop_pending(mark))

    def _assigned_value(self, variable: str, *, splits: bool = False) -> None:
        """Moves past what follows a variable's name in an assignment, or past one element of its array literal."""
        mark = len(self.pending)
        if self.take(r"\["):
            self.bracketed("[]", "bare")
            placeholders = self.pop_pending(mark)
            if self.text.startswith(("=", "+="), self.position):
                self.evaluation.subscript(variable, placeholders)
                splits = False
        if self.peek() not in ("", " ", "\t"):
            self.evaluation.assignment(variable, self._word(splits=splits).placeholders)

    def _array(self, variable: str) -> None:
        self.evaluation.array_literal(variable)
        while self._skip_space() and not self.take(r"\)"):
            if not self.take(_OPERATOR_IN_ARRAY):
                self._assigned_value(variable, splits=True)

    def _case_patterns(self) -> None:
        self._skip_space()
        if self.take("esac" + _AT_WORD_END):
            return
        while self._skip_space() and not self.take(r"\)"):
            if not self.take(_OPERATOR_IN_PATTERNS):
                self._word()

    def _conditional(self) -> None:
        words: list[Word] = []
        while self._skip_space() and not self.take(r"\]\]" + _AT_WORD_END):
            if words and words[-1].source == "=~":
                words.append(self._regex())
            elif not self.take(_OPERATOR_IN_CONDITIONAL):
                words.append(self._word())
        self.evaluation.conditional(words)

    def _regex(self) -> Word:
        mark = len(self.pending)
        self.scan(_REGEX_ENDS, "bare")
        while self.take(r"\("):
            self.bracketed("()", "bare")
            self.scan(_REGEX_ENDS, "bare")
        return Word("", self.pop_pending(mark))

    def _redirection(self, operator: str) -> None:
        target = self._word()
        if operator.lstrip("0123456789") in ("<<", "<<-"):
            self.open_heredoc(target.source, strips_tabs=operator.endswith("-"))
        elif operator in (">&", "1>&"):
            # Unless it is a descriptor's number, bash expands this word a second time.
            self.evaluation.arithmetic(target.placeholders)
