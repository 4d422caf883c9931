"""Follows one attempt at a script through the table, to find what it needs and why it may not be repeated."""

import itertools
import re

from cloche_recipe.commands import parts
from cloche_recipe.commands.file_uses import uses_of
from cloche_recipe.commands.files import Files, Use
from cloche_recipe.commands.needs import Needs
from cloche_recipe.commands.operands import objection_to_operands
from cloche_recipe.commands.options import Arguments, sort_arguments
from cloche_recipe.commands.parts import TEMPORARY, Block, Part, Word, shown
from cloche_recipe.commands.syntax import parts_of
from cloche_recipe.commands.table.known import ALIASES, BUILTINS, COMMANDS, CONFIGURATION_VARIABLES
from cloche_recipe.commands.table.row import KINDS_WITH_OPTIONS_FIRST, Kind, Row
from cloche_recipe.commands.variables import VOLATILE_VARIABLES, Variables, stays_one_word

MAX_PARTS = 5000

_STREAMS = ("-", "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_SOCKET_PATHS = ("/dev/tcp/", "/dev/udp/")
_PROGRAM_FOLDERS = r"/bin|/usr/bin|/usr/local/bin|(\./)?\.?venv/bin"
_SIGNS_OF_CHANCE = (*VOLATILE_VARIABLES, "$$", ")T")  # `%(…)T` is printf's clock
_SETTING_OR_NUMBER = r"=|^\d"  # as before the command in `env A=1 curl` and `nice 10 curl`
_FAILURE_STATUS = r"[1-9]\d*"
_UNKNOWN_COMMAND = "is not a known command"
_ONE_WAY = "may not do the same a second time, and another command's use of the network could fail"


class TooIntricate(Exception):
    """Says that following the script would take too long."""


class Attempt:
    """Follows a script's parts in order, and collects every objection to running it again.

    A *one-way* command would not do the same again once it has succeeded. It is safe only as the script's sole use of
    the network, since then no failure of the network can come after it.
    """

    def __init__(self) -> None:
        self.objections: list[str] = []
        self.needs = Needs()
        self.functions: set[str] = set()
        self.files = Files()
        self.one_way = ""  # the name of the last one-way command
        self._variables = Variables()
        self._parts_left = MAX_PARTS
        self._attempts_differ = False  # they may from here on, since an answer or the clock has been read
        self._in_chance_branch = False  # one attempt may enter this branch, and another not
        self._may_have_diverged = False  # one attempt may have exited, or failed to enter a folder, and another not
        self._output_is_captured = False  # it goes into a pipe or a variable
        # These two are of the current command alone.
        self._output_is_redirected = False  # it goes into a file
        self._has_no_input = False

    def follow_script(self, text: str) -> None:
        """Follows a whole script. It raises TooIntricate or RecursionError for one that is too large."""
        if any(sign in text for sign in _SIGNS_OF_CHANCE):
            self._attempts_differ = True
        self._follow(parts_of(text))

    def _follow(self, script: list[Part]) -> None:
        self._parts_left -= len(script)
        if self._parts_left < 0:
            raise TooIntricate
        for part in script:
            match part:
                case parts.Command():
                    self._has_no_input = part.has_no_input
                    self._command([self._expanded(word) for word in part.words])
                    self._output_is_redirected = False
                case parts.Assignment():
                    self._assign(part.name, [self._expanded(word) for word in part.values])
                case parts.Redirect():
                    self._redirect(part.operator, self._expanded(part.target).text)
                case parts.Block():
                    self._block(part)
                case parts.Function():
                    self.functions.add(part.name)
                    self.objections.append("it defines a function")
                    self._follow(part.parts)
                case parts.Unreadable():
                    self.objections.append(part.reason)

    def _object(self, name: str, clause: str) -> None:
        self.objections.append(f"{shown(name)} {clause}")

    # Blocks, variables and files

    def _block(self, block: Block) -> None:
        values_before = dict(self._variables.values)
        owned_before = dict(self.files.owned)
        was_in_chance_branch = self._in_chance_branch
        was_captured = self._output_is_captured
        if block.kind == "branch" and self._attempts_differ:
            self._in_chance_branch = True
        if block.kind == "capture":
            self._output_is_captured = True

        self._follow(block.parts)
        if block.kind == "loop" and not self.objections:  # a second round meets what the first has left
            self._variables.forget_changes(values_before)
            self.files.disown_variable_paths(owned_before)
            self._follow(block.parts)

        self._variables.forget_changes(values_before)
        self.files.disown_changes(owned_before)
        self._in_chance_branch = was_in_chance_branch
        self._output_is_captured = was_captured

    def _expanded(self, word: Word) -> Word:
        """Returns the word with the values that the script has set."""
        if not word.dynamic:
            return word
        text = self._variables.substitute(word.text)
        if text == TEMPORARY:
            text = f"/tmp/{self._variables.new_plain_word()}"
            self.files.owned[text] = False  # it may be a folder
        elif not self._attempts_differ:
            text = self._variables.number_unknowns(text)
        return word._replace(text=text, splits=word.splits and not stays_one_word(text))

    def _assign(self, name: str, values: list[Word]) -> None:
        turns_pager_off = name.endswith("PAGER") and values == [Word("cat")]
        if re.fullmatch(CONFIGURATION_VARIABLES, name) and not turns_pager_off:
            self.objections.append(f"it sets {shown(name)}, which changes what commands do")
        self._variables.assign(name, values, attempts_differ=self._attempts_differ)

    def _use_file(self, use: Use) -> None:
        if use.path in _STREAMS:
            return
        by_chance = self._in_chance_branch or self._may_have_diverged
        if objection := self.files.use(use, by_chance=by_chance):
            self.objections.append(objection)

    def _redirect(self, operator: str, target: str) -> None:
        copies_a_descriptor = operator.endswith("&") and target.isdigit()
        if target.startswith(_SOCKET_PATHS):
            self.objections.append("it opens a socket")
            self.needs.services.append("other")
        elif operator == "<":
            self._use_file(Use("read", target))
        elif ">>" in operator:
            if target not in _STREAMS and not self.files.owns(target):
                self.objections.append("it appends to a file")
        elif not copies_a_descriptor and target not in _STREAMS:
            self._use_file(Use("replace", target))
            self._output_is_redirected = True

    # Commands

    def _command(self, words: list[Word]) -> None:
        if not words or not words[0].text:
            return
        program, *rest = words
        folder, slash, name = program.text.rpartition("/")
        name = ALIASES.get(name, name)
        if program.dynamic:
            self.objections.append("a command's name is only known when it runs")
        elif program.text not in BUILTINS:
            self.needs.programs.append(program.text)
        is_in_table = " " not in name and name in COMMANDS  # a name with a space would reach a subcommand's row
        is_in_unusual_folder = slash and not re.fullmatch(_PROGRAM_FOLDERS, folder)
        if not is_in_table or is_in_unusual_folder:
            self._object(program.text, _UNKNOWN_COMMAND)
        if is_in_table:
            self._known_command(name, rest)
        if name in self.functions or name == "find":  # as in `retry git push`, or after `-exec`
            self._command(list(itertools.dropwhile(lambda word: word.text not in ("curl", "gh", "git"), rest)))
        elif not is_in_table:
            self.needs.add_unknown(name, [word.text for word in rest])

    def _known_command(self, name: str, words: list[Word]) -> None:
        """Judges a command by its row. `words` are those after its name."""
        row = COMMANDS[name]
        if name == "tar" and words and words[0].text.isalpha():  # the old style, `tar xzf file`
            words = [Word(f"-{words[0].text}"), *words[1:]]
        arguments = sort_arguments(words, row.flags, options_first=row.kind in KINDS_WITH_OPTIONS_FIRST)
        for clause in (row.never, *arguments.objections, objection_to_operands(row, arguments)):
            if clause:
                self._object(name, clause)

        uses = uses_of(row, arguments)
        updated = [use.path for use in uses if use.action == "update" and use.path not in _STREAMS]
        meets_leftovers = self._meets_leftovers(row, arguments, updated)
        if row.collides and meets_leftovers:
            remedy = f"with `{row.unless.split()[0]}`" if row.unless else "in a folder that the step has cleared"
            self._object(name, f"is known to be safe only {remedy}")
        for use in uses:
            self._use_file(use)

        if row.reaches:
            self._use_network(name, row, arguments)
        # A second `git fetch` finds nothing new, which matters if its output is kept.
        reports_changes = row.reaches and updated and (self._output_is_redirected or self._output_is_captured)
        if reports_changes or (row.one_way and meets_leftovers):
            self._note_one_way(name, arguments)

        self._follow_inner_command(name, row.kind, arguments)
        self._follow_other_effects(name, row.kind, arguments)

    def _meets_leftovers(self, row: Row, arguments: Arguments, updated: list[str]) -> bool:
        """Tells whether a command may be affected by what an earlier attempt left in the paths that it updates."""
        if arguments.has(row.unless):
            return False
        is_cleared = bool(updated) and all(self.files.owns(path) for path in updated)
        return not is_cleared

    def _use_network(self, name: str, row: Row, arguments: Arguments) -> None:
        self.needs.add_known(name, row.reaches, arguments)
        self._attempts_differ = True
        if self.one_way:
            self._object(self.one_way, _ONE_WAY)

    def _note_one_way(self, name: str, arguments: Arguments) -> None:
        self.one_way = name
        if len(self.needs.services) > 1 or arguments.has("--recurse-submodules"):
            self._object(name, _ONE_WAY)

    def _follow_inner_command(self, name: str, kind: Kind, arguments: Arguments) -> None:
        """Follows the command or script that this one runs, if it runs any."""
        operands = arguments.operands
        match kind:
            case "subcommand":
                self._subcommand(name, arguments)
            case "command" if name == "command" and arguments.has("-v"):
                self._known_command("which", operands)
            case "command" if name == "timeout":
                self._command(operands[1:])  # after the duration
            case "command":
                self._command(operands)
            case "wrapper":  # where it is unsafe, the search is only for what the step needs
                inner = itertools.dropwhile(lambda word: re.search(_SETTING_OR_NUMBER, word.text), operands)
                self._command(list(inner))
            case "script" if operands and (name in ("trap", "eval") or arguments.has("-c")):
                self._inner_script(name, operands)

    def _follow_other_effects(self, name: str, kind: Kind, arguments: Arguments) -> None:
        """Notes what a command does to the shell's own state, and what else its row cannot say."""
        match kind:
            case "variables":
                for variable in arguments.operand_texts:
                    self._assign(variable, [])
            case "cd":
                self.files.disown_relative_paths()
                if self._attempts_differ:
                    self._may_have_diverged = True
            case "jump" if self._attempts_differ and not _exits_with_failure(name, arguments):
                self._may_have_diverged = True
            case "sums" if arguments.has("-c --check"):  # of any file, so none may be fetched later
                self.one_way = name
            case "handshake" if not self._has_no_input:
                self._object(name, "sends its input, which is not known to be empty")
            case "clock":
                self._attempts_differ = True

    def _inner_script(self, name: str, operands: list[Word]) -> None:
        first = operands[0]
        if first.dynamic:
            self._object(name, "runs text that is only known when it runs")
        text = " ".join(word.text for word in operands) if name == "eval" else first.text
        attempts_differed = self._attempts_differ
        self._attempts_differ = True  # a trap may run in a failed attempt alone
        self._block(Block("branch", parts_of(text)))
        self._attempts_differ = attempts_differed

    def _subcommand(self, name: str, arguments: Arguments) -> None:
        operands = arguments.operand_texts
        # After an unknown flag the first operand may be its value; the search is only for what the step needs.
        candidates = operands if arguments.objections else operands[:1]
        for index, operand in enumerate(candidates):
            written = f"{name} {operand}"
            subcommand = ALIASES.get(written, written)
            if subcommand in COMMANDS:
                self._known_command(subcommand, arguments.operands[index + 1 :])
                return
        if arguments.has("--version") and not operands:
            return
        self._object(" ".join([name, *operands[:1]]), _UNKNOWN_COMMAND)
        program, _, _ = name.partition(" ")
        self.needs.add_unknown(program, operands[:2] or ["install"])  # a bare `yarn` installs


def _exits_with_failure(name: str, arguments: Arguments) -> bool:
    operands = arguments.operand_texts
    return name == "exit" and bool(operands) and bool(re.fullmatch(_FAILURE_STATUS, operands[0]))
