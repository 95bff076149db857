"""The methods of `Rag` that change or remove stored documents."""

from collections.abc import Collection, Iterable, Mapping

from ragward.model.access import (
    check_metadata,
    check_principals,
    check_rules,
)
from ragward.model.checks import (
    check_list,
    check_name,
    check_sequence,
)
from ragward.model.document import MetadataValue
from ragward.model.errors import InvalidInputError
from ragward.model.identity import key_of
from ragward.model.patch import check_patch, check_renaming, check_selection
from ragward.model.results import (
    PatchReport,
    UpdateReport,
)
from ragward.service import patching
from ragward.service.changing import change_access
from ragward.service.methods.base import RagBase, Where
from ragward.service.telemetry import observed
from ragward.stores import protocol
from ragward.stores.history import History, by_update
from ragward.stores.ordering import AccessChange
from ragward.stores.records import Tombstone


class EditingMethods(RagBase):
    """Changes the tenant's documents without embedding."""

    @observed
    def update(
        self,
        collection: str,
        ids: Iterable[str],
        *,
        principals: Collection[str] | None = None,
        require: Collection[Collection[str]] | None = None,
        deny: Collection[str] | None = None,
        metadata: Mapping[str, MetadataValue] | None = None,
        access_sequence: int | None = None,
    ) -> UpdateReport:
        """Replaces the given fields and keeps the others, without embedding. This is how to revoke access.

        A numbered update of a missing document counts as `missing`, and waits for that document.
        """
        context = self._context()
        if principals is None and require is None and deny is None and metadata is None:
            raise InvalidInputError("there is nothing to update; give principals, require, deny or metadata")
        sequence = check_sequence("access_sequence", access_sequence)
        stated = History().stating(
            check_rules(require, deny, self.options.max_principals), by_update, sequence
        )
        if principals is not None:
            checked = check_principals(principals, self.options.max_principals)
            stated = stated._replace(principals=by_update(checked, sequence))
        if metadata is not None:
            encoded = check_metadata(metadata, self.options.max_metadata_characters)
            stated = stated._replace(metadata=by_update(encoded, sequence))
        changes = [AccessChange(key, stated) for key in _keys(ids)]
        outcomes = self._scopes.in_own(
            context, collection, lambda scope: change_access(self._store, scope, changes)
        )
        found = [outcome for outcome in outcomes if outcome.entry]
        return UpdateReport(
            updated=sum(outcome.new_access or not outcome.stale for outcome in found),
            stale=sum(outcome.stale for outcome in found),
            missing=len(outcomes) - len(found),
        )

    @observed
    def delete(self, collection: str, ids: Iterable[str], *, sequence: int | None = None) -> int:
        """Returns how many documents were removed. With a `sequence`, older writes of them stay dead."""
        context = self._context()
        sequence = check_sequence("sequence", sequence)
        deletions = [Tombstone(key, sequence) for key in _keys(ids)]
        return self._scopes.in_own(
            context, collection, lambda scope: self._store.delete(protocol.DeleteRequest(scope, deletions))
        )

    @observed
    def patch(
        self,
        collection: str,
        *,
        ids: Iterable[str] | None = None,
        where: Where | None = None,
        holding: str | None = None,
        add_principals: Collection[str] | None = None,
        remove_principals: Collection[str] | None = None,
        set_metadata: Mapping[str, MetadataValue] | None = None,
        unset_metadata: Collection[str] | None = None,
        dry_run: bool = False,
    ) -> PatchReport:
        """Edits the documents that one of `ids`, `where` and `holding` selects, without embedding.

        It is atomic for each document, and applies to what is stored at that moment. A removed principal also
        leaves `require`, and never `deny`. An error that is raised midway carries the `report` so far.
        """
        context, keys = self._context(), None if ids is None else _keys(ids)
        edits = add_principals, remove_principals, set_metadata, unset_metadata
        patch = check_patch(self.options, keys, where, holding, *edits)
        return self._scopes.in_own(
            context,
            collection,
            lambda scope: patching.patch_documents(self._store, scope, patch, keys, dry_run),
        )

    @observed
    def rename_principal(self, collection: str, old: str, new: str, *, dry_run: bool = False) -> PatchReport:
        """Patches a principal's new name into all `principals`, `require`, `deny` and grants that name it.

        Later writes of the old name are renamed too. Renaming that name to itself releases it for a new use.
        """
        context, patch = self._context(), check_renaming(self.options, old, new)
        return self._scopes.in_own(
            context,
            collection,
            lambda scope: patching.patch_documents(self._store, scope, patch, None, dry_run),
        )

    @observed
    def delete_where(
        self, collection: str, where: Where, *, sequence: int | None = None, dry_run: bool = False
    ) -> int:
        """Does as `delete` does to the documents that match. It refuses a filter that is empty in effect."""
        context, conditions = self._context(), check_selection(where, self.options.max_metadata_characters)
        sequence = check_sequence("sequence", sequence)
        return self._scopes.in_own(
            context,
            collection,
            lambda scope: patching.delete_matching(self._store, scope, conditions, sequence, dry_run),
        )


def _keys(ids: object) -> list[bytes]:
    return list(dict.fromkeys(key_of(check_name("an id", id)) for id in check_list("ids", ids)))
