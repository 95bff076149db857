"""Headless Chromium and Firefox, and the inspector in either."""

from contextlib import contextmanager

from tests.embedders.needs import need, need_program
from tests.server.support import until

webdriver = need("selenium.webdriver")

CHROMIUM_FLAGS = [
    *["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--disable-component-update"],
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
FIREFOX_SETTINGS = {"network.dns.disabled": True, "fission.autostart": False, "dom.ipc.processCount": 1}

WATCH = """
window.faults = [];
for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) {
  addEventListener(kind, (event) => faults.push(`${kind}: ${event.message ?? event.reason}`));
}"""
FILL = """
for (const [id, value] of Object.entries(arguments[0])) {
  const field = document.getElementById(id);
  field[field.type === "checkbox" ? "checked" : "value"] = value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
}"""
LEFT_EDGE = """
const texts = document.createTreeWalker(document.querySelector(arguments[0]), NodeFilter.SHOW_TEXT);
const word = arguments[1], range = new Range();
while (texts.nextNode()) {
  const at = texts.currentNode.data.indexOf(word);
  if (at < 0) continue;
  range.setStart(texts.currentNode, at);
  range.setEnd(texts.currentNode, at + word.length);
  return range.getBoundingClientRect().left;
}"""


@contextmanager
def launched(name):
    """Both programs are named, so that Selenium looks for no download."""
    if name == "chromium":
        options, service = webdriver.ChromeOptions(), webdriver.ChromeService(need_program("chromedriver"))
        options.binary_location, start = need_program("chromium"), webdriver.Chrome
        options.arguments.extend(CHROMIUM_FLAGS)
    else:
        options, service = webdriver.FirefoxOptions(), webdriver.FirefoxService(need_program("geckodriver"))
        options.binary_location, start = need_program("firefox-esr"), webdriver.Firefox
        options.add_argument("--headless")
        options.preferences.update(FIREFOX_SETTINGS)
    with start(options=options, service=service) as browser:
        browser.set_window_size(1400, 900)
        yield browser


class Page:
    def __init__(self, browser, url):
        self.browser, self.run = browser, browser.execute_script
        browser.get(url)
        self.run(WATCH)

    def faults(self):
        """What the page threw, what its policy blocked, and what it asked of another server."""
        fetched = 'performance.getEntriesByType("resource").map((each) => each.name)'
        return self.run(f"return [...faults, ...{fetched}.filter((url) => !url.startsWith(location.origin))]")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector
        )

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def shows(self, selector):
        return self.run("return document.querySelector(arguments[0]).checkVisibility()", selector)

    def from_the_left(self, selector, *words):
        """Sorts words of one line by where they are drawn."""
        return sorted(words, key=lambda word: self.run(LEFT_EDGE, selector, word))

    def fill(self, **fields):
        self.run(FILL, fields)

    def submit(self, query, **fields):
        self.run(f"{FILL} document.querySelector('button').click()", fields | {"query": query})

    def status(self):
        """Waits for the end of a search."""
        return until(lambda: self.text("#status").replace("Searching…", ""))

    def ask(self, query, **fields):
        self.submit(query, **fields)
        return self.status()
