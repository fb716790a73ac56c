import errno
import fcntl
import io
import json
import os
import socket
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.pipeline.fakes import squares
from toolshed.errors import ConfigError, InputError
from toolshed.records import Blobs, RunFolder, RunWriter, lock, redact, redact_text


def writer(path):
    return RunWriter(RunFolder(path), {}, {})


def ids(path):
    return [record["id"] for record in RunFolder(path).records()]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 130))
def test_a_file_cut_at_any_byte_resumes_with_each_sample_once(tmp_path_factory, cut):
    path = tmp_path_factory.mktemp("run")
    records = [{"id": name, "status": "ok", "text": "é\n\u2028"} for name in "abc"]
    for _ in range(2):
        with writer(path) as run:
            for record in records:
                if record["id"] not in run.done:
                    run.append(record)
        assert list(RunFolder(path).records()) == records
        (path / "records.jsonl").write_bytes((path / "records.jsonl").read_bytes()[:cut])
        assert ids(path) == list("abc")[: len(ids(path))]


def test_a_damaged_line_is_named_and_then_mended(tmp_path):
    squares(tmp_path).run(None)
    lines = (tmp_path / "records.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "records.jsonl").write_bytes(b"".join([lines[0], b"\0" * 40 + b"\n", *lines[2:], lines[0]]))
    with pytest.raises(InputError, match=r"Line 2 .* is damaged"):
        ids(tmp_path)
    assert squares(tmp_path).run(None)["headline"] == {"samples": 5, "failed": 0, "sum": 30}


def test_values_become_strict_json_and_each_image_is_stored_once(tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (9, 7, 3), dtype=np.uint8))
    output = {"nan": np.float32("nan"), "row": np.arange(2), "cloud": np.zeros((5000, 3)), "name": "\udcff"}
    with writer(tmp_path) as run:
        run.append({"id": "a", "status": "ok", "images": [image, image.copy()], "output": output})
        with pytest.raises(ValueError, match="already recorded"):
            run.append({"id": "a", "status": "ok"})
    (record,) = RunFolder(tmp_path).records()
    assert record["output"] == {
        "nan": None,
        "row": [0, 1],
        "cloud": "<float64 array, 5000x3>",
        "name": "\udcff",
    }
    assert len(list((tmp_path / "blobs").iterdir())) == 1
    assert Blobs(tmp_path).open(record["images"][1]).tobytes() == image.tobytes()


def test_a_jpeg_is_kept_as_it_came_and_blobs_stay_in_their_folder(tmp_path):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), "teal").save(file, "JPEG")
    blobs, image = Blobs(tmp_path), Image.open(file)
    ref = blobs.put(image, file.getvalue())
    assert blobs.put(image) == ref and blobs.path(ref).read_bytes() == file.getvalue()
    with pytest.raises(InputError, match="not the name of a blob"):
        blobs.open({"blob": "blobs/../run.json"})


def test_other_folders_and_formats_are_left_alone(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(ConfigError, match=r"config\.yaml would be overwritten"):
        squares(tmp_path).check()
    with pytest.raises(ConfigError, match="is a file"):
        squares(tmp_path / "config.yaml").check()
    (tmp_path / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="format_version 2"):
        squares(tmp_path).run(None)
    assert (tmp_path / "config.yaml").read_text() == "mine"


def test_secrets_are_redacted_and_their_lookalikes_are_not(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "fake-0123456789")
    harmless = {"max_tokens": 5, "api_key_env": "OPENAI_API_KEY", "eos_token": "</s>", "token": None}
    config = {"api_key": "k", "env": {"HF_TOKEN": "t"}, "url": "https://me:pw@host/v1?api-key=k&v=1"}
    config["setup"] = ["export AWS_SECRET_ACCESS_KEY='a b'", "echo fake-0123456789"]
    assert redact(config | harmless) == harmless | {
        "api_key": "<redacted>",
        "env": {"HF_TOKEN": "<redacted>"},
        "url": "https://<redacted>@host/v1?api-key=<redacted>&v=1",
        "setup": ["export AWS_SECRET_ACCESS_KEY=<redacted>", "echo <redacted>"],
    }
    assert (
        redact_text("policy.api_key=k policy.max_tokens=5") == "policy.api_key=<redacted> policy.max_tokens=5"
    )


class TestLock:
    @pytest.fixture(params=["flock", "no flock"])
    def file_system(self, request, monkeypatch):
        def unsupported(*arguments):
            raise OSError(errno.ENOSYS, "Function not implemented")

        if request.param == "no flock":
            monkeypatch.setattr(fcntl, "flock", unsupported)

    @pytest.fixture
    def locks_per_host(self, monkeypatch):
        monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
        monkeypatch.setattr(lock, "HEARTBEAT_S", 0.02)
        return lambda host: monkeypatch.setattr(socket, "gethostname", lambda: host)

    def test_a_second_writer_is_refused_until_the_first_is_done(self, tmp_path, file_system):
        with writer(tmp_path), pytest.raises(ConfigError, match=f"Process {os.getpid()} on .* is writing"):
            writer(tmp_path)
        with writer(tmp_path) as run:
            run.append({"id": "a", "status": "ok"})
        assert ids(tmp_path) == ["a"]

    @pytest.mark.parametrize("host", [socket.gethostname(), "a-node-that-crashed"], ids=["here", "elsewhere"])
    def test_a_dead_writer_is_taken_over(self, tmp_path, file_system, monkeypatch, host):
        monkeypatch.setattr(lock, "LEASE_S", 0.05)
        monkeypatch.setattr(lock, "HEARTBEAT_S", 0.02)
        (tmp_path / ".lock").write_text(json.dumps({"host": host, "pid": os.getpid(), "born": 0}))
        assert squares(tmp_path).run(None)["complete"]

    def test_a_live_writer_on_another_host_is_seen_by_its_heartbeat(self, tmp_path, locks_per_host):
        locks_per_host("node1")
        with writer(tmp_path):
            locks_per_host("node2")
            with pytest.raises(ConfigError, match="on node1"):
                writer(tmp_path)

    def test_a_requeued_job_takes_over_and_its_earlier_self_stops(
        self, tmp_path, locks_per_host, monkeypatch
    ):
        monkeypatch.setenv("SLURM_JOB_ID", "7")
        locks_per_host("node1")
        with writer(tmp_path) as earlier:
            locks_per_host("node2")
            monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
            with writer(tmp_path):
                earlier._lock._heartbeat.join(30)
                with pytest.raises(ConfigError, match=r"node2 \(Slurm job 7\)"):
                    earlier.append({"id": "a", "status": "ok"})

    def test_a_requeued_job_waits_for_its_earlier_self_to_die(self, tmp_path, monkeypatch):
        monkeypatch.setenv("SLURM_JOB_ID", "7")
        earlier = writer(tmp_path)
        monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
        threading.Timer(0.2, earlier.__exit__).start()
        assert squares(tmp_path).run(None)["complete"]

    def test_a_requeued_job_waits_while_its_earlier_self_is_letting_go(self, tmp_path, monkeypatch):
        monkeypatch.setenv("SLURM_JOB_ID", "7")
        earlier = lock.FolderLock(tmp_path)
        monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
        steps = [lambda: os.truncate(tmp_path / ".lock", 0), earlier.release]
        with monkeypatch.context() as patch:
            patch.setattr(lock, "time", SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: steps.pop(0)()))
            lock.FolderLock(tmp_path).release()
        assert not steps
