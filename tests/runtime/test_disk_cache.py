"""The cache's disk layer."""

import os
from concurrent.futures import ThreadPoolExecutor

from tests.runtime.fake_tools import fake, lines, wait_until
from toolshed.runtime.config import parse_tool_configs
from toolshed.runtime.deployment import tool_source
from toolshed.runtime.pool import worker
from toolshed.runtime.pool.disk_cache import DiskCache
from toolshed.runtime.request import Request

KEY = "ab" * 16


def test_a_damaged_entry_is_a_miss(tmp_path):
    cache = DiskCache(tmp_path, 1e6)
    cache.put(KEY, "ok", b"body", [b"buffer"])
    assert cache.get(KEY) == ("ok", b"body", [b"buffer"])
    path = tmp_path / "ab" / KEY
    whole = path.read_bytes()
    for damaged in (whole[:-1], whole[:-1] + b"x", whole[:5], b"", b"7\n", whole.replace(b'"ok"', b'"no"')):
        path.write_bytes(damaged)
        assert cache.get(KEY) is None


def test_readers_beside_writers_see_whole_entries(tmp_path):
    def work(number):
        cache = DiskCache(tmp_path, 1e9)
        cache.put(KEY, "ok", bytes([number]), [bytes([number]) * 200_000])
        _, body, (buffer,) = cache.get(KEY)
        return buffer == body * 200_000

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(64)))


def test_the_entries_read_longest_ago_are_pruned_and_no_other_file(tmp_path):
    keys = [f"{n:032x}" for n in range(12)]
    roomy, cache = DiskCache(tmp_path, 1e9), DiskCache(tmp_path, 50_000)
    for age, key in enumerate(keys[:-1]):
        roomy.put(key, "ok", b"x" * 10_000, [])
        os.utime(tmp_path / "00" / key, (age, age))
    (tmp_path / "00" / "notes.txt").touch()
    assert cache.get(keys[0])
    cache.put(keys[-1], "ok", b"x" * 10_000, [])
    wait_until(lambda: len(list(tmp_path.glob("00/0*"))) <= 4)
    assert [key for key in keys if cache.get(key)] == [keys[0], *keys[-3:]]
    assert (tmp_path / "00" / "notes.txt").exists()


def test_entries_of_an_earlier_protocol_are_ignored(tmp_path, monkeypatch):
    """Their pickles name modules that have moved since."""
    source = tool_source("fake", parse_tool_configs({"fake": fake()})["fake"], tmp_path)

    def is_from_disk():
        one = worker.Worker()
        call = Request(one.load(source).spec.methods["double"], {"x": 4}, 0).to_call(0, None)
        return one.run([call]).answers[0].from_disk

    with monkeypatch.context() as earlier:
        earlier.setattr(worker, "PROTOCOL", 1)
        assert [is_from_disk(), is_from_disk()] == [False, True]
    assert [is_from_disk(), is_from_disk()] == [False, True]


def test_toolkits_share_results_only_when_their_settings_agree(start_tools_once, tmp_path):
    log = str(tmp_path / "log")
    first, same, other = (
        start_tools_once({"fake": fake(args=args)}, cache_dir=tmp_path / "cache")
        for args in ({}, {}, {"offset": 1})
    )
    first.fake.cloud(4, log=log)
    again = same.fake.cloud(4, log=log)
    assert (again.info.source, again.value["cloud"].sum(), lines(log)) == ("disk", 400_000, ["4"])
    assert [toolkit.fake.double(1).value for toolkit in (first, other)] == [2, 3]


def test_a_tool_keeps_its_folder_within_cache_dir_gb(start_tools_once, tmp_path):
    toolkit = start_tools_once({"fake": fake(cache_dir=str(tmp_path), cache_dir_gb=0.002)})
    for seed in range(6):
        toolkit.fake.cloud(seed)  # 0.8 MB each
    wait_until(lambda: len(list(tmp_path.glob("fake/*/*"))) == 2)
