"""What a name stands for: the check that each transaction makes, and the switch of an alias.

A writer shares two advisory locks, one for its collection and one for the name that it used. A drop takes
the first for itself, and a switch the second. Writers never wait for them inside a transaction, since the
switch may need their connections.
"""

from ragward.model.identity import key_of
from ragward.stores import protocol
from ragward.stores.listing import Claim
from ragward.stores.postgres import schema as tables
from ragward.stores.postgres.pool import Connection
from ragward.stores.records import Collection

_STATE = """SELECT (SELECT incarnation FROM collections WHERE key = %s),
    (SELECT collection FROM aliases WHERE key = %s)"""


def require(connection: Connection, collection: Collection) -> None:
    """Raises if a drop or a switch has outdated the collection."""
    aliases = {}
    for name in filter(None, (collection.label, collection.rebuilds)):
        [(incarnation, aliased)] = connection.execute(_STATE, [key_of(collection.name), key_of(name)])
        aliases[name] = aliased or name
    Claim.of(collection).check(incarnation, aliases)


def admit_writer(connection: Connection, schema: str, collection: Collection) -> bool:
    """Takes a writer's shared locks and calls `require`; or returns False if a switch or a drop has one.

    A copy raises in place of waiting, since the switch may need the lock of its tantivy index.
    """
    names = filter(None, (collection.known_as, collection.rebuilds))
    subjects = [collection_lock(collection.name), *map(_name_lock, names)]
    [(is_admitted,)] = connection.execute(
        "SELECT bool_and(pg_try_advisory_xact_lock_shared(number)) FROM unnest(%s::bigint[]) AS number",
        [[tables.lock_number(schema, subject) for subject in subjects]],
    )
    if is_admitted:
        require(connection, collection)
    elif collection.rebuilds is not None:
        raise protocol.SwitchedError.of(collection.rebuilds)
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
