"""The operations for indexers and administrators. They reach the whole tenant, so no reader has them."""

from typing import Any

from ragward.model.access import check_caller
from ragward.model.checks import check_integer
from ragward.model.explanation import Explanation
from ragward.model.results import EraseReport, WipeReport
from ragward.server import schemas
from ragward.server.errors import Refusal, invalid
from ragward.server.operations import Call, Operation, chosen_reranker, without_path
from ragward.server.tokens import ADMIN, WRITE
from ragward.service.rag import is_guest


def documents(call: Call, body: schemas.DocumentsBody) -> schemas.DocumentPage:
    """Lists a page of the tenant's documents by id, without their text, whoever may read them."""
    limit = check_integer("limit", body.get("limit", schemas.DEFAULT_PAGE_SIZE), 1, schemas.MAX_PAGE_SIZE)
    where, after = body.get("where"), body.get("after")
    # Looking one document ahead would put it into the audit trail as shown.
    page = call.rag.documents(call.collection, where=where, after=after, limit=limit)
    return {"documents": list(map(without_path, page)), "next": page[-1].id if len(page) == limit else None}


def compact(call: Call, _: schemas.EmptyBody) -> WipeReport:
    """Merges the tenant's data now, and wipes what was deleted or replaced."""
    return call.rag.compact(call.collection)


def erase(call: Call, _: schemas.EmptyBody) -> WipeReport:
    """Removes all of the tenant's data from the collection, tombstones included."""
    return call.rag.erase(call.collection)


def usage(call: Call, _: None) -> schemas.UsageReport:
    """Counts the tenant's documents, chunks and bytes in each collection, served or not."""
    return {"usage": call.rag.usage()}


def erase_tenant(call: Call, _: schemas.EmptyBody) -> EraseReport:
    """Removes all of the tenant's data from every collection, served or not. With none, it gives 404."""
    return call.rag.erase_tenant()


def explain(call: Call, body: dict[str, Any]) -> Explanation:
    """Says why a search with these principals does or does not return a document. It shows no text."""
    body.pop("max_context_characters", None)  # it decides no hit
    principals = body.setdefault("principals", call.claims.principals)
    if not principals:
        raise invalid("give `principals`, those of the user whose search it is")
    # A guest does not administer the owner's documents. With fewer principals it could get past a `deny`.
    is_own_search = check_caller(principals, call.rag.options.max_principals) == {*call.claims.principals}
    if not is_own_search and is_guest(call.rag, call.collection):
        message = "in a collection that another tenant shares, a token can explain only its own searches"
        raise Refusal(403, "shared_collection", message)
    reranker = chosen_reranker(call, body.pop("rerank", None))
    return without_path(call.rag.explain(call.collection, reranker=reranker, **body))


ADMINISTRATION = [
    Operation(documents, (WRITE, ADMIN), "reads", schemas.DocumentsBody, schemas.DocumentPage),
    Operation(compact, (ADMIN,), "index calls", schemas.EmptyBody, WipeReport),
    Operation(erase, (ADMIN,), "index calls", schemas.EmptyBody, WipeReport),
    Operation(explain, (ADMIN,), "reads", schemas.ExplainBody, Explanation),
]
USAGE = Operation(usage, (WRITE, ADMIN), "reads", None, schemas.UsageReport)
ERASE_TENANT = Operation(erase_tenant, (ADMIN,), "index calls", schemas.EmptyBody, EraseReport)
