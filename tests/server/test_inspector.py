"""The inspector in headless Chromium and Firefox, as a support engineer would use it."""

import asyncio
from threading import Event

import pytest
from fastapi import FastAPI
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse

import ragward as rw
from ragward.server import Tokens, create_app
from tests.server.browsers import Page, launched, webdriver
from tests.server.support import ADMIN, READ, SECRET, hosted, row, token, until

MARKUP = "<img src=x onerror=\"document.title='run'\"></p></pre><script>document.title='run'</script>&amp;"


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    with launched(request.param) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    pages = []

    def visit(api, path=""):
        pages.append(Page(browser, api.url + path))
        return pages[0]

    yield visit
    assert pages[0].faults() == []


@pytest.fixture
def dev(serve):
    return serve(dev=True, tenant="acme")


def test_it_shows_what_a_token_would_get(api, visit):
    held, page = token(scope=READ, sub="ada"), visit(api)
    assert (page.shows("#token"), page.shows("#tenant")) == (True, False)
    page.fill(token=held)
    page.find("#query").send_keys("claims receipts", webdriver.Keys.ENTER)
    assert page.status() == "1 hit."
    assert page.text("#caller") == "For ada of the tenant acme, in kb, holding ragward:tenant"

    result = api.call("search", held, query="claims receipts")
    (hit,) = result["hits"]
    assert page.texts("#hits mark") == ["claim", "receipt"]
    assert page.text("#hits .citation") == hit["citation"]
    assert page.texts("#hits .scores dd") == [
        f"{hit[name]:.3f}" for name in ("score", "similarity", "lexical_score")
    ]
    assert page.texts("#timings .quiet") == list(result["timings"])
    assert page.text("#context") == result["context"]
    assert not page.shows("#truncated")

    assert "expired" in page.ask("claim", token=token(exp=1))
    assert held not in page.browser.current_url
    assert page.run("return localStorage.length + sessionStorage.length + document.cookie.length") == 0


def test_it_says_why_a_named_document_is_no_hit_to_a_token_that_may_know(api, visit):
    page = visit(api)
    assert page.ask("pay", token=token(scope=READ), expected=" pay ") == "1 hit."
    assert page.text("#explanation p") == "Paste a token with the admin scope first."
    for held, message in (token(scope=READ), ADMIN), (token("borealis", scope=ADMIN), "another tenant"):
        page.ask("pay", admin_token=held)
        assert message in page.text("#explanation")
        assert "role:manager" not in page.text("body")

    page.ask("pay", admin_token=token(principals=["role:manager"], scope=f"{READ} {ADMIN}"))
    assert page.shows("#explanation")
    assert page.text("#explanation h2") == "The document pay is not readable by this user"
    assert "role:manager" in page.text("#explanation p")
    page.ask("pay", expected="")
    assert not page.shows("#explanation")


def test_the_explanation_follows_the_options_and_a_mistyped_tenant_is_named(dev, visit):
    page = visit(dev)
    for fields, verdict in [
        ({"expected": "travel", "principals": f"{rw.TENANT}\nrole:manager"}, "is among the hits"),
        ({"top_k": "1"}, "is outranked"),
        ({"min_similarity": "0.99"}, "is below the least cosine"),
        ({"where": '{"year": 2024}'}, "is filtered out"),
    ]:
        page.ask("Pay rises in May", **fields)
        assert page.text("#explanation h2") == f"The document travel {verdict}"
    assert page.status() == "No hits for this user."
    assert (
        page.ask("pay", tenant="acmee") == "This tenant has no documents in any collection. Check its name."
    )
    assert page.text("#explanation h2") == "The document travel is not stored"


def test_a_change_of_identity_clears_hits_errors_and_answers_on_their_way(dev, visit, model):
    page = visit(dev)
    for changed in {"principals": "role:manager"}, {"tenant": "borealis"}:
        assert page.ask("pay", expected="pay") == "1 hit."
        page.fill(**changed)
        assert (page.text("#status"), page.shows("#result"), page.texts("#hits li")) == ("", False, [])
    assert "must be JSON" in page.ask("pay", where="year=2026")
    page.find("#tenant").send_keys("x")
    assert page.text("#status") == ""

    page.submit("stall", tenant="acme", where="", expected="")
    model.wait_for_stall()
    page.fill(principals=rw.TENANT)
    model.go.set()
    dev.call("search", None, query="stall")
    page.run("return fetch('readyz').then(() => null)")  # by now the first answer would have come
    assert (page.text("#status"), page.shows("#result")) == ("", False)
    assert page.ask("claim") == "1 hit."
    assert page.texts("#hits h2") == ["1. travel"]
    assert page.texts("#caller code") == ["acme", "kb", rw.TENANT]


def test_a_new_token_clears_the_page_and_is_found_in_what_was_pasted(api, visit):
    held, page = token(), visit(api)
    assert page.ask("claim") == "Paste the user's token first."
    page.fill(token=held)
    page.run("document.querySelector('#token').dispatchEvent(new Event('change'))")
    assert until(lambda: page.texts("#collection option")) == ["kb"]
    for pasted in f"Bearer {held}", f"“{held}”", f"‘Authorization: bearer {held[:30]} {held[30:]}\u200b’":
        assert page.ask("claim", token=pasted) == "1 hit."
    page.fill(token=token("borealis"))
    assert (page.text("#status"), page.shows("#result")) == ("", False)
    for pasted in f"{held[:30]}…", "hunter2":
        assert page.ask("claim", token=pasted).startswith("Paste the user's token again.")


def test_it_works_under_a_prefix_and_each_failure_on_the_way_is_a_sentence(rag, visit):
    app, stand_in, resumed = create_app(rag, ["kb"], tokens=Tokens(secret=SECRET)), None, Event()

    async def proxy(scope, receive, send):
        await (stand_in or app)(scope, receive, send)

    async def paused(*_):
        await asyncio.to_thread(resumed.wait)

    front = FastAPI()
    front.mount("/rag", proxy)
    with hosted(front) as api:
        page = visit(api, "/rag/")
        assert page.ask("claim", token=token()) == "1 hit."
        for answer, sentence in [
            (HTMLResponse("<h1>Bad Gateway</h1>", 502), "other than Ragward answered, with the status 502"),
            (HTMLResponse("<form>Sign in</form>"), "other than Ragward answered, with the status 200"),
            (JSONResponse({"error": "denied"}, 403), "other than Ragward answered, with the status 403"),
            (RedirectResponse("/login"), "sent a redirect"),
        ]:
            stand_in = answer
            assert sentence in page.ask("claim")
            assert not page.shows("#result")

        assert page.run("return document.body.dataset.seconds") == "35"
        page.run("document.body.dataset.seconds = 0.1")
        stand_in = paused
        try:
            assert page.ask("claim").startswith("The server gave no answer in 0.1 seconds.")
        finally:
            resumed.set()
    page.run("document.body.dataset.seconds = 35")
    assert page.ask("claim").startswith("The server could not be reached.")


def test_each_line_runs_in_its_own_reading_order(dev, visit):
    content = "Use the portal.\nاستخدم VPN دائما\nSSO مطلوب مع MFA للجميع\nThe word شكرا means thanks."
    names = {"title": "PDF دليل مع FAQ للفريق", "source": "سياسة HR الجديدة"}
    dev.call("index", None, documents=[row("a", content, **names)])
    page = visit(dev)
    assert page.ask("VPN", mode="lexical") == "1 hit."
    page.run("document.querySelector('#context').style.whiteSpace = 'pre'")
    for place, words in [
        ("#hits .text", ["دائما", "VPN", "استخدم"]),
        ("#hits .text", ["للجميع", "MFA", "مطلوب", "SSO"]),
        ("#hits .text", ["The word", "شكرا", "means"]),
        ("#hits h2", ["1.", "للفريق", "FAQ", "دليل", "PDF"]),
        ("#hits .citation", ["الجديدة", "HR", "سياسة", "lines"]),
    ]:
        assert page.from_the_left(place, *sorted(words)) == words
        words = [word for word in words if word != "1."]
        assert page.from_the_left("#context", *sorted(words)) == words


def test_names_and_numbers_arrive_as_they_were_typed(dev, visit):
    group, big = "CN=HR,OU=Groups", 9007199254740993
    documents = [row(f"n{n}", f"Invoice {n % 10}", [group], metadata={"n": n}) for n in (big - 1, big)]
    dev.call("index", token("żółć"), documents=documents)
    page = visit(dev)
    assert page.ask("invoice", tenant=" żółć ", principals=f" {group} \n\nrole:x") == "2 hits."
    assert page.texts("#caller code") == ["żółć", "kb", group, "role:x"]
    assert page.ask("invoice", where=f'{{"n": {big}}}') == "1 hit."
    assert (page.text("#hits h2"), page.text("#hits .metadata dd")) == (f"1. n{big}", str(big))


def test_a_match_is_marked_wherever_it_is(serve, rag, visit):
    rows = "".join(f"| Ort {number} | {number} |\n" for number in range(150))
    documents = [
        rw.Document("title", "Nichts.", title="Alte Häuser", principals=[rw.TENANT]),
        rw.Document("name", "Leer.", source="plan/urlaub.md", principals=[rw.TENANT]),
        rw.Document("han", "报销需要发票，含税。", principals=[rw.TENANT]),
        rw.Document(
            "t.md", f"# Reisen\n\n## Hotels\n\n| Stadt | Preis |\n|---|---|\n{rows}", principals=[rw.TENANT]
        ),
    ]
    rag.tenant("acme").index("de", documents, language="german")
    page = visit(serve(collections=["de"], dev=True, tenant="acme"))
    for query, place, marked in [
        ("Haus", "h2", ["Häuser"]),
        ("Urlaub", ".origin", ["urlaub"]),
        ("税", ".text", ["税"]),
        ("发票 税", ".text", ["发票", "税"]),
        ("Hotel 149", ".section", ["Hotels"]),
        ("Preise 149", ".header", ["Preis"]),
    ]:
        assert page.ask(query, mode="lexical", top_k="1") == "1 hit."
        assert page.texts(f"#hits {place} mark") == marked
    assert page.text("#hits .section") == "Reisen › Hotels"


def test_the_filters_apply_and_the_hits_that_the_context_lacks_say_so(dev, visit):
    documents = [row(f"d{n}", f"Budget {n}. " + "More words. " * 25, metadata={"n": n}) for n in range(4)]
    dev.call("index", None, documents=documents)
    page = visit(dev)
    assert (
        page.ask("budget", mode="lexical", max_context_characters="700")
        == "4 hits. The context leaves out 2."
    )
    assert [text.split()[2] for text in page.texts("#hits .fate")] == ["has", "leaves", "leaves"]
    assert (page.texts("#hits li:first-child .fate"), page.shows("#truncated")) == ([], True)

    for fields, found in [
        ({"max_context_characters": "", "where": '{"n": {"$gte": 1}}', "exact": True}, ["d1", "d2", "d3"]),
        ({"ids": "d0\nd1\n d2"}, ["d1", "d2"]),
        ({"must_contain": "budget 2\nwords"}, ["d2"]),
    ]:
        page.ask("budget", **fields)
        assert page.texts("#hits h2 bdi") == found
    assert page.text("#changed") == "(set: where, must_contain, ids, mode, exact)"
    assert "$near" in page.ask("budget", where='{"n": {"$near": 1}}')


def test_a_servers_reranker_can_be_turned_off(serve, visit):
    class Constant:
        def score(self, query, texts):
            return [7.0] * len(texts)

    page = visit(serve(reranker=Constant()))
    page.find("summary").click()
    assert not page.shows("#rerank")
    page.ask("claim", token=token())
    assert (page.shows("#rerank"), page.texts("#hits .scores dd")[0]) == (True, "7.000")
    page.ask("claim", rerank=False)
    assert page.texts("#hits .scores dd")[0] != "7.000"


def test_stored_text_stays_text(serve, visit):
    name, content = '"><img src=x>', f"😀😀 {MARKUP}\n😀 claim"
    api = serve(collections=[name], dev=True, tenant=MARKUP)
    document = row(MARKUP, content, [MARKUP], title=MARKUP, source=MARKUP, metadata={MARKUP: MARKUP})
    api.call(f"/v1/collections/{name}/index", None, documents=[document])
    page = visit(api)
    assert page.ask("claim img", principals=MARKUP, expected=MARKUP) == "1 hit."
    assert page.texts("#caller code") == [MARKUP, name, MARKUP]
    assert page.text("#hits h2 bdi") == page.text("#explanation h2 bdi") == MARKUP
    assert page.text("#hits .text") == content
    assert page.texts("#hits .text mark") == ["img", "claim"]
    assert "&lt;img" in page.text("#context")
    assert "<img src=x>" in page.ask("claim", where='{"<img src=x>": {}}')
    assert (len(page.texts("img")), len(page.texts("script"))) == (0, 1)
    assert page.browser.title == "Ragward inspector"
