import os
import shutil

import pytest

from tests.support.project import REPOSITORY


def unavailable(reason):
    """CI installs everything, so there a missing program is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(name):
    path = f"{os.environ['PATH']}:/usr/sbin:{REPOSITORY}/.tools/bin"
    return shutil.which(name, path=path) or unavailable(f"needs {name}; .ci/run installs it")
