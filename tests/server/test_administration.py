"""The routes for indexers and administrators."""

import pytest

import ragward as rw
from tests.server.support import ADMIN, READ, WRITE, refused, token

ADMINISTRATOR = token(scope=f"{READ} {ADMIN}")


def test_explain_answers_for_the_principals_that_it_is_given(api):
    asked = {"query": "pay", "id": "pay"}
    found = api.call("explain", ADMINISTRATOR, **asked)
    assert (found["reason"], found["rule"], found["collection"]) == ("unreadable", "principals", "kb")
    found = api.call("explain", ADMINISTRATOR, principals=["role:manager"], **asked)
    assert (found["reason"], found["rank"]) == ("returned", 1)
    assert "May" not in str(found)
    assert api.call("explain", token("globex", scope=ADMIN), principals=["a"], **asked)["reason"] == "missing"
    refused(api.post("explain", token(scope=ADMIN), **asked), 422, "invalid_input")  # it holds no principals
    refused(api.post("explain", token(scope=f"{READ} {WRITE}"), **asked), 403, "forbidden")
    for unfit in {"principals": "role:manager"}, {"principals": []}, {"rerank": True}, {"tenant": "globex"}:
        refused(api.post("explain", ADMINISTRATOR, **asked, **unfit), 422, "invalid_input")


@pytest.mark.parametrize(("held", "status"), [([rw.PUBLIC], 403), ([rw.PUBLIC, "plan:pro"], 200)])
def test_a_guests_administrator_explains_only_for_what_its_token_holds(serve, model, held, status):
    with rw.connect(":memory:", embedder=model, shared={"kb": rw.Share("vendor", ["plan:pro"])}) as rag:
        rag.tenant("vendor").index("kb", [rw.Document("pro", "The code is 7.", principals=["plan:pro"])])
        asked = {"query": "code", "id": "pro", "principals": ["plan:pro"], "must_contain": ["is 7"]}
        assert (
            serve(rag).post("explain", token("acme", held, f"{READ} {ADMIN}"), **asked).status_code == status
        )
