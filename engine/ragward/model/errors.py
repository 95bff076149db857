"""The error tree.

RagError
├── InvalidInputError
│   ├── SharedCollectionError
│   └── TenantNotFoundError
├── MissingContextError
├── VersionConflictError
├── CollectionNotFoundError
├── OperationCancelledError
├── OutOfMemoryError
├── AuditError
├── CredentialError
├── EmbeddingError
├── EmbedderMismatchError
└── StoreError
    └── CorruptStoreError
"""

from ragward.model.results import IndexReport, PatchReport


class RagError(Exception):
    """Any failure that Ragward reports.

    `retryable` says that the same call may succeed later. On an error from `index` or `patch`, `report`
    tells what was done before it. One that a server sent to the client has its `code` and `request_id`.
    """

    code: str | None = None
    request_id: str | None = None

    def __init__(self, message: str = "", *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.report: IndexReport | PatchReport | None = None


class InvalidInputError(RagError):
    """An argument, option or document breaks a rule or a limit."""


class SharedCollectionError(InvalidInputError):
    """The call is more than a search or a `get`, in a collection that another tenant shares."""


class TenantNotFoundError(InvalidInputError):
    """Nothing is stored for the tenant that was to be erased."""


class MissingContextError(RagError):
    """The call was made outside `ragward.context`, so it has no tenant."""


class VersionConflictError(RagError):
    """A document names its stored version, but has other content."""


class CollectionNotFoundError(RagError):
    """No tenant has ever indexed into this collection, or it was dropped."""


class OperationCancelledError(RagError):
    """The caller cancelled the work. What was committed stays."""


class OutOfMemoryError(RagError, MemoryError):
    """The process had too little memory for the call. What was committed stays."""


class AuditError(RagError):
    """The audit hook failed. A read's result was withheld, and what a write committed stays."""


class CredentialError(RagError):
    """A credential is missing or was refused."""


class EmbeddingError(RagError):
    """The embedder failed to load or to run, or returned unusable vectors."""


class EmbedderMismatchError(RagError):
    """The collection was built with another embedder."""


class StoreError(RagError):
    """The store could not do what was asked."""


class CorruptStoreError(StoreError):
    """Stored data is damaged. The message names the file."""
