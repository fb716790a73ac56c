"""The persistent code executor, with its real sandbox, in this process."""

import asyncio
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.runtime.fake_tools import wait_until
from tests.sessions.fakes import FakeRuler, FakeWalk
from toolshed import Episode
from toolshed.errors import ConfigError, ToolFault
from toolshed.sandbox.launcher import Sandbox
from toolshed.tools.code_executor_tool import CodeExecutorTool


@pytest.fixture(scope="module")
def tool():
    return CodeExecutorTool(persistent=True, timeout=60, max_tasks=4)


@pytest.fixture
def open_episode(tool):
    episodes = []

    def open_one(**options):
        options.setdefault("context", {"start": 10})
        tools = [tool, FakeWalk(), FakeRuler()]
        episodes.append(Episode(None, [Image.new("RGB", (40, 30), "red")], local_tools=tools, **options))
        return episodes[-1]

    yield open_one
    for episode in episodes:
        episode.close()
    wait_until(lambda: not kernel_processes(tool))


def kernel_processes(tool):
    """All below bubblewrap and the fork server."""
    (forkserver,) = psutil.Process(tool._sandboxes._forkserver._owned[0].pid).children()
    return forkserver.children(recursive=True)


def run(episode, code):
    return episode.call("code_executor.exec", {"code": code})


def test_variables_and_functions_last_and_the_reply_says_what_changed(open_episode):
    episode = open_episode()
    first = run(
        episode, "import os\ndef twice(v): return 2 * v\nm = np.zeros((3, 4), bool)\nn = 1\nresult = 7"
    )
    assert "Variables: twice = function; m = bool array 3x4; n = 1; result = 7\n" in first.text
    assert run(episode, "m[0, 0] = True\ndel n").text == "Variables: m = bool array 3x4\nDeleted: n"
    assert run(episode, "print(m.sum())").text == "stdout:\n1"
    assert episode.call("code_executor.eval", {"expression": "twice(result)"}).value[0] == 14
    failed = run(episode, "k = {'a': [1.5, None]}\n1 / 0")
    assert failed.outcome == "tool_error" and failed.text.endswith("Variables: k = {'a': [1.5, None]}")


def test_a_stored_variable_is_copied_in_once_for_each_of_its_values(open_episode):
    episode = open_episode(variables={"size": 1})
    run(episode, "size += 10\ndef read(): return size, width_px\nresult = lambda: 5")
    episode.call("ruler.width", {"image_index": 0})
    assert run(episode, "read(), result()").value[0] == ((11, 40), 5)
    episode.store("size", 2)
    assert run(episode, "read()").value[0] == (2, 40)


def test_code_shows_images_arrays_and_plots(open_episode):
    episode = open_episode()
    result = run(
        episode,
        "import matplotlib.pyplot as plt\n"
        "show(images[0].crop((0, 0, 5, 5)), np.array([[1.0, 3.0, np.nan]]))\n"
        "plt.figure(figsize=(2, 1)); plt.plot([1, 2]); plt.show()\n"
        "plt.figure(figsize=(1, 1)); _ = plt.plot([2, 1])",
    )
    assert [image.size for image in result.image] == [(5, 5), (3, 1), (200, 100), (100, 100)]
    assert np.asarray(result.image[1])[0, :, 0].tolist() == [0, 255, 0]
    assert result.text == "The code ran.\nReturned as image_index 1, 2, 3, 4."
    later = run(episode, "[image.width for image in images]")
    assert later.value[0] == [40, 5, 3, 200, 100] and not later.image
    assert "at most 8 images" in run(episode, "show(*[images[0]] * 9)").text
    assert "show takes a PIL image" in run(episode, "show('cat')").text


@pytest.mark.parametrize(
    ("code", "answer"),
    [
        ("final_answer('B')\nprint('not reached')", "B"),
        ("final_answer([(np.float32(0.5), np.float64(0.25))])", "[(0.5, 0.25)]"),
        ("try:\n    final_answer('<answer>2 m</answer>')\nexcept Exception:\n    print('caught')", "2 m"),
    ],
)
def test_a_final_answer_ends_the_cell(open_episode, code, answer):
    assert run(open_episode(), code).text == f"<answer>{answer}</answer>"


def test_code_calls_the_episodes_own_sessions_in_the_order_of_the_calls(open_episode):
    async def turn(episode):
        code = {"code": "[toolkit.walk.step(), toolkit.walk.step(by=2)]"}
        calls = [("walk.step", {}), ("code_executor.exec", code), ("walk.step", {})]
        return [result.value for result in await asyncio.gather(*(episode.acall(*call) for call in calls))]

    episode = open_episode()
    assert asyncio.run(turn(episode)) == [11, ([12, 14], "", ""), 15]
    assert (
        episode.close_sessions() == episode.close_sessions() == {"code_executor": None, "walk": {"end": 15}}
    )
    assert not episode.had_side_effects


def test_calls_from_code_are_checked_as_the_models_own(open_episode):
    episode = open_episode(allowed=["code_executor.exec", "ruler.width", "ruler.find", "ruler.draw_line"])
    both = "toolkit.ruler.width(image_index=np.int64(0)), toolkit.ruler.width(images[0].resize((7, 7)))"
    assert run(episode, both).value[0] == ({"width": 40, "width_px": 40}, {"width": 7, "width_px": 7})
    assert "width_px" not in episode.variables
    assert "Unknown tool 'walk'" in run(episode, "toolkit.walk.step()").text
    assert "There is no image 4" in run(episode, "toolkit.ruler.width(image_index=4)").text
    assert "cannot call code_executor" in run(episode, "toolkit.code_executor.resume()").text
    assert run(episode, "toolkit.ruler.find()").text == "A tool found nothing: There is no cat."
    assert not episode.had_side_effects
    run(episode, "toolkit.ruler.draw_line()")
    assert episode.had_side_effects


def test_a_fault_inside_a_cell_is_never_an_answer(open_episode):
    code = "x = 1\ntry:\n    toolkit.ruler.break_down()\nexcept BaseException:\n    pass"
    episode, chat = open_episode(), open_episode(restart_sessions=True)
    for attempt in (lambda: run(episode, code), lambda: run(episode, "x"), episode.close_sessions):
        with pytest.raises(ToolFault, match="the ruler broke"):
            attempt()
    with pytest.raises(ToolFault):
        run(chat, code)
    after = run(chat, "x")
    assert after.value[0] == 1 and "was cut short" in after.text


def test_a_kernel_that_is_killed_from_outside_is_a_fault_and_never_a_fresh_start(open_episode, tool):
    episode, chat = open_episode(), open_episode(restart_sessions=True)
    run(episode, "x = 1"), run(chat, "x = 1")
    for first in [process for process in kernel_processes(tool) if process.children()]:
        os.kill(first.pid, signal.SIGKILL)  # a kernel ends with its first process
    wait_until(lambda: not kernel_processes(tool))
    for each in (episode, episode, chat):
        with pytest.raises(ToolFault):
            run(each, "x")
    after = run(chat, "x")
    assert "NameError" in after.text and "started afresh" in after.text


def test_code_that_ends_its_own_process_is_told_that_its_variables_are_gone(open_episode):
    episode = open_episode(variables={"size": 3})
    run(episode, "x = size + len(images)")
    ended = run(episode, "import os; os._exit(3)")
    assert ended.outcome == "tool_error" and "was restarted" in ended.text
    assert run(episode, "size, len(images), 'x' in dir()").value[0] == (3, 1, False)


def test_each_kernel_has_its_own_files_processes_and_limits(open_episode, tmp_path):
    first, second = open_episode(), open_episode()
    threads = (
        "import threading\nstarted = 0\ntry:\n    while True:\n"
        "        threading.Thread(target=time.sleep, args=(600,), daemon=True).start(); started += 1\n"
        "except RuntimeError:\n    pass\nstarted"
    )
    run(first, "open('/tmp/mine', 'w').write('x')")
    assert run(first, threads).value[0] == run(second, threads).value[0] == 3
    assert run(second, "import os; os.listdir('/tmp'), os.getpid(), os.getppid()").value[0] == ([], 2, 1)
    assert run(first, "import os; os.listdir('/tmp'), os.getpid()").value[0] == (["mine"], 2)
    assert (
        run(first, "random.random(), np.random.rand()").value
        != run(second, "random.random(), np.random.rand()").value
    )
    (tmp_path / "private").write_text("x")
    assert "sees none of the user's files" in run(first, f"open({str(tmp_path / 'private')!r})").text
    assert "has no network" in run(first, "import socket; socket.socket()").text
    assert "no child processes" in run(first, "os.fork()").text
    assert "MB of memory" in run(first, "np.ones(2**30)").text


def test_a_kernel_keeps_no_right_of_the_fork_server(open_episode, tool):
    run(open_episode(), "1")
    for process in kernel_processes(tool):
        with open(f"/proc/{process.pid}/status") as file:
            status = dict(line.rstrip("\n").split(":\t", 1) for line in file)
        assert int(status["CapEff"], 16) == int(status["CapPrm"], 16) == 0 and status["NoNewPrivs"] == "1"
        assert process.uids().real != 0 and (status["Seccomp"] == "2" or process.children())


def test_kernels_share_no_namespace_or_open_file_and_stand_still_between_cells(open_episode, tool):
    spin = "import threading\ndef spin():\n    while True: pass\nthreading.Thread(target=spin).start()"
    run(open_episode(), spin), run(open_episode(), spin)
    kernels = [process for process in kernel_processes(tool) if not process.children()]
    assert len(kernels) == 2
    wait_until(lambda: all(kernel.status() == psutil.STATUS_STOPPED for kernel in kernels))
    for name in ("user", "pid", "mnt", "ipc"):
        assert (
            len({os.readlink(f"/proc/{pid}/ns/{name}") for pid in (*(k.pid for k in kernels), "self")}) == 3
        )
    assert os.readlink(f"/proc/{kernels[0].pid}/ns/net") != os.readlink("/proc/self/ns/net")
    first, second = ({os.readlink(fd) for fd in Path(f"/proc/{k.pid}/fd").iterdir()} for k in kernels)
    assert first & second == {"/dev/null"}


def test_preload_needs_persistent():
    with pytest.raises(ConfigError, match="preload"):
        CodeExecutorTool(preload=["scipy"])


@pytest.mark.slow
def test_a_module_that_cannot_be_preloaded_is_named():
    with pytest.raises(ConfigError, match="No module named 'no_such_module'"):
        CodeExecutorTool(persistent=True, preload=["no_such_module"])


@pytest.mark.slow
def test_where_forking_is_forbidden_each_kernel_gets_a_whole_sandbox(monkeypatch, caplog):
    def refuse(self):
        raise ToolFault("unshare: Operation not permitted")

    monkeypatch.setattr(Sandbox, "fork", refuse)
    with Episode(None, local_tools=[CodeExecutorTool(persistent=True, timeout=60)]) as episode:
        run(episode, "import os, socket; pid = os.getpid()")
        assert run(episode, "pid").value[0] == 2 and "has no network" in run(episode, "socket.socket()").text
        episode.close_sessions()
    assert "a whole sandbox" in caplog.text and "Operation not permitted" in caplog.text
