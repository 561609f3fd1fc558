"""Chromium with outside requests blocked, and Jupyter servers with and without the extension."""

import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from support.frontend import EXTENSION, Notebook, Server

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the browser tests need {what}")


@pytest.fixture(scope="package")
def browser():
    names = [os.environ.get("MEMLENS_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None) or missing("chromium on PATH or in MEMLENS_CHROMIUM")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    """A tab. The test fails if it asks for anything that is not on this machine."""
    context = browser.new_context(viewport={"width": 1200, "height": 1600}, locale="en-US")
    context.set_default_timeout(90_000)
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    outside = []

    def block(route):
        outside.append(route.request.url)
        route.abort()

    context.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), block)
    yield context.new_page()
    context.close()
    assert outside == []


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    if not any(EXTENSION.glob("static/remoteEntry.*.js")):
        missing("the built extension: run `npm ci && npm run build` in labextension/")
    with Server(tmp_path_factory.mktemp("server"), EXTENSION) as started:
        yield started


@pytest.fixture(scope="package")
def plain_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), None) as started:
        yield started


@pytest.fixture
def open_notebook(page):
    """Opens a new notebook with the given cells, and stops its kernel when the test ends."""
    opened = []

    def open_(server, *cells, **options):
        opened.append(Notebook(page, server, cells, **options))
        return opened[-1]

    yield open_
    for notebook in opened:
        notebook.close()
