"""An earlier version's own code, for tests that open what it stored."""

import subprocess
import sys

from tests.support.project import REPOSITORY

RELEASE = "0027254"
PACKAGES = ("cli", "sandbox", "policy", "recipe", "runner")


def unpack(folder, commit=RELEASE):
    """Returns the command that runs it."""
    archive = subprocess.run(["git", "archive", commit, *PACKAGES], cwd=REPOSITORY, capture_output=True, check=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    paths = [str(folder / name) for name in PACKAGES]
    return [sys.executable, "-c", f"import sys; sys.path[:0] = {paths}; from cloche_cli.main import main; main()"]
