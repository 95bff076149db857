"""A dictionary model of the rules that order writes and patches."""

from collections import defaultdict
from dataclasses import replace

import ragward as rw
from ragward.testing.oracle import matches, may_read


def below(number, stored):
    return number is not None and stored is not None and number < stored


def latest(number, stored):
    return stored if number is None else number


def values_of(principals, metadata, require, deny):
    """Principals are a list, metadata a dictionary, and each rule a set. None is not stated."""
    lists = None if require is None else frozenset(map(tuple, require))
    return principals, metadata, lists, None if deny is None else frozenset(deny)


BLANKS = values_of([rw.NOBODY], {}, [[rw.NOBODY]], ["ragward:anyone"])


def names_in(value):
    """The principals of any field, or the keys of metadata."""
    return {name for each in value for name in (each if isinstance(each, tuple) else [each])}


class Register:
    """One field of the access of one id. A deletion hides the value until it is stated again."""

    def __init__(self, blank):
        self.blank, self.value, self.is_hidden = blank, None, False
        self.number, self.rank, self.is_updated = None, 0, False  # ranks: index, update, anything later
        self.overruled = None  # the value and the content that an update replaced
        self.earlier = []  # what `index` stated before, each with its content's sequence
        self.unpatched, self.taken = (
            None,
            {},
        )  # what patches changed, and the names that they took or replaced
        self.retry = None  # the value and the content that `index` had stated before a patch

    @property
    def shown(self):
        return self.blank if self.is_hidden else self.value

    def common(self, value):
        if isinstance(value, frozenset):
            return value | self.shown
        return [each for each in value if each in (self.shown or [])] if isinstance(value, list) else None

    def hide(self):
        self.is_hidden = self.value not in (None, frozenset())
        self.unpatched, self.taken = None, dict.fromkeys(self.taken)

    def outranks(self, number, rank):
        return self.number is not None and (self.number, self.rank) > (number, rank)

    def patch(self, value, going, content, under):
        old = self.shown
        if value == old:
            return
        if self.unpatched is None:
            self.unpatched = self.value
            if not self.is_updated and not isinstance(value, dict):
                self.retry = self.retry or (old, content, under)
                self.earlier = [*self.earlier, (self.value, under)] if under is not None else self.earlier
        taken = {name: going.get(heir, heir) for name, heir in self.taken.items()}
        is_deny = self.blank == BLANKS[3]
        for name in names_in(old) & going.keys():
            taken[name] = None if is_deny and taken.get(name, going[name]) != going[name] else going[name]
        back = {name for name in names_in(value) - names_in(old) if not is_deny or taken.get(name) == name}
        self.taken = {name: taken[name] for name in taken.keys() - back}
        self.value, self.is_hidden, self.rank = value, False, 2
        self.forget_heirs()

    def forget_heirs(self):
        self.taken = {
            name: heir if heir in names_in(self.shown) else None for name, heir in self.taken.items()
        }

    def extend_removal(self, name, stand_ins):
        if self.taken.get(name, name) is None:
            self.taken |= dict.fromkeys(set(stand_ins) - names_in(self.shown))

    def without_taken(self, value):
        if isinstance(value, dict):
            return {key: value[key] for key in value.keys() - self.taken.keys()}
        if self.blank == BLANKS[3]:
            return value | frozenset(self.taken.get(name, name) or "ragward:anyone" for name in value)

        def of_list(some):
            heirs = {self.taken[name] for name in some if name in self.taken} & names_in(self.shown)
            return sorted(set(some) - self.taken.keys() | heirs) or [rw.NOBODY]

        return (
            of_list(value) if isinstance(value, list) else frozenset(tuple(of_list(each)) for each in value)
        )

    def set(self, value, number, content, **how):
        is_stale = self.set_patched(value, number, content, **how)
        self.forget_heirs()
        return is_stale

    def set_patched(self, value, number, content, **how):
        """Returns whether it was stale. Only an `update` or a higher number brings back what a patch took."""
        by_update = how.get("by_update", False)
        is_plain = number is None and not (by_update or self.is_updated or self.is_hidden)
        if is_plain and self.retry == (value, content, how.get("under")) and value != self.unpatched:
            self.value = self.common(self.without_taken(value)) or (
                self.blank if isinstance(value, list) else frozenset()
            )
            self.unpatched = None if self.unpatched is None else value
            return self.value != value
        if self.unpatched is None and not self.taken:
            return self.set_unpatched(value, number, content, **how)
        if number is None and by_update:
            self.taken = {name: self.taken[name] for name in self.taken.keys() - names_in(value)}
            return self.set_unpatched(value, number, content, **how)
        if number is not None and (self.number is None or (number, by_update) > (self.number, self.rank)):
            before = self.shown, self.number, self.rank
            is_stale = self.set_unpatched(value, number, content, **how)
            if not is_stale and before != (self.shown, self.number, self.rank):
                self.unpatched, self.taken = None, {}
            return is_stale
        overruled = self.overruled if self.is_updated and not (by_update or self.is_hidden) else None
        if overruled == (value, content) or (
            value == self.unpatched and not (self.is_updated and how.get("is_edit"))
        ):
            if not (isinstance(value, frozenset) and self.is_updated and number is None):
                return value != self.shown
            how["is_stale"] = True
        left = self.without_taken(value)
        is_tied = number is not None and number == self.number and (by_update or not self.is_updated)
        if is_tied and not self.is_hidden and not isinstance(value, dict):
            self.value = self.common(left) or (self.blank if isinstance(value, list) else frozenset())
            return self.value != value
        is_stale = self.set_unpatched(left, number, content, **how)
        if number is None and not is_stale and not how.get("is_stale"):
            self.taken = {name: self.taken[name] for name in self.taken.keys() & names_in(value)}
            self.unpatched = value if self.taken else None
        return is_stale or left != value

    def set_unpatched(self, value, number, content, *, under=None, **how):
        """Returns whether it was stale. `under` is the content's sequence, unless the write changes that."""
        if isinstance(value, frozenset) and self.value is None:
            self.value, self.number, self.is_updated = value, number, how.get("by_update", False)
            self.rank = self.is_updated * (2 if number is None else 1)
            return False
        before, common = dict(vars(self)), self.common(value)
        old, shown, is_stale = self.value, self.shown, self.assign(value, number, content, under, **how)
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
        self, value, number, content, under, *, by_update=False, is_stale=False, is_retry=False, is_edit=False
    ):
        are_principals, rank = isinstance(value, list), int(by_update)
        if self.is_hidden and value == self.value and not below(number, self.number):
            self.is_hidden = False
        common = self.common(value)
        overruled = self.overruled if self.is_updated else (self.shown, content)
        is_later = is_stale and self.number is None and not self.is_updated
        if (number is None and not by_update and self.is_updated and self.overruled == (value, content)) or (
            number is None
            and not (by_update or is_later or self.is_updated)
            and self.retry == (value, content, under)
        ):
            if common and common != self.shown and (isinstance(value, frozenset) or not self.is_updated):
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
                self.retry = self.retry if may_be_old else None
        elif self.outranks(number, rank):
            return number < self.number or value != self.shown
        elif (number, rank) == (self.number, self.rank):
            self.value, self.is_hidden = value if common is None else common, False
            self.value = self.blank if are_principals and not common else self.value
        else:
            self.value, self.is_hidden = value, False
            self.number, self.rank, self.is_updated, self.retry = number, rank, by_update, None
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

    def patch(self, new, going):
        """Stores a patched document. `going` has the names that leave each field, with their heirs."""
        values = values_of(new.principals, new.metadata, new.require, new.deny)
        for register, value, some in zip(self.registers[new.id], values, going, strict=True):
            if value is not None:
                register.patch(value, some, new.content, new.sequence)

    def note_removals(self, ids, going):
        """A hidden field of a stored document may have had the names that go."""
        for id in self.contents.keys() & set(ids):
            for register, some in zip(self.registers[id], going, strict=True):
                if register.is_hidden:
                    register.taken |= dict.fromkeys(some)

    def patch_the_rest(self, selection, stand_ins, edit, going, removal=None):
        """Patches the updates that wait, and extends each removal of `holding` to its stand-ins.

        `removal` is the edit without its additions and metadata, for an update that may or may not match.
        """
        holding, where = selection.get("holding"), selection.get("where")
        for id, registers in self.registers.items():
            principals, metadata, require, deny = (each.shown for each in registers)
            is_unknown = where is not None and (metadata is None or registers[1].is_hidden)
            held = names_in([*(principals or ()), *(require or ()), *(deny or ())])
            if (
                id not in self.contents
                and id in selection.get("ids", [id])
                and holding in (None, *held)
                and (is_unknown or matches(metadata, where))
            ):
                new = (removal if is_unknown else edit)(
                    rw.Document(
                        id,
                        "",
                        principals=principals or [rw.NOBODY],
                        metadata=metadata or {},
                        require=require and sorted(map(list, require)),
                        deny=deny and sorted(deny),
                    )
                )
                values = values_of(new.principals, new.metadata, new.require, new.deny)
                for register, value, some in zip(registers, values, going, strict=True):
                    if register.value is not None and not register.is_hidden:
                        register.patch(value, some, None, None)
                    elif register.is_hidden and "ids" in selection:
                        register.taken |= some
            for register, some in zip(registers, stand_ins, strict=True):
                if register.taken and holding:
                    register.extend_removal(holding, some)

    def readable(self, principals, where=None, ids=None, **_):
        return [
            each
            for each in self.live.values()
            if may_read(each, principals)
            and matches(each.metadata, where)
            and (ids is None or each.id in ids)
        ]
