"""What the two ends of an episode over HTTP agree on. docs/serving.md has the routes.

A body is a message of `toolshed.values.safe`: JSON, then raw pixels and arrays. Nothing is pickled, so the
ends may differ in Python, NumPy and Ray, and an image keeps its depth map and camera.
"""

from collections.abc import Iterable, Iterator

import xxhash

from toolshed.values import safe as wire

PREFIX = "/v1"
#: A server of protocol 1 has no uploads and no heartbeat: an episode's first calls bring its images.
PROTOCOL = 2
MAX_BODY = wire.MAX_TREE + wire.MAX_DATA + 16
MAX_CALLS = 128  # in one request
MAX_EPISODES = 16_384
#: The default bound on the input images that a server holds for its open episodes.
IMAGE_GB = 4.0
#: An episode that gets no request for this long is closed.
EXPIRY_S = 900.0
#: A request that is not done by then is answered with 202, and is sent again.
POLL_S = 30.0
#: The server writes a line this often on each client's heartbeat connection.
HEARTBEAT_S = 1.0
#: A client's episodes are closed once its heartbeat connection has been down for this long.
CLIENT_GONE_S = 10.0
#: A body up to this size is handled on the event loop. A larger one moves in pieces of this size.
PIECE_BYTES = 256 * 1024


def image_key(chunks: Iterable[wire.Buffer]) -> str:
    """The name under which an image is uploaded: the XXH3-128 of its message."""
    state = xxhash.xxh3_128()
    for chunk in chunks:
        state.update(chunk)
    return state.hexdigest()


def pieces(chunks: Iterable[wire.Buffer]) -> Iterator[memoryview]:
    """A message in parts that are small enough for a socket to take without a long copy."""
    for chunk in chunks:
        view = memoryview(chunk)
        for start in range(0, len(view), PIECE_BYTES):
            yield view[start : start + PIECE_BYTES]
