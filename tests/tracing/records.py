"""Records to trace."""

from PIL import Image

T = 1_800_000_000.0


def call(name, start, outcome="ok", **fields):
    serving = {"queue_s": 0.25, "run_s": 0.5, "source": "computed", "attempts": 1, "worker": "w", "node": "n"}
    entry = {"name": name, "arguments": {}, "outcome": outcome, "text": f"{name} says {outcome}"}
    times = {"started_at": T + start, "ended_at": T + start + 0.75}
    return entry | {"variables": [], "images": []} | times | serving | fields


def turn(text, start):
    usage = {"input_tokens": 100, "output_tokens": 10}
    return {"text": text, "started_at": T + start, "ended_at": T + start + 1, "model": "vlm", "usage": usage}


def episode(name, reward=1.0):
    """Two turns. The first makes a call that returns an image, a cached call and a bad one."""
    return {
        "id": name,
        "started_at": T,
        "ended_at": T + 5,
        "input": {"question": f"Is {name} nearer?", "truth": "yes"},
        "output": {"response": "yes"},
        "images": [Image.new("RGB", (64, 48), "red"), Image.new("RGB", (32, 24), "blue")],
        "messages": [{"role": "user", "text": "Is it nearer?", "images": [0]}],
        "turns": [turn("Let me look.", 0), turn("yes", 4)],
        "calls": [
            call("sam2.segment", 1, turn=0, arguments={"image_index": 0}, images=[1], variables=["mask"]),
            call("depth.estimate", 2, turn=0, source="cache", run_s=0.0),
            call("no such/tool \ud800", 3, "bad_call", turn=0, arguments="{not json"),
        ],
        "usage": {"input_tokens": 200, "output_tokens": 20},
        "stop_reason": "answered",
        "scores": {"reward": reward, "readable": True},
    }


def failed_chain(name):
    """A fixed chain, with no model, that ended in a fault."""
    calls = [call("detector.detect", 0, "fault")]
    return {"id": name, "status": "fault", "error": "a worker died", "calls": calls}
