"""Asks the engine and git about themselves while the rest of a run's modules load."""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from cloche_sandbox.core.git import Git
from cloche_sandbox.engines.base import Engine
from cloche_sandbox.engines.choice import OpenEngine, load_library


@contextmanager
def opening(open_engine: OpenEngine, environ: Mapping[str, str], git: Git) -> Iterator[Future[Engine]]:
    """Gives the engine to come, and closes it in the end."""
    load_library()
    workers = ThreadPoolExecutor()
    engine = workers.submit(open_engine, environ)
    workers.submit(git.check_version)  # if this fails, so does the first use of git, which reports it
    workers.shutdown(wait=False)
    try:
        yield engine
    finally:
        engine.add_done_callback(_close)


def _close(engine: Future[Engine]) -> None:
    if not engine.exception():
        engine.result().close()
