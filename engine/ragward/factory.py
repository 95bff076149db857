"""`connect`: the one place that knows every adapter."""

import os
import re
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from ragward.credentials.protocol import CredentialResolver, check_resolver
from ragward.embedders.choosing import local_embedder
from ragward.embedders.protocol import Embedder
from ragward.model.audit import AuditHook
from ragward.model.checks import check_folder, check_list, show
from ragward.model.errors import InvalidInputError
from ragward.model.exhaustion import reporting_exhaustion
from ragward.model.options import Options
from ragward.model.sharing import Shared, check_shared
from ragward.service.rag import Rag, owning_embedders
from ragward.stores.embedded.format import TANTIVY_FOLDER
from ragward.stores.embedded.permissions import check_group
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.memory import MemoryStore
from ragward.stores.protocol import KnowledgeStore
from ragward.stores.tantivy import Tantivy

_URL = re.compile(r"\s*([a-zA-Z][\w+.:-]+)://")
_MISTYPED_URL = re.compile(r"(\w+\+https?|postgres(?:ql)?)(?::|//)")  # `Path` drops the second slash too
_LIBPQ_KEYWORDS = re.compile(r"\s*(host|hostaddr|port|dbname|user|password)=\S*\s+\w+=")
# The package and the class behind each `NAME+https://`. Only the one in use is imported.
_SERVED = {
    "qdrant": ("qdrant", "QdrantStore"),
    "opensearch": ("opensearch", "OpenSearchStore"),
    "elasticsearch": ("opensearch", "ElasticsearchStore"),
    "milvus": ("milvus", "MilvusStore"),
    "azure": ("azure", "AzureSearchStore"),
}


@reporting_exhaustion
def connect(
    target: str | os.PathLike[str],
    *,
    embedder: Embedder | None = None,
    options: Options | None = None,
    credentials: CredentialResolver | None = None,
    lexical: Literal["tantivy"] | Tantivy | None = None,
    group: str | int | None = None,
    shared: Shared | None = None,
    other_embedders: Iterable[Embedder] = (),
    audit: AuditHook | None = None,
    audit_queries: bool = False,
) -> Rag:
    """Opens a folder, which the first write creates; `":memory:"`; or the address of a store's server.

    With no embedder, a collection uses the local model that it records, and a new one the default.
    `credentials` serves a remote store, and a hosted embedder that has no resolver of its own.
    A folder is private to its owner, unless `group` names a group of the system to share it with.
    `shared` maps a collection to the tenant whose documents in it all other tenants may search.
    `other_embedders` serve the collections that they built, as during a change of model.
    `audit` is given an `AuditEvent` for each search, read and write, with the query if `audit_queries`.
    """
    if embedder is not None and (isinstance(embedder, type) or not hasattr(embedder, "embed")):
        raise InvalidInputError(f"embedder must be an object such as OnnxEmbedder(...), not {show(embedder)}")
    shared = check_shared(shared)
    store = open_store(target, credentials, lexical, group)
    given = [embedder, *check_list("other_embedders", other_embedders)]
    bound = [_with_credentials(each, credentials) for each in given]
    source = partial(local_embedder, {}) if embedder is None else bound[0]
    rag = Rag(
        store,
        source,
        options,
        shared=shared,
        other_embedders=bound[1:],
        audit=audit,
        audit_queries=audit_queries,
    )
    return owning_embedders(rag, [new for new, old in zip(bound, given, strict=True) if new is not old])


def _with_credentials(embedder: Any, credentials: CredentialResolver | None) -> Any:
    """Returns a copy that uses the resolver, if this is a hosted embedder that has none. Else it is kept."""
    bind = getattr(embedder, "with_default_credentials", None)
    return bind(credentials) if credentials is not None and bind else embedder


def open_store(
    target: object, credentials: CredentialResolver | None, lexical: object, group: object = None
) -> KnowledgeStore:
    check_resolver(credentials)
    if not (lexical in (None, "tantivy") or isinstance(lexical, Tantivy)):
        raise InvalidInputError(f'lexical must be "tantivy" or Tantivy(...), not {show(lexical)}')
    folder = folder_of(target)
    if group is not None and not folder:
        raise InvalidInputError("group shares the files of an embedded store, so it needs a folder")
    store: KnowledgeStore
    if folder:
        copies = folder / TANTIVY_FOLDER if lexical is None else None
        store = EmbeddedStore(folder, copies=copies, group=check_group(group))
    else:
        store = MemoryStore() if target == ":memory:" else _remote_store(str(target), credentials)
    if lexical is None:
        return store

    from ragward.stores.tantivy import TantivyStore

    settings = lexical if isinstance(lexical, Tantivy) else Tantivy()
    index = settings.folder or (folder and folder / TANTIVY_FOLDER)
    if not index and target != ":memory:":
        raise InvalidInputError(
            "in front of a remote store, tantivy needs a place for its copy of the terms; "
            "give lexical=Tantivy(folder=...), or on the command line the setting tantivy_folder"
        )
    return TantivyStore(store, index, phrases=settings.phrases, language=settings.language)


def folder_of(target: object) -> Path | None:
    """The folder of an embedded store; None for any other."""
    if isinstance(target, str) and (target == ":memory:" or _URL.match(target)):
        return None
    if isinstance(target, str) and _LIBPQ_KEYWORDS.match(target):  # a password would become a folder's name
        raise InvalidInputError("give PostgreSQL's address as a URL: postgresql://HOST/DATABASE")
    if isinstance(target, str | Path) and (mistyped := _MISTYPED_URL.match(str(target))):
        raise InvalidInputError(f"a store's address is a string that starts with {mistyped[1]}://")
    return check_folder("the store's path", target)


def _remote_store(url: str, credentials: CredentialResolver | None) -> KnowledgeStore:
    scheme = url.partition("://")[0]  # the rest may hold a password
    name, _, protocol = scheme.partition("+")
    if name in _SERVED and protocol in ("https", "http"):
        package, class_name = _SERVED[name]
        adapter = getattr(import_module(f"ragward.stores.{package}"), class_name)
        store: KnowledgeStore = adapter.from_url(url, credentials)
        return store
    if scheme in ("postgresql", "postgres"):
        from ragward.stores.postgres import PostgresStore

        return PostgresStore.from_url(url, credentials)
    served = ", ".join(f"{name}+https://..." for name in _SERVED)
    raise InvalidInputError(
        f"there is no store for {scheme}:// addresses; give a folder, ':memory:', {served} or postgresql://..."
    )
