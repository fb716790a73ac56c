"""The whole pipeline on Ray, with fake detector and segmenter and the real depth and box tools."""

import dataclasses
import json
import os
from importlib import resources

import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image
from pycocotools.coco import COCO

from tests.pipeline.fake_vision import CAMERA, TOOLS, scene, scene_depth_mm, write_rgbd
from tests.vision.scenes import make_scene
from toolshed import ConfigError
from toolshed.errors import InputError
from toolshed.pipelines.annotate import Annotate, rle
from toolshed.records import RunFolder, merge_shards
from toolshed.records.cards import annotation_card
from toolshed.runtime.transport.payloads import Handle

RED_BOX = [0.125, 0.25, 0.5, 70 / 120]


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools(TOOLS | {"vlm": {"import_path": "tests.pipeline.fake_vision:FakePointer"}})


@pytest.fixture
def photos(tmp_path):
    write_rgbd(tmp_path / "photos")
    return tmp_path / "photos"


def annotate(photos, *overrides, policy="none", tools=TOOLS):
    groups = {"pipeline": "annotate", "data": "folder", "policy": policy}
    conf = resources.files("toolshed.conf")
    base = {
        group: OmegaConf.create((conf / group / f"{name}.yaml").read_text()) for group, name in groups.items()
    }
    given = OmegaConf.from_dotlist([f"data.path={photos}", f"out={photos.parent / 'out'}", *overrides])
    pipeline = Annotate(OmegaConf.merge(base | {"tools": tools}, given))
    pipeline.check()
    return pipeline


def annotations(photos, out="out"):
    saved = json.loads((photos.parent / out / "annotations.json").read_text())
    return {image["file"]: image for image in saved["images"] + saved["failed"]}


def test_rgbd_is_measured_and_a_plain_photo_is_marked_2d_only(toolkit, photos, capsys, monkeypatch):
    loaded, load = [], Handle.load
    monkeypatch.setattr(Handle, "load", lambda self: loaded.append(load(self)) or loaded[-1])
    scene().save(photos / "plain.png")
    summary = annotate(photos).run(toolkit)
    assert summary["headline"] == {
        "samples": 2,
        "failed": 0,
        "objects": 4,
        "objects_3d": 1,
        "objects_estimated": 0,
        "images_2d_only": 1,
    }
    assert loaded and "PointCloud" not in repr(loaded) and "depth_map" not in repr(loaded)

    plain, measured = annotations(photos).values()
    assert (plain["only_2d"], measured["only_2d"], measured["depth"]) == (True, False, "measured")
    assert [(found["area"], found["box_3d"]) for found in plain["objects"]] == [(2400, None), (800, None)]
    red, blue = measured["objects"]
    assert red["box_3d"]["extent"][:2] == pytest.approx([1.2, 0.8], abs=0.1)
    assert red["box_3d"]["centre"] == pytest.approx([-0.41, -0.01, 2], abs=0.02)
    assert blue["box_3d"] is None and blue["note"]
    printed = capsys.readouterr().out
    assert "2.04" in printed and "~" not in printed
    assert (red["truncated"], red["depth_coverage"], red["size_caveats"]) == (False, 1, [])
    assert blue["depth_coverage"] == 0
    assert (measured["camera"], measured["focal_source"]) == (
        CAMERA | {"width": 160, "height": 120},
        "calibration",
    )
    assert (measured["up"], red["height"]) == (None, None)  # the scene is a wall
    assert (plain["camera"], plain["focal_source"]) == (None, None)

    overlay = RunFolder(photos.parent / "out").blobs.open(measured["overlay"])
    assert overlay.getpixel((400, 400)) == pytest.approx((189, 63, 71), abs=6)  # red under a cyan tint
    assert overlay.getpixel((60, 900)) == pytest.approx((128, 128, 128), abs=3)

    coco = COCO(str(photos.parent / "out" / "coco.json"))
    (one,) = coco.loadAnns(coco.getAnnIds(imgIds=[2], catIds=coco.getCatIds(catNms=["red"])))
    assert (coco.imgs[2]["file_name"], one["bbox"], one["area"]) == ("scene.png", [20, 30, 60, 40], 2400)
    assert np.array_equal(coco.annToMask(one), np.asarray(scene())[..., 0] == 255)


@pytest.mark.parametrize("working_pixels", [4_000_000, 30_000])
def test_up_heights_camera_and_masks_are_true_whatever_size_the_tools_work_at(
    toolkit, photos, working_pixels
):
    truth = make_scene(tilt=30, wall=0.4)
    colours = np.stack([*truth.masks, np.zeros_like(truth.masks[0])], axis=-1)  # a red and a green block
    Image.fromarray(colours.astype(np.uint8) * 255).save(photos / "table.png")
    np.save(photos / "table.depth.npy", truth.depth)
    (photos / "table.camera.json").write_text(json.dumps(dataclasses.asdict(truth.camera)))
    annotate(photos, f"pipeline.working_pixels={working_pixels}").run(toolkit)
    image = annotations(photos)["table.png"]
    assert (
        image["up"] == pytest.approx(truth.to_camera[:, 2], abs=0.01)
        and image["up_source"] == "level_surface"
    )
    assert image["camera"] == dataclasses.asdict(truth.camera)
    assert [found["height"] for found in image["objects"]] == pytest.approx([0.09, 0.05], abs=0.004)
    for found, true_mask in zip(image["objects"], truth.masks, strict=True):
        mask = rle.decode(found["mask"])
        assert (mask & true_mask).sum() / (mask | true_mask).sum() > 0.93 and found["area"] == mask.sum()


def test_estimates_show_in_the_terminal_the_cards_and_coco(toolkit, photos, capsys):
    image, depth = scene(), scene_depth_mm()
    image.paste((0, 0, 255), (100, 80, 160, 100))  # up to the frame
    depth[80:100, 100:160], depth[30:60, 20:80] = 3000, 0
    image.save(photos / "scene.png")
    Image.fromarray(depth).save(photos / "scene.depth.png")
    summary = annotate(photos).run(toolkit)
    red, blue = annotations(photos)["scene.png"]["objects"]
    assert (red["depth_coverage"], red["size_caveats"]) == (0.25, ["little_depth"])
    assert (blue["truncated"], blue["size_caveats"]) == (True, ["truncated"])
    assert summary["size_caveats"] == {"truncated": 1, "little_depth": 1}
    printed = capsys.readouterr().out
    assert f"~{blue['box_3d']['distance']:.2f}" in printed and "the frame cuts the object" in printed
    (card,) = map(annotation_card, RunFolder(photos.parent / "out").records())
    assert (card.badge, [row[-1] for row in card.table.rows]) == ("3D, estimates", ["holes", "cut"])
    coco = json.loads((photos.parent / "out" / "coco.json").read_text())
    assert [one["size_caveats"] for one in coco["annotations"]] == [["little_depth"], ["truncated"]]


def test_a_name_that_is_in_no_image_is_reported(toolkit, photos):
    Image.new("RGB", (160, 120)).save(photos / "z_empty.png")
    summary = annotate(photos, "pipeline.labels=[red,green]").run(toolkit)
    assert summary["warnings"] == ["Not found in any image: green."]


def test_detections_past_the_limit_are_counted(toolkit, photos):
    summary = annotate(photos, "pipeline.max_objects=1").run(toolkit)
    assert annotations(photos)["scene.png"]["objects_left_out"] == 1
    assert "scene.png: Some detections were left out" in summary["warnings"][0]


def test_remarks_on_the_files_reach_the_terminal_and_the_report(toolkit, photos, capsys):
    Image.fromarray(scene_depth_mm()).save(photos / "orphan.depth.png")
    (photos / "cam_K.txt").write_text("90 0 80\n0 90 60\n0 0 1\n")  # scene.camera.json wins over it
    summary = annotate(photos).run(toolkit)
    (warning,), (note,) = summary["warnings"], summary["notes"]
    assert "orphan.depth.png" in warning and note.startswith("scene.png: ") and "cam_K.txt" in note
    for shown in (capsys.readouterr().out, (photos.parent / "out" / "report.html").read_text()):
        assert warning in shown and note in shown
    assert annotations(photos)["scene.png"]["objects"][0]["size_caveats"] == []


def test_a_run_with_the_first_releases_keys_resumes_and_exports(toolkit, photos):
    annotate(photos).run(toolkit)
    path = photos.parent / "out" / "records.jsonl"
    record = json.loads(path.read_text())
    objects = [
        {key: found[key] for key in ("label", "score", "box", "area", "mask", "box_3d")}
        for found in record["output"]["objects"]
    ]
    old = {"only_2d": False, "depth": "estimated", "overlay": record["output"]["overlay"], "objects": objects}
    path.write_text(json.dumps(record | {"output": old}) + "\n")
    write_rgbd(photos, "second")
    annotate(photos).run(toolkit)
    before, after = annotations(photos).values()
    assert before.keys() == after.keys() and before["objects"][0].keys() == after["objects"][0].keys()
    assert (before["camera"], before["objects"][0]["size_caveats"]) == (None, ["estimated_depth"])
    assert before["objects"][0]["box_3d"] == objects[0]["box_3d"]


def test_a_resume_redoes_what_the_first_release_misread_and_keeps_the_rest(toolkit, photos):
    for name, factor in (("half", 0.5), ("refused", 0.1)):
        write_rgbd(photos, name)
        camera = {key: value * factor for key, value in CAMERA.items()}
        (photos / f"{name}.camera.json").write_text(json.dumps(camera | {"depth_unit": "mm"}))
    Image.fromarray(scene_depth_mm()[::2, ::2].copy()).save(photos / "half.depth.png")
    pipeline = annotate(photos)
    pipeline.run(toolkit)
    record = next(one for one in pipeline.folder.records() if one["id"] == "scene.png")
    old = record | {"output": {"only_2d": False, "depth": "measured", "overlay": None, "objects": []}}
    records = [
        old | {"id": name, "input": record["input"] | {"stamp": photo.stamp()}}
        for name, photo in pipeline.photos.items()
    ]
    records += [old | {"id": "scene.depth.png"}, old | {"id": "deleted.png"}]
    pipeline.folder.records_path.write_text("".join(json.dumps(one) + "\n" for one in records))
    annotate(photos).run(toolkit)
    now = {one["id"]: one for one in pipeline.folder.records()}
    assert sorted(now) == ["deleted.png", "half.png", "refused.png", "scene.png"]
    assert now["scene.png"]["output"] == old["output"] and now["refused.png"]["status"] == "bad_input"
    assert now["half.png"]["output"]["objects"][0]["box_3d"]["extent"][0] == pytest.approx(1.2, abs=0.1)


def test_the_terminal_keeps_each_size_on_one_line(toolkit, photos, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    write_rgbd(photos, "a_photo_with_a_name_as_long_as_those_in_data_sets")
    annotate(photos).run(toolkit)
    extent = annotations(photos)["scene.png"]["objects"][0]["box_3d"]["extent"]
    assert capsys.readouterr().out.count("×".join(f"{side:.2f}" for side in extent)) == 2


def test_odd_images_work_and_bad_ones_are_recorded_with_their_cause(toolkit, photos):
    exif = Image.Exif()
    exif[0x0112] = 6
    scene().rotate(90, expand=True).save(photos / "turned.JPG", exif=exif, quality=100, subsampling=0)
    scene().convert("CMYK").save(photos / "cmyk.jpeg", quality=100)
    scene().convert("P").save(photos / "une photo é.PNG")
    scene().convert("RGBA").save(photos / os.fsdecode(b"not utf-8 \xff.png"))
    scene().convert("L").save(photos / "grey.png")
    Image.fromarray(np.full((9, 9), 40000, np.uint16)).save(photos / "grey16.png")
    (photos / "cut.png").write_bytes((photos / "scene.png").read_bytes()[:150])
    Image.new("1", (9000, 9000)).save(photos / "huge.png")
    Image.new("RGB", (900, 2)).save(photos / "sliver.png")
    Image.new("RGB", (13, 13)).save(photos / "unlucky.png")

    summary = annotate(photos).run(toolkit)
    assert summary["samples"] == {"total": 11, "ok": 7, "bad_input": 3, "fault": 0, "error": 1}
    assert summary["exit_code"] == 1
    found = annotations(photos)
    for name in ("turned.JPG", "cmyk.jpeg", "une photo é.PNG", "not utf-8 \udcff.png"):
        assert found[name]["objects"][0]["box"] == pytest.approx(RED_BOX, abs=0.01)
    assert found["grey.png"]["objects"] == found["grey16.png"]["objects"] == []
    for name, cause in (("cut.png", "damaged"), ("huge.png", "too large"), ("unlucky.png", "unlucky size")):
        assert cause in found[name]["error"]


def test_a_resume_does_only_new_and_changed_images(toolkit, photos):
    def ends():
        annotate(photos).run(toolkit)
        return {record["id"]: record["ended_at"] for record in RunFolder(photos.parent / "out").records()}

    write_rgbd(photos, "recalibrated")
    before = ends()
    os.utime(photos / "scene.png", (0, 0))
    (photos / "recalibrated.camera.json").write_text('{"fx":200,"fy":200,"cx":70,"cy":50,"depth_unit":"mm"}')
    scene().save(photos / "new.png")
    assert {name for name, end in ends().items() if end != before.get(name)} == {
        "new.png",
        "recalibrated.png",
    }
    assert annotations(photos)["recalibrated.png"]["objects"][0]["box_3d"]["extent"][0] < 0.7


@pytest.mark.parametrize(
    ("override", "labels"),
    [("labels=[blue,green]", ["blue"]), ("labels=blue, red", ["red", "blue"]), ("min_score=0.7", ["red"]),
     ("max_objects=1", ["red"])],
)  # fmt: skip
def test_settings_choose_the_objects(toolkit, photos, override, labels):
    annotate(photos, f"pipeline.{override}").run(toolkit)
    assert [found["label"] for found in annotations(photos)["scene.png"]["objects"]] == labels


def test_a_label_that_the_detector_lacks_stops_the_run(toolkit, photos):
    with pytest.raises(ConfigError, match=r"pipeline\.labels.*red, green, blue"):
        annotate(photos, "pipeline.labels=[teal]").run(toolkit)


def test_a_pointing_model_can_stand_in_for_the_detector(toolkit, photos):
    annotate(photos, "pipeline.detector=vlm", "pipeline.labels=[red]").run(toolkit)
    (red,) = annotations(photos)["scene.png"]["objects"]
    assert red["box"] == pytest.approx(RED_BOX, abs=1e-4)
    assert red["score"] is None and red["box_3d"]["distance"] == pytest.approx(2.04, abs=0.02)


def test_merged_shards_give_the_same_files_as_one_run(toolkit, photos):
    for shade in (10, 20):
        scene(shade).save(photos / f"{shade}.png")
    annotate(photos).run(toolkit)
    for index in range(2):
        annotate(photos, f"out={photos.parent / 'split'}", f"shard.index={index}", "shard.count=2").run(
            toolkit
        )
    merge_shards(photos.parent / "split")
    for name in ("annotations.json", "coco.json", "summary.json"):
        assert (photos.parent / "split" / name).read_text() == (photos.parent / "out" / name).read_text()


def test_a_model_that_saves_nothing_fails_the_run_and_is_asked_again(toolkit, photos):
    answers = iter(["I cannot.", '{"count": 2}'])

    def run():
        overrides = ("pipeline.agent.schema={type: object}", "policy.replies=[unused]")
        pipeline = annotate(photos, *overrides, policy="scripted")
        pipeline.agent.provider.replies = [next(answers)]
        summary = pipeline.run(toolkit)
        return summary["exit_code"], annotations(photos)["scene.png"]["data"]

    assert [run(), run()] == [(1, None), (0, {"count": 2})]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (
            "pipeline.lables=[cup]",
            r"pipeline: .*'lables'.*Did you mean 'labels'.*min_score",
        ),
        ("data.camera.f=1", r"data\.camera: .*'f'.*Valid: fx"),
        ("pipeline.min_score=70", r"pipeline\.min_score=70: it should be less than or equal to 1"),
        ("pipeline.concurrency=0", r"pipeline\.concurrency=0"),
        ("data.depth_unit=inch", "give m, cm, mm"),
        ("data.path=null", "data.path=FOLDER"),
        ("data.path=nowhere", "nowhere does not exist"),
    ],
)
def test_wrong_settings_are_refused_before_anything_loads(photos, override, message):
    with pytest.raises(ConfigError, match=message):
        annotate(photos, override)


def test_unfit_tools_and_data_are_refused_before_anything_loads(photos):
    with pytest.raises(ConfigError, match=r"needs sam2 .* has calculator"):
        annotate(photos, tools={"calculator": {}})
    with pytest.raises(ConfigError, match=r"Give pipeline\.labels"):
        annotate(photos, tools={"roborefer": {}, "sam2": {}})
    (photos / "empty").mkdir()
    with pytest.raises(ConfigError, match="holds no images"):
        annotate(photos / "empty")
    write_rgbd(photos, "second")
    (photos / "camera.json").write_text("{")
    with pytest.raises(InputError, match=r"camera\.json"):
        annotate(photos)
