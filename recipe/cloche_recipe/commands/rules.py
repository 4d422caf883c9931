"""Follows a script's parts through the table, to find why it may not be repeated."""

import itertools
import re

from cloche_recipe.commands import syntax
from cloche_recipe.commands.files import Files, Use
from cloche_recipe.commands.needs import Needs
from cloche_recipe.commands.operands import objection_to, uses_of
from cloche_recipe.commands.options import Arguments, shown, sort_arguments
from cloche_recipe.commands.syntax import TEMPORARY, UNKNOWN, Block, Part, Word
from cloche_recipe.commands.table import known as table
from cloche_recipe.commands.table.known import COMMANDS

MAX_PARTS = 5000
_MAX_VALUE = 2000
_STREAMS = ("-", "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_PROGRAM_FOLDERS = r"/bin|/usr/bin|/usr/local/bin|(\./)?\.?venv/bin"
_VOLATILE = ("RANDOM", "SRANDOM", "SECONDS", "BASHPID", "EPOCHSECONDS", "EPOCHREALTIME")


class TooIntricate(Exception):
    """Following the script would take too long."""


class Findings:
    """One attempt at a script, followed in order. A value that cannot be known is a numbered `${?1}` if every attempt
    would get the same one (`${?word1}` if it is also one plain word), and otherwise UNKNOWN."""

    def __init__(self) -> None:
        self.objections: list[str] = []
        self.needs = Needs()
        self.functions: set[str] = set()
        self.files = Files()
        self.one_way = ""  # a command that would not do the same again once it has succeeded
        self._values = dict.fromkeys(_VOLATILE, UNKNOWN)
        self._numbers = itertools.count()
        self._parts_left = MAX_PARTS
        self._varies = False  # attempts may differ from here on, since an answer or the clock has been read
        self._in_chance_branch = False
        self._may_have_strayed = False  # one attempt may have exited, or failed to enter a folder, and another not
        self._captured = False  # output goes into a pipe or a variable
        self._has_no_input = False  # of the command that is being followed
        self._redirected = False  # the next command's output goes into a file

    def script(self, text: str) -> None:
        self._varies |= any(sign in text for sign in (*_VOLATILE, "$$", ")T"))  # `)T` is printf's clock
        self._follow(syntax.parts_of(text))

    def _follow(self, parts: list[Part]) -> None:
        self._parts_left -= len(parts)
        if self._parts_left < 0:
            raise TooIntricate
        for part in parts:
            match part:
                case syntax.Call(words, has_no_input):
                    self._has_no_input = has_no_input
                    self._call([self._expanded(word) for word in words])
                    self._redirected = False
                case syntax.Assignment(name, values):
                    self._assign(name, [self._expanded(word) for word in values])
                case syntax.Redirect(operator, target):
                    self._redirect(operator, self._expanded(target).text)
                case Block():
                    self._block(part)
                case syntax.Function(name, body):
                    self.functions.add(name)
                    self.objections.append("it defines a function")
                    self._follow(body)
                case syntax.Doubt(reason):
                    self.objections.append(reason)

    def _block(self, block: Block) -> None:
        values, owned = dict(self._values), dict(self.files.owned)
        in_chance_branch, captured = self._in_chance_branch, self._captured
        self._in_chance_branch |= block.kind == "branch" and self._varies
        self._captured |= block.kind == "capture"
        self._follow(block.parts)
        if block.kind == "loop" and not self.objections:  # a second round meets what the first has left
            self._forget_changes(values)
            self.files.owned = {p: is_file for p, is_file in self.files.owned.items() if p in owned or "${" not in p}
            self._follow(block.parts)
        self._forget_changes(values)
        self.files.owned = dict(owned.items() & self.files.owned.items())
        self._in_chance_branch, self._captured = in_chance_branch, captured

    def _forget_changes(self, before: dict[str, str]) -> None:
        self._values = {name: value if before.get(name) == value else UNKNOWN for name, value in self._values.items()}

    def _object(self, name: str, clause: str) -> None:
        if clause:
            self.objections.append(f"{shown(name)} {clause}")

    def _expanded(self, word: Word) -> Word:
        """The word with the values that the script has set."""
        if not word.dynamic:
            return word
        text = re.sub(r"\$\{(\w+)\}", lambda match: self._values.get(match[1], match[0]), word.text[:_MAX_VALUE])
        if max(len(text), len(word.text)) > _MAX_VALUE:
            text = text[:_MAX_VALUE] + UNKNOWN
        if text == TEMPORARY:
            text = f"/tmp/${{?word{next(self._numbers)}}}"
            self.files.owned[text] = False
        elif not self._varies:
            text = re.sub(re.escape(UNKNOWN), lambda _: f"${{?{next(self._numbers)}}}", text)
        is_one_word = re.fullmatch(r"(\$\{\?word\d+\}|[^\s$*?\[{])*", text)
        return word._replace(text=text, splits=word.splits and not is_one_word)

    def _assign(self, name: str, values: list[Word]) -> None:
        if re.fullmatch(table.STEERING_VARIABLES, name) and not (name.endswith("PAGER") and values == [Word("cat")]):
            self.objections.append(f"it sets {shown(name)}, which changes what commands do")
        if len(values) == 1:
            self._values[name] = values[0].text
        elif values and all(re.fullmatch(r"\w[\w./:=-]*", word.text) for word in values):  # as in `for x in a b`
            self._values[name] = f"${{?word{next(self._numbers)}}}"
        else:
            self._values[name] = self._expanded(Word(UNKNOWN, True)).text

    def _use(self, use: Use) -> None:
        by_chance = self._in_chance_branch or self._may_have_strayed
        if use.path not in _STREAMS and (objection := self.files.use(use, by_chance=by_chance)):
            self.objections.append(objection)

    def _redirect(self, operator: str, target: str) -> None:
        if re.match(r"/dev/(tcp|udp)/", target):
            self.objections.append("it opens a socket")
            self.needs.services.append("other")
        elif operator == "<":
            self._use(Use("read", target))
        elif ">>" in operator:
            if target not in _STREAMS and not self.files.owns(target):
                self.objections.append("it appends to a file")
        elif not (operator.endswith("&") and target.isdigit()):
            self._use(Use("replace", target))
            self._redirected |= target not in _STREAMS

    def _call(self, words: list[Word]) -> None:
        if not words or not words[0].text:
            return
        first, *rest = words
        folder, _, name = first.text.rpartition("/")
        name = table.ALIASES.get(name, name)
        if first.dynamic:
            self.objections.append("a command's name is only known when it runs")
        elif first.text not in table.BUILTINS:
            self.needs.programs.append(first.text)
        is_known = " " not in name and name in COMMANDS
        if not is_known or ("/" in first.text and not re.fullmatch(_PROGRAM_FOLDERS, folder)):
            self._object(first.text, "is not a known command")
        if is_known:
            self._known(name, rest)
        if name in (*self.functions, "find"):  # as in `retry git push`, or after `-exec`
            self._call(list(itertools.dropwhile(lambda word: word.text not in ("curl", "gh", "git"), rest)))
        elif not is_known:
            self.needs.add_unknown(name, [word.text for word in rest])

    def _known(self, name: str, words: list[Word]) -> None:
        known = COMMANDS[name]
        if name == "tar" and words and words[0].text.isalpha():  # the old style, `tar xzf file`
            words = [Word(f"-{words[0].text}"), *words[1:]]
        leads = known.operands in ("subcommand", "command", "other command", "script", "format")
        arguments = sort_arguments(words, known.flags, options_first=leads)
        for clause in (known.never, *arguments.objections, objection_to(known, arguments)):
            self._object(name, clause)
        uses = uses_of(known, arguments)
        updated = [use.path for use in uses if use.action == "update" and use.path not in _STREAMS]
        # What goes into a place that the attempt has cleared is the same each time.
        is_cleared = bool(updated) and all(self.files.owns(path) for path in updated)
        meets_leftovers = not is_cleared and not arguments.values(known.unless)
        if known.collides and meets_leftovers:
            remedy = f"with `{known.unless.split()[0]}`" if known.unless else "in a folder that the step has cleared"
            self._object(name, f"is known to be safe only {remedy}")
        for use in uses:
            self._use(use)
        if known.reaches:
            self.needs.add_known(name, known.reaches, arguments)
            self._varies = True
            if self.one_way:
                self._object(self.one_way, table.ONE_WAY)
        reports_changes = known.reaches and updated and (self._redirected or self._captured)
        if reports_changes or (known.one_way and meets_leftovers):
            self.one_way = name
            if len(self.needs.services) > 1 or arguments.values("--recurse-submodules"):
                self._object(name, table.ONE_WAY)
        self._steer(name, known.operands, arguments)

    def _steer(self, name: str, kind: str, arguments: Arguments) -> None:
        """Follows the commands that run another, or that change the shell's own state."""
        words = arguments.operands
        if kind == "subcommand":
            self._subcommand(name, arguments)
        elif name == "command" and arguments.values("-v"):
            self._known("which", words)
        elif kind == "command":
            self._call(words[1:] if name == "timeout" else words)
        elif kind == "other command":  # where it is unsafe, the search is only for what the step needs
            self._call(list(itertools.dropwhile(lambda word: re.search(r"=|^\d", word.text), words)))
        elif kind == "script" and words and (name in ("trap", "eval") or arguments.values("-c")):
            if words[0].dynamic:
                self._object(name, "runs text that is only known when it runs")
            varied, self._varies = self._varies, True  # a trap may run in a failed attempt alone
            text = " ".join(word.text for word in (words if name == "eval" else words[:1]))
            self._block(Block("branch", syntax.parts_of(text)))
            self._varies = varied
        elif kind == "variables":
            for word in words:
                self._assign(word.text, [])
        elif kind == "cd":
            self.files.owned = {path: is_file for path, is_file in self.files.owned.items() if path.startswith("/")}
            self._may_have_strayed |= self._varies
        elif kind == "leave" and not (name == "exit" and words and re.fullmatch(r"[1-9]\d*", words[0].text)):
            self._may_have_strayed |= self._varies
        elif kind == "sums" and arguments.values("-c --check"):  # of any file, so none may be fetched later
            self.one_way = name
        elif kind == "handshake" and not self._has_no_input:
            self._object(name, "sends its input, which is not known to be empty")
        elif kind == "clock":
            self._varies = True

    def _subcommand(self, name: str, arguments: Arguments) -> None:
        words = arguments.operands
        # After an unknown flag the first operand may be its value; the search is only for what the step needs.
        for index, word in enumerate(words if arguments.objections else words[:1]):
            row = f"{name} {word.text}"
            if (row := table.ALIASES.get(row, row)) in COMMANDS:
                self._known(row, words[index + 1 :])
                return
        if not arguments.values("--version") or words:
            self._object(" ".join([name, *(word.text for word in words[:1])]), "is not a known command")
            self.needs.add_unknown(name.partition(" ")[0], [word.text for word in words[:2]] or ["install"])
