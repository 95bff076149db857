"""What a name stands for: the check that each transaction makes, and the switch of an alias.

A writer shares two advisory locks, one for its collection and one for the name that it used. A drop takes
the first for itself, and a switch the second. Writers never wait for them inside a transaction, since the
switch may need their connections.
"""

from ragward.model.identity import key_of
from ragward.stores import protocol
from ragward.stores.postgres import schema as tables
from ragward.stores.postgres.pool import Connection
from ragward.stores.records import Collection

_STATE = """SELECT (SELECT incarnation FROM collections WHERE key = %s),
    (SELECT collection FROM aliases WHERE key = %s)"""


def require(connection: Connection, collection: Collection) -> None:
    """Raises if the collection was dropped, or if the name by which it was found has been switched."""
    name, known_as = collection.name, collection.known_as
    [(incarnation, aliased)] = connection.execute(_STATE, [key_of(name), key_of(collection.label)])
    if known_as is not None and (aliased or known_as) != name:
        raise protocol.SwitchedError.of(known_as)
    if incarnation != collection.incarnation:
        raise protocol.dropped(name)


def admit_writer(connection: Connection, schema: str, collection: Collection) -> bool:
    """Takes a writer's shared locks and calls `require`; or returns False if a switch or a drop has one."""
    subjects = [collection_lock(collection.name)]
    if collection.known_as is not None:
        subjects.append(_name_lock(collection.known_as))
    [(is_admitted,)] = connection.execute(
        "SELECT bool_and(pg_try_advisory_xact_lock_shared(number)) FROM unnest(%s::bigint[]) AS number",
        [[tables.lock_number(schema, subject) for subject in subjects]],
    )
    if is_admitted:
        require(connection, collection)
    return bool(is_admitted)


def switch(connection: Connection, schema: str, request: protocol.SwitchRequest) -> None:
    name = request.name
    tables.lock(connection, schema, _name_lock(name))
    request.finish()
    tables.lock(connection, schema, tables.LISTING)
    own = tables.read_listing(connection, schema).switching(request).aliases.get(name)
    connection.execute("DELETE FROM aliases WHERE key = %s", [key_of(name)])
    if own is not None:
        connection.execute("INSERT INTO aliases VALUES (%s, %s, %s)", [key_of(name), name, own])


def collection_lock(name: str) -> bytes:
    return b"collection " + key_of(name)


def _name_lock(name: str) -> bytes:
    return b"name " + key_of(name)
