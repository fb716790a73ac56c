import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import huggingface_hub
import psutil
import pytest

from tests.evaluation.tables import evaluate, letters
from tests.slurm.bed import ON_SLURM
from tests.slurm.conftest import bed, slurm_state  # noqa: F401 - fixtures
from toolshed.errors import ConfigError, StartError
from toolshed.model_server import ModelServer

# Stands in for an engine's Python. Like the real engines it has a worker, here in a session of its own.
FAKE_ENGINE = """\
import http.server, json, os, subprocess, sys, time
worker = subprocess.Popen(["sleep", "600"], start_new_session=True)
facts = {"pids": [os.getpid(), worker.pid], "argv": sys.argv[1:], "cards": os.getenv("CUDA_VISIBLE_DEVICES")}
with open(sys.argv[0] + ".json", "w") as file:
    json.dump(facts, file)
if "--crash" in sys.argv:
    sys.exit("CUDA out of memory")
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(503 if "--stall" in sys.argv else 200)
        self.end_headers()
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if "--die-when-asked" in sys.argv:
            print("CUDA out of memory", flush=True)
            os._exit(1)
        reply = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "A"}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [reply]}).encode())
http.server.HTTPServer(("127.0.0.1", int(sys.argv[-1])), Handler).serve_forever()
"""


@pytest.fixture
def python(tmp_path):
    path = tmp_path / "python"
    path.write_text(f"#!{sys.executable}\n{FAKE_ENGINE}")
    path.chmod(0o755)
    return str(path)


def facts(python):
    with open(f"{python}.json") as file:
        return json.load(file)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_all_end(python):
    deadline = time.monotonic() + 60
    while any(map(alive, facts(python)["pids"])):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(("engine", "flag"), [("sglang", "--tp-size"), ("vllm", "--tensor-parallel-size")])
def test_a_server_gets_its_cards_and_ends_with_its_workers(python, tmp_path, engine, flag):
    with ModelServer("org/model", engine, ["6", "7"], python, log=tmp_path / "log") as server:
        assert urllib.request.urlopen(server.url).status == 200
        assert facts(python)["cards"] == "6,7" and f"org/model {flag} 2" in " ".join(facts(python)["argv"])
    assert not any(map(alive, facts(python)["pids"]))


@pytest.mark.parametrize(
    ("flag", "seconds", "message"),
    [("--crash", 60, "(?s)status 1.*out of memory"), ("--stall", 2, "within 2 s")],
)
def test_a_server_that_never_answers_is_explained_and_ended(python, tmp_path, flag, seconds, message):
    with pytest.raises(StartError, match=message):
        ModelServer(
            "org/model", python=python, args=[flag], start_timeout=seconds, log=tmp_path / "log"
        ).start()
    assert not os.path.exists(f"{python}.json") or not any(map(alive, facts(python)["pids"]))


def test_workers_end_when_the_server_crashes(python, tmp_path):
    with ModelServer("org/model", python=python, log=tmp_path / "log"):
        os.kill(facts(python)["pids"][0], signal.SIGKILL)
        assert_all_end(python)


def test_everything_ends_when_the_owner_is_killed(python, tmp_path):
    code = (
        "import os; from toolshed.model_server import ModelServer; "
        f"ModelServer('org/model', python={python!r}, log={str(tmp_path / 'log')!r}).start(); "
        "os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert_all_end(python)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "/no/such/checkpoint"}, "does not exist"),
        ({"model": "org/model", "engine": "sglong"}, "sglang"),
        ({"model": "org/model", "python": "/no/python"}, "not a program"),
    ],
)
def test_what_is_missing_is_named_before_anything_starts(options, message):
    with pytest.raises(ConfigError, match=message):
        ModelServer(**options).check()


def test_a_server_that_dies_mid_run_is_a_fault_with_its_log(python, tmp_path):
    served = ["policy=served", "policy.model=org/model", f"policy.python={python}", "policy.gpus=0"]
    dying = ["policy.args=['--die-when-asked']", "policy.max_retries=0", "pipeline.retries=3"]
    data = f"data.path={letters(tmp_path / 'q.jsonl', 1)}"
    status, run = evaluate(tmp_path / "run", *served, *dying, data, script=None)
    (record,) = run.records()
    assert status == 1 and record["status"] == "fault" and "CUDA out of memory" in record["error"]


@pytest.mark.slow
def test_a_slurm_job_serves_the_checkpoint_on_its_own_gpus(bed, python):  # noqa: F811
    letters(bed.folder / "q.jsonl", 4)
    served = ["policy=served", "policy.model=org/model", f"policy.python={python}", "policy.gpus=2"]
    bed.toolshed("eval", *served, "data.path=q.jsonl", *ON_SLURM, "out=run").finish()
    assert json.loads((bed.folder / "run/summary.json").read_text())["headline"]["score"] == 100
    assert facts(python)["cards"] == "0,1"
    bed.assert_clean()


@pytest.fixture
def checkpoint(tmp_path):
    """SmolVLM, set to see an image as one tile and not as thirteen."""
    patterns = ["*.json", "*.txt", "*.safetensors"]
    source = Path(
        huggingface_hub.snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=patterns)
    )
    (folder := tmp_path / "checkpoint").mkdir()
    for file in source.iterdir():
        if file.name == "preprocessor_config.json":
            (folder / file.name).write_text(
                json.dumps(json.loads(file.read_text()) | {"do_image_splitting": False})
            )
        else:
            (folder / file.name).symlink_to(file)
    return folder


@pytest.mark.slow
def test_a_real_model_completes_a_run_behind_transformers_serve(checkpoint, tmp_path):
    before = set(psutil.Process().children(recursive=True))
    status, run = evaluate(
        tmp_path / "run",
        "policy=served",
        f"policy.model={checkpoint}",
        "policy.engine=transformers",
        "policy.gpus=0",
        "policy.args=['--dtype',float32]",
        "policy.max_tokens=12",
        "pipeline.system_prompt=''",
        "pipeline.concurrency=1",
        "data.scenes=1",
        "data.limit=2",
        script=None,
    )
    assert status == 0
    turns = [turn for record in run.records() for turn in record["turns"]]
    assert len(turns) == 2 and all(turn["text"] and turn["usage"]["input_tokens"] > 64 for turn in turns)
    assert set(psutil.Process().children(recursive=True)) <= before
    assert json.loads(run.info()["request"]["extra_body"]["generation_config"])["repetition_penalty"] == 1
    assert run.info()["identity"]["model.weights"]
