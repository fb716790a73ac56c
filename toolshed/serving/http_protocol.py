"""What the two ends of an episode over HTTP agree on. docs/trainers.md has the routes.

A body is a message of `toolshed.values.safe`: JSON, then raw pixels and arrays. Nothing is pickled, so the
ends may differ in Python, NumPy and Ray, and an image keeps its depth map and camera.
"""

from toolshed.values import safe as wire

PREFIX = "/v1"
MAX_BODY = wire.MAX_TREE + wire.MAX_DATA + 16
MAX_CALLS = 128  # in one request
MAX_EPISODES = 16_384
#: An episode that gets no request for this long is closed.
EXPIRY_S = 900.0
#: A request that is not done by then is answered with 202, and is sent again. So silence means a dead server.
POLL_S = 30.0
