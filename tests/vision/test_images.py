import io
import math
import sys
from pathlib import Path

import numpy as np
import OpenEXR
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from toolshed.errors import InputError
from toolshed.geometry import Camera
from toolshed.images import attach_depth, camera_of, crop, depth_of, exif_focal_length, load_depth, load_image
from toolshed.values.trusted import digest

GREY = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (24, 1))
PHOTO = Image.fromarray(GREY).convert("RGB")
MILLIMETRES = np.array([[0, 1500, 2000], [65535, 1000, 500]], np.uint16)
METRES = np.array([[0, 1.5, 2], [0, 1, 0.5]])
FLOATS = METRES.astype(np.float32)
# Stored 96 × 64, blue with a red top left quarter, and turned clockwise by both its container and its EXIF.
HEIC = Path(__file__).with_name("portrait.heic")


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def exr(**channels):
    file = io.BytesIO()
    OpenEXR.File({}, {name: np.ascontiguousarray(pixels) for name, pixels in channels.items()}).write(file)
    return file.getvalue()


def pfm(array, scale=-1.0):
    """Rows run from the bottom up, and the scale's sign gives the byte order."""
    return b"Pf\n3 2\n%f\n" % scale + array[::-1].astype("<f4" if scale < 0 else ">f4").tobytes()


def exif(**tags):
    data = Image.Exif()
    for name, value in tags.items():
        (data if name == "Orientation" else data.get_ifd(ExifTags.IFD.Exif))[ExifTags.Base[name]] = value
    return data


FORMS = {
    "grey": saved(PHOTO.convert("L")),
    "palette": saved(PHOTO.quantize(64)),
    "gif": saved(PHOTO, "GIF"),
    "opaque alpha": saved(PHOTO.convert("RGBA")),
    "grey with alpha": saved(PHOTO.convert("LA")),
    "16 bits": saved(Image.fromarray(GREY.astype(np.uint16) * 257)),
    "12 bits in 16": saved(Image.fromarray(GREY.astype(np.uint16) * 16), "TIFF"),
    "float": saved(Image.fromarray(GREY / np.float32(255)), "TIFF"),
    "cmyk jpeg": saved(PHOTO.convert("CMYK"), "JPEG", quality=100),
    "webp": saved(PHOTO, "WEBP", lossless=True),
    "rotated jpeg": saved(PHOTO.rotate(90, expand=True), "JPEG", quality=100, exif=exif(Orientation=6)),
    "rotated tiff": saved(PHOTO.rotate(90, expand=True), "TIFF", exif=exif(Orientation=6)),
    "mirrored png": saved(PHOTO.transpose(Image.FLIP_LEFT_RIGHT), exif=exif(Orientation=2)),
    "broken exif": saved(PHOTO, "JPEG", quality=100, exif=b"Exif\0\0MM\0*\xff\xff\xff\xff"),
    "broken exif in png": saved(PHOTO, exif=b"Exif\0\0nonsense"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_clean_photo(form, tmp_path):
    path = tmp_path / "café photo 1.JPG"
    path.write_bytes(FORMS[form])
    image = load_image(path)
    assert (image.mode, image.size, image.info) == ("RGB", PHOTO.size, {})
    assert np.abs(np.asarray(image, int) - np.asarray(PHOTO)).max() <= 2


def test_transparent_parts_are_white_and_equal_photos_hash_alike():
    assert load_image(saved(Image.new("RGBA", (2, 2)))).getpixel((0, 0)) == (255, 255, 255)
    assert digest(load_image(FORMS["webp"])) == digest(load_image(saved(PHOTO, dpi=(300, 300))))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (saved(PHOTO, "JPEG")[:-40], "damaged"),
        (HEIC.read_bytes()[:-40], "damaged"),
        (HEIC.read_bytes()[:60], "damaged"),
        (b"P6 9000 9000 255\n", "too large: 9000x9000"),
        (b"P6 90000 90000 255\n", "too large"),
    ],
    ids=range(8),
)
def test_a_bad_file_names_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        load_image(data)


def test_a_phones_heic_is_turned_once_and_keeps_its_focal_length():
    image = load_image(HEIC)
    assert (image.mode, image.size) == ("RGB", (64, 96))
    assert np.allclose(image.getpixel((56, 8)), (255, 0, 0), atol=12)
    assert np.allclose([image.getpixel(at) for at in ((8, 8), (8, 88), (56, 88))], (0, 0, 255), atol=12)
    assert exif_focal_length(image) == pytest.approx(26 * math.hypot(64, 96) / math.hypot(36, 24))


def test_heic_and_exr_keep_to_the_size_limit_and_name_their_extra(monkeypatch):
    for load, source, module in ((load_image, HEIC, "pi_heif"), (load_depth, exr(Z=FLOATS), "OpenEXR")):
        with pytest.raises(InputError, match="too large"):
            load(source, max_pixels=5)
        monkeypatch.setitem(sys.modules, module, None)
        with pytest.raises(InputError, match=r"\[formats\]"):
            load(source)


def test_far_depth_is_kept():
    far = np.array([[2.0, 2.0], [150.0, 9000.0]])
    assert np.array_equal(
        depth_of(attach_depth(PHOTO.resize((2, 2)), load_depth(npy(far)), Camera.centred(2, 2, 2))), far
    )


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.png cannot be read"):
        load_image(tmp_path / "gone.png")
    with pytest.raises(InputError, match="not a regular file"):
        load_image(tmp_path)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(sorted(FORMS)), st.floats(0, 0.99), st.binary(min_size=1, max_size=4))
def test_damage_gives_an_image_or_an_input_error(form, where, junk):
    data = bytearray(FORMS[form])
    start = int(where * len(data))
    data[start : start + len(junk)] = junk
    try:
        assert load_image(bytes(data), max_pixels=10**6).mode == "RGB"
    except InputError as error:
        assert "The file" in str(error)


def test_the_focal_length_survives_loading_rotation_and_scaling():
    data = saved(PHOTO, "JPEG", exif=exif(FocalLengthIn35mmFilm=26, Orientation=6))
    expected = 26 * 40 / math.hypot(36, 24)
    assert exif_focal_length(Image.open(io.BytesIO(data))) == pytest.approx(expected)
    assert exif_focal_length(load_image(data).resize((48, 64))) == pytest.approx(2 * expected)
    assert camera_of(crop(load_image(data), (2, 2, 10, 10))).fx == pytest.approx(expected)
    by_sensor = exif(FocalLength=50, FocalPlaneXResolution=2540, ExifImageWidth=3200)
    assert exif_focal_length(load_image(saved(PHOTO, "JPEG", exif=by_sensor))) == pytest.approx(50)
    assert exif_focal_length(PHOTO) is None


@pytest.mark.parametrize(
    ("data", "unit"),
    [
        (saved(Image.fromarray(MILLIMETRES)), "mm"),
        (saved(Image.fromarray(MILLIMETRES), "TIFF"), 0.001),
        (npy(MILLIMETRES[..., None]), " MM"),
        (npy(np.where(METRES > 0, METRES, np.nan)), None),
        (npy(np.asfortranarray(METRES * 100).astype(">f4")), "cm"),
        (npy(MILLIMETRES.astype(">u2")), "mm"),
        (b"P5\n# depth shift is 1000\n3 2\n65535\n" + MILLIMETRES.astype(">u2").tobytes(), "mm"),
        (b"P5 3 2 4095\n" + (METRES * 1000).astype(">u2").tobytes(), "mm"),
        (pfm(np.where(METRES > 0, METRES, np.inf)), None),
        (pfm(METRES * 100, 2.0), "cm"),
        (exr(R=FLOATS), None),
        (exr(R=FLOATS, G=FLOATS * 0, B=FLOATS * 0), None),
        (exr(R=FLOATS, G=FLOATS, B=FLOATS, A=FLOATS * 0 + 1), None),
        (exr(R=FLOATS + 1, G=FLOATS + 2, Z=np.where(METRES > 0, FLOATS, np.float32(1e10))), None),
        (exr(**{"Layer.Normal.Z": FLOATS + 1, "Layer.Depth.Z": FLOATS}), None),
        (exr(Y=np.where(METRES > 0, METRES, 65504).astype(np.float16)), None),
    ],
    ids=range(16),
)
def test_depth_files_read_as_metres(data, unit):
    assert np.allclose(load_depth(data, unit), METRES)


@pytest.mark.parametrize(
    ("data", "unit", "cause"),
    [
        (saved(Image.fromarray(MILLIMETRES)), None, "state their unit"),
        (npy(METRES * 1000), None, "Check the unit"),
        (npy(METRES), "feet", "Unknown depth unit"),
        (saved(PHOTO), "mm", "8-bit picture"),
        (npy(np.array([[{}, {}]] * 2)), "m", "holds object"),
        (npy(np.ones((2, 2, 3))), "m", "height × width"),
        (npy(METRES)[:-8], "m", "damaged"),
        (npy(METRES).replace(b"(2, 3), }" + b" " * 8, b"(99999, 99999), }"), "m", "too large"),
        (exr(R=FLOATS, G=FLOATS + 1), None, "channels that differ"),
        (exr(Z=FLOATS)[:-9], None, "damaged"),
        (exr(Z=FLOATS)[:30], None, "damaged"),
        (pfm(METRES, -0.001), None, "scale 0.001"),
        (pfm(METRES).replace(b"Pf", b"PF"), None, "three channels"),
    ],
    ids=range(13),
)
def test_a_bad_depth_file_names_its_cause(data, unit, cause):
    with pytest.raises(InputError, match=cause):
        load_depth(data, unit)


def test_depth_is_scaled_to_its_image_follows_crops_and_is_void_after_resizing():
    depth = np.arange(1, 13).reshape(3, 4)
    image = attach_depth(PHOTO, depth, Camera.centred(10, 4, 3))
    assert PHOTO.info == {} and camera_of(image).fx == 80
    assert np.array_equal(depth_of(image), np.kron(depth, np.ones((8, 8))))
    part = crop(image, (8, 8, 16, 12))
    assert (depth_of(part) == 6).all() and camera_of(part).cx == camera_of(image).cx - 8
    assert depth_of(image.resize((16, 12))) is None and camera_of(image.resize((16, 12))) is None
    with pytest.raises(InputError, match="aligned"):
        attach_depth(PHOTO, depth.T, Camera.centred(10, 4, 3))
