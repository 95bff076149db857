"""The `ragward` command with a fake model, also in the workers that it starts."""

import sys
from threading import Event

from ragward.cli import main
from ragward.embedders import choosing
from tests.cli.conftest import FakeModel


class Model(FakeModel):
    """It never returns from the query "hang"."""

    def embed(self, texts, purpose):
        if texts == ["hang"]:
            print("The model hangs.", file=sys.stderr, flush=True)
            Event().wait()
        return super().embed(texts, purpose)


choosing.OnnxEmbedder = Model

if __name__ == "__main__":
    raise SystemExit(main())
