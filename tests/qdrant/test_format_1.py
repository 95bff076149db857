"""A collection that the release wrote is upgraded when it is first used."""

import json
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path

import pytest

import ragward as rw
from ragward.stores.qdrant import QdrantStore
from tests.postgres.released import NEW_TEXT, NOTES, OLD_TEXT, check_terms_are_rebuilt, check_whole, rag_on
from tests.qdrant.edge import Refusal
from tests.qdrant.front import KEY, WRITES, Everyone
from tests.qdrant.support import at_step, dying_at

FIXTURE = json.loads((Path(__file__).parent / "format_1.json").read_text())
NAME = FIXTURE["name"]
CHANGED_POINTS = json.loads(json.dumps(FIXTURE["points"]).replace(OLD_TEXT, NEW_TEXT))
MATCHED = {subject: text for subject, text in NOTES.items() if subject != "/srv/empty"}


@pytest.fixture
def restore(front):
    def restore(points=FIXTURE["points"]):
        with suppress(KeyError):
            front.drop(NAME)
        front.handle("PUT", ["collections", NAME], FIXTURE["config"], KEY, True)
        collection = front.collections[NAME]
        for field, schema in FIXTURE["indexes"].items():
            collection.index(field, schema)
        collection.upsert(points, "upsert")
        return collection

    yield restore
    front.drop(NAME)


@pytest.fixture
def open_store(front):
    with ExitStack() as stack, rw.context("acme"):
        yield lambda url=f"{front.url}?": stack.enter_context(
            closing(QdrantStore.from_url(f"{url}&retries=0", Everyone()))
        )


def _sparse(vector):
    return [vector.indices, vector.values]


def contents(collection):
    """All points, less the random name of each head's newest commit."""
    points = collection.scroll(1000, True, True)["points"]
    return [
        json.dumps(p, sort_keys=True, default=_sparse).replace(p["payload"].get("commit", "\0"), "")
        for p in points
    ]


@pytest.mark.parametrize("over_grpc", [False, True])
def test_it_opens_whole_and_keeps_the_note_that_it_cannot_match(
    restore, open_store, grpc_url, over_grpc, caplog
):
    collection = restore()
    check_whole(open_store(grpc_url) if over_grpc else open_store(), MATCHED)
    assert sum("role:legal" in point for point in contents(collection)) == 1
    assert "role:legal" not in caplog.text
    assert "1 of the grants of tenant 'acme'" in caplog.text


def test_the_terms_are_rebuilt_from_the_stored_text(restore, open_store):
    restore(CHANGED_POINTS)
    check_terms_are_rebuilt(open_store())


def test_the_requests_of_format_1_fail(restore, open_store):
    collection = restore()
    by_tenant = {"must": [{"key": "tenant", "match": {"value": "acme"}}]}
    assert collection.count(True, by_tenant)["count"] > 0
    open_store().collection("kb")
    with pytest.raises(Refusal, match="Index required"):
        collection.count(True, by_tenant)
    assert json.loads(collection.config["metadata"]["ragward"])["format"] == 2
    payloads = [point["payload"] for point in collection.scroll(1000, True, False)["points"]]
    assert {len(json.loads(each["state"])) for each in payloads if "state" in each} == {5}  # it unpacks four


@pytest.mark.parametrize("meeting", ["death", "a rival"])
def test_an_upgrade_survives_at_every_write(front, restore, open_store, meeting):
    def upgrade():
        with rw.context("acme"):
            open_store().collection("kb")

    collection, steps = restore(CHANGED_POINTS), []
    with front.hooked(steps.append):
        open_store().collection("kb")
    whole = contents(collection)
    writes = [at for at, step in enumerate(steps) if step.name in (*WRITES, "configure", "drop_index")]
    assert len(writes) > 10
    for step in writes:
        collection = restore(CHANGED_POINTS)
        if meeting == "death":
            with dying_at(front, step), pytest.raises(rw.StoreError):
                open_store().collection("kb")
            open_store().collection("kb")
        else:
            with at_step(front, step, upgrade) as met:
                upgrade()
            assert met
        assert contents(collection) == whole, step
        assert "tenant" not in collection.indexes


def test_a_slow_upgrade_does_not_undo_a_revocation_made_after_a_quick_one(front, restore, open_store):
    restore()
    late = count()

    def overtake(step):
        if step.name == "upsert" and "state" in step.body["points"][0]["payload"] and not next(late):
            with front.hooked(), rw.context("acme"):
                rag_on(open_store()).update("kb", ["travel", "row-1"], principals=["role:board"])

    with front.hooked(overtake):
        principals = {info.id: info.principals for info in rag_on(open_store()).documents("kb")}
    assert principals["travel"] == principals["row-1"] == ["role:board"]


def test_a_key_that_may_not_upgrade_is_told_so(front, restore, open_store):
    collection = restore()
    with (
        front.failing(403, lambda step: step.name == "configure"),
        pytest.raises(rw.CredentialError, match="must be upgraded to format 2"),
    ):
        open_store().collection("kb")
    assert collection.config == FIXTURE["config"]
    check_whole(open_store(), MATCHED)
