"""The `ragward` command.

The modules that declare commands import the engine inside them, so that `--help` answers at once.
"""

from ragward.cli.app import main

__all__ = ["main"]
