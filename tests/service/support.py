"""Short ways to state documents, embedders and results."""

import os
import random

import numpy as np

import ragward as rw
from ragward.testing import FakeEmbedder

EFFORT = float(os.environ.get("RAGWARD_TEST_EFFORT", "1"))  # multiplies the length of randomised tests
MODES = ("hybrid", "vector", "lexical")
ALL = [rw.TENANT]


def doc(id, content="some text", principals=ALL, **fields):
    return rw.Document(id, content, principals=principals, **fields)


def hits(rag, query, principals=ALL, **arguments):
    return rag.search("kb", query, principals=principals, **arguments).hits


def found(rag, query, principals=ALL, **arguments):
    return [hit.document_id for hit in hits(rag, query, principals, **arguments)]


def stored(rag):
    return [info.id for info in rag.documents("kb")]


def content(rag, id, principals=ALL):
    document = rag.get("kb", id, principals=principals)
    return document and document.content


def counts(report):
    """The counts that are not zero."""
    return {name: count for name, count in vars(report).items() if count and name != "failures"}


def paragraphs(count, seed=0):
    chance = random.Random(seed)
    return [
        " ".join(f"w{chance.randrange(5000)}" for _ in range(chance.randint(15, 60))) + "."
        for _ in range(count)
    ]


class Scripted(FakeEmbedder):
    """Passes each answer through `script(texts, vectors)`, and records the document batches."""

    def __init__(self, script=lambda texts, vectors: vectors, **attributes):
        super().__init__()
        self.script, self.batches = script, []
        vars(self).update(attributes)

    def embed(self, texts, purpose):
        if purpose == "document":
            self.batches.append(list(texts))
        return self.script(texts, super().embed(texts, purpose))


def failing_on(word, error):
    def script(texts, vectors):
        if any(word in text for text in texts):
            raise error
        return vectors

    return Scripted(script)


def spoiling(word, value):
    def script(texts, vectors):
        vectors[[word in text for text in texts]] = value
        return vectors

    return Scripted(script)


class ByCosine:
    """A document's last word is its cosine to every query."""

    identity, dimensions = "by cosine", 2

    def embed(self, texts, purpose):
        cosines = np.array([float(text.split()[-1]) if purpose == "document" else 1 for text in texts])
        return 3 * np.stack([cosines, np.sqrt(1 - cosines**2)], axis=1).astype(np.float32)
