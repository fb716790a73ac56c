"""From a wrong score to its cause and back, with a real pool, a browser and the debugger."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.debugging import planted
from tests.web.browser import launch
from toolshed.records import RunFolder

# The command must work without Ray, which this makes impossible to import.
WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from toolshed.launch.cli import main; sys.exit(main())"


@pytest.mark.slow
def test_a_planted_bug_is_found_stopped_at_and_mended(tmp_path, ray_cluster):
    def toolshed(*arguments, start=("-m", "toolshed.launch"), keys=""):
        paths = {"PYTHONPATH": str(Path(__file__).parents[2]), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, *start, *arguments]
        options = {"capture_output": True, "text": True, "timeout": 900}
        return subprocess.run(command, cwd=tmp_path, env=os.environ | paths, input=keys, **options)

    def evaluate(out):
        policy = "policy=scripted", "policy.replies=tests.debugging.planted:model"
        cluster = "cluster=existing", f"cluster.address={ray_cluster}"
        tools = "+tools.ruler.import_path=my_ruler:Ruler"
        done = toolshed("eval", "data.path=q.jsonl", *policy, *cluster, tools, f"out={out}")
        assert done.returncode == 0, done.stderr
        return RunFolder(tmp_path / out)

    planted.write_questions(tmp_path / "q.jsonl")
    (tmp_path / "my_ruler.py").write_text(planted.SOURCE)
    run = evaluate("before")
    assert run.summary()["headline"]["score"] == 50

    with launch() as chromium:
        page = chromium.new_page()
        page.goto((run.path / "report.html").as_uri())
        page.locator("button.card", has_text="KeyError").click()
        failing = page.locator("details.step", has=page.locator(".traceback"))
        expect(failing).to_contain_text('my_ruler.py", line 26, in width', timeout=60_000)
        expect(failing).to_contain_text("call 3")
        sample = page.locator("dialog h2").inner_text()

    keys = "p unit, sorted(PER_METRE)\nc\n"
    stopped = toolshed("replay", "before", sample, "--break", "3", start=("-c", WITHOUT_RAY), keys=keys)
    assert "my_ruler.py(25)width()" in stopped.stdout and "('dm', ['cm', 'm'])" in stopped.stdout, (
        stopped.stderr
    )
    assert "[sample q/dm, call 3 ruler.width] measuring in dm" in stopped.stderr
    assert stopped.returncode == 0

    (tmp_path / "my_ruler.py").write_text(planted.MENDED)
    assert evaluate("after").summary()["headline"]["score"] == 100
