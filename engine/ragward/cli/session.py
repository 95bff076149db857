"""Opens the store and the model that the settings name, inside the tenant's context."""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from uuid import uuid4

from ragward.cli.resolvers import credentials_of
from ragward.cli.settings import Settings
from ragward.embedders.choosing import hosted_embedder, local_embedder
from ragward.embedders.protocol import Embedder
from ragward.factory import folder_of, open_store
from ragward.model.acting import acting
from ragward.model.audit import AuditFile
from ragward.model.checks import show
from ragward.model.context import CancellationToken, context, current_context
from ragward.model.errors import CollectionNotFoundError, InvalidInputError
from ragward.model.sharing import refuse_guest, share_for_guest
from ragward.service.rag import Rag, following_collections, naming_model, store_behind
from ragward.stores.embedded.format import CATALOG_FILE
from ragward.stores.protocol import KnowledgeStore, Scope
from ragward.stores.tantivy import Tantivy


@dataclass(frozen=True)
class Session:
    settings: Settings
    folder: Path | None  # of an embedded store
    store: KnowledgeStore
    rag: Rag

    @property
    def has_store(self) -> bool:
        return self.folder is None or (self.folder / CATALOG_FILE).exists()

    def require_store(self) -> None:
        if not self.has_store:
            raise InvalidInputError(
                f"there is no store in {self.folder}; create one with `ragward index PATH`, "
                "or name another with --store"
            )

    def is_guest(self, collection: str) -> bool:
        return share_for_guest(self.settings.shared, self.settings.tenant, collection) is not None

    def language(self, collection: str) -> str:
        """Of a collection that the tenant may search. It must exist."""
        self.require_store()
        is_guest = self.is_guest(collection)
        return self.rag.language(collection) if is_guest else self.scope(collection).collection.language

    def scope(self, name: str | None = None) -> Scope:
        """Of the collection in the settings, unless another is named. It must exist, and not be another's."""
        self.require_store()
        refuse_guest(self.settings.shared, self.settings.tenant, name := name or self.settings.collection)
        collection = self.store.collection(name)
        if collection is None:
            others = ", ".join(map(show, self.rag.collections())) or "none"
            raise CollectionNotFoundError(
                f"there is no collection {show(name)}; name another with --collection "
                f"(this tenant has {others}), or create it with `ragward index PATH`"
            )
        return Scope(current_context(), collection, CancellationToken())


@contextmanager
def open_session(settings: Settings) -> Iterator[Session]:
    """Creates nothing: only a write does."""
    store = store_of(settings)
    with (
        context(settings.tenant, settings.region, settings.environment),
        acting(_user(), uuid4().hex),
        rag_over(store, settings) as rag,
    ):
        yield Session(settings, folder_of(settings.store), store_behind(rag), rag)


def _user() -> str:
    """Names the system's user, whom no variable can change."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"


def store_of(settings: Settings) -> KnowledgeStore:
    if settings.store == ":memory:":
        raise InvalidInputError("a store in memory would be lost when the command ends; name a folder")
    phrases = settings.lexical == "tantivy+phrases"
    lexical = Tantivy(folder=settings.tantivy_folder, phrases=phrases) if settings.lexical else None
    return open_store(settings.store, credentials_of(settings), lexical, settings.group)


@contextmanager
def open_collection(settings: Settings) -> Iterator[Rag]:
    """For commands that need their collection to be there."""
    with open_session(settings) as session:
        session.scope()
        yield session.rag


def rag_over(store: KnowledgeStore, settings: Settings) -> Rag:
    embedder = hosted_model(store, settings) or partial(local_embedder, settings.model)
    audit = AuditFile(settings.audit) if settings.audit else None
    rag = Rag(
        store,
        embedder,
        settings.options,
        shared=settings.shared,
        audit=audit,
        audit_queries=settings.audit_queries,
    )
    rag = naming_model(rag) if "model" in settings.model else rag
    return rag if settings.states_chunk_sizes else following_collections(rag)


def hosted_model(store: KnowledgeStore, settings: Settings) -> Embedder | None:
    """The hosted model that the settings name, unless the collection is to be searched with its local one."""
    if not settings.hosted:
        return None
    if "model" not in settings.model and (stored := store.collection(settings.collection)) and stored.recipe:
        return None
    return hosted_embedder(settings.hosted, credentials_of(settings))
