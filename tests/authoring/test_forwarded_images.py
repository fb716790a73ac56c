"""Images that cross the server and reach a worker without being decoded are the same images."""

import copy
import pickle

import numpy as np
import pytest
from PIL import Image, ImageDraw

from toolshed.values import safe, trusted
from toolshed.values.lazy_images import decode_lazily
from toolshed.values.raw_images import RawDecoder, RawEncoder, decode_raw


def noise(mode="RGB"):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (600, 901, 3), np.uint8))
    image = image.convert("L").convert(mode) if mode == "I;16" else image.convert(mode)
    image.info["depth"] = np.arange(6, dtype=np.float32).reshape(2, 3)
    return image


def plain(image):
    return image.mode, image.size, image.tobytes(), image.info["depth"].tolist()


@pytest.mark.parametrize("mode", [*safe.MODES, "P"])
def test_forwarding_gives_what_decoding_and_encoding_give(mode):
    message = safe.dumps(image := noise(mode))
    forwarded = trusted.decode(*trusted.encode(safe.loads(message, RawDecoder)))
    assert plain(forwarded) == plain(safe.loads(message))
    assert b"".join(RawEncoder().message(decode_raw(*trusted.encode(image)))) == message


def test_pixels_that_do_not_fit_are_refused_before_a_worker_reads_them():
    message = safe.dumps(Image.new("RGB", (20, 20))).replace(b"20,20", b"20,21")
    with pytest.raises(safe.WireError, match="do not fit"):
        safe.loads(message, RawDecoder)


@pytest.mark.parametrize(
    "use",
    [
        lambda image: image,
        lambda image: image.crop((5, 5, 50, 50)).resize((9, 9)),
        lambda image: image.convert("L"),
        lambda image: pickle.loads(pickle.dumps(image)),
        lambda image: trusted.decode(*trusted.encode(image)),
        lambda image: ImageDraw.Draw(image).line((0, 0, 90, 90)) or image,
        lambda image: image.putpixel((0, 0), (1, 2, 3)) or image,
        lambda image: image.thumbnail((30, 30)) or image,
        copy.deepcopy,
    ],
)
def test_a_lazy_image_behaves_and_hashes_as_the_image(use):
    lazy, image = use(decode_lazily(*trusted.encode(noise()))), use(noise())
    assert trusted.digest(lazy) == trusted.digest(image)
    assert plain(lazy) == plain(image) and type(lazy) is Image.Image


def test_a_lazy_image_equals_the_image():
    image = Image.new("RGB", (300, 300), "red")
    assert image == decode_lazily(*trusted.encode(image)) == decode_lazily(*trusted.encode(image))
    assert np.asarray(decode_lazily(*trusted.encode(image)))[0, 0].tolist() == [255, 0, 0]
