"""A fake robot server on loopback, whose replies a test chooses."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np


def npz(**fields):
    file = io.BytesIO()
    np.savez(file, **fields)
    return file.getvalue()


DONE = npz(success=True, execution_time_s=1.5, image=np.zeros((6, 8, 3), np.uint8))
DEPTH = {"depth_map": np.full((6, 8), 0.5), "focal_length_px": 10.0, "width": 8, "height": 6}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, json.loads(body or "null"), self.headers))
        reply = self.server.replies.get(self.path, DONE)
        if isinstance(reply, bytes):
            self.answer(reply)
        else:
            reply(self)

    do_POST = do_GET

    def answer(self, data, status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(data)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class FakeRobot(ThreadingHTTPServer):
    """`replies` maps a path to bytes, or to a function of the handler. `stopping` ends any wait."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.replies, self.stopping = [], {"/get_depth": npz(**DEPTH)}, threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def motions(self):
        return [(path, body) for path, body, _ in self.requests if body is not None]

    def stop(self):
        self.stopping.set()
        self.shutdown()
        self.server_close()
