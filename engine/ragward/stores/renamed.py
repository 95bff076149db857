"""Merges a write into stored access under the renamings of its collection.

A retry is known by what it states, so the write is ordered as it was stated, and renamed afterwards.
"""

from collections.abc import Mapping
from typing import Any

from ragward.stores.history import DENY, FIELDS, Assignment, Field, History, Setter, digest_of
from ragward.stores.precedence import Content, merge, with_value_patched

# For each old name, the present names that a write may mean by it. With several, the name is ambiguous.
Renamings = Mapping[str, frozenset[str]]

_FIELDS = {name: FIELDS[name] for name in ("principals", "require", "deny")}


def names_in(history: History) -> set[str]:
    return {each for name, field in _FIELDS.items() for each in field.names(getattr(history, name).value)}


def merge_renamed(
    key: bytes, stored: History, stated: History, content: Content, renamings: Renamings
) -> tuple[History, bool]:
    """Does as `merge` does. Then an old name gives way to its new one.

    An ambiguous name admits nobody new. In `deny`, a name stays beside all that it may mean.
    """
    stated = _as_overruled(key, stored, stated, content, renamings)
    merged, is_stale = merge(key, stored, stated, content)
    changed = {}
    for name, field in _FIELDS.items():
        old, own, new = (getattr(each, name) for each in (stored, stated, merged))
        found = {each: renamings[each] for each in field.names(new.value) if each in renamings}
        if not found:
            continue
        heirs = {each: min(meanings) for each, meanings in found.items() if len(meanings) == 1}
        after = new
        if own.setter not in (Setter.FOLDER, Setter.FILE):  # grants have the present names
            ambiguous = {each: found[each] for each in field.names(own.value) if len(found.get(each, ())) > 1}
            after = new._replace(value=_without_doubt(field, old.value, new.value, ambiguous))
        if (value := _with_heirs(field, after.value, heirs)) != after.value:
            after = with_value_patched(key, after, value, heirs, content, field)
            if not heirs.keys().isdisjoint(field.names(own.value)):
                # The old name may open nothing that the new one could not, such as what a patch removed.
                current = stated.having({name: own._replace(value=_with_heirs(field, own.value, heirs))})
                other, is_refused = merge(key, stored, current, content)
                after = _stricter(field, after, getattr(other, name)) if is_refused else after
        is_same = (after.value, after.sequence, after.setter) == (old.value, old.sequence, old.setter)
        changed[name] = old if is_same and after != new and not old.digest else after
    renamed = merged.having(changed)
    return renamed, is_stale or renamed != merged


def _as_overruled(
    key: bytes, stored: History, stated: History, content: Content, renamings: Renamings
) -> History:
    """Restates an `index` as the write that an update overruled, if only renamings tell them apart."""
    retried = {}
    for name, field in _FIELDS.items():
        old, own = getattr(stored, name), getattr(stated, name)
        if old.replaced and (old.setter, own.setter, own.revision) == (Setter.UPDATE, Setter.INDEX, None):
            held = set(field.names(own.value))
            pairs = [(heir, former) for former, meanings in renamings.items() for heir in meanings & held]
            forward = [(each, heir) for each in held for heir in sorted(renamings.get(each, ()))]
            for some in (pairs, forward, *([pair] for pair in pairs + forward)):
                value = field.replace(own.value, dict(some))
                if digest_of(key, [value, content.digest]) == old.replaced:
                    retried[name] = own._replace(value=value)
    return stated.having(retried)


def _without_doubt(field: Field, old: Any, new: Any, ambiguous: Renamings) -> Any:
    if field is DENY:
        return tuple(sorted(set(new).union(*ambiguous.values())))
    # A document that has only the name's present holder keeps it, so a source that has caught up closes none.
    held = set(field.names(old))
    doubted = [name for name, meanings in ambiguous.items() if meanings & held != {name}]
    return new if new == old else field.replace(new, dict.fromkeys(doubted))


def _with_heirs(field: Field, value: Any, heirs: Mapping[str, str]) -> Any:
    replaced = field.replace(value, heirs)
    return tuple(sorted({*value, *replaced})) if field is DENY else replaced


def _stricter(field: Field, first: Assignment, second: Assignment) -> Assignment:
    assert field.strictest
    value = field.strictest(first.value, second.value)
    return first if value == first.value else second._replace(value=value)
