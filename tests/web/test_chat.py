"""Chat: its API, and the page in Chromium. The model is a script; the tools run in Ray."""

import asyncio
import io
import json
import re
import shutil
import socket
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.agent.fake_tools import BLUE, GREEN, RED, SCENE, call, photo
from toolshed.datasets.sharegpt import read_sharegpt
from toolshed.errors import InputError
from toolshed.geometry import Camera, cloud_from_depth
from toolshed.images import attach_depth, camera_of, depth_of
from toolshed.web.chat.folder import ChatFolder, Conversation

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=2</script> [a](javascript:b)'
DRAGGED = """(bytes) => {
  const dragged = new DataTransfer();
  dragged.items.add(new File([new Uint8Array(bytes)], "red.png"));
  return dragged;
}"""
SAVED = Path(__file__).with_name("saved_chats")  # as the app wrote them; a new format gets a new folder


async def script(messages):
    """The user's last word says what to do. The answer tells what the model has seen."""
    asked = max(at for at, message in enumerate(messages) if message.role == "user")
    word, is_first_turn = messages[asked].text.split()[-1], asked == len(messages) - 1
    if word == "wait" or (word == "linger" and not is_first_turn):
        await asyncio.Event().wait()
    if word == "markup":
        return f"<think>{MARKUP}</think>**Bold** {MARKUP}\n\n- `{MARKUP}`"
    calls = {
        "measure": [call("segment", image_index=0, rows=2), call("area", mask="$mask")],
        "again": [call("segment", image_index=1), call("area", mask="$mask_1"), call("area", mask="$mask")],
        "linger": [call("echo", text="halfway")],
        "break": [call("fail", fault=True), call("echo")],
    }
    if word in calls and is_first_turn:
        return ["<think>I will measure it.</think>", *calls[word]]
    return "Seen: " + ", ".join(message.text.split()[0] for message in messages[asked:] if message.call)


@pytest.fixture(scope="module")
def site(start_tools, tmp_path_factory):
    policy = {"name": "scripted", "replies": script}
    return {"toolkit": start_tools(SCENE), "policy": policy, "chats": tmp_path_factory.mktemp("chats")}


@pytest.fixture(scope="module")
def server(serve, site):
    return serve(**site)


def png():
    file = io.BytesIO()
    photo().save(file, "PNG")
    return file.getvalue()


def start(client, text, chat=None, image=False, **more):
    images = [client.post("images", content=png()).json()["id"]] if image else []
    question = {"chat": chat, "text": text, "images": images, "model": {"provider": "scripted"}, **more}
    return client.post("chat/ask", json=question).json()


def follow(client, chat):
    """The state once the turn has ended, with all messages."""
    updates = [json.loads(line) for line in client.get(f"chat/saved/{chat}").iter_lines()]
    return updates[-1] | {"id": chat, "messages": [each for one in updates for each in one["messages"]]}


def say(client, *args, **kwargs):
    return follow(client, start(client, *args, **kwargs)["id"])


def test_a_conversation_goes_on_in_another_app_with_its_images_and_variables(server, serve, site, api):
    first = say(api(server), "Please measure", image=True)
    assert first["messages"][-1]["text"] == "Seen: Stored, 80"
    assert [(one["name"], one["kind"]) for one in first["variables"]] == [
        ("mask", "mask"),
        ("input_image", "image"),
    ]

    later = api(serve(**site))
    assert later.get("chat/saved").json()[0]["title"] == "Please measure"
    assert follow(later, first["id"])["messages"] == first["messages"]
    assert say(later, "again", first["id"])["messages"][-1]["text"] == "Seen: Stored, 80, 20"
    assert [one["name"] for one in follow(api(server), first["id"])["variables"]] == [
        "mask",
        "input_image",
        "mask_1",
    ]


def test_exports(server, api, tmp_path):
    client = api(server)
    chat = say(client, "measure", image=True)["id"]
    for layout in ("sharegpt", "folder"):
        data = client.get(f"chat/saved/{chat}/export", params={"layout": layout}).content
        zipfile.ZipFile(io.BytesIO(data)).extractall(tmp_path)
    (example,) = read_sharegpt(tmp_path / f"{chat}-sharegpt")
    assert '"name": "scene.segment"' in example["conversations"][1]["content"]
    assert [Image.open(image).width for image in example["images"]] == [40, 20, 30]
    assert ChatFolder(tmp_path / chat).read().variables["mask"][0].sum() == 80


def test_a_fault_is_shown_to_the_user_and_not_to_the_model(server, api):
    client = api(server)
    broken = say(client, "break")
    assert broken["ending"]["is_error"] and "unplugged" in broken["ending"]["text"]
    assert [message.get("outcome") for message in broken["messages"]] == [None, None, "ok", "fault"]
    assert say(client, "", broken["id"])["messages"][-1]["text"] == "Seen: nothing"


def test_stopping_the_limit_of_turns_and_deleting(server, api, site):
    client = api(server)
    chat = start(client, "wait")["id"]
    assert "still answering" in start(client, "Hello", chat)["error"]
    client.post(f"chat/saved/{chat}/stop")
    assert follow(client, chat)["ending"]["text"] == "Stopped."
    limited = say(client, "measure", chat, image=True, max_turns=1)
    assert limited["can_continue"] and "used its turns" in limited["ending"]["text"]
    assert not say(client, "", chat)["can_continue"]
    assert "nothing to answer" in start(client, " ", chat)["error"]
    client.delete(f"chat/saved/{chat}")
    assert not (site["chats"] / chat).exists()
    assert client.delete("chat/saved/%2E%2E").status_code == 400


def test_a_missing_key_and_a_dead_server_say_what_to_do(server, api, site, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    client = api(server)
    problem = start(client, "Hello", model={"provider": "openai"})["error"]
    assert "Set OPENAI_API_KEY" in problem and "paste a key" in problem
    assert "replies" in start(client, "Hello", model={"provider": "scripted", "replies": "a:b"})["error"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        dead = say(
            client, "Hello", model={"provider": "vllm", "base_url": address, "api_key": "sk-a-pasted-key"}
        )
    assert dead["can_continue"] and "Check that the server is running" in dead["ending"]["text"]
    assert "pasted-key" not in (site["chats"] / dead["id"] / "chat.json").read_text()


def test_values_are_saved_exactly_and_never_pickled(tmp_path):
    camera, depth = Camera(50, 50, 19, 14, 40, 30), np.full((30, 40), 2, np.float32)
    plain = {"a": [(0.5, 1)], 3: float("inf"), "type": None}
    variables = {"cloud": [cloud_from_depth(depth, camera)], "plain": [1, plain], "odd": [object()]}
    images = [attach_depth(photo(), depth, camera)]
    ChatFolder(tmp_path).write(Conversation(images=images, variables=variables))
    read = ChatFolder(tmp_path).read()
    (cloud,), (image,) = read.variables["cloud"], read.images
    assert (read.variables["plain"], read.unsaved) == ([1, plain], ["odd"])
    assert cloud.camera == camera_of(image) == camera and np.array_equal(depth_of(image), depth)
    assert np.array_equal(cloud, variables["cloud"][0]) and len(cloud.pixels) == 1200
    np.save(next(tmp_path.glob("blobs/*.npy")), np.array([{}]), allow_pickle=True)
    with pytest.raises(InputError, match="is damaged"):
        ChatFolder(tmp_path).read()


def test_a_conversation_of_format_1_opens_whole(tmp_path):
    saved, camera = ChatFolder(SAVED / "format-1"), Camera(50, 50, 19, 14, 40, 30)
    read = saved.read()
    assert [message.outcome for message in read.messages if message.call] == (
        ["ok", "ok", "bad_call", "ok", "ok", "ok", "fault"]
    )
    assert [image.getpixel((0, 0)) for image in read.images[:3]] == [RED, GREEN, BLUE]
    assert camera_of(read.images[0]) == camera and (depth_of(read.images[0]) == 2).all()
    assert read.variables["mask"][0].sum() == 80 and read.variables["focal_length_px"] == [50, 50]
    cloud = read.variables["point_cloud"][1]
    assert cloud.camera == camera and np.allclose(cloud, cloud_from_depth(np.full((30, 40), 2.0), camera))

    def without_file_names(folder):
        return json.loads(re.sub(r"blobs/\w+", "", (folder / "chat.json").read_text()))

    ChatFolder(tmp_path).write(read)  # whatever was dropped in reading would now be missing
    assert without_file_names(tmp_path) == without_file_names(saved.path)


def test_a_conversation_of_format_1_goes_on_and_a_later_format_is_refused(serve, site, api, tmp_path):
    shutil.copytree(SAVED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "later").mkdir()
    (tmp_path / "later" / "chat.json").write_text('{"format_version": 2}')
    client = api(serve(**site | {"chats": tmp_path}))
    assert {one["title"] for one in client.get("chat/saved").json()} == {"Please measure", "later"}
    assert say(client, "again", "format-1")["messages"][-1]["text"] == "Seen: Stored, 80, 20"
    assert "Upgrade Toolshed" in client.get("chat/saved/later").json()["error"]


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.get_by_role("button", name="Send").click()


@pytest.mark.slow
def test_a_chat_with_an_image_and_tool_calls(page, server):
    page.goto(server.url)
    upload = page.locator("input[type=file]")
    upload.set_input_files({"name": "notes.png", "mimeType": "image/png", "buffer": b"notes"})
    expect(page.get_by_role("alert")).to_contain_text("notes.png: The file is not an image")
    page.locator("main").dispatch_event("drop", {"dataTransfer": page.evaluate_handle(DRAGGED, list(png()))})
    expect(page.get_by_alt_text("Image 1 to send")).to_be_visible()
    send(page, "Please measure")
    for _ in range(2):
        expect(page.get_by_text("Seen: Stored, 80")).to_be_visible()
        expect(page.locator(".thinking")).to_contain_text("I will measure it.")
        expect(page.locator(".call code")).to_have_text(["scene.segment", "scene.area"])
        expect(page.locator(".call img").last).to_have_js_property("naturalWidth", 30)
        expect(page.get_by_label("Variables").get_by_alt_text("mask")).to_have_js_property("naturalWidth", 40)
        page.reload()
    with page.expect_download() as download:
        page.get_by_role("button", name="ShareGPT").click()
    assert any(name.endswith("data/train.json") for name in zipfile.ZipFile(download.value.path()).namelist())

    send(page, "Now linger")
    expect(page.locator(".call pre").last).to_have_text("halfway")  # shown while the turn still runs
    expect(page.get_by_text("The model is working")).to_be_visible()
    page.reload()
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("Stopped.")).to_be_visible()


@pytest.mark.slow
def test_markup_stays_text_and_a_refused_message_is_kept(page, server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    page.goto(server.url)
    page.get_by_label("Provider").select_option("openai")
    send(page, f"{MARKUP} markup")
    expect(page.get_by_role("alert")).to_contain_text("OPENAI_API_KEY")
    page.get_by_label("Provider").select_option("scripted")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".turn .prose p")).to_have_text([MARKUP, f"Bold {MARKUP}"])
    expect(page.locator(".turn li code")).to_have_text(MARKUP)
    expect(page.locator(".asked")).to_have_text(f"{MARKUP} markup")
    assert page.locator("main :is(img, script), .thread a").count() == 0 and page.title() == "Chat · Toolshed"


@pytest.mark.slow
def test_the_token_is_needed_and_a_dead_app_is_reported(page, serve):
    server = serve()
    assert page.goto(server.address).status == 401
    assert page.request.get(f"{server.address}api/chat/saved").status == 401
    page.get_by_label("Token").fill(server.token)
    page.keyboard.press("Enter")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert server.token not in page.url and page.evaluate("document.cookie") == ""
    server.stop()
    page.get_by_role("link", name="Chat").click()
    expect(page.get_by_text("your SSH tunnel is open")).to_be_visible()
