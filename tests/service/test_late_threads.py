"""Indexing works after the main thread has ended, when Python's own thread pools refuse work."""

import subprocess
import sys

import pytest

PROGRAM = """
import atexit, sys, threading
import ragward as rw

def embedder():
    if sys.argv[3] == "local":
        return None
    from ragward.testing import FakeEmbedder
    fake = FakeEmbedder(8)
    fake.max_batch_size, fake.max_concurrency = 16, int(sys.argv[3])
    return fake

def index():
    documents = [rw.Document(str(n), f"w{n}", principals=["p"]) for n in range(600)]
    with rw.connect(sys.argv[1], embedder=embedder()) as rag, rw.context(tenant="acme"):
        print(rag.index("kb", documents).indexed, rag.search("kb", "w7", principals=["p"]).hits[0].text)

def after_main():
    threading.main_thread().join()
    index()

if sys.argv[2] == "thread":
    threading.Thread(target=after_main).start()
else:
    atexit.register(index)
"""


@pytest.mark.parametrize(
    ("when", "embedder"), [("thread", "1"), ("thread", "4"), ("thread", "local"), ("exit handler", "4")]
)
def test_indexing_outlives_the_main_thread(tmp_path, when, embedder):
    command = [sys.executable, "-c", PROGRAM, tmp_path, when, embedder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.stdout == "600 w7\n", done.stderr
