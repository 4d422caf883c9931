"""Builds images: `standard`, and the layer that takes the kit to an engine that cannot see this machine."""

import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from cloche_policy.folders import cache_folder
from cloche_runner.shared.errors import ClocheError
from cloche_sandbox.core.certificates import trusted_certificates
from cloche_sandbox.engines.docker import container, images
from cloche_sandbox.engines.docker.client import Engine, EngineError, EngineUnreachable
from cloche_sandbox.engines.docker.images import Image, Say
from cloche_sandbox.guest import portable_python

SUITE = "bookworm"
_PACKAGED = Path(__file__).with_name("image_sources")
SOURCES = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[4] / "images"
# Each CLI's wheel, and the program in it.
AGENTS = {
    "claude": {"WHEEL": "claude-agent-sdk==0.2.205", "PROGRAM": "claude_agent_sdk/_bundled/claude"},
    "codex": {"WHEEL": "openai-codex-cli-bin==0.173.0", "PROGRAM": "codex_cli_bin/bin/codex"},
    "copilot": {"WHEEL": "github-copilot-sdk==1.0.2", "PROGRAM": "copilot/bin/copilot"},
}


def _sources(name: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted((SOURCES / name).iterdir())]


def standard_reference(cli: str = "") -> str:
    """The tag follows the sources, so that a new release never runs in the image of an old one."""
    if cli:
        return f"cloche-standard-{cli}:{images.digest(*_sources('standard'), *_sources('agent'), AGENTS[cli])}"
    return f"cloche-standard:{images.digest(*_sources('standard'))}"


def standard(engine: Engine, cli: str, environ: Mapping[str, str], say: Say) -> Image:
    cache = cache_folder(environ)
    image = images.ensure(engine, standard_reference(), "standard", cache, lambda: build(engine, say, bootstrap=False))
    if cli:
        return images.ensure(
            engine, standard_reference(cli), "standard", cache, lambda: add_agent(engine, cli, environ, say)
        )
    return image


def _build(engine: Engine, context: str, reference: str, arguments: Mapping[str, str], say: Say, advice: str) -> str:
    say(f"Building {reference}; this is needed once.")
    try:
        with engine.asking(f"build {reference}"):
            for line in engine.api.build(context, reference, buildargs=arguments, rm=True, forcerm=True, decode=True):
                if "errorDetail" in line:
                    raise EngineError(f"Cannot build {reference}: {line['errorDetail'].get('message', '').strip()}")
                if text := line.get("stream", "").strip() or (not line.get("progressDetail") and line.get("status")):
                    say(f"  {text}")
            engine.api.tag(reference, reference.partition(":")[0], "latest")
    except EngineUnreachable:
        raise
    except EngineError as error:
        raise EngineError(f"{error}. {advice}") from None
    return reference


def build(engine: Engine, say: Say, *, bootstrap: bool) -> str:
    arguments = {"BASE": _bootstrap(engine, say)} if bootstrap else {}
    advice = "Where no registry answers, use `cloche image build --bootstrap`."
    return _build(engine, str(SOURCES / "standard"), standard_reference(), arguments, say, advice)


def add_agent(engine: Engine, cli: str, environ: Mapping[str, str], say: Say) -> str:
    with tempfile.TemporaryDirectory() as context:
        shutil.copy(SOURCES / "agent/Dockerfile", context)
        Path(context, "certificates.pem").write_text(trusted_certificates(environ))
        arguments = {"BASE": standard_reference(), **AGENTS[cli]}
        return _build(
            engine, context, standard_reference(cli), arguments, say, "The engine must be able to reach PyPI."
        )


def _bootstrap(engine: Engine, say: Say) -> str:
    """A base made from Debian's packages; on Debian, from the mirror that this machine uses."""
    if not shutil.which("mmdebstrap"):
        raise ClocheError("--bootstrap needs mmdebstrap; install it with `apt-get install mmdebstrap`.")
    packages = ",".join((SOURCES / "standard/packages.txt").read_text().split())
    lists = [Path("/etc/apt/sources.list.d/debian.sources"), Path("/etc/apt/sources.list")]
    mirrors = [str(path) for path in lists if path.is_file() and f" {SUITE} " in path.read_text().replace("\n", " ")]
    with tempfile.TemporaryDirectory() as folder:
        archive = f"{folder}/base.tar"
        command = ["mmdebstrap", "--variant=apt", f"--include={packages}", SUITE, archive, *mirrors[:1]]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr or ():
                say(f"  {line.rstrip()}")
        if process.returncode:
            raise ClocheError("mmdebstrap failed, as it says above.")
        with engine.asking("import the base image"):
            engine.api.import_image_from_file(archive, repository=f"cloche-base:{SUITE}")
    return f"cloche-base:{SUITE}"


def furnished(engine: Engine, image: Image, files: Mapping[str, str], cache: Path, labels: dict[str, str]) -> str:
    """The image with `files` added. Their sources are named by their content, so their names make the tag."""
    tag, purpose = images.digest(image.id, files), f"add the runner to {image.name}"

    def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    def make() -> None:
        with tempfile.TemporaryFile() as content:
            with tarfile.open(fileobj=content, mode="w") as archive:
                archive.add(files[portable_python.INSIDE], ".cloche", recursive=False, filter=as_root)
                for path, source in files.items():
                    archive.add(source, path.lstrip("/"), filter=as_root)
            content.seek(0)
            with container.unstarted(engine, {"Image": image.id, "Labels": labels}, purpose) as created:
                engine.api.put_archive(created, "/", content)
                engine.api.commit(created, "cloche-furnished", tag)

    return images.ensure(engine, f"cloche-furnished:{tag}", image.name, cache, make).id
