"""Opens a page in headless Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
_OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)


@contextmanager
def opened(browser, path, **options):
    """Fails if the page logs anything, opens a dialog, or asks for anything but itself."""
    page, faults = browser.new_page(**{"viewport": {"width": 1280, "height": 800}, **options}), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    page.goto(path.as_uri())
    yield page
    painted(page)
    page.close()
    assert faults == []


def painted(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
