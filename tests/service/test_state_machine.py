"""Random histories, on the embedded store, the memory store and a dictionary model of the ordering rule."""

import math
import shutil
import tempfile
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import ragward as rw
from ragward.testing import FakeEmbedder
from tests.service.support import EFFORT, MODES, hits

OPTIONS = rw.Options(max_chunk_characters=24, chunk_overlap_characters=6, max_candidates=4)
TENANTS, IDS, ROLES = ["acme", "Acme"], ["a", "b", "é"], ["ann", "bob", rw.TENANT]

words = st.sampled_from(["red", "fox", "foxes", "tax", "law.", "发票", "XK-42", "\r\n\r\n"])
tenants = st.sampled_from(TENANTS[:1] * 3 + TENANTS[1:])
ids = st.lists(st.sampled_from(IDS), min_size=1, max_size=2, unique=True)
sequences = st.sampled_from([1, None, 2, 0, 3, None])
principals = st.lists(st.sampled_from(ROLES), min_size=1, max_size=2, unique=True).map(sorted)
metadata = st.sampled_from([{}, {"k": 1}, {"k": "1"}, {"k": ["1", "2"]}])
documents = st.builds(
    rw.Document,
    id=st.sampled_from(IDS),
    content=st.lists(words, max_size=14).map(" ".join),
    principals=principals,
    title=st.sampled_from(["", "Tax"]),
    metadata=metadata,
    sequence=sequences,
    access_sequence=sequences,
)
searches = st.fixed_dictionaries(
    {
        "query": st.lists(words, max_size=3).map(lambda more: " ".join(["fox", *more])),
        "principals": principals,
        "where": st.sampled_from([None, None, {"k": "1"}]),
        "top_k": st.integers(1, 6),
        "fusion": st.sampled_from(["auto", "rrf"]),
        "min_similarity": st.sampled_from([None, None, 0.3]),
    }
)


def below(number, stored):
    return number is not None and stored is not None and number < stored


def latest(number, stored):
    return stored if number is None else number


class Model:
    """One tenant's documents. It shares no code with the stores."""

    def __init__(self):
        self.live = {}
        self.deleted = {}  # the sequence and the access sequence that a deletion left

    def write(self, new):
        """Returns whether a half was stale."""
        old = self.live.get(new.id)
        if old is None:
            sequence, access_sequence = self.deleted.get(new.id, (None, None))
            if below(new.sequence, sequence) or new.sequence == sequence is not None:
                return True
            old = rw.Document(
                new.id, "", principals=[rw.NOBODY], sequence=sequence, access_sequence=access_sequence
            )
        stale = below(new.sequence, old.sequence)
        if not stale:
            sequence = latest(new.sequence, old.sequence)
            old = replace(old, content=rw.clean(new.content), title=new.title, sequence=sequence)
        self.live[new.id] = old
        return self.update(new.id, new.principals, new.metadata, new.access_sequence) == "stale" or stale

    def update(self, id, principals, metadata, sequence):
        if id not in self.live:
            return "missing"
        old = self.live[id]
        if below(sequence, old.access_sequence):
            return "stale"
        self.live[id] = replace(
            old,
            principals=latest(principals, old.principals),
            metadata=latest(metadata, old.metadata),
            access_sequence=latest(sequence, old.access_sequence),
        )
        return "updated"

    def delete(self, id, sequence):
        old = self.live.get(id)
        numbers = (old.sequence, old.access_sequence) if old else self.deleted.get(id, (None, None))
        if below(sequence, numbers[0]):
            return False
        if sequence is not None:
            self.deleted[id] = sequence, numbers[1]
        return self.live.pop(id, None) is not None

    def readable(self, principals, where):
        return [
            each
            for each in self.live.values()
            if set(principals) & set(each.principals)
            and (where is None or each.metadata.get("k") in ("1", ["1", "2"]))
        ]


def connect(target):
    return rw.connect(target, embedder=FakeEmbedder(16), options=OPTIONS)


class Histories(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.mkdtemp()
        self.embedded, self.memory = connect(self.folder), connect(":memory:")
        self.watcher = connect(self.folder)  # only reads, so it has to catch up on every commit
        self.models = {tenant: Model() for tenant in TENANTS}

    def teardown(self):
        self.embedded.close()
        self.watcher.close()
        shutil.rmtree(self.folder)

    def on_both(self, tenant, call):
        with rw.context(tenant=tenant):
            return call(self.embedded), call(self.memory)

    @initialize(batch=st.lists(documents, min_size=2, max_size=4), search=searches)
    def begin(self, batch, search):
        self.search = search
        self.index(TENANTS[0], batch)

    @rule(tenant=tenants, batch=st.lists(documents, min_size=1, max_size=3))
    def index(self, tenant, batch):
        stale = sum(self.models[tenant].write(each) for each in batch)
        ours, oracle = self.on_both(tenant, lambda rag: rag.index("kb", batch))
        # The embedded store may also reuse the vectors of what it has not yet wiped.
        assert replace(ours, embedded=0, reused=0) == replace(oracle, embedded=0, reused=0)
        assert ours.embedded <= oracle.embedded
        assert ours.stale == stale

    @rule(tenant=tenants, principals=principals, sequence=sequences, access_sequence=sequences)
    def restate(self, tenant, **fields):
        self.index(tenant, [replace(each, **fields) for each in self.models[tenant].live.values()])

    @rule(
        tenant=tenants,
        ids=ids,
        change=st.tuples(principals, st.none() | metadata) | st.tuples(st.none(), metadata),
        sequence=sequences,
    )
    def update(self, tenant, ids, change, sequence):
        outcomes = [self.models[tenant].update(id, *change, sequence) for id in ids]
        expected = rw.UpdateReport(**{name: outcomes.count(name) for name in ("updated", "stale", "missing")})
        fields = {"principals": change[0], "metadata": change[1], "access_sequence": sequence}
        assert self.on_both(tenant, lambda rag: rag.update("kb", ids, **fields)) == (expected, expected)

    @rule(tenant=tenants, ids=ids, sequence=sequences)
    def delete(self, tenant, ids, sequence):
        removed = sum(self.models[tenant].delete(id, sequence) for id in ids)
        assert self.on_both(tenant, lambda rag: rag.delete("kb", ids, sequence=sequence)) == (
            removed,
            removed,
        )

    @rule(tenant=tenants, action=st.sampled_from(["compact", "reopen", "compact", "reopen", "erase"]))
    def maintain(self, tenant, action):
        if action == "reopen":
            self.embedded.close()
            self.embedded = connect(self.folder)
        else:
            self.on_both(tenant, lambda rag: getattr(rag, action)("kb"))
        if action == "erase":
            self.models[tenant] = Model()

    @rule(tenant=tenants, search=searches)
    def search_as_if_nothing_else_were_stored(self, tenant, search):
        self.search = search
        with connect(":memory:") as fresh, rw.context(tenant=tenant):
            fresh.index("kb", self.models[tenant].readable(search["principals"], search["where"]))
            for mode in MODES:
                expected = hits(fresh, mode=mode, exact=True, **search)
                assert hits(self.embedded, mode=mode, exact=True, **search) == expected

    @invariant()
    def the_stores_hold_what_the_model_holds(self):
        for tenant, model in self.models.items():
            readable = {each.id: each for each in model.readable(ROLES, None)}
            with rw.context(tenant=tenant):
                assert self.watcher.documents("kb") == self.memory.documents("kb")
                for rag in (self.embedded, self.memory):
                    assert [info.id for info in rag.documents("kb")] == sorted(model.live)
                    assert rag.collections() == ["kb"] * bool(model.live)
                    for id in IDS:
                        document = rag.get("kb", id, principals=ROLES)
                        assert (document and replace(document, version=None)) == readable.get(id)

    @invariant()
    def the_stores_find_the_same(self):
        for tenant in TENANTS:
            with rw.context(tenant=tenant):
                for mode in MODES:
                    expected = hits(self.memory, mode=mode, exact=True, **self.search)
                    assert hits(self.watcher, mode=mode, exact=True, **self.search) == expected


TestHistories = Histories.TestCase
TestHistories.settings = settings(max_examples=math.ceil(25 * EFFORT), stateful_step_count=30)
