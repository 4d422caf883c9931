"""Installs outside the checkout, taking dependencies from the package index as any user would."""

import os
import subprocess
import sys

import pytest

from tests.support.project import BIN, ORDINARY_UID, REPOSITORY

INDEX_SETTINGS = ("PIP_", "UV_", "SSL_CERT_", "REQUESTS_CA")


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_hello_runs(make_project, source, installer):
    project = make_project(ORDINARY_UID if os.geteuid() == 0 else None)
    subprocess.run(["git", "clone", "-q", REPOSITORY, project.base / "source"], check=True)
    if source == "wheel":
        subprocess.run([BIN / "uv", "build", "-q", "-o", project.base / "dist", project.base / "source"], check=True)
    project.hand_over()
    package = next(project.base.glob("dist/*.whl")) if source == "wheel" else f"git+file://{project.base}/source"
    install = {
        "pip": f"{sys._base_executable} -m venv ~/.local && ~/.local/bin/pip install -q {package}",
        "uv": f"{BIN}/uv tool install -q --python {sys._base_executable} {package}",
    }
    project.sh(
        install[installer], env={name: value for name, value in os.environ.items() if name.startswith(INDEX_SETTINGS)}
    )
    assert "Hello, world" in project.sh("~/.local/bin/cloche recipe run hello")
    assert "careful" in project.sh(
        "~/.local/bin/cloche mode list; ~/.local/bin/cloche policy init; ~/.local/bin/cloche doctor"
    )
