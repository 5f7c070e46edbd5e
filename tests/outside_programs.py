"""Programs that some tests need. A missing one skips them, except in CI."""

import os
import shutil

import pytest


def program_path(name):
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {name}; .ci/run has its package")
    return path
