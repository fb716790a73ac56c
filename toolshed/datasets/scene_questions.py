"""The generated benchmark's questions. Objects are marked by a point, so no detector need know them.

A question is asked only where its answer is clear by a margin, and its options are drawn so that neither
their order nor the marks' places in the image give the answer away.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from toolshed.geometry import Array
from toolshed.scoring.coordinates import GRASP_LABELS
from toolshed.scoring.regions import encode_mask
from toolshed.sim.scene import Scene, SceneObject

_MIN_VISIBLE = 0.85
_DEPTH_MARGIN_M = 0.015
_RATIO_MARGIN = 1.2
_SIZE_STEP = 1.4
_SPOT_RADIUS_M = 0.025
_POINT_FORM = "Answer with [(x, y)], in fractions of the image's width and height."


@dataclass(frozen=True)
class Asked:
    type: str
    task: str
    text: str
    truth: str


@dataclass(frozen=True)
class _Marked:
    index: int
    thing: SceneObject
    point: tuple[float, float]

    def __str__(self) -> str:
        return f"the {self.thing.name} at {_text(self.point)}"


def ask_about(scene: Scene, rng: np.random.Generator) -> Iterator[Asked]:
    """Up to two depth questions and one of each other kind."""
    marked = [_mark(scene, index) for index, thing in enumerate(scene.objects) if _is_clear(scene, thing)]
    for ask in (_depth, _relation, _largest, _vacant, _size, _pose, _grasp):
        yield from ask(scene, [marked[index] for index in rng.permutation(len(marked))], rng)


def _depth(scene: Scene, marked: list[_Marked], rng: np.random.Generator) -> Iterator[Asked]:
    """On a table the lower point is mostly the closer, so each such pair comes with one where it is not."""
    pairs: dict[bool, tuple[Array, Array]] = {}
    inner = [np.argwhere(ndimage.binary_erosion(one.thing.mask, iterations=3)) for one in marked]
    inner = [pixels for pixels in inner if len(pixels)]
    for _ in range(2000 if len(inner) > 1 else 0):
        a, b = (rng.choice(inner[index]) for index in rng.choice(len(inner), 2, replace=False))
        gap = scene.depth[*a] - scene.depth[*b]
        if abs(gap) > _DEPTH_MARGIN_M and a[0] != b[0]:
            pairs.setdefault(bool((gap < 0) == (a[0] > b[0])), (a, b))
        if len(pairs) == 2:
            break
    for a, b in pairs.values() if len(pairs) == 2 else ():
        closer = bool(rng.integers(2))
        text = (
            f"Which point is {'closer to' if closer else 'farther from'} the camera?\n"
            f"(A) {_text(_fractions(scene, a))}\n(B) {_text(_fractions(scene, b))}\nAnswer with the letter."
        )
        yield Asked("depth", "choice", text, "A" if (scene.depth[*a] < scene.depth[*b]) == closer else "B")


def _relation(scene: Scene, marked: list[_Marked], rng: np.random.Generator) -> Iterator[Asked]:
    for a, b, c in itertools.permutations(marked, 3):
        to_b, to_c = (float(np.linalg.norm(a.thing.centre - other.thing.centre)) for other in (b, c))
        if max(to_b, to_c) > _RATIO_MARGIN * min(to_b, to_c):
            text = f"In 3D, is {a} nearer to {b} than to {c}? Measure between centres. Answer Yes or No."
            yield Asked("relation", "yes_no", text, "Yes" if to_b < to_c else "No")
            return


def _largest(scene: Scene, marked: list[_Marked], rng: np.random.Generator) -> Iterator[Asked]:
    for group in itertools.combinations(marked, 3):
        *_, second, first = sorted(group, key=lambda one: one.thing.extent.max())
        if first.thing.extent.max() > _RATIO_MARGIN * second.thing.extent.max():
            text = f"Of {group[0]}, {group[1]} and {group[2]}, point to the one with the longest side."
            yield Asked("object", "point_in_mask", f"{text} {_POINT_FORM}", encode_mask(first.thing.mask))
            return


def _vacant(scene: Scene, marked: list[_Marked], rng: np.random.Generator) -> Iterator[Asked]:
    right, up = np.array([1.0, 0, 0]), scene.table_pose[:3, 2]
    turn = np.linspace(0, 2 * np.pi, 12, endpoint=False)[:, None]
    rim = _SPOT_RADIUS_M * (np.cos(turn) * right + np.sin(turn) * np.cross(up, right))
    for one, side in itertools.product(marked, rng.permutation([-1, 1])):
        centimetres = int(rng.integers(10, 21))
        foot = one.thing.corners[:4].mean(axis=0)
        ring = scene.camera.project_normalized(foot + side * centimetres / 100 * right + rim)
        if _in_view(ring) and scene.table_mask[*(ring * scene.camera.size).astype(int).T[::-1]].all():
            way = "right" if side > 0 else "left"
            text = (
                f"Point to the free spot on the table {centimetres} cm to the {way} "
                f"of the middle of {one}, as the camera sees it. {_POINT_FORM}"
            )
            yield Asked("vacant", "point_in_hull", text, _listed(ring))
            return


def _size(scene: Scene, marked: list[_Marked], rng: np.random.Generator) -> Iterator[Asked]:
    for one in marked[:1]:
        place = int(rng.integers(4))
        lengths = 100 * one.thing.extent.max() * _SIZE_STEP ** (np.arange(4) - place)
        options = "".join(f"\n({letter}) {cm:.1f} cm" for letter, cm in zip("ABCD", lengths, strict=True))
        text = (
            f"How long is the longest side of the upright box around {one}?{options}\nAnswer with the letter."
        )
        yield Asked("size", "choice", text, "ABCD"[place])


def _pose(scene: Scene, marked: list[_Marked], rng: np.random.Generator) -> Iterator[Asked]:
    for one in marked:
        if one.thing.kind != "cylinder":  # whose box has no one heading
            text = (
                f"Give the 8 corners of the 3D box around {one}, as they appear in the image: the bottom "
                "face counter-clockwise, then the top face. Answer with a list of 8 (x, y), in fractions of "
                "the image."
            )
            yield Asked("pose", "pose", text, _listed(scene.camera.project_normalized(one.thing.corners)))
            return


def _grasp(scene: Scene, marked: list[_Marked], rng: np.random.Generator) -> Iterator[Asked]:
    for one in marked:
        grasp = None if one.thing.kind == "cylinder" else scene.true_grasp(one.index)
        if grasp is not None and _in_view(grasp.points):
            form = ", ".join(f"{label}: [x, y]" for label in GRASP_LABELS)
            text = f"How should a parallel gripper grasp {one}? Answer in fractions of the image, as {form}"
            points = zip(GRASP_LABELS, grasp.points, strict=True)
            yield Asked("grasp", "grasp", text, ", ".join(f"{n}: [{x:.4f}, {y:.4f}]" for n, (x, y) in points))
            return


def _is_clear(scene: Scene, thing: SceneObject) -> bool:
    return thing.visible >= _MIN_VISIBLE and _in_view(scene.camera.project_normalized(thing.corners))


def _mark(scene: Scene, index: int) -> _Marked:
    """The mark is the pixel deepest inside the object."""
    mask = scene.objects[index].mask
    pixel = np.unravel_index(ndimage.distance_transform_edt(mask).argmax(), mask.shape)
    return _Marked(index, scene.objects[index], _fractions(scene, np.array(pixel)))


def _fractions(scene: Scene, pixel: Array) -> tuple[float, float]:
    return (pixel[1] + 0.5) / scene.camera.width, (pixel[0] + 0.5) / scene.camera.height


def _in_view(points: Array) -> bool:
    return bool(((points >= 0) & (points < 1)).all())


def _text(point: Iterable[float], decimals: int = 3) -> str:
    return f"({', '.join(f'{value:.{decimals}f}' for value in point)})"


def _listed(points: Array) -> str:
    return f"[{', '.join(_text(point, 4) for point in points)}]"
