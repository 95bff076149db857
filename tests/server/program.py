"""The `ragward` command with a fake model, also in the workers that it starts."""

from ragward.cli import main
from ragward.embedders import choosing
from tests.cli.conftest import FakeModel

choosing.OnnxEmbedder = FakeModel

if __name__ == "__main__":
    raise SystemExit(main())
