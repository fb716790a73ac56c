"""`CodeExecutor` and the tool, without a toolkit."""

import gc
import os
import threading

import numpy as np
import psutil
import pytest
from PIL import Image

from tests.runtime.fake_tools import wait_until
from toolshed import CodeExecutor, Episode
from toolshed.errors import BadCall, ConfigError, StartError, ToolFault
from toolshed.sdk.invoke import invoke
from toolshed.tools.code_executor_tool import CodeExecutorTool


@pytest.fixture(scope="module")
def shared():
    with CodeExecutor(auto_connect=False, timeout=60, max_output=2000) as executor:
        yield executor


@pytest.fixture
def executor(shared):
    shared.reset_context()
    return shared


@pytest.fixture(scope="module")
def tool():
    return CodeExecutorTool(timeout=60)


@pytest.fixture(scope="module", params=["single calls", pytest.param("persistent", marks=pytest.mark.slow)])
def either_tool(request, tool):
    return CodeExecutorTool(timeout=60, persistent=True) if request.param == "persistent" else tool


def run_in_new_episode(tool, code):
    with Episode(None, local_tools=[tool]) as episode:
        return episode.call("code_executor.exec", {"code": code})


def run(tool, code, **arguments):
    return invoke(tool, "exec", {"code": code, **arguments})


def processes(owner):
    """bubblewrap, the server and the interpreter."""
    first = psutil.Process(owner._kernel._sandbox._owned[0].pid)
    return [first, *first.children(recursive=True)]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("2 + 3", (5, "", "")),
        ("x = 2\nresult = x * 4\nprint('hé')", (8, "hé\n", "")),
        ("result = 1\nlen('abc')", (1, "", "")),
        ("x = 3\nx + 1", (4, "", "")),
        ("    x = 3\n    result = x", (3, "", "")),
        ("x = 3", (None, "", "")),
        ("", (None, "", "")),
        ("result = 7\nexit()", (7, "", "")),
        ("import os, sys; os.write(1, b'raw'); print('e', file=sys.stderr)", (None, "raw", "e\n")),
        (
            "[m.__name__[:2] for m in (np, json, time, math, datetime, random, re)][::6]",
            (["nu", "re"], "", ""),
        ),
        ("n = 2\ndef f(): return [n * i for i in range(2)]\nresult = f()", ([0, 2], "", "")),
        ("range(3)", ("range(0, 3)", "", "")),
        ("import asyncio; asyncio.run(asyncio.sleep(0, 'woke'))", ("woke", "", "")),
        ("from scipy.spatial import KDTree; KDTree([[0, 0], [3, 4]]).query([3, 0])[0]", (3.0, "", "")),
    ],
)
def test_results_and_output(executor, code, expected):
    assert executor.exec(code) == expected


def test_an_error_goes_to_stderr_with_its_line_and_keeps_the_state(executor):
    result, stdout, stderr = executor.exec("kept = 1\nprint('before')\n1 / 0")
    assert (result, stdout) == (None, "before\n")
    assert "line 3" in stderr and stderr.endswith("ZeroDivisionError: division by zero")
    assert "toolshed" not in stderr
    assert "SyntaxError" in executor.exec("def")[2]
    assert "bytes of output" in executor.exec("while True: print('spam')")[2]
    assert "contain themselves" in executor.exec("loop = []; loop.append(loop); loop")[2]
    assert executor.exec("kept")[0] == 1


def test_the_context_can_be_updated_read_and_reset(executor):
    executor.update_context({"depth": np.ones((2, 2)), "path": os.path}, twice=lambda x: 2 * x)
    assert executor.exec("depth *= twice(2); f = lambda: 1; result = path.basename('a/b')") == ("b", "", "")
    context = executor.get_context()
    assert context["depth"].tolist() == [[4, 4], [4, 4]] and context["np"] is np
    assert context["f"].startswith("<function") and context["twice"](1) == 2
    assert "RuntimeError: twice: TypeError" in executor.exec("twice(None)")[2]
    with pytest.raises(BadCall, match="'lock' cannot be given"):
        executor.update_context(lock=threading.Lock())
    executor.reset_context()
    assert "NameError" in executor.exec("depth")[2]


def test_after_a_crash_the_given_context_is_back(executor):
    executor.update_context(given=1)
    assert "restarted" in executor.exec("made = 2; import os; os._exit(0)")[2]
    assert executor.exec("given, 'made' in globals()")[0] == (1, False)


def test_threads_stand_still_between_calls(executor):
    executor.exec(
        "import threading\ndef spin():\n    while True: pass\nthreading.Thread(target=spin).start()"
    )
    wait_until(lambda: processes(executor)[-1].status() == psutil.STATUS_STOPPED)
    assert executor.exec("threading.active_count()")[0] == 2


def test_without_a_connection_the_toolkit_says_so(executor):
    assert "auto_connect is off" in executor.exec("toolkit.calculator.add(1, 2)")[2]


def test_a_kill_from_outside_is_a_fault(executor):
    for victim in (-1, 1):
        executor.update_context(strike=lambda victim=victim: processes(executor)[victim].kill())
        with pytest.raises(ToolFault):
            executor.exec("strike(); time.sleep(30)")
        assert executor.exec("1")[0] == 1
    assert (
        "PermissionError" in executor.exec("import os; os.kill(os.getpid(), 9)")[2]
    )  # so it cannot fake one


def test_a_sandbox_outlives_its_thread_but_not_its_owner():
    executor = CodeExecutor(timeout=60)
    thread = threading.Thread(target=executor.exec, args=("x = 5",))
    thread.start()
    thread.join()
    assert executor.exec("x")[0] == 5
    started = processes(executor)
    del executor
    gc.collect()
    assert len(started) == 3 and not psutil.wait_procs(started, timeout=60)[1]


def test_without_bubblewrap_it_refuses_and_names_the_opt_out(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for attempt in (CodeExecutorTool, lambda: CodeExecutor().exec("1")):
        with pytest.raises(StartError, match=r"bwrap\) is not installed.*sandbox=False"):
            attempt()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(StartError, match=r"No permissions to create new namespace.*sandbox=False"):
        CodeExecutorTool()
    with CodeExecutor(sandbox=False, timeout=60) as executor:
        assert executor.exec(f"open({str(tmp_path / 'bwrap')!r}).read(2)")[0] == "#!"


def test_shared_folders_are_readable_and_no_more(tmp_path):
    (tmp_path / "table.txt").write_text("42")
    tmp_path.chmod(0o755)
    inside = f"/host{tmp_path}" if tmp_path.is_relative_to("/tmp") else tmp_path
    with CodeExecutor(share=[tmp_path], timeout=60) as executor:
        assert executor.exec(f"open('{inside}/table.txt').read()")[0] == "42"
        assert "only to its own /tmp" in executor.exec(f"open('{inside}/new', 'w')")[2]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"timeuot": 1}, "Did you mean 'timeout'"),
        ({"timeout": 0}, "timeout=0: it should be greater than 0"),
        ({"memory_mb": 10}, "greater than or equal to 384"),
        ({"sandbox": "no"}, "true or false"),
        ({"share": ["/no/such/folder"]}, "do not exist"),
    ],
)
def test_bad_settings_are_refused(options, said):
    with pytest.raises(ConfigError, match=said):
        CodeExecutor(**options)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("x = 1\n", "x = 1"),
        ("Try:\n```python\nx = 1\n```\nthen\n```\ny = 2\n```", "x = 1\n\ny = 2"),
        ("\ufeff```Python\r\nif x:\r\n    y\r\n```\r\n", "if x:\n    y"),
        ("```json\n{}\n```\nprose\n```py\nx\n```", "x"),
        ("1. Do:\n   ~~~python\n   x = 1\n   y = 2\n   ~~~", "x = 1\ny = 2"),
        ("```python\nx = 1", "x = 1"),
        ("Here it is: ```python\nx = 1```", "x = 1"),
        ("```bash\nls\n```", ""),
    ],
)
def test_code_is_found_in_markdown(text, code):
    assert CodeExecutor.extract_python_code_from_markdown(text) == code


def test_nothing_passes_from_one_call_or_kernel_to_the_next(either_tool, tool):
    leave = """
        import builtins, os, sys, threading
        x = math.pi = builtins.mark = np.mark = 3
        os.environ['MARK'] = '1'
        os.set_blocking(0, False)
        os.makedirs('/tmp/a/b'); open('/tmp/a/b/c', 'w').close(); os.symlink('/usr/lib', '/tmp/link')
        threading.Thread(target=time.sleep, args=(60,)).start()
        result = random.random(), np.random.rand()
    """
    look = """
        import builtins, os, threading
        marks = 'x' in globals(), hasattr(builtins, 'mark'), hasattr(np, 'mark'), 'MARK' in os.environ
        marks += (not os.get_blocking(0),)
        result = any(marks), round(math.pi, 2), os.listdir('/tmp'), threading.active_count()
    """
    first, second = (run_in_new_episode(either_tool, leave).value[0] for _ in range(2))
    assert first[0] != second[0] and first[1] != second[1]
    assert run_in_new_episode(either_tool, look).value[0] == (False, 3.14, [], 1)
    assert len(processes(tool)) == 2


def test_the_tools_reply(tool):
    result = run(tool, "print('hello'); result = 'x' * 500")
    assert result.text == f"Result: {'x' * 197}...\nstdout:\nhello\nStored as $result."
    assert result.value == ("x" * 500, "hello\n", "") and result.variables == {"result": "x" * 500}
    assert run(tool, "pass").variables == {} and run(tool, r"'\ud800'").text.startswith("Result: ?")
    drawn = run(tool, "images[0].rotate(90, expand=True)", _images=[Image.new("RGB", (4, 2))])
    assert drawn.image[0].size == (2, 4) and "an image of 2x4" in drawn.text
    assert invoke(tool, "eval", {"expression": " a + 1", "variables": {"a": 1}}).value == (2, "", "")
    assert invoke(tool, "eval", {"expression": "a = 1"}).outcome == "tool_error"


def test_stored_variables_are_copied_in_when_the_code_names_them(tool):
    stored = {"depth": np.arange(4.0), "label": 'it\'s "red"', "unused": object(), "np": 0}
    code = "result = float(np.sum($depth)), 'a $label', '^$a$5'  # don't $worry"
    assert run(tool, code, _variables=stored).value[0] == (6.0, 'a it\'s "red"', "^$a$5")
    assert run(tool, "depth", variables={"depth": 1}, _variables=stored).value[0] == 1
    assert run(tool, "unused", _variables=stored).outcome == "bad_call"


@pytest.mark.parametrize("message", ["b'junk' * 8", "pickle.dumps(os.getcwd)", "wire.encode({'call': 1})[0]"])
def test_junk_on_the_channel_is_the_codes_error(either_tool, message):
    code = f"""
        import os, pickle
        from toolshed.values import safe as wire
        toolkit._call_host.__self__._channel.sendall({message})
        time.sleep(30)
    """
    with Episode(None, local_tools=[either_tool]) as episode:
        result = episode.call("code_executor.exec", {"code": code})
        assert result.outcome == "tool_error" and "cannot be accepted" in result.text
        assert episode.call("code_executor.exec", {"code": "1"}).value[0] == 1
