"""A fake of the Weave and W&B servers on loopback, for their real clients.

    with Stub() as stub:
        os.environ.update(stub.environment(folder))

It is also the clients' proxy, and refuses: a request for any other host lands in `stub.outside`.
"""

import base64
import contextlib
import email
import gzip
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "0123456789" * 4
VIEWER = {"id": "1", "username": "tester", "entity": "team", "defaultEntity": {"name": "team"}, "flags": "{}"}


def digest_of(content):
    """As the client computes it for files."""
    return base64.b64encode(hashlib.sha256(content).digest(), b"XY").decode().rstrip("=")


class Stub:
    """`fail(path)` may be replaced by a function that gives an HTTP status, or "hang"."""

    def __init__(self):
        self.calls, self.files, self.objects, self.uploads = {}, {}, [], {}
        self.deliveries, self.graphql, self.streams, self.outside, self.bodies = [], [], [], [], []
        self.fail = lambda path: None
        self.closed = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Handler,), {"stub": self}))
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def environment(self, folder):
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), self.url)
        return proxies | {
            "no_proxy": "127.0.0.1",
            "NO_PROXY": "127.0.0.1",
            "WANDB_BASE_URL": self.url,
            "WF_TRACE_SERVER_URL": f"{self.url}/traces",
            "WANDB_API_KEY": KEY,
            "WANDB_MODE": "online",
            "HOME": str(folder),
            **{f"WANDB_{kind}_DIR": str(folder / kind.lower()) for kind in ("CONFIG", "CACHE", "DATA")},
        }

    def named(self, op):
        found = [call for call in self.calls.values() if f"/op/{op}:" in call["op_name"]]
        return sorted(found, key=lambda call: call["started_at"])

    def children(self, parent):
        found = [call for call in self.calls.values() if call.get("parent_id") == parent["id"]]
        return sorted(found, key=lambda call: call["started_at"])

    def streamed(self, name):
        """The lines of one of W&B's streamed files, such as wandb-summary.json."""
        files = [body.get("files", {}).get(name, {}) for body in self.streams]
        return [json.loads(line) for file in files for line in file.get("content", [])]

    def weave(self, path, body, headers):
        digest = digest_of(body)
        if path == "/server_info":
            return {"min_required_weave_python_version": "0.0.0", "trace_server_version": "1.0.0"}
        if path in ("/file/create", "/files/create"):
            form = email.message_from_bytes(f"Content-Type: {headers['Content-Type']}\n\n".encode() + body)
            content = next(part for part in form.walk() if part.get_filename()).get_payload(decode=True)
            self.files[digest_of(content)] = content
            return {"digest": digest_of(content)}
        sent = json.loads(body)
        if path == "/obj/create":
            self.objects.append(sent["obj"])
            return {"digest": digest, "object_id": sent["obj"]["object_id"]}
        if path == "/table/create":
            return {"digest": digest, "row_digests": [f"row{i}" for i in range(len(sent["table"]["rows"]))]}
        if re.fullmatch(r"/v2/[^/]+/[^/]+/(calls/complete|call/start|call/end)", path):
            for call in sent.get("batch") or sent.values():
                self.deliveries.append(call["id"])
                self.calls[call["id"]] = self.calls.get(call["id"], {}) | call
            return {}
        return None

    def query(self, text, given):
        name = re.search(r"(?:query|mutation)\s+(\w+)", text)[1]
        self.graphql.append((name, given))
        project = {"name": given.get("project") or given.get("name"), "entity": {"name": "team"}}
        if name == "UpsertBucket":
            run = {"id": "run", "name": given.get("name") or "run", "displayName": given.get("displayName")}
            return {"upsertBucket": {"bucket": run | {"project": project}, "inserted": True}}
        if name == "CreateRunFiles":
            files = [{"name": file, "uploadUrl": f"{self.url}/upload/{file}"} for file in given["files"]]
            return {"createRunFiles": {"runID": "run", "uploadHeaders": [], "files": files}}
        if name == "CreateArtifact":  # "the server has it already"; the table also comes as a file of the run
            artifact = {"id": "artifact", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
            return {"createArtifact": {"artifact": artifact}}
        if name == "Project":
            return {"project": project}
        return {"viewer": VIEWER, "serverInfo": {"features": []}, "model": None, "project": None}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    stub: Stub

    def log_message(self, *args):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # a sender was ended
            super().handle()

    def serve(self):
        stub, body = self.stub, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        stub.bodies.append(body)
        if not self.path.startswith("/"):
            stub.outside.append(self.path)
            return self.reply(403, {})
        if (failure := stub.fail(self.path)) == "hang":
            self.close_connection = True
            return stub.closed.wait()
        if failure:
            return self.reply(failure, {"detail": "a fake failure"})
        answer = {}
        if self.path.startswith("/traces/"):
            answer = stub.weave(self.path.removeprefix("/traces"), body, self.headers)
        elif self.path == "/graphql" and body:
            request = json.loads(body)
            answer = {"data": stub.query(request["query"], request.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            stub.streams.append(json.loads(body))
        elif self.path.startswith("/upload/"):
            stub.uploads[self.path.removeprefix("/upload/")] = body
        return self.reply(404, {"detail": self.path}) if answer is None else self.reply(200, answer)

    do_GET = do_POST = do_PUT = do_CONNECT = serve

    def reply(self, status, answer):
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
