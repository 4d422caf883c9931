"""Finds or makes the image of a run."""

import hashlib
import io
import os
import re
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from docker.errors import ImageNotFound, NotFound

from cloche_policy.folders import cache_folder
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.cache import exclusive
from cloche_sandbox.engines.docker.client import Engine, EngineError, EngineUnreachable
from cloche_sandbox.workspace.programs import SYSTEM

Say = Callable[[str], None]


class Image(NamedTuple):
    name: str
    id: str
    environment: dict[str, str]


def find(engine: Engine, reference: str, name: str) -> Image | None:
    with engine.asking(f"look up the image {reference}"):
        try:
            details = engine.api.inspect_image(reference)
        except (ImageNotFound, NotFound):
            return None
    variables = (details.get("Config") or {}).get("Env") or ()
    return Image(name, details["Id"], dict(item.partition("=")[::2] for item in variables))


def ensure(engine: Engine, reference: str, name: str, cache: Path, make: Callable[[], object]) -> Image:
    """Runs that start together make an image once."""
    if image := find(engine, reference, name):
        return image
    with exclusive(cache, "images.lock"):
        if not find(engine, reference, name):
            make()
    if image := find(engine, reference, name):
        return image
    raise EngineError(f"The engine did not keep the image {reference}.")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def resolve(engine: Engine, choice: str, cli: str, environ: Mapping[str, str], say: Say) -> Image:
    """`cli` is the agent CLI that the run needs, if any."""
    cache = cache_folder(environ)
    if choice == "auto":
        choice = "host" if engine.sees_our_files else "standard"
    if choice == "host":
        return _host(engine, cache)
    if choice == "standard":
        from cloche_sandbox.engines.docker.image_build import standard

        return standard(engine, cli, environ, say)
    if not re.fullmatch(r"[\w\[][\w.:@\[\]-]*(/\w[\w.:@-]*)*", choice, re.ASCII):
        raise ClocheError(f"'{choice}' is not an image's name. Use auto, host, standard, or one such as debian:12.")
    return ensure(engine, choice, choice, cache, lambda: _pull(engine, choice, say))


def _host(engine: Engine, cache: Path) -> Image:
    """Empty but for this machine's links such as /bin; the programs are mounted."""
    if not engine.sees_our_files:
        raise ClocheError(f"The engine at {engine.endpoint} cannot see this machine's programs; use --image standard.")
    links = {path[1:]: os.readlink(path) for path in SYSTEM if os.path.islink(path)}
    tag = digest(links)

    def make() -> None:
        content = io.BytesIO()
        with tarfile.open(fileobj=content, mode="w") as archive:
            for name, target in links.items():
                member = tarfile.TarInfo(name)
                member.type, member.linkname = tarfile.SYMTYPE, target
                archive.addfile(member)
        with engine.asking("make the host image"):
            engine.api.import_image_from_data(content.getvalue(), repository=f"cloche-host:{tag}")

    return ensure(engine, f"cloche-host:{tag}", "host", cache, make)


def _pull(engine: Engine, reference: str, say: Say) -> None:
    say(f"Pulling {reference}")
    try:
        with engine.asking(f"pull {reference}"):
            for line in engine.api.pull(reference, stream=True, decode=True):
                if "errorDetail" in line:
                    raise EngineError(f"Cannot pull {reference}: {line['errorDetail'].get('message')}")
    except EngineUnreachable:
        raise
    except EngineError as error:
        raise EngineError(f"{error}. Check the name, or load the image with `docker load`.") from None
