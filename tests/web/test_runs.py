"""Runs: its API, and the page in Chromium."""

import io
import json
import os

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.web.sample_runs import answered, append, call, new_run, rollouts
from toolshed.records import RunFolder
from toolshed.scoring.regions import encode_mask
from toolshed.tracing.steps import summarize
from toolshed.web.runs import index as runs_index

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> é'


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    outputs = tmp_path_factory.mktemp("runs") / "outputs"
    before, image = new_run(outputs / "before")
    fault = answered("q3", image) | {"status": "fault", "error": "out of memory"}
    del fault["scores"]
    first = [
        answered("q0", image, 0.5, [call("sam2.segment")]),
        answered("q1", image, 0.9, [call("sam2.segment", "bad_call"), call("depth.estimate")]),
        answered("q2", image, 0.62, [call("depth.estimate", "bad_call", MARKUP)], question=f"Cup? {MARKUP}"),
        fault,
    ]
    append(before, first, finish=True)
    after, image = new_run(outputs / "sweep" / "after")
    append(
        after,
        [answered(f"q{n}", image, x) for n, x in [(4, 0.5), (3, 0.5), (2, 0.8), (1, 0.5), (0, 0.5)]],
        True,
    )
    for seed, name in enumerate(("grpo", "grpo2")):
        training, image = new_run(outputs / name, "rollouts")
        append(training, rollouts(image, steps=5, groups=3, size=4, seed=seed))
    return outputs


@pytest.fixture(scope="module")
def server(serve, outputs):
    return serve(runs=[outputs])


@pytest.fixture
def ask(server, api):
    client = api(server)
    return lambda path, **query: client.get(f"runs{path}", params=query).json()


@pytest.fixture
def own(outputs, request):
    """A run for this test alone: its name, its folder and its image."""
    name = request.node.name[-40:]
    return f"outputs/{name}", *new_run(outputs / name)


def ids(reply):
    return [item["title"] for item in reply["items"]]


def test_runs_are_found_with_their_state(ask, outputs):
    stale, _ = new_run(outputs / "stale")
    os.utime(stale.path / "run.json", (0, 0))
    (outputs / "newer").mkdir()
    (outputs / "newer" / "run.json").write_text('{"format_version": 99}')
    found = {run["name"].removeprefix("outputs/"): run for run in ask("")["runs"]}
    states = {"before": "finished", "sweep/after": "finished", "grpo": "live", "stale": "stopped"}
    assert {name: found[name]["state"] for name in states} == states
    assert "format_version 99" in found["newer"]["error"]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"result": "wrong"}, "q1 q2"),
        ({"result": "fault"}, "q3"),
        ({"tool": "sam2.segment"}, "q0 q1"),
        ({"outcome": "bad_call"}, "q1 q2"),
        ({"tool": "depth.estimate", "outcome": "bad_call"}, "q2"),
        ({"min": 0.5}, "q0 q2"),
        ({"min": 0, "max": 0.9}, "q1 q2"),
        ({"search": "CUP"}, "q2"),
        ({"order": "lowest"}, "q1 q2 q0 q3"),
        ({"order": "highest"}, "q0 q2 q1 q3"),
        ({"order": "newest", "start": 500}, "q3 q2 q1 q0"),
    ],
)
def test_filters(ask, filters, expected):
    assert ids(ask("/records", run="outputs/before", **filters)) == expected.split()


def test_each_bar_of_the_histogram_filters_to_its_count(ask):
    bins = [one for one in ask("/records", run="outputs/grpo")["histogram"] if one["count"]]
    found = [ask("/records", run="outputs/grpo", min=one["min"], max=one["max"])["matches"] for one in bins]
    assert found == [one["count"] for one in bins] and sum(found) == 60


def test_a_group_is_one_question_in_one_step(ask):
    listing = ask("/records", run="outputs/grpo", view="groups", step=2)
    assert [item["group"] for item in listing["items"]] == ["2/0", "2/1", "2/2"]
    group = ask("/group", run="outputs/grpo", group="2/1")
    scores = [member["score"] for member in group["members"]]
    assert scores == sorted(listing["items"][1]["scores"], reverse=True) and len(scores) == 4
    assert group["mean"] == pytest.approx(np.mean(scores))


def stats(reply):
    return {stat["label"]: stat["value"] for stat in reply["stats"]}


def test_a_training_runs_figures_are_those_of_its_summary(ask, outputs):
    headline = summarize(RunFolder(outputs / "grpo"))["headline"]
    assert stats(ask("/records", run="outputs/grpo")) == {
        "Records": str(headline["rollouts"]),
        "Mean reward": f"{headline['reward']:.3f}",
        "Groups": "15",
        "With equal rewards": f"{headline['equal_reward_groups']:.0%}",
        "Failed": "0",
    }


def test_other_pipelines_runs_are_paired_by_id_and_a_fault_is_not_scored(ask):
    both = {"a": "outputs/before", "b": "outputs/sweep/after"}
    found = ask("/compare", **both)
    assert [item["change"] for item in found["items"]] == ["same", "gained", "lost", "same"]
    assert found["items"][3]["a"]["score"] is None
    assert (
        stats(found)["Mean reward of B"]
        == f"{np.mean([item['b']['score'] for item in found['items'][:3]]):.3f}"
    )
    assert ids(ask("/compare", **both, change="lost")) == ["q2"]


def test_rollouts_are_paired_by_their_question(ask, outputs):
    found = ask("/compare", a="outputs/grpo", b="outputs/grpo2")
    assert [(item["a"]["tries"], item["b"]["tries"]) for item in found["items"]] == [(20, 20)] * 3
    first, second = (summarize(RunFolder(outputs / name))["headline"]["reward"] for name in ("grpo", "grpo2"))
    assert stats(found)["B - A"] == f"{second - first:+.3f}"


def test_a_comparison_names_caveats(ask, own):
    name, run, image = own
    append(run, [answered("q0", image)])
    (run.path / "summary.json").write_text('{"caveats": ["It changed."]}')
    found = ask("/compare", a="outputs/before", b=name)
    assert (found["pairs"], found["notes"]) == (1, [f"{name}: It changed."])


def test_a_live_run_grows_and_is_rewritten(ask, own):
    name, run, image = own
    assert ask("/records", run=name)["records"] == 0
    file, line = run.path / "records.jsonl", json.dumps(answered("b", image))
    append(run, [answered("a", image)])
    with file.open("a") as growing:
        print(line[:50], end="", file=growing, flush=True)
        first = ask("/records", run=name)
        assert (ids(first), first["damaged"]) == (["a"], 0)
        assert "items" not in ask("/records", run=name, known=first["version"])
        print(line[50:], "not json", "[]", '{"id": 5}', "[" * 10**5, "", sep="\r\n", file=growing)
    second = ask("/records", run=name, known=first["version"])
    assert (ids(second), second["damaged"]) == (["a", "b"], 4)
    file.write_text(f"\ufeff{line}")
    assert ids(ask("/records", run=name)) == ["b"]


def test_a_large_run_is_read_in_slices(ask, own, monkeypatch):
    name, run, image = own
    append(run, [answered(name, image) for name in "abc"])
    monkeypatch.setattr(runs_index, "SLICE_S", -1)
    replies = [ask("/records", run=name) for _ in range(3)]
    assert [(reply["records"], round(3 * reply["read"])) for reply in replies] == [(1, 1), (2, 2), (3, 3)]


def test_each_kind_of_record_gets_a_card_and_the_run_is_not_written(ask, own):
    name, run, image = own
    masked = answered("mask", image)
    masked["input"] |= {"task": "point_in_mask", "ground_truth": encode_mask(np.eye(8, dtype=bool))}
    found = {"objects": [{"label": "cup", "score": 0.9, "box_3d": None}], "only_2d": True, "depth": None}
    photo = {"id": "a.png", "status": "ok", "input": {"file": "a.png", "width": 64, "height": 48}}
    photo |= {"output": found | {"overlay": image}, "images": [image], "calls": []}
    append(
        run, [masked, photo, {"id": "own\ud800", "status": "ok", "input": {"file": 7}, "output": {"n": 3}}]
    )
    files = sorted(run.path.rglob("*"))
    mask, annotation, _ = ask("/records", run=name)["items"]
    assert [mark["kind"] for mark in mask["marks"]] == ["mask", "points"]
    assert (annotation["caption"], annotation["badge"]) == ("cup", "2D only")
    assert ask("/record", run=name, id="own\ufffd")["fields"] == {"file": "7", "n": "3"}
    assert sorted(run.path.rglob("*")) == files


def test_no_file_outside_the_run_folders_is_served(server, api, own, outputs):
    name, run, image = own
    secret, secret_image = new_run(outputs.parent / "secret")
    append(secret, [answered("secret", secret_image)])
    linked = f"blobs/{'0' * 32}.png"
    (run.path / linked).symlink_to(secret.path / secret_image["blob"])
    (outputs / "link").symlink_to(secret.path)
    client = api(server)

    def picture(run, blob):
        return client.get("runs/picture", params={"run": run, "blob": blob})

    assert Image.open(io.BytesIO(picture(name, image["blob"]).content)).size == (64, 48)
    for blob in (linked, "config.yaml", f"../../secret/{image['blob']}", str(secret.path / image["blob"])):
        assert picture(name, blob).status_code == 400
    for other in ("outputs/../secret", "outputs/link", str(secret.path)):
        assert picture(other, image["blob"]).status_code == 400
    (run.path / "records.jsonl").symlink_to(secret.path / "records.jsonl")
    assert "not a plain file" in client.get("runs/records", params={"run": name}).json()["error"]


@pytest.mark.slow
def test_browsing_filtering_and_comparing(page, server):
    page.goto(server.url)
    page.get_by_role("link", name="outputs/before").click()
    expect(page.locator(".card")).to_have_count(4)
    expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 64)
    page.get_by_label("Call outcome").select_option("bad_call")
    page.get_by_label("Least score").fill("0.5")
    expect(page.locator(".card b")).to_have_text(["q2"])
    page.reload()
    expect(page.get_by_label("Call outcome")).to_have_value("bad_call")
    page.locator(".card").click()
    expect(page.locator("dialog .step pre").last).to_have_text(MARKUP)
    assert page.locator("img[src=x]").count() == 0 and page.title() == "Runs · Toolshed"

    page.goto(server.address + "#/runs")
    page.get_by_label("Compare outputs/before").check()
    page.get_by_label("Compare outputs/sweep/after").check()
    page.get_by_role("button", name="Compare two").click()
    page.get_by_role("button", name="Higher in B").click()
    expect(page.locator(".column .badge").filter(has_text="wrong")).to_have_count(1)
    expect(page.locator(".column dd")).to_have_text(["[(0.90, 0.5)]", "[(0.50, 0.5)]"])


@pytest.mark.slow
def test_a_live_training_run_and_its_groups(page, server, own):
    name, run, image = own
    records = list(rollouts(image, steps=2, groups=1, size=4))
    append(run, records[:4])
    page.goto(f"{server.url}#/runs/run?run={name}")
    page.get_by_role("button", name="Groups").click()
    expect(page.locator(".card")).to_have_count(1)
    append(run, records[4:])
    expect(page.get_by_role("img", name="Mean reward by step")).to_be_visible()
    page.locator(".card", has_text="Step 1").click()
    rewards = sorted((record["scores"]["reward"] for record in records[4:]), reverse=True)
    expect(page.locator(".column .score")).to_have_text([f"{reward:.2f}" for reward in rewards])
