import numpy as np
import pytest
from PIL import Image

from halrp.data import pixels
from halrp.data.pixels import Reading, open_image
from halrp.errors import InputError
from pipeline.data import decoding
from pipeline.data.decoding import decode_images
from tests.pipeline.data.files import encoded, pictures

COLOUR = Image.fromarray(pictures([0], (120, 90, 3))[0]).quantize(64).convert("RGB")
GREY = COLOUR.convert("L")
DEEP = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)


def turned(kind, **options):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(COLOUR.transpose(Image.Transpose.ROTATE_90), kind, exif=exif, **options)


def read(data, reading):
    return reading.pixels(open_image(data))


SAVED = {
    **{kind: (COLOUR, encoded(COLOUR, kind)) for kind in ("PNG", "BMP", "TIFF", "PPM")},
    "webp": (COLOUR, encoded(COLOUR, "WEBP", lossless=True)),
    "palette": (COLOUR, encoded(COLOUR.quantize(64))),
    "gif": (COLOUR, encoded(COLOUR.quantize(64), "GIF")),
    "alpha": (COLOUR, encoded(COLOUR.convert("RGBA"))),
    "cmyk": (COLOUR, encoded(COLOUR.convert("CMYK"), "TIFF")),
    **{f"exif {kind}": (COLOUR, turned(kind)) for kind in ("PNG", "TIFF")},
    "grey": (GREY.convert("RGB"), encoded(GREY)),
    "grey alpha": (GREY, encoded(GREY.convert("LA"))),
    **{f"16-bit {kind}": (GREY, encoded(DEEP, kind)) for kind in ("PNG", "TIFF", "PPM")},
    "float": (GREY, encoded(np.asarray(GREY, np.float32) / 255, "TIFF")),
    "1-bit": (GREY.convert("1").convert("RGB"), encoded(GREY.convert("1"))),
    "jpeg": (open_image(encoded(COLOUR, "JPEG")), encoded(COLOUR, "JPEG")),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_pixels_are_read_alike_however_they_were_saved(name):
    original, data = SAVED[name]
    for reading in (Reading(32, 32), Reading(8, 8), Reading(28, 28, "L", pad=2)):
        np.testing.assert_array_equal(read(data, reading), read(np.asarray(original), reading))


def test_a_jpeg_is_turned_upright():
    upright = np.asarray(open_image(turned("JPEG", quality=95)), int)
    assert upright.shape == (120, 90, 3) and np.abs(upright - np.asarray(COLOUR)).mean() < 15


def test_what_is_transparent_is_white_whatever_colour_it_hides():
    hidden = np.dstack([np.asarray(COLOUR), np.zeros((120, 90), np.uint8)])
    assert (read(encoded(hidden), Reading(8, 8)) == 255).all()


def test_every_unreadable_image_is_named_at_once(monkeypatch):
    monkeypatch.setattr(pixels, "MAX_PIXELS", 11_000)
    files = {
        "good": encoded(COLOUR),
        "empty": b"",
        "cut": encoded(COLOUR, "JPEG")[:900],
        "program": encoded(COLOUR, "EPS"),
        "large": encoded(COLOUR.resize((120, 120))),
        "absent": "absent.png",
    }
    with pytest.raises(InputError, match="5 of 6 images") as caught:
        decode_images(files.values(), list(files), Reading(8, 8))
    lines = dict(line.strip().split(": ", 1) for line in str(caught.value).splitlines()[1:])
    assert list(lines) == list(files)[1:]
    assert "limit of 11,000" in lines["large"] and "supported format" in lines["program"]


def test_several_processes_and_a_file_backed_array_give_the_same_rows(monkeypatch):
    images = pictures(range(200))
    monkeypatch.setattr("halrp.data.decoding.allowed_cores", lambda: 3)
    monkeypatch.setattr(decoding, "IN_MEMORY_BYTES", 0)
    names = list(map(str, range(200)))
    np.testing.assert_array_equal(decode_images(map(encoded, images), names, Reading(8, 8)), images)
    with pytest.raises(InputError, match="  199: "):
        decode_images([*images[:199], b""], names, Reading(8, 8))


def test_too_much_data_is_refused_before_decoding():
    with pytest.raises(InputError, match="above the limit of 64 GiB"):
        decode_images([], [""] * 30_000, Reading(1024, 1024))
