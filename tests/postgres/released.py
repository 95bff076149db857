"""What the release wrote into the fixtures of format 1 for PostgreSQL, Qdrant and tantivy, and its checks.

Tenant acme indexed `DOCUMENTS` and "gone" into the collection "kb", moved "budget" to role:board at access
sequence 12, deleted "gone" and "never" at sequence 8, and gave the grants in `NOTES`. Tenant globex indexed
`OTHER`, and gave /srv/drive to role:globex. The fixtures are frozen: no later version can write them again.
"""

import dataclasses
from hashlib import shake_128

import numpy as np

import ragward as rw
from ragward.model.context import CancellationToken, current_context
from ragward.model.identity import key_of
from ragward.stores.protocol import NotesRequest, Scope

OPTIONS = rw.Options(max_chunk_characters=20, chunk_overlap_characters=0)
TRAVEL = rw.Document(
    "travel",
    "Claims need a bill.\n出差需要发票",
    title="Travel",
    source="policies/travel.pdf",
    principals=["role:employee"],
    metadata={"year": 2024, "tags": ["money"]},
    version="v1",
    sequence=3,
    access_sequence=4,
    pages=[0, 20],
)
DOCUMENTS = [
    rw.Document("/srv/drive/hr/pay/scale.md", "Pay rules apply.", principals=["role:hr"]),
    rw.Document("budget", "Budget rules.\n\nThe merger is on.", principals=[rw.TENANT]),
    rw.Document(
        "row-1", "Returns rules.", principals=["role:support"], version=f"{'0' * 16}@/srv/tables/faq.csv"
    ),
    TRAVEL,
]
OTHER = rw.Document("/srv/drive/other.md", "Other rules.", principals=[rw.TENANT])
OLD_TEXT, NEW_TEXT = "Returns rules.", "getUserId, C#."  # of one length
NOTES = {
    "the number of the last run that gave access": "4",
    "/srv/drive": '{"principals":[1,["role:employee"]]}',
    "/srv/drive/hr": '{"principals":[2,["role:hr"]]}',
    "/srv/tables/faq.csv": '{"principals":[3,["role:support"]]}',
    "/srv/empty": '{"principals":[4,["role:legal"]]}',  # no document lies below it
}


class HashEmbedder:
    """Frozen with the fixtures: the sum of each word's noise."""

    identity, dimensions = "format 1 fixture", 8

    def embed(self, texts, purpose):
        noise = [[list(shake_128(word.encode()).digest(8)) for word in text.split()] for text in texts]
        return np.array([(np.array(rows) - 127.5).sum(axis=0) for rows in noise], np.float32)


def rag_on(store):
    return rw.Rag(store, HashEmbedder(), OPTIONS)


def notes_of(store):
    return store.notes(NotesRequest(Scope(current_context(), store.collection("kb"), CancellationToken())))


def check_terms_are_rebuilt(store):
    """Checks a fixture in which `OLD_TEXT` was replaced with `NEW_TEXT`, and the stored terms were not."""
    rag = rag_on(store)
    fresh = rw.Document("fresh", NEW_TEXT, principals=["role:fresh"])

    def scores(query, principal):
        return [hit.score for hit in rag.search("kb", query, principals=[principal], mode="lexical").hits]

    with rw.context("acme"):
        assert len(scores("travel", "role:employee")) == 2  # by their title
        assert scores("returns", "role:support") == scores("C", "role:support") == []
        rag.index("kb", [fresh])
        for query in ("user", "C#"):
            assert scores(query, "role:support") == scores(query, "role:fresh") != []


def check_whole(store, notes=NOTES):
    """Reads everything back as both tenants, and then writes."""
    rag = rag_on(store)

    def texts(query, principal, mode, **options):
        return [
            hit.text for hit in rag.search("kb", query, principals=[principal], mode=mode, **options).hits
        ]

    with rw.context("globex"):
        assert [info.id for info in rag.documents("kb")] == [OTHER.id]
        assert texts("rules", rw.TENANT, "hybrid") == [OTHER.content]
        assert notes_of(store)[key_of("/srv/drive")] == '{"principals":[1,["role:globex"]]}'
    with rw.context("acme"):
        assert rag.collections() == ["kb"]
        assert notes_of(store) == {key_of(subject): text for subject, text in notes.items()}
        assert [(info.id, info.principals, info.access_sequence) for info in rag.documents("kb")] == [
            ("/srv/drive/hr/pay/scale.md", ["role:hr"], None),
            ("budget", ["role:board"], 12),
            ("row-1", ["role:support"], None),
            ("travel", ["role:employee"], 4),
        ]
        assert rag.get("kb", "travel", principals=["role:employee"]) == TRAVEL
        assert rag.get("kb", "budget", principals=["role:board"]).content == DOCUMENTS[1].content
        assert texts("发票", "role:employee", "lexical", where={"tags": "money"}) == ["出差需要发票"]
        for year, found in ((2024, ["travel"]), (2025, [])):  # the upgrade has made what operators need
            where = {"year": {"$gte": year}, "tags": {"$exists": True}}
            assert [info.id for info in rag.documents("kb", where=where)] == found
            assert len(texts("发票", "role:employee", "lexical", where=where)) == len(found)
        assert texts("rules", "role:hr", "lexical") == ["Pay rules apply."]
        assert texts("The merger is on.", "role:board", "vector", min_similarity=0.9999) == [
            "The merger is on."
        ]
        assert texts("merger gone", rw.TENANT, "hybrid") == []

        assert rag.update("kb", ["budget"], principals=[rw.TENANT], access_sequence=11).stale == 1
        replays = [rw.Document(id, "back", principals=[rw.TENANT], sequence=8) for id in ("gone", "never")]
        assert rag.index("kb", replays).stale == 2
        assert rag.index("kb", [TRAVEL]).embedded == 0
        report = rag.index("kb", [dataclasses.replace(TRAVEL, id="copy")])
        assert (report.embedded, report.reused) == (0, 2)
        assert rag.update("kb", ["row-1"], principals=["role:sales"]).updated == 1
        assert (texts("rules", "role:support", "hybrid"), texts("rules", "role:sales", "hybrid")) == (
            [],
            ["Returns rules."],
        )
        assert rag.delete("kb", ["budget"]) == 1
        assert texts("merger", "role:board", "hybrid") == []
