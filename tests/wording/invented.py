"""Two wordings that nobody trained on, and conversations in them whose facts are known."""

import json
import random

import numpy as np

TOOLS_PROMPT = "# Toolbox\n\nSee <tools></tools>:\n<tools>\n{tools}\n</tools>\nCall with {care}."
SYSTEM = "You measure rooms.\n\n# Rules\nBe brief."
POINTS = {"type": "string", "description": "Where to poke."}
INDEX = {"type": "integer", "description": "Which snapshot."}


def schema(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "type": "function",
        "function": {"name": name, "description": f"Does {name}.", "parameters": parameters},
    }


NUMBER, TEXT = {"type": "number", "description": "A figure."}, {"type": "string", "description": "A word."}
SCHEMAS = [
    schema("vision_ops.index_at", data=TEXT, u=NUMBER, v=NUMBER),
    schema("sam2.segment_from_points", points=POINTS, image_index=INDEX),
    schema("depth_estimator.estimate_depth", image_index=INDEX),
    schema("calculator.add", a=NUMBER, b=NUMBER),
]

#: The templates that the learner must arrive at. The second gives the facts in another order.
FIRST = {
    "vlm.detect_all": {
        "ok": "Spotted {count} <{obj_name}> at {points:(.3r)}; see ${variable}",
        "no_result": "Nothing like {obj_name} here {{sorry}}.",
    },
    "sam2.segment_from_point": {"ok": "Cut at {x:.2f}/{y:.2f}, score {iou:.3f} (array, {height}x{width})"},
    "depth_estimator.estimate_depth": {
        "ok": "A {width}x{height} map, focal {focal_length_px:.1f}px, {min:.2f}m..{max:.2f}m, "
        "about {mean:.2f}m (array, {height}x{width})"
    },
    "depth_estimator.estimate_depth_with_pointcloud": {
        "ok": "{point_count:,} 3D points ({point_count}x3) of {width}x{height}: "
        "{min:.2f} {max:.2f} {mean:.2f}"
    },
    "vision_ops.index_at": {"ok": "At {u:.3f}, {v:.3f}: {value}"},
    "bounding_box.compute_bbox": {
        "ok": "{kept_points} of {total_points}.\nSpace {obb_corners_3d:[.3r]}\nFlat {obb_corners_2d:[.3r]}\n"
        "Pairs [(0, 1), (1, 2)]\nSides {extent:[.3r]} hold {volume:.3f}"
    },
    "grasp_generator.compute_grasp": {
        "ok": "Grip {confidence:.3f} on {kept}/{total} points, {candidates} → {survivors}: {points:(.3f)}",
        "no_result": "Error: Stuck: every grasp bumps into something.",
        "no_result.approach": "Error: Stuck: all {candidates} grasps come from a bad direction.",
    },
    "robot.execute_grasp": {"ok.succeeded": "Got it, in {execution_time_s:.1f} s."},
    "calculator.add": {"ok": "{a} and {b} make {value}"},
}
SECOND = {
    "vlm.detect_one": {"ok": "{unrounded_points:[]} is the {obj_name}"},
    "sam2.segment_from_point": {
        "ok": "{width}x{height} picture; {pixel_count} pixels; IoU={iou:.2f}; y={y} x={x}"
    },
    "depth_estimator.estimate_depth": {
        "ok": "{mean:.1f} {max:.1f} {min:.1f}; height {height}, width {width}; {focal_length_px:.2f} px"
    },
    "bounding_box.compute_bbox": {
        "ok": "Volume {volume:.4f}, centre {centre:[.2f]}, size {extent:[.2f]}; "
        "{total_points} -> {kept_points}"
    },
    "grasp_generator.compute_grasp": {
        "ok": "{points:[.2f]}; {survivors} left of {candidates} candidates; {total} points, {kept} used"
    },
}


def facts(function, key, rng):
    """A call's arguments, and the facts of its result."""
    width, height = rng.choice([(640, 480), (1280, 720), (504, 336), (480, 640)])
    name = rng.choice(["cup", "red box 2", "the 3 cats", "a (small) jar"])
    low = rng.uniform(0.4, 2)

    def array(*shape):
        return np.reshape([rng.uniform(0.05, 0.95) for _ in range(int(np.prod(shape)))], shape)

    arguments = {"obj_name": name} if "detect" in function else {}
    for group in ("xy", "uv", "ab"):
        arguments |= {letter: round(rng.random(), 3) for letter in group}
    points = array(5 if "grasp" in function else rng.randint(1, 3), 2)
    kept, survivors = rng.randint(500, 9000), rng.randint(1, 60)
    found = {
        "width": width,
        "height": height,
        "point_count": width * height - rng.randint(0, 99),
        "count": len(points),
        "points": points.round(3).tolist(),
        "unrounded_points": points.tolist(),
        "min": low,
        "mean": low + rng.uniform(0.5, 3),
        "max": low + rng.uniform(4, 900),
        "focal_length_px": rng.uniform(300, 1500),
        "iou": rng.random(),
        "pixel_count": kept,
        "kept_points": kept,
        "total_points": width * height,
        "kept": kept,
        "total": width * height,
        "obb_corners_3d": (array(8, 3) - 0.5).round(3).tolist(),
        "obb_corners_2d": array(8, 2).round(3).tolist(),
        "extent": array(3).round(3).tolist(),
        "centre": array(3).round(3).tolist(),
        "volume": rng.random(),
        "confidence": rng.random(),
        "candidates": 100,
        "survivors": survivors,
        "execution_time_s": 2.5,
        "value": rng.uniform(1, 9),
        "variable": f"{name.replace(' ', '_')}_detections",
    }
    return arguments, found


def exchanges(wording, seed, each=50):
    """(function, arguments, reply) for every template."""
    from toolshed.sdk.templates import fill

    rng = random.Random(seed)
    for function, templates in wording.items():
        for key, template in templates.items():
            for _ in range(each):
                arguments, found = facts(function, key, rng)
                yield function, arguments, fill(template, arguments | found)


def system_message():
    block = TOOLS_PROMPT.replace("{tools}", "\n".join(map(json.dumps, SCHEMAS)))
    return f"{SYSTEM}\n\n{block}"


def sharegpt(function, arguments, reply):
    call = json.dumps({"name": function, "arguments": arguments})
    turns = ["<image>Go.", f"<think>So.</think>\n<tool_call>\n{call}\n</tool_call>"]
    turns += [f"<tool_response>\n{reply}\n</tool_response>", "<answer>A</answer>"]
    conversation = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    return {"system": system_message(), "conversations": conversation, "images": ["images/absent.png"]}
