"""Runs and Compare in Chromium, on real evaluations: they must say what the command line says."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.evaluation.tables import data_uri, evaluate, paper_copy, parrot, write_rows
from tests.runtime.fake_tools import wait_until
from toolshed.agent import ProviderFault, ToolCall
from toolshed.launch.cli import main
from toolshed.records import RunFolder
from toolshed.scoring.regions import encode_mask

RELEASED = Path(__file__).parents[1] / "compat" / "saved"
STATS = "nodes => nodes.map((node) => [...node.children].map((part) => part.textContent))"
TABLES = """nodes => nodes.map((node) => [node.querySelector("summary").textContent,
  [...node.querySelectorAll("tr:has(td)")].map((row) => [...row.cells].map((cell) => cell.textContent))])"""
ANSWERS = ["A", "B", "I see a giraffe"]  # right, wrong and unreadable


def always_a(messages):
    """It first makes a call that no tool answers."""
    return "<answer>A</answer>" if messages[-1].role == "tool" else ToolCall("look", {})


def about_a_teapot(messages):
    return "<answer>The teapot</answer>" if "Point" in messages[-1].text else "A"


def has_a_bug(messages):
    return {}["de"]


def breaks_down(messages):
    if int(re.search(r"Q(\d+)", messages[-1].text)[1]) >= 5:
        raise ProviderFault("The server is away.")
    return parrot(messages)


def write_csv(path, numbers):
    with path.open("w", newline="") as file:
        rows = [
            (f"Q{n} say: {ANSWERS[n % 3]}", "A", "depth" if n % 2 else "size", data_uri(n)) for n in numbers
        ]
        csv.writer(file).writerows([("question", "answer", "type", "image"), *rows])
    return f"data.path={path}"


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    data = tmp_path_factory.mktemp("evaluations")
    outputs, paper = data / "outputs", ["data=paper", f"data.path={paper_copy(data / 'paper')}"]
    evaluate(outputs / "paper", *paper)
    evaluate(outputs / "paper_a", *paper, "pipeline.repeats=2", script=f"{__name__}:always_a")
    whole = write_csv(data / "whole.csv", range(60))
    evaluate(outputs / "whole", whole)
    evaluate(outputs / "shifted", write_csv(data / "shifted.csv", range(1, 60)))
    serial = ("pipeline.retries=0", "pipeline.concurrency=1")
    evaluate(outputs / "broken", whole, *serial, script=f"{__name__}:breaks_down")

    mask = np.zeros((300, 400), bool)
    Image.new("RGB", (400, 300), "#22c55e").save(data / "green.png")
    mask[100:200, 100:300] = True
    rows = [
        {"question": "Which view?", "answer": "A", "images": [data_uri(n) for n in (0, 100, 200)]},
        {"question": "Point to it.", "answer": encode_mask(mask), "images": [str(data / "green.png")]},
    ]
    evaluate(
        outputs / "views",
        f"data.path={write_rows(data / 'views.jsonl', rows)}",
        "pipeline.repeats=2",
        script=f"{__name__}:about_a_teapot",
    )
    return outputs


@pytest.fixture(scope="module")
def server(serve, outputs):
    return serve(runs=[outputs])


def on_screen(page):
    """Every figure at the top of the page: the single ones by label, and the tables' rows by title."""
    expect(page.locator(".stat").first).to_be_visible()
    return dict(page.locator(".stat").evaluate_all(STATS)), dict(
        page.locator(".results").evaluate_all(TABLES)
    )


def visit(page, server, address):
    """The app draws each address into a new `main`, which is quicker than loading it again."""
    if page.url == "about:blank":
        page.goto(f"{server.url}#/runs{address}")
    else:
        earlier = page.query_selector("main")
        page.evaluate("(address) => (location.hash = address)", f"#/runs{address}")
        earlier.wait_for_element_state("hidden")


def span(entry, sign=""):
    digits = 2 if "NCE" in entry.get("name", "") else 1
    return f"{entry['low']:{sign}.{digits}f} to {entry['high']:{sign}.{digits}f}"


def figures_of(summary):
    """What `on_screen` must give, written from summary.json alone."""
    health, whole = summary["health"], summary["table"][-1]
    stats = {
        "Score": f"{summary['headline']['score']:.2f}",
        "95% interval": span(whole),
        "Scored": f"{health['scored']} of {health['expected']}",
        "Faults": str(health["faults"]),
        "Unreadable answers": str(health["unreadable"]),
        "Turn limits": str(health["turn_limits"]),
    }
    if failed := summary["headline"]["failed"]:
        stats |= {"Failed or not run": str(failed), "Not run": str(health["not_run"])}
    scores = [
        [one["name"], str(one["n"]), str(one["clusters"]), f"{one['value']:.2f}", span(one)]
        for one in summary["table"]
    ]
    for optional in (
        [one["published"] and one["published"]["value"] for one in summary["table"]],
        [one["paper"] for one in summary["table"]],
    ):
        if any(value is not None for value in optional):
            for row, value in zip(scores, optional, strict=True):
                row.append("" if value is None else f"{value:.2f}")
    tables = {"Scores" if summary["complete"] else "Scores (incomplete)": scores}
    if summary["tools"]:
        outcomes = ("ok", "no_result", "bad_call", "tool_error")
        tables["Tool outcomes"] = [
            [name, *(str(counts.get(one, 0)) for one in outcomes)]
            for name, counts in summary["tools"].items()
        ]
    if repeats := summary["repeats"]:
        entries = {f"pass@{one['k']}": one for one in repeats["pass_at"]}
        entries["Groups with equal rewards"] = repeats["equal_rewards"]
        tables[f"{repeats['samples']} samples a question"] = [
            [name, str(one["n"]), f"{one['value']:.2f}", span(one)] for name, one in entries.items()
        ]
    return stats, tables


@pytest.mark.slow
def test_every_figure_equals_summary_json_and_toolshed_compare(page, server, outputs, capsys):
    summaries = {
        name: RunFolder(outputs / name).summary() for name in ("paper", "paper_a", "whole", "broken")
    }
    visit(page, server, "")
    for name, summary in summaries.items():
        headline = summary["headline"]
        listed = [f"{headline['n']} questions", f"{headline['score']:.2f} score"]
        listed += [f"{headline['failed']} failed or not run"] if headline["failed"] else []
        row = page.locator("tr", has=page.get_by_role("link", name=f"outputs/{name}", exact=True))
        expect(row.locator(".headline > span")).to_have_text(listed)

    for name, summary in summaries.items():
        shutil.copytree(
            outputs / name, outputs / f"live_{name}", ignore=shutil.ignore_patterns("summary.json")
        )
        for run in (name, f"live_{name}"):  # without its summary, the page works the figures out
            visit(page, server, f"/run?run=outputs/{run}")
            assert on_screen(page) == figures_of(summary)
    assert figures_of(summaries["broken"])[0]["Scored"] == "5 of 60"

    for a, b in (("paper", "paper_a"), ("whole", "shifted"), ("broken", "whole")):
        capsys.readouterr()
        main(["compare", str(outputs / a), str(outputs / b), "--json"])
        told = json.loads(capsys.readouterr().out)
        flips = {
            kind: [one["id"] for one in told["flipped"] if one["change"] == kind]
            for kind in ("gained", "lost")
        }
        visit(page, server, f"/compare?a=outputs/{a}&b=outputs/{b}")
        stats, tables = on_screen(page)
        whole = told["table"][-1]
        assert stats == {
            "Questions in both": str(told["paired"]),
            "Score of A": f"{whole['a']:.2f}",
            "Score of B": f"{whole['b']:.2f}",
            "B - A": f"{whole['value']:+.2f}",
            "95% interval": span(whole, "+"),
            "Right in B only": str(len(flips["gained"])),
            "Right in A only": str(len(flips["lost"])),
        }
        assert list(tables) == ["Differences"] and tables["Differences"] == [
            [
                one["name"],
                str(one["n"]),
                *(f"{one[run]:.2f}" for run in "ab"),
                f"{one['value']:+.2f}",
                span(one, "+"),
                "" if one["low"] <= 0 <= one["high"] else "*",
            ]
            for one in told["table"]
        ]
        warnings = " ".join(page.get_by_role("alert").all_text_contents())
        assert re.findall(r"Incomplete: outputs/(\w+)", warnings) == [
            Path(one).name for one in told["incomplete"]
        ]
        left_out = f"{told['only_a']} only in A and {told['only_b']} only in B"
        assert (left_out in warnings) == bool(told["only_a"] or told["only_b"])
        for kind, title in (("gained", "Right in B only"), ("lost", "Right in A only")):
            page.get_by_role("button", name=title).click()
            expect(page.locator(".pairs button > :first-child")).to_have_text(flips[kind])
        assert bool(flips["gained"] and flips["lost"]) == (a == "paper")


@pytest.mark.slow
def test_a_table_without_its_first_row_pairs_by_question(page, server):
    visit(page, server, "/compare?a=outputs/whole&b=outputs/shifted&search=q7")
    assert on_screen(page)[0].items() >= {"Questions in both": "59", "B - A": "+0.00"}.items()
    expect(page.locator(".prompt")).to_contain_text("Q7 say: B")
    expect(page.locator(".column dd")).to_have_text(["B", "B"])


@pytest.mark.slow
def test_cards_filters_and_the_histogram_go_by_the_score_and_not_the_reward(page, server, outputs):
    records = [
        one for one in RunFolder(outputs / "paper").records() if one["input"]["task"] == "point_in_hull"
    ]
    assert all(one["scores"]["reward"] > 0 for one in records)  # also the miss has some reward
    visit(page, server, "/run?run=outputs/paper&order=lowest")
    page.get_by_label("Task", exact=True).select_option("point_in_hull")
    expect(page.locator(".card .score")).to_have_text(["0.00", "1.00"])
    page.get_by_role("button", name="Scores from 0 to 0.1").click()
    expect(page.locator(".card .badge")).to_have_text(["wrong"])
    page.get_by_label("Benchmark").select_option("cvb3ddepth")
    page.get_by_label("Task", exact=True).select_option("")
    expect(page.locator(".card b")).to_have_text([re.compile("cvb3ddepth")] * 2)


@pytest.mark.slow
def test_groups_go_by_the_score_and_not_the_reward(page, server, outputs, tmp_path):
    paper = ["data=paper", f"data.path={paper_copy(tmp_path / 'paper')}"]
    evaluate(outputs / "twice", *paper, "pipeline.repeats=2")
    visit(page, server, "/run?run=outputs/twice&view=groups&order=lowest&task=point_in_hull")
    expect(page.locator(".card .score")).to_have_text(["0.00", "1.00"])  # also the miss has some reward
    page.locator(".card").first.click()
    expect(page.locator(".title")).to_contain_text("mean score 0.00")


@pytest.mark.slow
def test_types_and_answers_are_found_and_unreadable_is_not_wrong(page, server):
    visit(page, server, "/run?run=outputs/whole")
    results = ["Result: all", "right (20)", "unreadable (20)", "wrong (20)"]
    expect(page.get_by_label("Result").locator("option")).to_have_text(results)
    page.get_by_label("Result").select_option("wrong")
    page.get_by_label("Search").fill("depth")
    expect(page.locator(".pager")).to_contain_text("of 10")
    page.get_by_label("Type").select_option("size")
    expect(page.locator(".pager")).to_have_text("Nothing matches")
    visit(page, server, "/run?run=outputs/views&search=teapot")  # only an answer has the word
    expect(page.locator(".card .badge")).to_have_text(["unreadable"] * 2)


@pytest.mark.slow
def test_an_open_record_has_an_address_and_next_passes_the_end_of_the_page(page, server, outputs):
    ids = [record["id"] for record in RunFolder(outputs / "whole").records()]
    visit(page, server, "/run?run=outputs/whole")
    page.locator(".card").nth(47).click()
    expect(page.locator("dialog h2")).to_have_text(ids[47])
    page.get_by_role("button", name="Next", exact=True).click()
    expect(page.locator("dialog h2")).to_have_text(ids[48])
    expect(page.locator(".pager")).to_contain_text("49–60 of 60")
    page.reload()
    expect(page.locator("dialog h2")).to_have_text(ids[48])
    with page.context.browser.new_context() as elsewhere:
        colleague = elsewhere.new_page()
        colleague.goto(page.url)
        colleague.get_by_label("Token").fill(server.token)
        colleague.get_by_role("button", name="Open").click()
        expect(colleague.locator("dialog h2")).to_have_text(ids[48])
    page.keyboard.press("ArrowLeft")
    expect(page.locator("dialog h2")).to_have_text(ids[47])
    page.get_by_role("button", name="Close").click()
    expect(page).not_to_have_url(re.compile("record="))


@pytest.mark.slow
def test_a_group_shows_every_image_and_a_mask_has_an_outline(page, server):
    visit(page, server, "/run?run=outputs/views&view=groups")
    several = page.locator(".card", has_text="Which view")
    expect(several.locator("img")).to_have_count(3)
    masked = page.locator(".card", has_text="Point").locator(".frame")

    def has_outline():  # the photo is as green as the mask
        pixels = np.asarray(Image.open(io.BytesIO(masked.screenshot())).convert("RGB"))[20:-20, 20:-20]
        return (pixels.min(axis=2) > 200).sum() > 100 and (pixels.max(axis=2) < 70).sum() > 100

    wait_until(has_outline)
    several.click()
    expect(page.locator(".question-images img")).to_have_count(3)
    expect(page.locator(".question-images img").last).to_have_js_property("naturalWidth", 32)


def test_the_releases_evaluations_show_their_own_figures(serve, api):
    client = api(serve(runs=[RELEASED]))
    runs = [run for run in client.get("runs").json()["runs"] if run.get("is_evaluation") and run["headline"]]
    assert runs
    for run in runs:
        page = client.get("runs/records", params={"run": run["name"]}).json()
        assert page["stats"][0]["value"] == f"{run['headline']['score']:.2f}" and not page["damaged"]


@pytest.mark.slow
def test_a_failed_sample_shows_its_traceback(page, server, outputs, tmp_path):
    evaluate(outputs / "buggy", write_csv(tmp_path / "one.csv", [0]), script=f"{__name__}:has_a_bug")
    visit(page, server, "/run?run=outputs/buggy&search=keyerror")
    page.locator(".card").click()
    expect(page.locator("dialog .traceback")).to_contain_text("in has_a_bug")
