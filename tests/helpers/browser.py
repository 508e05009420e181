"""Open a report in Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which('chromium')
needs_browser = pytest.mark.skipif(not CHROMIUM, reason='needs chromium on PATH')


@contextmanager
def open_page(path):
    """Yield the page. Then assert that it is self-contained, loads its images and fits 360 px."""
    with sync_playwright() as playwright:
        flags = ['--disable-background-networking', '--disable-component-update']
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()
        requests = []
        page.on('request', lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert [url for url in requests if not url.startswith('data:')] == [page.url]
        assert page.evaluate('[...document.images].every(image => image.naturalWidth > 0)')
        page.set_viewport_size(dict(width=360, height=700))
        assert page.evaluate('document.documentElement.scrollWidth') <= 360
