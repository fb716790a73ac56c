"""A loopback HTTP server for the fake model APIs, which can also fail on request."""

import json
import re
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.agent import fake_apis as apis
from tests.agent import fake_streams
from toolshed.agent import create_provider

KEY = "sk-fake-0123456789"
RETRY_AFTER = 0.01


class FakeModelServer(ThreadingHTTPServer):
    """`script` has a `Say` for each turn. `troubles` are used up, one a request, before it answers."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.troubles = [], []
        self.seen, self.times, self.headers = [], [], []
        self.models = ["fake-model"]  # names, or whole entries of /v1/models
        self.pages = {}  # what other paths answer
        self.stream_may_end = None  # an event that the last four events of a stream wait for
        self.stream_ending = None  # events to send in their place
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def settings(self, name):
        """A provider's settings for this server."""
        if name == "bedrock":
            aws = {"aws_access_key": "AKIAFAKE", "aws_secret_key": KEY, "aws_region": "us-east-1"}
            return {"base_url": self.url, **aws}
        path = {"anthropic": "", "openai": "/v1", "llm_gateway_openai": "/v1"}.get(name, "/engine/v1")
        return {"base_url": self.url + path, "api_key": KEY}

    def provider(self, name, **settings):
        return create_provider(name, **self.settings(name) | settings)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        if self.path.endswith("/v1/models"):
            cards = [{"id": each} if isinstance(each, str) else each for each in self.server.models]
            self.send(200, {"object": "list", "data": cards})
        elif self.path in self.server.pages:
            self.send(200, self.server.pages[self.path])
        else:
            self.error(404, "Not found")

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        self.server.times.append(time.monotonic())
        self.server.headers.append(self.headers)
        if self.server.troubles and (trouble := self.server.troubles.pop(0)):
            return self.fail(trouble)
        given = self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")
        signed = re.match(r"AWS4-HMAC-SHA256 Credential=AKIAFAKE/\d{8}/us-east-1/bedrock/aws4_request", given)
        if given != KEY and not signed and not self.path.startswith("/engine"):
            return self.error(401, f"Incorrect API key provided: {given}")
        try:
            body = json.loads(raw, parse_constant=lambda name: apis.need(False, f"{name} is not JSON"))
            streams = body.pop("stream", False) or self.path.endswith("-stream")
            if (api := self.route(body)) is None:
                return self.error(404, "Not found")
            seen = api[0](body)
        except (apis.Invalid, LookupError, ValueError) as error:
            return self.error(400, repr(error))
        self.server.seen.append(seen)
        reply = api[1](self.server.script[seen.turn], body)
        self.stream(fake_streams.events_of(reply)) if streams else self.send(200, reply)

    def stream(self, events):
        from_aws = self.path.startswith("/model/")
        encode = fake_streams.aws_frame if from_aws else fake_streams.server_sent
        self.send_response(200)
        self.send_header(
            "content-type", "application/vnd.amazon.eventstream" if from_aws else "text/event-stream"
        )
        self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(b"".join(map(encode, events[:-4])))
        if self.server.stream_may_end is not None:
            self.server.stream_may_end.wait(120)
        ending = events[-4:] if self.server.stream_ending is None else self.server.stream_ending
        self.wfile.write(b"".join(map(encode, ending)))

    def route(self, body):
        if bedrock := re.fullmatch(r"/model/([^/]+)/invoke(-with-response-stream)?", self.path):
            apis.need("model" not in body, "extraneous key [model] is not permitted")
            body["model"], version = unquote(bedrock[1]), body.pop("anthropic_version")
            older = re.search(r"claude-\w+-4", body["model"])
            apis.need(version == "bedrock-2023-05-31" or not older, "Invalid API version")
            return apis.read_messages, apis.write_messages
        if self.path == "/v1/messages":
            apis.need(self.headers["anthropic-version"], "anthropic-version: header is required")
        return {
            "/v1/messages": (apis.read_messages, apis.write_messages),
            "/v1/responses": (apis.read_responses, apis.write_responses),
            "/v1/chat/completions": (apis.read_chat, apis.write_chat),
            "/engine/v1/chat/completions": (lambda body: apis.read_chat(body, engine=True), apis.write_chat),
        }.get(self.path)

    def fail(self, trouble):
        """A status, (status, message, seconds to back off), a cut connection, or the bytes of a 200."""
        if isinstance(trouble, int):
            self.error(trouble, "Try again later")
        elif isinstance(trouble, tuple):
            self.error(*trouble)
        elif isinstance(trouble, bytes):
            self.send(200, trouble)
        else:
            if trouble == "cut in the body":
                self.wfile.write(
                    b'HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 99\r\n\r\n{"id'
                )
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)

    def error(self, status, message, back_off=RETRY_AFTER):
        self.send(status, {"type": "error", "error": {"message": message}}, {"retry-after": str(back_off)})

    def send(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        kind = "text/html" if data.startswith(b"<") else "application/json"
        self.send_response(status)
        for name, value in {"content-type": kind, "content-length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
