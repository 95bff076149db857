import os
import shutil
from importlib import import_module

import pytest


def need(module):
    """An extra's module. Without it the tests are skipped, except in CI."""
    return import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def need_program(name):
    """A program's path. Without it the tests are skipped, except in CI."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
    return path
