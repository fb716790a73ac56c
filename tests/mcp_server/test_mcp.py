import asyncio
import base64
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from PIL import Image

from tests.runtime.fake_tools import fake
from toolshed.errors import ConfigError
from toolshed.launch.commands import mcp as mcp_command
from toolshed.mcp_server import create_server, http_app
from toolshed.sim import __main__ as sim_command


@pytest.fixture(scope="module")
def toolkit(start_tools):
    return start_tools({"fake": fake(max_retries=0)})


def png(colour="red", size=(40, 30)):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def text(result):
    return result.content[0].text


def command(toolkit, *flags):
    return ["-m", "toolshed.launch", "mcp", "--router-name", toolkit.router_name, *flags]


async def chain(client, **session):
    """Two tools, joined by a variable that never reaches the client."""
    made = await client.call_tool("fake__cloud", {"seed": 3, **session})
    if handle := made.meta.get("session_handle"):
        assert handle in text(made)
        session = {"session_handle": handle}
    assert text(await client.call_tool("fake__total", {"cloud": "$cloud", **session})).startswith("300000.0")
    return session


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_client_chains_two_tools_through_a_variable(toolkit, mode):
    async with Client(create_server(toolkit), mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in tools)
        assert "fake__environment" not in tools
        assert tools["fake__crop"].input_schema["required"] == ["image_index"]
        assert tools["fake__crop"].annotations.read_only_hint
        assert not tools["fake__act"].annotations.read_only_hint
        await chain(client)


async def test_the_command_serves_stdio_with_images_in_and_out(toolkit, ray_cluster, tmp_path):
    (photo := tmp_path / "my $photo.png").write_bytes(png("blue"))
    process = StdioServerParameters(command=sys.executable, args=command(toolkit), env=dict(os.environ))
    async with Client(process) as client:
        assert await chain(client) == {}
        added = await client.call_tool("session__add_image", {"path": str(photo)})
        assert text(added) == "An image of 40x30.\nReturned as image_index 0." and len(added.content) == 1
        cropped = await client.call_tool("fake__crop", {"image_index": 0, "width": 9})
    image = Image.open(io.BytesIO(base64.b64decode(cropped.content[1].data)))
    assert image.size == (9, 1) and image.getpixel((4, 0))[2] > 240
    assert "image_index 1" in text(cropped)


async def test_the_command_serves_http_on_loopback_to_holders_of_the_token(toolkit):
    with subprocess.Popen(
        [sys.executable, *command(toolkit, "--http", "--port", "0")], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url, token_file = (process.stdout.readline().split()[-1] for _ in range(2))
            assert url.startswith("http://127.0.0.1:") and os.stat(token_file).st_mode & 0o077 == 0
            good = {"Authorization": f"Bearer {Path(token_file).read_text().strip()}"}
            async with httpx2.AsyncClient(trust_env=False, timeout=120) as http:
                for headers, status in [
                    ({}, 401),
                    ({"Authorization": "Bearer " + "x" * 43}, 401),
                    (good | {"Origin": "http://site.example"}, 403),
                ]:
                    assert (await http.post(url, json={}, headers=headers)).status_code == status
                http.headers.update(good)
                async with Client(streamable_http_client(url, http_client=http)) as client:
                    session = await chain(client)
                    large = io.BytesIO()  # past the SDK's own limit on a request
                    Image.new("RGB", (1600, 1200)).save(large, "BMP")
                    data = base64.b64encode(large.getvalue()).decode()
                    added = await client.call_tool("session__add_image", {"data": data, **session})
                    assert "1600x1200" in text(added)
                    refused = await client.call_tool("session__add_image", {"path": token_file})
                    assert refused.is_error and "reads no files" in text(refused)
        finally:
            process.terminate()


async def test_a_fault_is_a_protocol_error_and_a_mistake_is_an_answer(toolkit):
    async with Client(create_server(toolkit)) as client:
        with pytest.raises(MCPError, match=r"no answer.*camera is unplugged"):
            await client.call_tool("fake__fail", {"how": "fault"})
        for name, arguments, outcome, said in [
            ("fake__fail", {"how": "raise"}, "tool_error", "KeyError"),
            ("fake__fail", {"how": "nothing"}, "no_result", "[]"),
            ("fake__dubble", {}, "bad_call", "fake__double"),
            ("fake__total", {"cloud": "$nothing"}, "bad_call", "Unknown variable"),
            ("fake__double", {"x": 1, "session_handle": ["?"]}, "bad_call", "no such session"),
        ]:
            result = await client.call_tool(name, arguments)
            assert (result.meta["outcome"], result.is_error) == (outcome, outcome != "no_result")
            assert said in text(result)


async def test_sessions_are_apart_limited_and_can_be_closed(toolkit):
    async with Client(create_server(toolkit, max_sessions=2)) as client:
        for _ in range(3):  # a call that leaves nothing behind takes up no session
            assert text(await client.call_tool("fake__double", {"x": 1})) == "2.0"
        first = await chain(client)
        stored = await client.call_tool("session__set_variable", {"name": "points", "value": [[1, 2]]})
        second = {"session_handle": stored.meta["session_handle"]}
        assert (await client.call_tool("fake__total", {"cloud": "$cloud", **second})).is_error
        read = await client.call_tool("session__get_variable", {"name": "$points", **second})
        assert json.loads(text(read).splitlines()[0]) == [[1, 2]]
        listed = await client.call_tool("session__list_variables", first)
        assert text(listed).startswith("$cloud: an array of 100000 float64")
        with pytest.raises(MCPError, match="All 2 sessions"):
            await client.call_tool("fake__double", {"x": 1})
        await client.call_tool("session__close", first)
        assert "no such session" in text(await client.call_tool("fake__double", {"x": 1, **first}))
        await chain(client)


@pytest.mark.parametrize("single", [False, True])
async def test_an_idle_session_expires_but_not_during_a_call(toolkit, tmp_path, single):
    async with Client(create_server(toolkit, single_client=single, idle_s=0.05)) as client:
        call = asyncio.create_task(client.call_tool("fake__cloud", {"seed": 1, "gate": str(tmp_path / "go")}))
        await asyncio.sleep(0.15)
        (tmp_path / "go").touch()
        made = await call
        assert text(made).startswith("a cloud")
        await asyncio.sleep(0.15)
        arguments = {"cloud": "$cloud", "session_handle": made.meta.get("session_handle")}
        late = await client.call_tool("fake__total", arguments)
        assert late.is_error and "expired" in text(late)
        assert text(await client.call_tool("fake__double", {"x": 2})) == "4.0"


async def test_images_come_in_many_forms_and_only_from_the_image_folder(toolkit, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for file in (folder / "in.png", tmp_path / "out.png"):
        file.write_bytes(png())
    (folder / "link.png").symlink_to(tmp_path / "out.png")
    data = base64.b64encode(png()).decode()
    async with Client(create_server(toolkit, single_client=True, image_dir=folder)) as client:
        for arguments, said in [
            ({"path": "in.png"}, "40x30"),
            ({"path": f"file://{folder}/in.png"}, "40x30"),
            ({"data": f"data:image/png;base64,{data}"}, "40x30"),
            ({"data": base64.encodebytes(png()).decode()}, "40x30"),
            ({"data": base64.urlsafe_b64encode(png()).decode().rstrip("=")}, "40x30"),
            ({"path": "../out.png"}, "only files inside"),
            ({"path": "link.png"}, "only files inside"),
            ({"path": "missing.png"}, "cannot be read"),
            ({"path": "a\0b"}, "not a valid path"),
            ({"data": "photo.png?"}, "not base64"),
            ({"data": data[:60]}, "damaged"),
            ({}, "either path or data"),
        ]:
            result = await client.call_tool("session__add_image", arguments)
            assert said in text(result) and result.is_error == (said != "40x30")


async def test_only_allowed_methods_are_offered_or_callable(toolkit):
    async with Client(create_server(toolkit, allow=["fake.d*"])) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert [name for name in names if not name.startswith("session__")] == ["fake__double"]
        assert "Unknown tool" in text(await client.call_tool("fake__act", {"x": 1}))


def test_bad_settings_are_refused(toolkit, tmp_path):
    for options, said in [
        ({"allow": ["fake.dubble"]}, "Did you mean"),
        ({"image_dir": tmp_path / "none"}, "not a folder"),
        ({"idle_s": 0}, "above 0"),
    ]:
        with pytest.raises(ConfigError, match=said):
            create_server(toolkit, **options)
    with pytest.raises(ConfigError, match="16 characters"):
        http_app(create_server(toolkit), "")


def test_the_command_and_the_simulator_have_different_default_ports(capsys):
    def default_port(command):
        with pytest.raises(SystemExit):
            command.main(["--help"])
        return int(re.search(r"--port PORT\s+default:\s+(\d+)", capsys.readouterr().out)[1])

    assert default_port(mcp_command) != default_port(sim_command)
