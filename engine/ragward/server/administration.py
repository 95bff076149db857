"""The operations for indexers and administrators. They reach the whole tenant, so no reader has them."""

from typing import Any

from ragward.model.access import check_caller
from ragward.model.explanation import Explanation
from ragward.server import schemas
from ragward.server.errors import Refusal, invalid
from ragward.server.operations import Call, Operation, chosen_reranker, without_path
from ragward.server.tokens import ADMIN
from ragward.service.rag import is_guest


def explain(call: Call, body: dict[str, Any]) -> Explanation:
    """Says why a search with these principals does or does not return a document. It shows no text."""
    principals = body.setdefault("principals", call.claims.principals)
    if not principals:
        raise invalid("give `principals`, those of the user whose search it is")
    beyond_token = check_caller(principals, call.rag.options.max_principals) - {*call.claims.principals}
    if beyond_token and is_guest(call.rag, call.collection):  # it does not administer the owner's documents
        message = "in a collection that another tenant shares, name only principals that the token holds"
        raise Refusal(403, "shared_collection", message)
    reranker = chosen_reranker(call, body.pop("rerank", None))
    return without_path(call.rag.explain(call.collection, reranker=reranker, **body))


ADMINISTRATION = [
    Operation(explain, ADMIN, "reads", schemas.ExplainBody, Explanation),
]
