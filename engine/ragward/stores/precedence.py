"""Decides which of two assignments to a field of the access stands, and how a patch holds against both."""

from typing import Any, NamedTuple

from ragward.model.patch import Patch, Replacements
from ragward.stores.history import (
    CLOSED,
    DENY,
    FIELDS,
    PRINCIPALS,
    REMEMBERED_NAMES,
    UNKNOWN,
    Assignment,
    Field,
    History,
    Setter,
    digest_of,
    highest,
    positioned,
)

_REMEMBERED_VALUES, _REMEMBERED_UPDATES = 128, 32


class Content(NamedTuple):
    """The content that access belongs to. It can show that access without a number is not new."""

    digest: str = ""
    is_stale: bool = False  # its sequence is below the stored one
    is_retried: bool = False  # its sequence is the stored one
    is_new: bool = False  # it replaces other text
    sequence: int | None = None  # the stored one, if the write states no other


def merge(key: bytes, stored: History, stated: History, content: Content) -> tuple[History, bool]:
    """Lays a write's access over the stored access. Also says whether any of the write was stale.

    The result of merging numbered writes depends neither on their order, nor on how often each arrives.
    """
    merged, is_stale, refused_principals = {}, False, False
    for name, assignment in stated.assignments.items():
        # A write that lifts a rule may count on its own principals, so it lifts none without them.
        is_held_back = FIELDS[name].is_rule and assignment.revision is None and refused_principals
        shown = content._replace(is_stale=True) if is_held_back else content
        merged[name], stale = _merge_patched(key, getattr(stored, name), assignment, shown, FIELDS[name])
        if name == "principals":  # they can also give way to a more specific setter, which is not stale
            is_stated = assignment.revision != UNKNOWN
            refused_principals = stale or (is_stated and _has_others(merged[name].value, assignment.value))
        merged[name] = _without_lost_heirs(merged[name], FIELDS[name])
        if assignment.revision is None and assignment.setter == Setter.UPDATE:
            merged[name] = _with_update_noted(key, getattr(stored, name), merged[name])
        is_stale |= stale
    deletions = {
        "deletions": max(stored.deletions, stated.deletions),
        "deleted_at": highest(stored.deleted_at, stated.deleted_at),
    }
    return stored.having(merged | deletions), is_stale


def _with_update_noted(key: bytes, before: Assignment, after: Assignment) -> Assignment:
    if after == before:
        return after
    updates = [*before.updates.split(), digest_of(key, [after.position, after.value])]
    return after._replace(updates=" ".join(updates[-_REMEMBERED_UPDATES:]))


def _has_missed(one: Assignment, other: Assignment) -> bool:
    """Says whether `other` stems from an update without a number that `one` knows nothing of."""
    latest = other.updates.rpartition(" ")[2]
    return other.setter == Setter.UPDATE and latest not in one.updates


def _has_others(merged: tuple[str, ...], stated: tuple[str, ...]) -> bool:
    return merged != stated and not set(merged).issubset(stated)


def only_narrowed(key: bytes, stored: History, merged: History, illegible: tuple[str, ...]) -> History:
    """Returns the stored access without the readers that `merged` lacks, and closed if a field is illegible.

    Each field keeps its position, so the mended write applies as if this one had not come. A closed field
    keeps a digest, by which its former value opens it again.
    """
    changed: dict[str, Assignment] = {}
    for name, field in FIELDS.items():
        before, after = getattr(stored, name), getattr(merged, name)
        if before.digest or not field.strictest:
            continue
        if before.revision == UNKNOWN:
            before = Assignment(before.value, revision=0, setter=Setter.ROW)
        # A cell does not overrule an update, and one closed field is enough.
        is_closed = changed.get("principals", stored.principals).digest
        if name in illegible and before.setter != Setter.UPDATE and not is_closed:
            changed[name] = before._replace(
                value=field.blank, digest=digest_of(key, before.value), unpatched=""
            )
        elif (value := field.strictest(before.value, after.value)) != before.value:
            changed[name] = before._replace(value=value)
    return stored.having(changed)


def patched(key: bytes, stored: History, patch: Patch, content: Content) -> History:
    """Applies a patch to stored access, or raises if a field would pass its limit.

    A field that changes keeps its number and its setter, so whoever stated it can still change it.
    """
    changed = {}
    for name, before in stored.assignments.items():
        if (value := patch.apply(name, before.value)) != before.value:
            after = with_value_patched(key, before, value, patch.replacements(name), content, FIELDS[name])
            changed[name] = _without_lost_heirs(after, FIELDS[name])
    return stored.having(changed)


def with_removals_extended(key: bytes, stored: History, patch: Patch) -> History:
    """Where the name that a patch holds was removed, withdraws the names that stand in for it elsewhere.

    Otherwise the source, or a folder's grant, would give the same readers back under their new name.
    """
    changed = {}
    for name, before in stored.assignments.items():
        if not (before.withdrawn and (stand_ins := patch.stand_ins(name))):
            continue
        if (digest_of(key, patch.holding), None) in before.withdrawn:
            held, withdrawn = set(FIELDS[name].names(before.value)), dict(before.withdrawn)
            withdrawn |= {digest_of(key, each): None for each in stand_ins if each not in held}
            changed[name] = before._replace(withdrawn=tuple(withdrawn.items())[-REMEMBERED_NAMES:])
    return stored.having(changed)


def with_removals_noted(key: bytes, stored: History, patch: Patch) -> History:
    """Withdraws the removed names from each wiped value, which may have had them and may be stated again."""
    changed = {}
    for name, before in stored.assignments.items():
        if before.digest and not patch.new_name and (going := patch.replacements(name)):
            withdrawn = dict(before.withdrawn) | {digest_of(key, each): None for each in going}
            changed[name] = before._replace(withdrawn=tuple(withdrawn.items())[-REMEMBERED_NAMES:])
    return stored.having(changed)


def with_value_patched(
    key: bytes, before: Assignment, value: Any, going: Replacements, content: Content, field: Field
) -> Assignment:
    """Gives an assignment its patched value, and remembers the names that are `going`."""
    withdrawn = {digest: heir and going.get(heir, heir) for digest, heir in before.withdrawn}
    for name in sorted(going.keys() & field.names(before.value)):
        digest, heir = digest_of(key, name), going[name]
        has_two_heirs = field is DENY and withdrawn.get(digest, heir) != heir
        withdrawn[digest] = None if has_two_heirs else heir
    for name in set(field.names(value)).difference(field.names(before.value)):
        # A source that denies this name may still mean the group that had it before.
        if field is not DENY or withdrawn.get(digest_of(key, name)) == name:
            withdrawn.pop(digest_of(key, name), None)
    after = before._replace(
        value=value,
        revision=max(before.revision or 0, 1) + 1,
        digest="",
        unpatched=before.unpatched or before.digest or digest_of(key, before.value),
        withdrawn=tuple(withdrawn.items())[-REMEMBERED_NAMES:],
    )
    if before.setter != Setter.INDEX or before.unpatched or not field.strictest:
        return after
    # These two still catch a retry once the source has caught up, and the patch is forgotten.
    if content.sequence is not None:
        earlier = [*before.earlier.split(), digest_of(key, [after.unpatched, content.sequence])]
        after = after._replace(earlier=" ".join(earlier[-_REMEMBERED_VALUES:]))
    return after._replace(replaced=before.replaced or _write_digest(key, before.value, content))


def _write_digest(key: bytes, value: Any, content: Content) -> str:
    """Identifies the `index` that a patch changed. One with a higher sequence is another write."""
    return digest_of(key, [value, content.digest, content.sequence])


def _repeats_patched_write(key: bytes, stored: Assignment, stated: Assignment, content: Content) -> bool:
    is_plain = stated.setter == stored.setter == Setter.INDEX and stated.revision is None
    return is_plain and bool(stored.replaced) and stored.replaced == _write_digest(key, stated.value, content)


def _without_lost_heirs(assignment: Assignment, field: Field) -> Assignment:
    """Forgets each heir that the value no longer has, so that it neither returns nor stays on disk."""
    if not any(heir for _, heir in assignment.withdrawn):
        return assignment
    held = set(field.names(assignment.value))
    withdrawn = tuple((digest, heir if heir in held else None) for digest, heir in assignment.withdrawn)
    return assignment._replace(withdrawn=withdrawn)


def _translated(key: bytes, stored: Assignment, value: Any, field: Field) -> tuple[Any, set[str]]:
    """Returns a stated value as the stored patches would leave it, and the digests of the names they hit."""
    heirs = dict(stored.withdrawn)
    named = {each: name for name in field.names(value) if (each := digest_of(key, name)) in heirs}
    replaced = field.replace(value, {name: heirs[each] for each, name in named.items()})
    # A denied name may have a new meaning by now, so it stays beside its heir.
    return tuple(sorted({*value, *replaced})) if field is DENY else replaced, set(named)


def _narrowed(stored: Assignment, value: Any, field: Field) -> Assignment:
    """Admits only those whom both the stored value and this one admit, even if that is nobody."""
    common = field.strictest(stored.value, value) if field.strictest else stored.value
    if common == stored.value:
        return stored
    return stored._replace(value=common, revision=max(stored.revision or 0, 1) + 1)


def _merge_patched(
    key: bytes, stored: Assignment, stated: Assignment, content: Content, field: Field
) -> tuple[Assignment, bool]:
    """Does as `_merge_repeats` does, and keeps a write that knows nothing of a patch from undoing it."""
    is_retry = not stored.digest and _repeats_patched_write(key, stored, stated, content)
    if is_retry and (digest := digest_of(key, stated.value)) != stored.unpatched:
        # The source has stated another value since, so this is either a late retry or a return.
        merged = _narrowed(stored, _translated(key, stored, stated.value, field)[0], field)
        return merged._replace(unpatched=stored.unpatched and digest), merged.value != stated.value
    if not (stored.is_patched or stated.is_patched):
        return _merge_repeats(key, stored, stated, content, field)
    is_deliberate = (
        stated.revision is None and stated.setter > Setter.INDEX and stated.overrides == Setter.UPDATE
    )
    # Revisions count on in each collection by itself, so only a sequence shows that a write is later.
    is_ahead = stated.revision is not None and stated.position[:2] > stored.position[:2]
    if not (is_deliberate or is_ahead or stated.is_patched or stated.digest or stated.revision == UNKNOWN):
        return _merge_unaware(key, stored, stated, content, field)
    value = stated.value
    if stored.withdrawn and stated.revision not in (None, UNKNOWN) and not is_ahead:
        stated = _with_patches_of(key, stored, stated, field)
    merged, is_stale = _merge_repeats(key, stored, stated, content, field)
    is_stale |= stated.value != value and merged.value != value
    is_update = stated.setter == Setter.UPDATE and stated.sequence is None and not stated.is_patched
    if merged.value != stated.value or not (is_deliberate or merged.position != stored.position):
        return merged._replace(unpatched=stored.unpatched, withdrawn=stored.withdrawn), is_stale
    if is_update:  # the source still knows of neither
        named = {digest_of(key, name) for name in field.names(stated.value)}
        withdrawn = tuple(each for each in stored.withdrawn if each[0] not in named)
        return merged._replace(unpatched=stored.unpatched, withdrawn=withdrawn), is_stale
    return merged._replace(unpatched=stated.unpatched, withdrawn=stated.withdrawn), is_stale


def _with_patches_of(key: bytes, stored: Assignment, copy: Assignment, field: Field) -> Assignment:
    """Returns a copy from another collection as it would be if it had had the stored patches too."""
    value, theirs = copy.value, dict(copy.withdrawn)
    if not copy.digest:
        value = _translated(key, stored, value, field)[0]
        if field is not DENY:  # a name that was removed here may have been renamed there
            renamed = {theirs.get(digest) for digest, heir in stored.withdrawn if heir is None}
            gone = renamed.difference(field.names(stored.value))
            value = field.replace(value, dict.fromkeys(filter(None, gone)))
    withdrawn = tuple((dict(stored.withdrawn) | theirs).items())[-REMEMBERED_NAMES:]
    return copy._replace(value=value, withdrawn=withdrawn)


def _merge_unaware(
    key: bytes, stored: Assignment, stated: Assignment, content: Content, field: Field
) -> tuple[Assignment, bool]:
    """Merges an assignment that may be older than the patches of the stored one.

    If it repeats what they changed, it is skipped. Otherwise it first loses the names that they took. A name
    is forgotten once a write without it applies, since its source has then caught up.
    """
    gives_way, digest = (
        stated.revision is None and stored.setter > stated.overrides,
        digest_of(key, stated.value),
    )
    is_repeat = digest == stored.unpatched and not (stored.setter == Setter.UPDATE and content.is_new)
    is_overruled = stated.setter == Setter.INDEX and not stored.digest
    is_repeat |= is_overruled and stored.replaced == digest_of(key, [stated.value, content.digest])
    adds_to_update = field.is_rule and stored.setter == Setter.UPDATE and stated.revision is None
    if is_repeat and not adds_to_update:
        return stored, stated.value != stored.value and not gives_way

    value, named = _translated(key, stored, stated.value, field)
    is_tied = stated.sequence is not None and stated.sequence == stored.sequence and stated.revision in (0, 1)
    would_count = not stored.digest and (stated.setter == Setter.UPDATE or stored.setter != Setter.UPDATE)
    if is_tied and would_count and field.strictest:
        # A patch has no number, so it must not outrank a revocation that has the stored one.
        common = field.strictest(stored.value, value)
        return stored._replace(value=common), common != stated.value

    content = content._replace(is_stale=content.is_stale or is_repeat)
    merged, is_stale = _merge_repeats(key, stored, stated._replace(value=value), content, field)
    memory = stored.unpatched, stored.withdrawn
    if stated.revision is None and merged.value == value and not (is_stale or gives_way or content.is_stale):
        memory = digest if named else "", tuple(each for each in stored.withdrawn if each[0] in named)
    is_stale |= value != stated.value and not gives_way
    return merged._replace(unpatched=memory[0], withdrawn=memory[1]), is_stale


def _merge_repeats(
    key: bytes, stored: Assignment, stated: Assignment, content: Content, field: Field
) -> tuple[Assignment, bool]:
    """Does as `_merge` does, and catches an `index` that repeats an earlier value under one content sequence.

    A retry and a deliberate return to that value are the same bytes. So it is a tie with the stored value,
    which admits nobody whom either reading would shut out.
    """
    merged, is_stale = _merge(key, stored, stated, content, field)
    is_unordered = stated.revision is None and stored.sequence is None and stored.setter == Setter.INDEX
    if content.sequence is None or not (field.strictest and is_unordered) or merged.value == stored.value:
        return merged, is_stale
    old, new = (
        digest_of(key, [each.digest or digest_of(key, each.value), content.sequence])
        for each in (stored, stated)
    )
    earlier = stored.earlier.split()
    if stated.setter == Setter.INDEX and new != old and new in earlier:
        value = field.strictest(stored.value, stated.value)
        if value == stored.value:
            return stored, True
        merged, is_stale = merged._replace(value=value), value != stated.value
    if new != old and old not in earlier:
        merged = merged._replace(earlier=" ".join([*earlier, old][-_REMEMBERED_VALUES:]))
    return merged, is_stale


def _merge(
    key: bytes, stored: Assignment, stated: Assignment, content: Content, field: Field
) -> tuple[Assignment, bool]:
    if stated.setter == Setter.UPDATE and not stated.replaced and stored.revision != UNKNOWN:
        overruled = (
            stored.replaced
            if stored.setter == Setter.UPDATE
            else digest_of(key, [stored.value, content.digest])
        )
        stated = stated._replace(replaced=overruled)
    if stated.revision == UNKNOWN and stated.position <= stored.position:
        return stored, False
    if stored.revision == UNKNOWN and stored.sequence is None:
        return positioned(stated), False
    is_older = stated.sequence is not None and stated.position[:2] < stored.position[:2]
    if stored.digest and not (stated.digest or is_older) and stored.digest == digest_of(key, stated.value):
        stored = stored._replace(value=stated.value, digest="")
    if content.is_stale and stated.setter == stored.setter == Setter.INDEX and stored.sequence is None:
        return _reassign(stored, stated, True, field)  # the stored access came with later content
    if stated.revision is not None and stated.sequence == stored.sequence:
        # Each collection counts revisions by itself, so a higher one does not show that a copy is later.
        ahead, behind = (stated, stored) if stated.position > stored.position else (stored, stated)
        has_removals = behind is stated and stated.sequence is not None and bool(stated.withdrawn)
        if _has_missed(ahead, behind) or (
            has_removals and not (stated.digest or _has_missed(stated, stored))
        ):
            narrowed = _narrowed(stored, stated.value, field)
            return narrowed, narrowed.value != stated.value
    if stated.revision is not None and stated.position > stored.position:
        is_unordered = stated.sequence == stored.sequence and not (stated.digest or stored.digest)
        if is_unordered and field.strictest and stated.setter < stored.setter == Setter.UPDATE:
            narrowed = _narrowed(stored, stated.value, field)  # a copy that may never have seen this update
            return narrowed, narrowed.value != stated.value
        return stated, False

    if stated.sequence is not None:
        if stated.position < stored.position:
            return stored, is_older or stated.value != stored.value
        if stated.digest and stated.digest == (stored.digest or digest_of(key, stored.value)):
            return stored, False
        # Two values under one number have no order, so only those whom both admit may read.
        value = field.strictest(stored.value, stated.value) if field.strictest else stated.value
        return stored._replace(value=value, digest=""), value != stated.value

    if stated.revision is not None:  # a copy from another store, which is not ahead of this one
        if stated.digest:
            return stored, False
        if stated.position == stored.position == (False, 0, 0):
            return stated, False
        return _reassign(stored, stated, True, field)
    if stated.setter == Setter.INDEX:
        if _repeats_patched_write(key, stored, stated, content):
            return _reassign(stored, stated, True, field)
        if stored.replaced and stored.replaced == digest_of(key, [stated.value, content.digest]):
            return (
                _reassign(stored, stated, True, field)
                if field.is_rule
                else (stored, stated.value != stored.value)
            )
        is_for_others = field is PRINCIPALS and content.is_new and set(stored.value).isdisjoint(stated.value)
        if is_for_others and stored.setter == Setter.INDEX and stored.sequence is not None:
            # Those whom it names may not be added, and those whom it omits must not read the new text.
            return stored._replace(value=CLOSED, revision=max(stored.revision or 0, 1) + 1, digest=""), True
        is_replay = content.is_stale or (content.is_retried and stored.setter == Setter.UPDATE)
        return _reassign(stored, stated, is_replay, field)
    if stored.setter > stated.overrides or content.is_stale:
        return _reassign(stored, stated, True, field) if field.is_rule else (stored, False)
    return _reassign(stored, stated, False, field)


def _reassign(
    stored: Assignment, stated: Assignment, is_replay: bool, field: Field
) -> tuple[Assignment, bool]:
    """Applies an assignment that has no number. One that may be old can only take readers away."""
    is_deliberate = stated.setter > Setter.INDEX and stated.overrides == Setter.UPDATE
    is_numbered = stored.sequence is not None and stored.setter != Setter.FOLDER
    value, source = stated.value, stated
    if is_replay or (field.strictest and is_numbered and not is_deliberate):
        stays = field is PRINCIPALS and set(stored.value).isdisjoint(value)
        value = field.strictest(stored.value, value) if field.strictest and not stays else stored.value
        source = stored
        if value == stored.value:
            return stored, value != stated.value
    revision, setter = max(stored.revision or 0, 1), source.setter
    is_same = value == stored.value and not stored.digest and setter in (Setter.INDEX, stored.setter)
    if is_same and (setter != Setter.UPDATE or revision > 1):  # an update must outrank its number's retries
        return stored, False
    applied = Assignment(
        value, stored.sequence, revision + 1, setter, replaced=source.replaced, earlier=stored.earlier
    )
    return applied._replace(updates=stored.updates), value != stated.value
