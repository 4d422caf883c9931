"""Chooses the engine. This is the only module that imports one."""

from collections.abc import Callable, Mapping

from cloche_sandbox.engines.base import Engine, Spec

OpenEngine = Callable[[Mapping[str, str]], Engine]


def open_engine(environ: Mapping[str, str]) -> Engine:
    """The engine that the caller's variables name. The caller closes it."""
    from cloche_sandbox.engines.docker.engine import DockerEngine

    return DockerEngine(environ)


def spec_from_old_format(request: object, image_name: str) -> Spec:
    """Before format version 3 there was one engine, and a run's record held the request that was made of it."""
    from cloche_sandbox.engines.docker.old_format import spec_of

    return spec_of(request, image_name)
