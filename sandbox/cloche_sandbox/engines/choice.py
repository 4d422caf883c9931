"""Chooses the engine. This is the only module that imports one."""

import importlib
from collections.abc import Callable, Mapping

from cloche_sandbox.engines.base import Engine, Spec

# A pattern for every variable that chooses an engine, or the way to it. Under amplihack a recipe's context becomes
# variables, so `amplihack/drop_in.py` refuses a context key that matches.
ENGINE_VARIABLES = r"DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS\w*)|SSH_(AUTH_SOCK|ASKPASS\w*)"

OpenEngine = Callable[[Mapping[str, str]], Engine]


def open_engine(environ: Mapping[str, str]) -> Engine:
    """The engine that the caller's variables name. The caller closes it."""
    from cloche_sandbox.engines.docker.engine import DockerEngine

    return DockerEngine(environ)


def load_library() -> None:
    """Imports what `open_engine` needs, after which that only waits for the engine."""
    importlib.import_module("cloche_sandbox.engines.docker.engine")


def spec_from_old_format(request: object, image_name: str) -> Spec:
    """Before format version 3 there was one engine, and a run's record held the request that was made of it."""
    from cloche_sandbox.engines.docker.old_format import spec_of

    return spec_of(request, image_name)
