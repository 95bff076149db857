import os
from importlib import import_module

import pytest


def need(module):
    """An extra's module. Without it the tests are skipped, except in CI."""
    return import_module(module) if os.environ.get("CI") else pytest.importorskip(module)
