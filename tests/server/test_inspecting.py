"""What the server tells the inspector's page."""

import re

import ragward as rw
from tests.server.support import ADMIN, READ, WRITE, bearer, refused, row, token


def test_each_hits_fate_agrees_with_the_context_under_any_budget(api):
    api.call("index", documents=[row(f"d{n}", f"Budget {n} & more, to the end of {n}.") for n in range(3)])
    seen = set()
    for budget in range(200, 500, 9):
        result = api.call("/inspector/kb", query="budget", mode="lexical", max_context_characters=budget)
        passages = dict(re.findall(r'<passage number="(\d)".*?>\n(.*?)\n</passage>', result["context"]))
        for number, hit in enumerate(result["hits"], 1):
            shown = passages.get(str(number), "").replace("&amp;", "&")
            assert hit["in_context"] == {hit["text"]: "whole", "": "left_out"}.get(shown, "cut")
            seen.add(hit["in_context"])
    assert seen == {"whole", "cut", "left_out"}


def test_a_hit_that_others_cover_is_repeated_and_not_left_out(serve, model):
    class MiddleLast:
        def score(self, query, texts):
            return [float("345678" not in text) for text in texts]

    options = rw.Options(max_chunk_characters=6, chunk_overlap_characters=3)
    with rw.connect(":memory:", embedder=model, options=options) as rag:
        api = serve(rag, reranker=MiddleLast())
        api.call("index", documents=[row("a", "0123456789AB")])
        hits = api.call("/inspector/kb", query="x")["hits"]
    fates = {hit["text"]: hit["in_context"] for hit in hits}
    assert fates == {"012345": "whole", "6789AB": "whole", "345678": "repeated"}


def test_only_an_operator_learns_that_a_tenant_has_nothing(api):
    for tenant, scope, is_empty in [
        ("acmee", f"{READ} {ADMIN}", True),
        ("acmee", f"{READ} {WRITE}", True),
        ("acmee", READ, False),
        ("acme", f"{READ} {ADMIN}", False),
    ]:
        result = api.call("/inspector/kb", token(tenant, ["role:none"], scope), query="claim")
        assert (result["hits"], result["tenant_is_empty"]) == ([], is_empty)


def test_a_token_is_told_who_it_is(api):
    refused(api.http.get("/inspector/caller"), 401, "missing_token")
    assert api.http.get("/inspector/caller", headers=bearer(token(sub="ada"))).json() == {
        "tenant": "acme",
        "subject": "ada",
        "principals": [rw.TENANT],
        "is_admin": False,
        "collections": ["kb"],
        "reranks": False,
    }
