"""Random histories, on the embedded store, the memory store and a dictionary model of the ordering rule."""

import math
import random
import shutil
import tempfile
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import ragward as rw
from ragward.testing import FakeEmbedder
from ragward.testing.oracle import (
    count,
    matches,
    names,
    patched,
    random_metadata,
    random_where,
    renamed,
)
from tests.service.ordering_model import Model
from tests.service.support import EFFORT, MODES, hits

OPTIONS = rw.Options(max_chunk_characters=24, chunk_overlap_characters=6, max_candidates=4)
TENANTS, IDS, ROLES = ["acme", "Acme"], ["a", "b", "é"], ["ann", "bob", rw.TENANT]

words = st.sampled_from(["red", "fox", "foxes", "tax", "law.", "发票", "XK-42", "\r\n\r\n"])
tenants = st.sampled_from(TENANTS[:1] * 3 + TENANTS[1:])
ids = st.lists(st.sampled_from(IDS), min_size=1, max_size=2, unique=True)
sequences = st.sampled_from([1, None, 2, 0, 3, None])
principals = st.lists(st.sampled_from(ROLES), min_size=1, max_size=2, unique=True).map(sorted)
chances = st.integers(0, 999).map(random.Random)
metadata = st.sampled_from([{}, {"n": 1}, {"n": "1"}]) | chances.map(random_metadata)
denials = st.none() | st.lists(st.sampled_from(ROLES), max_size=1)
requirements = st.none() | st.lists(principals, max_size=2)
documents = st.builds(
    rw.Document,
    id=st.sampled_from(IDS),
    content=st.lists(words, max_size=14).map(" ".join),
    principals=principals,
    title=st.sampled_from(["", "Tax"]),
    metadata=metadata,
    sequence=sequences,
    access_sequence=sequences,
    require=requirements,
    deny=denials,
)
selections = st.one_of(
    st.fixed_dictionaries({"ids": ids}),
    st.fixed_dictionaries({"holding": st.sampled_from(ROLES)}),
    st.fixed_dictionaries(
        {"where": st.sampled_from([{"n": 1}, {"n": {"$ne": 1}}, {"p": {"$exists": True}}])}
    ),
)
edits = st.builds(
    lambda roles, added, removed, keys: {
        "add_principals": roles[:added],
        "remove_principals": roles[2 : 2 + removed] or roles[2:] * (not added),
        **keys,
    },
    st.permutations(ROLES),
    st.integers(0, 2),
    st.integers(0, 1),
    st.sampled_from([{}, {"set_metadata": {"n": "1"}}, {"unset_metadata": ["n", "p"]}]),
)
searches = st.fixed_dictionaries(
    {
        "query": st.lists(words, max_size=3).map(lambda more: " ".join(["fox", *more])),
        "principals": principals,
        "where": st.none() | chances.map(random_where),
        "ids": st.none() | st.lists(st.sampled_from([*IDS, "absent"]), unique=True),
        "top_k": st.integers(1, 6),
        "fusion": st.sampled_from(["auto", "rrf"]),
        "min_similarity": st.sampled_from([None, None, 0.3]),
    }
)


def access_of(document):
    return document.id, document.principals, document.require, document.deny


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
        self.search, self.sent = search, []
        self.index(TENANTS[0], batch)

    @rule(tenant=tenants, batch=st.lists(documents, min_size=1, max_size=3))
    def index(self, tenant, batch):
        self.sent = [*self.sent[-5:], (tenant, batch)]
        stale = sum(self.models[tenant].write(each) for each in batch)
        ours, oracle = self.on_both(tenant, lambda rag: rag.index("kb", batch))
        # The embedded store may also reuse the vectors of what it has not yet wiped.
        assert replace(ours, embedded=0, reused=0) == replace(oracle, embedded=0, reused=0)
        assert ours.embedded <= oracle.embedded
        assert ours.stale == stale

    @rule(which=st.integers(0, 5), fields=st.sampled_from([{}, {}, {"content": "red tax"}]))
    def retry(self, which, fields):
        tenant, batch = self.sent[which % len(self.sent)]
        self.index(tenant, [replace(each, **fields) for each in batch])

    @rule(tenant=tenants, principals=principals, sequence=sequences, access_sequence=sequences)
    def restate(self, tenant, **fields):
        self.index(tenant, [replace(each, **fields) for each in self.models[tenant].live.values()])

    @rule(
        tenant=tenants,
        ids=ids,
        change=st.tuples(st.none() | principals, st.none() | metadata, requirements, denials).filter(
            lambda change: change != (None,) * 4
        ),
        sequence=sequences,
    )
    def update(self, tenant, ids, change, sequence):
        outcomes = [each for id in ids for each in self.models[tenant].update(id, change, sequence)]
        expected = rw.UpdateReport(**{name: outcomes.count(name) for name in ("updated", "stale", "missing")})
        fields = dict(
            zip(("principals", "metadata", "require", "deny"), change, strict=True), access_sequence=sequence
        )
        assert self.on_both(tenant, lambda rag: rag.update("kb", ids, **fields)) == (expected, expected)

    @rule(tenant=tenants, ids=ids, sequence=sequences)
    def delete(self, tenant, ids, sequence):
        removed = sum(self.models[tenant].delete(id, sequence) for id in ids)
        assert self.on_both(tenant, lambda rag: rag.delete("kb", ids, sequence=sequence)) == (
            removed,
            removed,
        )

    @rule(tenant=tenants, selection=selections, edits=edits)
    def patch(self, tenant, selection, edits):
        holding, added = selection.get("holding"), edits["add_principals"]
        chosen = {
            id: patched(each, **selection, **edits)
            for id, each in self.models[tenant].live.items()
            if id in selection.get("ids", IDS)
            and matches(each.metadata, selection.get("where"))
            and holding in (None, *names(each))
        }
        removed = dict.fromkeys(edits["remove_principals"])
        heirs = {holding: added[0]} if holding in removed and len(added) == 1 else {}
        going = removed | heirs, dict.fromkeys(edits.get("unset_metadata", [])), removed, {}
        self.models[tenant].note_removals(IDS if holding in removed else chosen, going)
        self.check_patch(
            tenant, chosen, going, lambda rag, **how: rag.patch("kb", **selection, **edits, **how)
        )
        self.models[tenant].patch_the_rest(
            selection,
            (added, [], [], []),
            lambda each: patched(each, **selection, **edits),
            going,
            lambda each: patched(each, remove_principals=edits["remove_principals"]),
        )

    @rule(tenant=tenants, roles=st.permutations(ROLES))
    def rename(self, tenant, roles):
        (old, new, _), live = roles, self.models[tenant].live
        chosen = {id: renamed(each, old, new) for id, each in live.items() if old in names(each)}
        going = {old: new}, {}, {old: new}, {old: new}
        self.check_patch(
            tenant, chosen, going, lambda rag, **how: rag.rename_principal("kb", old, new, **how)
        )
        # The model knows what each document remembers. The collection's renamings have tests of their own.
        self.on_both(tenant, lambda rag: rag.rename_principal("kb", old, old))
        self.models[tenant].patch_the_rest(
            {"holding": old}, ([new], [], [new], []), lambda each: renamed(each, old, new), going
        )

    def check_patch(self, tenant, chosen, going, call):
        model = self.models[tenant]
        changed = sorted(id for id, each in chosen.items() if each != model.live[id])
        for each in chosen.values():
            model.patch(each, going)
        reports = {*map(repr, self.on_both(tenant, lambda rag: call(rag, dry_run=True)))}
        ours, oracle = self.on_both(tenant, call)
        assert reports == {repr(ours)} == {repr(oracle)}
        assert (ours.ids, ours.changed, ours.unchanged) == (changed, len(changed), len(chosen) - len(changed))

    @rule(tenant=tenants, where=chances.map(random_where), sequence=sequences)
    def delete_where(self, tenant, where, sequence):
        model, where = self.models[tenant], {"$and": [where, {"n": {"$ne": "1"}}]}
        removed = sum(
            model.delete(id, sequence) for id, each in model.live.items() if matches(each.metadata, where)
        )
        assert (
            self.on_both(tenant, lambda rag: rag.delete_where("kb", where, sequence=sequence))
            == (removed,) * 2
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
            fresh.index("kb", self.models[tenant].readable(**search))
            for mode in MODES:
                expected = hits(fresh, mode=mode, exact=True, **search | {"where": None, "ids": None})
                assert hits(self.embedded, mode=mode, exact=True, **search) == expected

    @invariant()
    def the_stores_hold_what_the_model_holds(self):
        for tenant, model in self.models.items():
            held, where = self.search["principals"], self.search["where"]
            readable = {each.id: each for each in model.readable(held, None)}
            with rw.context(tenant=tenant):
                assert self.watcher.documents("kb") == self.memory.documents("kb")
                for rag in (self.embedded, self.memory):
                    assert [access_of(info) for info in rag.documents("kb")] == [
                        access_of(model.live[id]) for id in sorted(model.live)
                    ]
                    for key, values in rag.facets("kb", ["n", "p"], principals=held, where=where).items():
                        counts = {(isinstance(value, bool), value): number for value, number in values}
                        assert counts == count(model.readable(held, where), key)
                    assert rag.collections() == ["kb"] * bool(model.live)
                    for id in IDS:
                        document = rag.get("kb", id, principals=held)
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
