"""The system's Chromium, kept from calling home."""

import contextlib
import io
import shutil

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.contextmanager
def launch():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "This needs Chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-sync"])


def upload(page, name, content):
    """Choose a file in the page's chooser. `content` is its bytes, or an image to save as PNG."""
    if not isinstance(content, bytes):
        content.save(file := io.BytesIO(), "PNG")
        content = file.getvalue()
    page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "", "buffer": content})
