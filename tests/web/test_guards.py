"""Who gets in, and what they may send."""

import io
import re
import socket
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

import toolshed
from toolshed.errors import ConfigError, InputError, StartError
from toolshed.web.image_store import MAX_UPLOAD_BYTES, ImageStore
from toolshed.web.previews import preview
from toolshed.web.server import TOKEN_VARIABLE, WebServer
from toolshed.web.site import Site


@pytest.fixture(scope="module")
def server(serve):
    return serve()


@pytest.fixture
def stranger(server):
    with httpx.Client(base_url=server.address, trust_env=False, verify=False) as client:
        yield client


def png(size=(40, 30), mode="RGB"):
    file = io.BytesIO()
    Image.new(mode, size).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize("path", ["", "?token=wrong", "?token=é", "static/app.js", "api/site", "api/runs"])
def test_nothing_is_served_without_the_token(stranger, path):
    reply = stranger.get(path)
    assert reply.status_code == 401 and "link that the app printed" in reply.text
    assert stranger.get(path, headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_the_link_sets_a_cookie_and_leaves_the_address_bar(server, stranger):
    reply = stranger.get(server.url)
    assert (reply.status_code, reply.headers["location"]) == (303, "./")
    assert "HttpOnly" in reply.headers["set-cookie"]
    assert "default-src 'none'" in stranger.get("").headers["content-security-policy"]
    assert stranger.get("api/site").json()["start_page"] == "runs"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9999", "Origin": "http://localhost:9999"}, 200),  # a tunnel
        ({"Host": "[::1]:9999"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "localhost:9999", "Origin": "http://localhost:8888"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_host_and_origin_count_even_with_the_token(server, api, headers, status):
    assert api(server).get("site", headers=headers).status_code == status


@pytest.mark.parametrize("name", ["report.py", "..%2Fapp.py", "__pycache__", "%00"])
def test_only_the_pages_files_are_static(server, api, name):
    assert api(server).get(f"{server.address}static/{name}").status_code == 404


def test_an_upload_comes_back_and_a_bad_one_is_explained(server, api):
    client = api(server)
    image = client.post("images", content=png()).json()
    assert Image.open(io.BytesIO(client.get(f"{server.address}{image['url']}?side=20").content)).size == (
        20,
        15,
    )
    for data, words in [
        (b"<svg/>", "Readable formats"),
        (b"", "empty"),
        (png((9000, 8000), "1"), "Scale it"),
    ]:
        reply = client.post("images", content=data)
        assert reply.status_code == 400 and words in reply.json()["error"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_limit_is_refused(server, api, chunked):
    data = bytes(MAX_UPLOAD_BYTES + 1)
    reply = api(server).post("images", content=iter([data]) if chunked else data)
    assert reply.status_code == 413 and "64 MB" in reply.json()["error"]


def test_the_store_drops_the_image_used_longest_ago():
    store = ImageStore(max_pixels=250)
    first, second = (store.put(Image.new("L", (10, 10), grey))["id"] for grey in (1, 2))
    store.get(first)
    store.put(Image.new("L", (10, 10), 3))
    assert store.get(first).getpixel((0, 0)) == 1
    with pytest.raises(InputError, match="Add it again"):
        store.get(second)
    held = store.get(first)
    for grey in (4, 5, 6):
        store.put(Image.new("L", (10, 10), grey))
    assert store.get(first) is held


@pytest.mark.parametrize(
    ("value", "kind", "shown"),
    [
        (np.eye(20, dtype=bool), "mask", "image"),
        (np.full((20, 30), 2.0), "depth", "image"),
        (np.random.default_rng(0).normal(size=(500, 3)), "cloud", "image"),
        (np.zeros((50, 3)), "cloud", "image"),
        (np.full((50, 3), np.nan), "cloud", "text"),
        (np.eye(4), "array", "text"),
        (Image.new("RGBA", (2000, 9)), "image", "image"),
        (list(range(10**5)), "value", "text"),
    ],
)
def test_previews(value, kind, shown):
    found = preview(value, ImageStore())
    assert found["kind"] == kind and found[shown] and len(str(found)) < 800


def test_a_taken_port_and_a_weak_token_are_explained(server, monkeypatch):
    with pytest.raises(StartError, match="Give another port"):
        WebServer(Site(), server.port)
    monkeypatch.setenv(TOKEN_VARIABLE, "short")
    with pytest.raises(ConfigError, match="16 to 256"):
        WebServer(Site(), 0)


def test_a_slurm_job_is_told_its_tunnel(server, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_SUBMIT_HOST", "login1")
    tunnel = rf"ssh -N -L {server.port}:127.0.0.1:{server.port} -J \S+@login1 \S+@{socket.gethostname()}$"
    assert re.search(tunnel, server.directions())


def test_no_script_parses_text_as_html():
    scripts = list(Path(toolshed.__file__).parent.rglob("*.js"))
    sinks = re.compile(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser|\beval\(")
    assert scripts and [path.name for path in scripts if sinks.search(path.read_text())] == []
