import io
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from halrp.data import pixels
from halrp.data.pixels import Reading, open_image
from halrp.errors import InputError
from pipeline.data import decoding
from pipeline.data.decoding import decode_images
from tests.pipeline.data.files import encoded, pictures

PALETTE = Image.fromarray(pictures([0], (120, 90, 3))[0]).quantize(64)
COLOUR = PALETTE.convert("RGB")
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
    "palette": (COLOUR, encoded(PALETTE)),
    "gif": (COLOUR, encoded(PALETTE, "GIF")),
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


def deep_png(values):
    """Pillow writes no 16-bit colour."""
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def plain_tiff(values, compressed=False):
    """Of any type of whole numbers."""
    height, width, channels = np.atleast_3d(values).shape
    data = zlib.compress(values.tobytes()) if compressed else values.tobytes()
    tags = {
        256: width,
        257: height,
        258: 8 * values.itemsize,
        259: 8 if compressed else 1,
        262: 2 if channels > 1 else 1,
    }
    tags |= {273: 8, 277: channels, 278: height, 279: len(data), 339: 2 if values.dtype.kind == "i" else 1}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_a_stated_bit_depth_gives_the_original_pixels(bits):
    colour, grey = (np.asarray(image).astype(np.uint16) << (bits - 8) for image in (COLOUR, GREY))
    opaque = np.full_like(grey, 65535)
    files = [(COLOUR, deep_png(colour)), (COLOUR, deep_png(np.dstack([colour, opaque])))]
    files += [(COLOUR, plain_tiff(colour)), (COLOUR, plain_tiff(colour, compressed=True))]
    files += [(GREY, encoded(grey)), (GREY, deep_png(np.dstack([grey, opaque]))), (GREY, plain_tiff(grey.astype("i4")))]
    for original, data in files:
        np.testing.assert_array_equal(open_image(data, bits).convert("RGB"), original.convert("RGB"))
        if bits < 16:
            with pytest.raises(InputError, match=f"not clear which value is white.*{bits} or more"):
                decode_images([data], ["deep"], Reading(8, 8))


def test_one_bright_image_shows_the_depth_of_the_dark_ones():
    dark, bright = (encoded(np.full((8, 8), value, np.uint16)) for value in (1024, 60000))
    assert decode_images([dark, bright], ["dark", "bright"], Reading(8, 8))[:, 0, 0, 0].tolist() == [4, 234]
    with pytest.raises(InputError, match="bright: its values, 60000 to 60000, are not between 0 and 4095"):
        decode_images([dark, bright], ["dark", "bright"], Reading(8, 8, bit_depth=12))


def test_a_signed_tiff_is_white_at_its_largest_value_and_refused_below_zero():
    for kind, white in ((np.int8, 127), (np.int16, 32767)):
        assert np.asarray(open_image(plain_tiff(np.array([[0, white]], kind)))).tolist() == [[0, 255]]
        with pytest.raises(ValueError, match="Save it with 0 for black"):
            open_image(plain_tiff(np.array([[-100, white]], kind)))


def test_what_is_transparent_in_16_bits_is_white():
    values = np.array([[0, 25700]], np.uint16)
    keyed = encoded(values, transparency=0)
    for data in (keyed, deep_png(np.dstack([values, [[0, 65535]]]))):
        assert np.asarray(open_image(data).convert("L")).tolist() == [[255, 100]]


def test_floats_that_resampling_left_outside_0_to_1_are_clipped():
    data = encoded(np.array([[-0.05, 0.5, 1.0000002]], np.float32), "TIFF")
    assert np.asarray(open_image(data)).tolist() == [[0, 128, 255]]


def test_heic_is_read_upright_or_names_its_extra(monkeypatch):
    pillow_heif = pytest.importorskip("pillow_heif")
    exif = Image.Exif()
    exif[0x0112] = 6
    file = io.BytesIO()
    stored = np.asarray(COLOUR.transpose(Image.Transpose.ROTATE_90))
    pillow_heif.from_bytes("RGB", (120, 90), stored.tobytes()).save(file, quality=90, exif=exif.tobytes())
    upright = np.asarray(open_image(file.getvalue()), int)
    assert upright.shape == (120, 90, 3) and np.abs(upright - np.asarray(COLOUR)).mean() < 15
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=r"halrp\[heic\]"):
        open_image(file.getvalue())
