"""Random histories, on the embedded store, the memory store and a dictionary model of the ordering rule."""

import math
import random
import shutil
import tempfile
from collections import defaultdict
from dataclasses import replace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import ragward as rw
from ragward.testing import FakeEmbedder
from ragward.testing.oracle import count, matches, may_read, random_metadata, random_where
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
searches = st.fixed_dictionaries(
    {
        "query": st.lists(words, max_size=3).map(lambda more: " ".join(["fox", *more])),
        "principals": principals,
        "where": st.none() | chances.map(random_where),
        "ids": st.sampled_from([None, None, None, IDS[:2]]),
        "top_k": st.integers(1, 6),
        "fusion": st.sampled_from(["auto", "rrf"]),
        "min_similarity": st.sampled_from([None, None, 0.3]),
    }
)


def below(number, stored):
    return number is not None and stored is not None and number < stored


def latest(number, stored):
    return stored if number is None else number


def values_of(principals, metadata, require, deny):
    """Principals are a list, metadata a dictionary, and each rule a set. None is not stated."""
    lists = None if require is None else frozenset(map(tuple, require))
    return principals, metadata, lists, None if deny is None else frozenset(deny)


BLANKS = values_of([rw.NOBODY], {}, [[rw.NOBODY]], ["ragward:anyone"])


class Register:
    """One field of the access of one id. A deletion hides the value until it is stated again."""

    def __init__(self, blank):
        self.blank, self.value, self.is_hidden = blank, None, False
        self.number, self.rank, self.is_updated = None, 0, False  # ranks: index, update, anything later
        self.overruled = None  # the value and the content that an update replaced
        self.earlier = []  # what `index` stated before, each with its content's sequence

    @property
    def shown(self):
        return self.blank if self.is_hidden else self.value

    def common(self, value):
        if isinstance(value, frozenset):
            return value | self.shown
        return [each for each in value if each in (self.shown or [])] if isinstance(value, list) else None

    def hide(self):
        self.is_hidden = self.value not in (None, frozenset())

    def outranks(self, number, rank):
        return self.number is not None and (self.number, self.rank) > (number, rank)

    def set(self, value, number, content, *, under=None, **how):
        """Returns whether it was stale. `under` is the content's sequence, unless the write changes that."""
        if isinstance(value, frozenset) and self.value is None:
            self.value, self.number, self.is_updated = value, number, how.get("by_update", False)
            self.rank = self.is_updated * (2 if number is None else 1)
            return False
        before, common = dict(vars(self)), self.common(value)
        old, shown, is_stale = self.value, self.shown, self.assign(value, number, content, **how)
        is_tracked = under is not None and self.number is None and common is not None
        if not is_tracked or before["is_updated"] or old in (None, value) or self.shown == shown:
            return is_stale
        if not how.get("by_update") and (value, under) in self.earlier:
            self.value = common or self.blank
            is_stale = self.value != value
            if self.value == shown:
                vars(self).update(before)
                return True
        self.earlier = [*self.earlier, (old, under)]
        return is_stale

    def assign(
        self, value, number, content, *, by_update=False, is_stale=False, is_retry=False, is_edit=False
    ):
        are_principals, rank = isinstance(value, list), int(by_update)
        if self.is_hidden and value == self.value and not below(number, self.number):
            self.is_hidden = False
        common = self.common(value)
        overruled = self.overruled if self.is_updated else (self.shown, content)
        is_later = is_stale and self.number is None and not self.is_updated
        if number is None and not by_update and self.is_updated and self.overruled == (value, content):
            if isinstance(value, frozenset) and common != self.shown:
                self.value, self.is_hidden, self.rank = common, False, 2
        elif number is None and is_edit and common == [] and self.number is not None and not self.is_updated:
            self.value, self.is_hidden, self.rank = self.blank, False, 2
        elif number is None or is_later:
            may_be_old = (
                is_stale
                or (is_retry and self.is_updated)
                or (common is not None and self.number is not None and not by_update)
            )
            new = (common or self.shown) if may_be_old else value
            if new != self.shown or by_update or (self.is_hidden and not may_be_old):
                self.value, self.is_hidden, self.rank = new, False, 2
                self.is_updated = self.is_updated if may_be_old else by_update
        elif self.outranks(number, rank):
            return number < self.number or value != self.shown
        elif (number, rank) == (self.number, self.rank):
            self.value, self.is_hidden = value if common is None else common, False
            self.value = self.blank if are_principals and not common else self.value
        else:
            self.value, self.is_hidden = value, False
            self.number, self.rank, self.is_updated = number, rank, by_update
        self.overruled = overruled
        return self.shown != value

    def set_hidden(self, value, number):
        if value == frozenset():  # which has nothing to hide
            self.set(value, number, None)
        elif (number, 0) == (self.number, self.rank):
            if value != self.value:
                self.value, self.is_hidden = self.common(self.blank) or self.blank, False
        elif not self.outranks(number, 0):
            self.set(value, number, None)
            self.is_hidden = True


class Model:
    """One tenant's documents. It shares no code with the stores."""

    def __init__(self):
        self.contents = {}
        self.deleted_at = {}
        self.registers = defaultdict(lambda: list(map(Register, BLANKS)))  # for each id ever named

    @property
    def live(self):
        def with_access(document):
            principals, metadata, require, deny = (each.shown for each in self.registers[document.id])
            numbers = [each.number for each in self.registers[document.id] if each.number is not None]
            return replace(
                document,
                principals=principals,
                metadata=metadata,
                require=None if require is None else sorted(map(list, require)),
                deny=None if deny is None else sorted(deny),
                access_sequence=max(numbers, default=None),
            )

        return {id: with_access(document) for id, document in self.contents.items()}

    def write(self, new):
        """Returns whether the content or the access was stale."""
        old, deleted_at = self.contents.get(new.id), self.deleted_at.get(new.id)
        registers = self.registers[new.id]
        values = values_of(new.principals, new.metadata, new.require, new.deny)
        stated = [(each, value) for each, value in zip(registers, values, strict=True) if value is not None]
        if old is None and (below(new.sequence, deleted_at) or new.sequence == deleted_at is not None):
            for register, value in stated if new.access_sequence is not None else []:
                register.set_hidden(value, new.access_sequence)
            return True
        is_stale = bool(old) and below(new.sequence, old.sequence)
        is_retry = bool(old) and new.sequence == old.sequence is not None
        is_edit = bool(old) and not is_stale and rw.clean(new.content) != old.content
        if not is_stale:
            sequence = latest(new.sequence, old.sequence if old else deleted_at)
            self.contents[new.id] = replace(new, content=rw.clean(new.content), sequence=sequence)
        for at in (2, 3) if not old and (sequence, new.access_sequence) == (None, None) else ():
            rule = registers[at]
            if values[at] is None and rule.is_hidden and rule.number is None and not rule.is_updated:
                registers[at] = Register(rule.blank)
        stale = []
        for each, value in stated:
            is_held_back = isinstance(value, frozenset) and new.access_sequence is None and stale[0]
            stale.append(
                each.set(
                    value,
                    new.access_sequence,
                    rw.clean(new.content),
                    under=sequence if not is_stale and (not old or sequence == old.sequence) else None,
                    is_stale=is_stale or is_held_back,
                    is_retry=is_retry,
                    is_edit=is_edit,
                )
            )
        return is_stale or any(stale) or (not old and any(rule.is_hidden for rule in registers[2:]))

    def update(self, id, change, sequence):
        """Returns what the update counts as. One that applies in part counts twice."""
        if id not in self.registers and sequence is None:
            return ["missing"]
        before = repr(list(map(vars, self.registers[id])))
        content = self.contents[id].content if id in self.contents else None
        under = self.contents[id].sequence if id in self.contents else None
        stated = zip(self.registers[id], values_of(*change), strict=True)
        stale = True in [
            each.set(value, sequence, content, under=under, by_update=True)
            for each, value in stated
            if value is not None
        ]
        if id not in self.contents:
            return ["missing"]
        is_changed = repr(list(map(vars, self.registers[id]))) != before
        return ["stale"] * stale + ["updated"] * (is_changed or not stale)

    def delete(self, id, sequence):
        old = self.contents.get(id)
        if below(sequence, old.sequence if old else self.deleted_at.get(id)):
            return False
        if sequence is not None:
            self.deleted_at[id], _ = sequence, self.registers[id]
        for register in self.registers[id] if old else []:
            register.hide()
        return self.contents.pop(id, None) is not None

    def readable(self, principals, where=None, ids=None, **_):
        return [
            each
            for each in self.live.values()
            if may_read(each, principals) and matches(each.metadata, where) and each.id in (ids or IDS)
        ]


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
