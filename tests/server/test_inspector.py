"""The inspector in headless Chromium."""

import os
import shutil

import pytest

import ragward as rw
from tests.embedders.needs import need
from tests.server.support import PATIENCE, READ, row, token

playwright = need("playwright.sync_api")

FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync"""
MARKUP = "<img src=x onerror=\"document.title='run'\"></p></pre><script>document.title='run'</script>&amp;"


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=FLAGS.split()) as browser,
    ):
        yield browser


@pytest.fixture
def visit(browser):
    """Fails if the page throws, breaks its own policy, or asks another server for anything."""
    faults = []
    with browser.new_page() as page:

        def visit(api):
            page.set_default_timeout(1000 * PATIENCE)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line))
            page.on("request", lambda request: request.url.startswith(api.url) or faults.append(request))
            page.goto(api.url)
            return page

        yield visit
    assert faults == []


def ask(page, question, **fields):
    """Returns the status line."""
    for name, value in (fields | {"query": question}).items():
        page.fill(f"#{name}", value)
    page.get_by_role("button", name="Search").click()
    return page.locator("#status", has_not_text="Searching").inner_text()


def test_it_shows_what_a_token_would_get(api, visit):
    held, page = token(scope=READ), visit(api)
    assert page.locator("#tenant").is_hidden()
    assert ask(page, "claims receipts", token=held) == "1 hit."

    result = api.call("search", held, query="claims receipts")
    (hit,) = result["hits"]
    assert page.locator("#hits mark").all_inner_texts() == ["claim", "receipt"]
    assert page.inner_text("#hits .citation") == hit["citation"]
    figures = [f"{hit[name]:.3f}" for name in ("score", "similarity", "lexical_score")]
    assert page.locator("#hits dd").all_inner_texts() == figures
    assert page.locator("#timings .quiet").all_inner_texts() == list(result["timings"])
    assert page.text_content("#context") == result["context"]
    assert page.locator("#truncated").is_hidden()

    assert "expired" in ask(page, "claim", token=token(exp=1))
    assert page.locator("#result").is_hidden()
    assert held not in page.url
    assert page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0


def test_in_development_it_asks_as_any_tenant_and_roles(serve, visit):
    api = serve(dev=True, tenant="acme")
    api.call("index", token("żółć"), documents=[row("theirs", "报销需要发票", metadata={"year": 2026})])
    page = visit(api)
    assert ask(page, "pay") == "1 hit."
    assert ask(page, "pay", principals=f"{rw.TENANT}, role:manager") == "2 hits."
    assert ask(page, "发票", tenant="żółć") == "1 hit."
    assert page.locator("#hits mark").all_inner_texts() == ["发票"]
    assert ask(page, "发票", where='{"year": "2026"}') == "No hits for this user."
    assert "must be JSON" in ask(page, "发票", where="year=2026")


def test_stored_text_stays_text(serve, visit):
    name, content = '"><img src=x>', f"😀😀 {MARKUP} claim"
    api = serve(collections=[name], dev=True, tenant=MARKUP)
    document = row(MARKUP, content, title=MARKUP, source=MARKUP, metadata={MARKUP: MARKUP})
    api.call(f"/v1/collections/{name}/index", None, documents=[document])
    page = visit(api)
    assert ask(page, "claim img") == "1 hit."
    assert page.input_value("#tenant") == page.text_content("#hits h2 bdi") == MARKUP
    assert page.text_content("#hits .text") == content
    assert page.locator("#hits mark").all_inner_texts() == ["img", "claim"]
    assert "&lt;img" in page.text_content("#context")
    assert "<img src=x>" in ask(page, "claim", where='{"<img src=x>": {}}')
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert page.title() == "Ragward inspector"
