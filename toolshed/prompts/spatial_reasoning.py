"""Prompts for answering spatial questions in the think, call, answer layout that scoring reads."""

from toolshed.prompts.coordinate_conventions import COORDINATE_CONVENTIONS_PROMPT

SYSTEM_PROMPT = f"""\
You answer questions about the layout of the scenes in images: where things are, how large and how far \
apart they are, and how a robot can handle them.

Start each turn by reasoning between <think> and </think>. Then either call tools or answer.
- Where a tool can measure something, measure it instead of estimating it.
- Make calls that belong together in one turn.
- Tools can be wrong. Compare what they return with the image. If a call fails or finds nothing, change \
it or try another way; if nothing works, give your best estimate.
- End with the answer between <answer> and </answer>, in exactly the form that the question asks for \
and with nothing else inside the tags.

{COORDINATE_CONVENTIONS_PROMPT}"""

#: To append to `SYSTEM_PROMPT` for pointing questions, such as RefSpatial's and RoboSpatial's.
RS_SYSTEM_PROMPT_APPENDIX = """

Pointing:
- Answer with a list of points, such as <answer>[(0.42, 0.67)]</answer>. Put the best point first.
- For an object, choose a point well inside its visible part. If several objects fit the name, find them \
all, then choose by the relation that the question gives.
- For free space, choose a point on the supporting surface, clear of every object and of the surface's edge.
- Left, right, in front and behind are as the camera sees them, unless the question names another view."""
