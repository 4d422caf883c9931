"""Follows a script's parts through the table: what it needs, and why it may not be repeated."""

import posixpath
import re

from cloche_recipe import command_table as table
from cloche_recipe.command_operands import CHECKS
from cloche_recipe.command_options import MAY_BE_OPTION, Arguments, shown, sort_arguments
from cloche_recipe.command_syntax import UNKNOWN, Assignment, Call, Function, Redirect, Word, parts_of
from cloche_recipe.command_table import COMMANDS, Known

MAX_DEPTH = 8  # of wrappers and quoted scripts
_MAX_URL = 2000
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_STREAMS = ("-", "/dev/null", "/dev/stdout", "/dev/stderr")


class Findings:
    def __init__(self) -> None:
        self.objections: list[str] = []
        self.changes = False
        self.programs: list[str] = []
        self.services: list[str] = []
        self.urls: list[str] = []
        self.remotes: list[str] = []
        self.credentials: list[str] = []
        self.functions: dict[str, bool] = {}  # whether each is certain to be defined
        self._values: dict[str, str] = {}
        self._option_holders: set[str] = set()
        self._seen: set[str] = set()  # words that may have named a file to read
        self._own: set[str] = set()  # files that each attempt makes anew

    def script(self, text: str, depth: int = 0) -> None:
        for part in parts_of(text):
            words = part.words if isinstance(part, Call) else part.values if isinstance(part, Assignment) else []
            if any(map(_hides_command, words)):
                self.objections.append("it holds a subscript that arithmetic would run as a command")
            if isinstance(part, Call):
                self._call(part.words, depth)
            elif isinstance(part, Assignment):
                self._assign(part.name, part.values)
            elif isinstance(part, Redirect):
                self._redirect(part.operator, part.target)
            elif isinstance(part, Function):
                self.functions[part.name] = part.certain and not depth
            else:
                self.objections.append(part.reason)

    def _object(self, name: str, clause: str) -> None:
        if clause:
            self.objections.append(f"{shown(name)} {clause}")

    def _filled(self, text: str) -> str:
        return _VARIABLE.sub(lambda match: self._values.get(match[1], match[0]), text[:_MAX_URL])[:_MAX_URL]

    def _assign(self, name: str, values: list[Word]) -> None:
        pager_off = name.endswith("PAGER") and values == [Word("cat")]
        if re.fullmatch(table.STEERING_VARIABLES, name) and not pager_off:
            self.objections.append(f"it sets {shown(name)}, which changes what commands do")
        if any(value.text.startswith("-") or self._holds_option(value) for value in values):
            self._option_holders.add(name)
        self._values[name] = self._filled(values[0].text) if len(values) == 1 else UNKNOWN

    def _holds_option(self, word: Word) -> bool:
        return bool(word.dynamic and (match := _VARIABLE.match(word.text)) and match[1] in self._option_holders)

    def _redirect(self, operator: str, target: Word) -> None:
        if re.match(r"/dev/(tcp|udp)/", self._filled(target.text)):
            self.objections.append("it opens a socket")
            self.services.append("other")
        elif operator == "<":
            self._seen.add(posixpath.normpath(target.text))
        elif ">>" in operator:
            if target.text not in _STREAMS[1:]:
                self.objections.append("it appends to a file")
        elif not (operator.endswith("&") and target.text.isdigit()):
            self._write(target)

    def _write(self, target: Word) -> None:
        if target.text in _STREAMS:
            return
        self.changes = True
        path = posixpath.normpath(target.text)
        if re.search(table.STEERING_FILES, self._filled(target.text)):
            self._object(target.text, "is written, which changes what commands do")
        elif path in self._seen and path not in self._own:
            self._object(target.text, "is read and then overwritten")
        self._own.add(path)

    def _call(self, words: list[Word], depth: int) -> None:
        if not words or not words[0].text:
            return
        first, *rest = words
        if depth > MAX_DEPTH:
            self.objections.append("its commands are nested too deeply to read")
            return
        if first.dynamic and first.text != "[":
            self.objections.append("a command's name is only known when it runs")
        elif first.text not in table.BUILTINS:
            self.programs.append(first.text)
        folder, _, name = first.text.rpartition("/")
        name = table.ALIASES.get(name, name)
        known = " " not in name and name in COMMANDS
        # A wrapper runs a program, never a function.
        is_function = self.functions.get(first.text) and not depth
        if not (is_function or (known and ("/" not in first.text or folder in ("/bin", "/usr/bin", "/usr/local/bin")))):
            self._object(first.text, "is not a known command")
        if is_function and any(word.text.startswith("-") for word in rest):
            self._object(first.text, "passes options to the commands in it")
        if first.text in self.functions and rest and rest[0].text in ("curl", "gh", "git"):  # as in `retry git push`
            self._call(rest, depth + 1)
        if known:
            self._known(
                name, [word._replace(splits=True) if self._holds_option(word) else word for word in rest], depth
            )
        else:
            self._package_tool(name, rest)

    def _package_tool(self, name: str, words: list[Word]) -> None:
        if name in table.PACKAGE_TOOLS and any(word.text in table.PACKAGE_VERBS for word in words):
            self.services.append(table.PACKAGE_TOOLS[name])

    def _known(self, name: str, words: list[Word], depth: int) -> None:
        known = COMMANDS[name]
        if name == "tar" and words and words[0].text.isalpha():  # the old style, `tar xzf file`
            words = [Word(f"-{words[0].text}"), *words[1:]]
        if known.operands == "module" and (start := next((n for n, w in enumerate(words) if w.text == "-m"), -1)) >= 0:
            self._object(name, sort_arguments(words[: start + 2], known.flags).objection)
            self._object(name, "runs a script" if any(not word.text.startswith("-") for word in words[:start]) else "")
            if (module := "".join(word.text for word in words[start + 1 : start + 2])) in ("pip", "json.tool"):
                self._known(module, words[start + 2 :], depth)
            return
        leads = known.operands in ("subcommand", "command", "script", "format")
        arguments = sort_arguments(words, known.flags, options_first=leads)
        self._object(name, known.never or arguments.objection)
        if known.needs and not arguments.values(*known.needs.split()):
            self._object(name, f"is known to be safe only with `{known.needs.split()[0]}`")
        if check := CHECKS.get(known.operands):
            self._object(name, check(arguments))
        self.changes |= known.changes or (name in ("curl", "wget") and _saves(name, arguments))
        self._reach(name, known, arguments)
        self._files(name, known.operands, arguments)
        if known.operands == "subcommand":
            self._subcommand(name, arguments, depth)
        elif known.operands == "command":
            self._wrapped(name, arguments, depth)
        elif known.operands == "script" and arguments.operands and (not known.needs or arguments.values("-c")):
            self._quoted_script(name, arguments.operands, depth)
        elif known.operands == "variables":
            for word in arguments.operands:
                self._declare(name, word)
        elif known.operands == "find":
            starts = [index + 1 for index, word in enumerate(words) if word.text in ("-exec", "-execdir")]
            self._call(words[starts[0] :] if starts else [], depth + 1)

    def _declare(self, name: str, word: Word) -> None:
        variable, equals, value = word.text.partition("=")
        if not variable.isidentifier():
            self._object(name, "sets a variable whose name is only known when it runs")
        elif equals or name in ("read", "mapfile", "readarray", "unset"):
            self._assign(variable, [word._replace(text=value) if equals else Word(UNKNOWN, True)])

    def _subcommand(self, name: str, arguments: Arguments, depth: int) -> None:
        words = arguments.operands
        # After an unknown flag the first operand may be its value; the search is only for what the step needs.
        for index, word in enumerate(words if arguments.objection else words[:1]):
            if (row := f"{name} {word.text}") in COMMANDS:
                self._known(row, words[index + 1 :], depth)
                return
        if words or name in ("yarn", "git submodule"):
            self._object(" ".join([name, *(word.text for word in words[:1])]), "is not a known command")
            self._package_tool(name.partition(" ")[0], words[:2] or [Word("install")])

    def _wrapped(self, name: str, arguments: Arguments, depth: int) -> None:
        words = arguments.operands
        if name == "command" and arguments.values("-v", "-V"):
            return
        start = 1 if name == "timeout" else 0
        while name in ("env", "sudo", "time") and start < len(words) and "=" in words[start].text:
            self._declare(name, words[start])
            start += 1
        if any(word.splits for word in words[:start]):
            self._object(name, MAY_BE_OPTION)
        if arguments.objection:
            start = next((index for index, word in enumerate(words) if word.text in COMMANDS), len(words))
        words = words[start:]
        if name == "xargs" and words:
            words = _with_input(words, arguments.values("-I"))
        self._call(words, depth + 1)

    def _quoted_script(self, name: str, words: list[Word], depth: int) -> None:
        if words[0].dynamic:
            self._object(name, "runs text that is only known when it runs")
        if any(word.text.startswith("-") for word in words[1:]):
            self._object(name, "passes options to the commands in it")
        if depth >= MAX_DEPTH:
            self.objections.append("its commands are nested too deeply to read")
        elif words[0].text != "-":
            text = " ".join(word.text for word in (words if name == "eval" else words[:1]))
            self.script(text, depth + 1)

    def _files(self, name: str, kind: str, arguments: Arguments) -> None:
        """A second attempt must not start from what the first one left."""
        operands = arguments.operands
        written = [option.value for option in arguments.options if option.kind == ">"]
        paths = [posixpath.normpath(word.text) for word in operands]
        if kind in ("written", "removed"):
            written += operands
        elif kind in ("copy", "move"):
            if kind == "move" and not self._own.issuperset(paths[:-1]):
                self._object(name, "moves a file that the step did not make")
            self._seen.update(paths[:-1])
            written += operands[-1:]
        elif kind in ("any", "sed", "awk") and name not in ("echo", "mkdir", "cd") and not COMMANDS[name].reaches:
            self._seen.update(paths)
        for target in written:
            self._write(target)

    def _reach(self, name: str, known: Known, arguments: Arguments) -> None:
        urls = [self._filled(option.value.text) for option in arguments.options if option.kind == "@"]
        operands = [self._filled(word.text) for word in arguments.operands]
        if known.reaches == "url":
            # Among the values of unknown flags, only a scheme marks a URL.
            marked = [text for text in operands if re.match(r"https?://", text)]
            self.urls += urls + (marked or operands[-1:] if arguments.objection else operands)
        elif known.reaches == "remote":
            self.remotes += operands[:1] or ["origin"]
        else:
            self.urls += urls
        if known.reaches:
            replaced = arguments.values("-i", "--index-url", "--registry") and urls
            self.services.append("url" if replaced else known.reaches)
        if name == "gh":
            self.credentials.append("github")
        elif name == "git push":
            self.credentials.append("remote")


def _hides_command(word: Word) -> bool:
    subscript = re.search(r"\w\[", word.text)
    return bool(subscript and re.search(r"\$\s*\(|`", word.text[subscript.end() :]))


def _saves(name: str, arguments: Arguments) -> bool:
    if name == "curl":
        return bool(arguments.values("-O", "--remote-name"))
    return not arguments.values("-O", "--output-document", "--spider")


def _with_input(words: list[Word], markers: list[Word]) -> list[Word]:
    """The command that `xargs` runs, with what it reads put in."""
    if not markers:
        return [*words, Word(UNKNOWN, True, True)]
    marker = markers[-1].text or " "
    return [
        Word(word.text.partition(marker)[0] + UNKNOWN, True, word.splits) if marker in word.text else word
        for word in words
    ]
