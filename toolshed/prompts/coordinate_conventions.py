"""The coordinates that the tools take and give."""

COORDINATE_CONVENTIONS_PROMPT = """\
Coordinates:
- A point in an image is (x, y), as fractions of its width and height from 0 to 1. (0, 0) is the top left \
corner and (1, 1) the bottom right. Use pixels only where a tool asks for them.
- A point in space is (x, y, z) in metres, in the camera's frame: x to the right, y down, z forward. \
Depth is z, so a smaller depth is nearer to the camera.
- The camera may be tilted, so -y need not be the scene's up."""
