"""The life of a command's process: `--debug`, and the one place where errors become exit codes."""

import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn

import click

from cloche_cli.display import output
from cloche_sandbox.api import ClocheError

_STREAMS = {"stdout": 1, "stderr": 2}


def serve(command: click.Command, name: str) -> NoReturn:
    """Runs a command, and ends the process."""
    _prepare_streams()
    threading.excepthook = lambda crash: _on_crash(crash.exc_value or crash.exc_type(), command, name)
    code = 1
    try:
        command.main(prog_name=name)
    except SystemExit as leaving:
        code = int(leaving.code or 0)
    except ClocheError as error:
        # amplihack starts each of its lines on a bad `-c` with the word.
        output.warn("Error: " + str(error).replace("\nInvalid context format", "\nError: Invalid context format"))
    except OSError as error:
        from cloche_sandbox.api.process import describe

        output.warn(f"Error: {describe(error, os.environ)}")
    except Exception as error:
        _on_crash(error, command, name)
    output.write(sys.stdout, [])
    os._exit(code)  # tearing the interpreter down costs 15 ms and frees nothing that matters


def add_debug_option(command: click.Command) -> click.Command:
    """Lets `--debug` stand anywhere on the command line."""
    if all(parameter.name != "debug" for parameter in command.params):
        text = "Log what Cloche itself does, on stderr."
        command.params.append(
            click.Option(["--debug"], is_flag=True, expose_value=False, callback=_start_log, help=text)
        )
    if isinstance(command, click.Group):
        for member in command.commands.values():
            add_debug_option(member)
    return command


def _start_log(_context: click.Context, _parameter: click.Parameter, is_wanted: bool) -> None:
    if not is_wanted:
        return
    import logging

    from cloche_sandbox.api.process import LOGGER

    logger = logging.getLogger(LOGGER)
    if not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("debug %(relativeCreated)6.0f ms %(module)s: %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
        logger.propagate = False


def _on_crash(error: BaseException, command: click.Command, name: str) -> None:
    """The error's own message may quote a secret, so only `--debug` shows it, and the crash log never has it."""
    import logging
    import traceback

    from cloche_sandbox.api import Caller
    from cloche_sandbox.api.process import LOGGER, report_crash

    if logging.getLogger(LOGGER).isEnabledFor(logging.DEBUG):
        output.warn("".join(traceback.format_exception(error)).rstrip())
    output.warn(report_crash(error, " ".join([name, *_subcommands(command)]), Caller.here()))


def _subcommands(command: click.Command) -> list[str]:
    """Those on this process's command line, which is all of it that is sure to hold no secret."""
    words = []
    with suppress(Exception):  # importing a subcommand may be what failed
        for word in sys.argv[1:]:
            if isinstance(command, click.Group) and (member := command.get_command(click.Context(command), word)):
                words.append(word)
                command = member
    return words


def _prepare_streams() -> None:
    for name, number in _STREAMS.items():
        if getattr(sys, name) is None:  # closed by the caller; left so, the next file opened would take its number
            os.dup2(os.open(os.devnull, os.O_WRONLY), number)
            setattr(sys, name, open(number, "w"))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace")
