"""Chat in Chromium: what the model is told, uploads, exports, streaming and the advice in errors."""

import asyncio
import io
import json
import re
import shutil
import threading
import zipfile
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.agent.fake_apis import Say
from tests.agent.fake_server import FakeModelServer
from tests.agent.fake_tools import FakeScene, call, photo
from tests.runtime.fake_tools import wait_until
from tests.views.videos import number_of, write_video
from tests.web.browser import upload
from tests.web.local_tools import LocalToolkit
from toolshed import ToolResult, tool_method
from toolshed.images import frame_of, load_image
from toolshed.images.video import video_of
from toolshed.web.chat import api as chat_api
from toolshed.web.chat.folder import ChatFolder

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parents[1]


class FakeSlowScene(FakeScene):
    def __init__(self):
        super().__init__()
        self.gate, self.has_segmented = threading.Event(), threading.Event()

    @tool_method(pure=True, stores=())
    def slow(self):
        """Return a picture once the gate opens."""
        assert self.gate.wait(120)
        return ToolResult(text="At last", image=photo())

    @tool_method(pure=True, stores=("mask",))
    def segment(self, image: Image.Image, rows: int = 1):
        """Mask the top rows, and return two pictures."""
        self.has_segmented.set()
        return super().segment(image, rows)


async def script(messages):
    """It reads an image's index from the user's message, as a model must."""
    position = max(at for at, message in enumerate(messages) if message.role == "user")
    asked, replies = messages[position], [one.text for one in messages[position:] if one.call]
    word = asked.text.partition("\n(Added")[0].split()[-1]
    if word == "linger" and replies:
        await asyncio.Event().wait()
    if replies:
        return f"Seen: {replies[-1].splitlines()[0]}"
    if word == "measure":
        told = re.search(r"image_index (\d+)", asked.text)
        return call("segment", image_index=int(told[1]) if told else 0, rows=2)
    if word == "video":
        times = re.findall(r"at (\S+) s: <image>", asked.text)
        return f"Frames {number_of(asked.images[0])} to {number_of(asked.images[-1])}, up to {times[-1]} s"
    if word == "twice":
        return [call("slow"), call("segment", image_index=0, rows=9)]
    calls = {
        "area": call("area", mask="$mask"),
        "linger": call("echo", text="halfway"),
        "crash": call("fail"),
    }
    return calls.get(word) or f"Got {[image.size for image in asked.images]}"


@pytest.fixture
def scene():
    tool = FakeSlowScene()
    yield tool
    tool.gate.set()


@pytest.fixture
def server(serve, scene):
    return serve(toolkit=LocalToolkit(scene), policy={"name": "scripted", "replies": script})


@pytest.fixture
def model():
    with FakeModelServer() as model:
        model.script = [Say("One two three")] * 9
        yield model
        model.shutdown()


@pytest.fixture
def served(serve, model, page):
    """A page whose model is whichever the fake model server has."""
    page.goto(serve(policy={"name": "vllm", "base_url": f"{model.url}/engine/v1"}).url + "#/chat/new")
    return page


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.get_by_role("button", name="Send").click()


def say(page, text, reply):
    send(page, text)
    expect(page.locator(".turn").last).to_contain_text(reply)
    expect(page.get_by_role("button", name="Send")).to_be_enabled()


def exported(page, button, folder):
    with page.expect_download() as download:
        page.get_by_role("button", name=button, exact=True).click()
    zipfile.ZipFile(download.value.path()).extractall(folder)
    (unpacked,) = folder.iterdir()
    return unpacked


def held_requests(page, pattern):
    held = []
    page.route(pattern, lambda route: held.append(route), times=1)
    return lambda: wait_until(lambda: page.evaluate("1") and held)[0].continue_()


def test_the_model_is_told_a_second_photos_index(page, server, tmp_path):
    page.goto(server.url)
    upload(page, "first.png", photo((40, 30)))
    say(page, "Please measure", "Stored $mask of 40x30")
    upload(page, "second.png", photo((64, 48)))
    say(page, "And now measure", "Stored $mask of 64x48")
    expect(page.locator(".asked figcaption").last).to_have_text("Image 3")
    expect(page.locator(".asked .text")).to_have_text(["Please measure", "And now measure"])
    assert "as image_index 3" in (exported(page, "ShareGPT", tmp_path) / "data" / "train.json").read_text()


def test_a_call_that_stop_hides_from_the_model_replaces_no_variable(page, server, scene):
    page.goto(server.url)
    upload(page, "first.png", photo())
    say(page, "Please measure", "Stored $mask")
    scene.has_segmented.clear()
    send(page, "Now twice")
    assert scene.has_segmented.wait(120)
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped.", exact=True)).to_be_visible()
    expect(page.locator(".call").last).to_contain_text("The model does not see this call.")
    say(page, "Its area", "Seen: 80")  # the hidden call's mask has 360 pixels


def test_send_waits_for_an_upload_and_not_for_one_that_fails(page, server):
    page.goto(server.url)
    release = held_requests(page, "**/api/images")
    upload(page, "slow.png", photo())
    send(page, "Hello")
    expect(page.get_by_text("once its uploads are done")).to_be_visible()
    release()
    expect(page.locator(".turn")).to_have_text(["Got [(40, 30)]"])

    release = held_requests(page, "**/api/images")
    upload(page, "notes.png", b"notes")
    send(page, "Again")
    release()
    expect(page.locator(".status")).to_contain_text("not sent, since an upload failed")
    expect(page.get_by_label("Message", exact=True)).to_have_value("Again")
    expect(page.locator(".asked")).to_have_count(1)


def test_a_50_megapixel_photo_and_a_heic_are_taken(page, server):
    page.goto(server.url)
    assert ".heic" in page.locator("input[type=file]").get_attribute("accept").split(",")
    large, heic = io.BytesIO(), TESTS / "vision" / "portrait.heic"
    Image.new("L", (6144, 8160), 90).save(large, "JPEG")
    upload(page, "phone.jpg", large.getvalue())
    upload(page, "phone.heic", heic.read_bytes())
    width, height = load_image(heic).size
    say(page, "Hello", f"({width}, {height})]")
    expect(page.locator(".asked img").first).to_have_attribute("height", "8160")


def test_a_video_is_sent_as_frames_with_their_times(page, server, tmp_path):
    write_video(file := tmp_path / "walk.mp4", frames=50)
    page.goto(server.url)
    upload(page, "walk.mp4", file.read_bytes())
    expect(page.locator(".attachments")).to_have_text("32 frames")
    say(page, "Watch this video", "Frames 0 to 49, up to")
    expect(page.locator(".asked figcaption").first).to_have_text("Image 0, at 0.00 s")
    expect(page.locator(".asked .text")).to_have_text("Watch this video")
    (saved,) = server.site.chats.iterdir()
    frames = ChatFolder(saved).read().images
    assert frame_of(frames[-1]).number == 49 and video_of(frames[0]) == file.read_bytes()
    upload(page, "cut.mp4", file.read_bytes()[:300])
    expect(page.get_by_role("alert")).to_contain_text("cut.mp4: The file is not a video, or is incomplete")


def test_sending_while_a_conversation_opens_draws_it_once(page, server):
    page.goto(server.url)
    say(page, "First", "Got []")
    release = held_requests(page, re.compile(r"api/chat/saved/[^/]+\?"))
    page.reload()
    send(page, "Second")
    release()
    expect(page.locator(".turn")).to_have_count(2)
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    assert page.locator(".asked").all_text_contents() == ["First", "Second"]


def test_exports_during_an_answer_hold_what_is_on_screen(page, server, tmp_path):
    page.goto(server.url)
    send(page, "Now linger")
    expect(page.locator(".call pre")).to_have_text("halfway")
    assert ChatFolder(exported(page, "Export", tmp_path / "1")).read().messages[-1].text == "halfway"
    page.get_by_role("button", name="Stop").click()

    send(page, "And twice")
    expect(page.locator(".call code")).to_have_count(3)
    turn = [
        one for one in ChatFolder(exported(page, "Export", tmp_path / "2")).read().messages if one.tool_calls
    ][-1]
    assert [one.name for one in turn.tool_calls] == ["scene.slow", "scene.segment"]
    (example,) = json.loads((exported(page, "ShareGPT", tmp_path / "3") / "data" / "train.json").read_text())
    assert "<tools>" in example["system"] and "scene.slow" in json.dumps(example["conversations"][-1])


def test_a_conversation_that_cannot_be_saved_stays_and_exports(page, serve, api, tmp_path, monkeypatch):
    monkeypatch.setattr(chat_api, "_KEPT_OPEN", 1)
    (blocked := tmp_path / "chats").write_text("a file where the folder should be")
    server = serve(policy={"name": "scripted", "replies": script}, chats=blocked)
    page.goto(server.url + "#/chat/new")
    for text in ("First", "Second"):
        page.get_by_role("link", name="New conversation").click()
        expect(page.get_by_text("Ask about an image")).to_be_visible()
        say(page, text, "Got []")
        expect(page.get_by_role("alert")).to_contain_text("not saved")
    page.get_by_role("link", name="First").click()
    expect(page.locator(".asked")).to_have_text("First")
    read = ChatFolder(exported(page, "Export", tmp_path / "export")).read()
    assert [message.text for message in read.messages] == ["First", "Got []"]


def test_going_on_without_tools_keeps_the_saved_schemas(page, serve, tmp_path):
    shutil.copytree(TESTS / "web" / "saved_chats", tmp_path, dirs_exist_ok=True)
    before = ChatFolder(tmp_path / "format-1").read()
    page.goto(serve(policy={"name": "scripted", "replies": script}, chats=tmp_path).url + "#/chat/format-1")
    say(page, "Hello", "Got []")
    after = ChatFolder(tmp_path / "format-1").read()
    assert before.tools and after.tools == before.tools and len(after.messages) == len(before.messages) + 2


def test_a_tools_error_comes_with_its_traceback(page, server):
    page.goto(server.url)
    say(page, "Now crash", "Seen: KeyError")
    expect(page.locator(".call .traceback")).to_contain_text("fake_tools.py")


def writes_cells(messages):
    if "second" in messages[-1].text:
        return "```python\nfinal_answer(side * side)\n```"
    return (
        "It is set." if "<output>" in messages[-1].text else "```python\nside = 7\nprint('stored', side)\n```"
    )


def test_the_model_can_write_cells_in_a_kernel_that_ends_with_the_conversation(
    page, serve, server, start_tools_once, tmp_path
):
    page.goto(server.url)
    expect(page.get_by_label("How the model uses tools")).to_be_disabled()  # it has no code executor

    toolkit = start_tools_once({"code_executor": {"args": {"persistent": True}, "timeout": 300}})
    page.goto(serve(toolkit=toolkit, policy={"name": "scripted", "replies": writes_cells}).url)
    page.get_by_role("button", name="Model settings").click()
    page.get_by_label("How the model uses tools").select_option("code")
    page.keyboard.press("Escape")
    say(page, "The first", "It is set.")
    expect(page.locator(".cell")).to_contain_text("stored 7")
    expect(page.get_by_text("print('stored', side)")).to_have_count(1)
    say(page, "The second", "Answer49")
    expect(page.get_by_role("button", name="Continue")).to_have_count(0)
    (example,) = json.loads((exported(page, "ShareGPT", tmp_path) / "data" / "train.json").read_text())
    assert "<output>" in example["conversations"][2]["content"] and "<tool_call>" not in json.dumps(example)

    def kernels():
        return toolkit.get_tool_status()["code_executor"]["sessions"]

    assert kernels() == 1
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete this conversation").click()
    wait_until(lambda: kernels() == 0)


def test_a_reply_streams_and_an_empty_model_field_follows_the_server(served, model):
    model.stream_may_end = threading.Event()
    send(served, "Hello")
    expect(served.locator(".partial")).to_contain_text("One")
    assert "three" not in served.locator(".partial").text_content()
    model.stream_may_end.set()
    expect(served.locator(".turn:not(.partial)")).to_contain_text("One two three")
    expect(served.locator(".partial")).to_have_count(0)

    model.models = ["another-model"]
    send(served, "Again")
    expect(served.get_by_label("Conversations")).to_contain_text("another-model")
    assert [seen.body["model"] for seen in model.seen] == ["fake-model", "another-model"]


def test_each_refusal_gets_its_own_advice(served, model, monkeypatch):
    def refused(advice, *buttons):
        served.get_by_role("link", name="New conversation").first.click()
        expect(served.get_by_text("Ask about an image")).to_be_visible()
        if advice == "more images than":
            upload(served, "photo.png", photo())
        send(served, "Hello")
        expect(served.get_by_role("alert")).to_contain_text(advice)
        assert not re.search(r"Error|traceback|server (is )?run", served.get_by_role("alert").text_content())
        expect(served.locator(".status :is(a, button)")).to_have_text(buttons)

    def set_up(label, value):
        served.get_by_role("button", name="Model settings").click()
        served.get_by_label(label).fill(value)
        served.keyboard.press("Escape")

    model.troubles = [(400, "This model's maximum context length is 4096 tokens.")]
    refused("too long for the model", "Start a new conversation")
    model.troubles = [(429, "insufficient_quota")] * 2  # the SDK tries once more
    refused("credit or quota is spent", "Try again", "Open the settings")
    with monkeypatch.context() as patch:
        patch.setattr(chat_api, "CHAT_PROMPT", chat_api.CHAT_PROMPT.changed(limits={"max_total_pixels": 100}))
        refused("more images than", "Start a new conversation")
    set_up("API key", "sk-abc\N{EN DASH}def")
    refused("Character 7 of the API key", "Open the settings")
    set_up("API key", "")
    set_up("Server address", "http://127.0.0.1:80a0/v1")
    refused("has a bad port", "Open the settings")
