"""The page in a real browser."""

import io
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.pipeline.fakes import squares
from tests.web.browser import launch
from toolshed.records import RunFolder, report
from toolshed.records.report import Card, Mark, Stat, Table, write_report

pytestmark = pytest.mark.slow

MARKUP = '</script><!--<script><img src=x onerror="document.title=1"> & é'


@pytest.fixture(scope="module")
def browser():
    with launch() as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    page, trouble = browser.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request))
    expect.set_options(timeout=60_000)
    yield page
    page.close()
    assert not trouble


@pytest.fixture
def run(tmp_path):
    squares(tmp_path / "run").run(None)
    return RunFolder(tmp_path / "run")


def test_thousands_of_cards_are_paged_filtered_and_opened(page, run, monkeypatch):
    monkeypatch.setattr(report, "EMBEDDED_BYTES", 1)
    pictures = [run.blobs.put(Image.new("RGB", (30, 20), colour)) for colour in ("red", "blue")]
    cards = (
        Card(f"row {n}", image=pictures[n % 2], facets={"Kind": "ab"[n % 2]}, fields={"Square": n * n})
        for n in range(20_000)
    )
    write_report(run, "Many", run.summary(), cards)
    page.goto((run.path / "report.html").as_uri())
    expect(page.locator(".card")).to_have_count(48)
    for picture, start in zip(page.locator(".card img").all(), ("data:", "blobs/"), strict=False):
        assert picture.get_attribute("src").startswith(start)
        expect(picture).to_have_js_property("naturalWidth", 30)
    page.get_by_label("Kind").select_option("b")
    page.get_by_label("Next page").click()
    expect(page.get_by_text("49–96 of 10,000")).to_be_visible()
    page.get_by_label("Search").fill("row 1999")
    page.get_by_text("row 19997").click()
    expect(page.locator("dd")).to_have_text(str(19_997**2))
    page.keyboard.press("ArrowRight")
    expect(page.locator("dd")).to_have_text(str(19_999**2))


def test_the_file_stands_alone_draws_marks_and_keeps_text_as_text(page, run, tmp_path):
    mask = Image.new("1", (40, 40))
    mask.paste(1, (0, 0, 20, 40))
    marks = [
        Mark("mask", color="#00ff00", label=MARKUP, image=run.blobs.put(mask)),
        Mark("points", [(0.75, 0.5)], "#ff0000"),
    ]
    call = {"name": MARKUP, "arguments": MARKUP, "text": MARKUP, "outcome": "ok", "run_s": 0, "queue_s": 0}
    record = {"calls": [call | {"turn": 0}], "images": [], "error": MARKUP}
    record["turns"] = [{"text": MARKUP, "started_at": 0, "ended_at": 1}]
    table = Table(MARKUP, [MARKUP], [[MARKUP]], MARKUP)
    black = run.blobs.put(Image.new("RGB", (40, 40)))
    card = Card(MARKUP, MARKUP, MARKUP, "", black, marks, {MARKUP: MARKUP}, {MARKUP: MARKUP}, table, record)
    summary = run.summary() | {"complete": False, "stopped": MARKUP}
    write_report(run, MARKUP, summary, [card], stats=[Stat(MARKUP, MARKUP)], tables=[table], notes=[MARKUP])

    page.goto(shutil.copy(run.path / "report.html", tmp_path / "alone.html").as_uri())
    expect(page.get_by_role("alert")).to_contain_text(f"Incomplete. {MARKUP}")
    page.locator(".card").click()
    expect(page.locator("dialog .step pre").last).to_have_text(MARKUP)
    assert page.title() == MARKUP and page.locator("img").count() == 2
    frame = Image.open(io.BytesIO(page.locator("dialog .frame").screenshot())).convert("RGB")
    left, right = (frame.width // 2 + side * min(frame.size) // 4 for side in (-1, 1))
    assert frame.getpixel((left, frame.height // 2)) == pytest.approx((0, 0.35 * 255, 0), abs=8)
    assert frame.getpixel((right, frame.height // 2)) == (255, 0, 0)
