"""A page of a listing costs the embedded store about as much as the documents on it."""

import random

import ragward as rw
from ragward.stores.embedded.segment.text import Text
from ragward.testing import FakeEmbedder


def test_pages_read_each_record_a_few_times_and_skip_what_is_deleted(tmp_path, monkeypatch):
    ids = [f"d{at:04}" for at in range(6000)]
    with rw.connect(tmp_path, embedder=FakeEmbedder(8)) as rag, rw.context("acme"):
        for part in random.Random(0).sample(ids, len(ids)), ids[5::50]:
            written = (
                rw.Document(id, f"{len(part)}", principals=["a"], metadata={"n": id[-1]}) for id in part
            )
            rag.index("kb", written)
        rag.delete("kb", ids[100:700])
        whole, reads, record_fields = rag.documents("kb"), [], Text.record_fields
        monkeypatch.setattr(Text, "record_fields", lambda *args: reads.append(1) or record_fields(*args))

        for where, expected in (None, whole), ({"n": "5"}, whole[5::10]):
            listed = rag.documents("kb", where=where, limit=250)
            while page := rag.documents("kb", where=where, after=listed[-1].id, limit=250):
                listed += page
            assert listed == expected
        assert len(reads) < 5 * len(ids)
