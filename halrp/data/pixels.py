"""From an image file to the pixels that a network is given. Needs only Pillow and numpy: exports carry a copy."""

import io
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

MAX_PIXELS = 80_000_000
# Pillow knows more, but reads some of them, such as EPS, by running the file as a program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
OVERSHOOT = 0.3  # how far resampling may leave floats outside black and white, as a share of white

_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

ImageSource = str | Path | bytes | np.ndarray | Image.Image


def _open_heif(source: str | Path | bytes) -> Image.Image:
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
        head = file.read(12)
        if head[4:8] != b"ftyp" or head[8:] not in _HEIF_BRANDS:
            raise ValueError("it is empty, or not an image in a supported format")
        content = head + file.read()
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise ValueError("HEIC needs pillow-heif, which the extra halrp[heic] installs") from None
    return HeifImageFile(io.BytesIO(content))


def _open(source: str | Path | bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS)
    except (UnidentifiedImageError, KeyError):  # KeyError: this build of Pillow lacks one of the last formats
        return _open_heif(source)


def _check_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"its {image.width}x{image.height} pixels are above the limit of {MAX_PIXELS:,}")


def _raw_mode(image: Image.Image) -> str:
    """How the file stores its pixels, in Pillow's terms. Known only until they are loaded."""
    if image.format not in ("PNG", "TIFF") or not (tiles := getattr(image, "tile", None)):
        return ""
    arguments = tiles[0].args
    return arguments if isinstance(arguments, str) else arguments[0]


def _low_bytes(source: str | Path | bytes, raw_mode: str) -> np.ndarray:
    """Of 16-bit colour, Pillow keeps the high bytes. Told the opposite byte order, it gives the low ones."""
    grey = raw_mode == "LA;16B"  # which has no opposite
    other = "RGBA" if grey else raw_mode[:-1] + _OTHER_BYTE[raw_mode[-1]]
    image: Any
    with _open(source) as image:
        image.tile = [
            tile._replace(args=other if isinstance(tile.args, str) else (other, *tile.args[1:])) for tile in image.tile
        ]
        ImageOps.exif_transpose(image, in_place=True)
    values = np.asarray(image)
    return values[..., [1, 1, 1, 3]] if grey else values


def to_eight_bits(values: np.ndarray, white: int) -> np.ndarray:
    """Whole numbers keep their highest 8 bits. Floats are rounded."""
    if values.dtype.kind in "iu" and white >= 255:
        return (values >> (white.bit_length() - 8)).astype(np.uint8)
    return np.clip(values.astype(np.float64) * (255 / white) + 0.5, 0, 255).astype(np.uint8)


def check_range(low: float, high: float, white: int, is_float: bool) -> None:
    margin = OVERSHOOT * white if is_float else 0
    if not -margin <= low <= high <= white + margin:
        advice = "Set bit_depth to say what white is" if low >= -margin else "Save it with 0 for black"
        raise ValueError(f"its values, {low:g} to {high:g}, are not between 0 and {white}. {advice}")


def _stated_bits(image: Image.Image) -> int | None:
    """The depth, where the file itself leaves no doubt about it."""
    if image.format == "PPM" and any(tile.codec_name != "raw" for tile in getattr(image, "tile", ())):
        return 16  # Pillow scales the file's own maximum to this
    tags = getattr(image, "tag_v2", {})
    bits = tags.get(BITSPERSAMPLE, (16,))[0]
    if bits >= 16:
        return None
    return bits - 1 if _is_signed(image) else bits


def _is_signed(image: Image.Image) -> bool:
    return getattr(image, "tag_v2", {}).get(SAMPLEFORMAT, (1,))[0] == 2


def _from_deep(image: Image.Image, values: np.ndarray, bits: int | None) -> tuple[Image.Image, float | None]:
    """`values` are floats, or whole numbers that are not plain bytes."""
    is_float = values.dtype.kind == "f"
    tags = getattr(image, "tag_v2", {})
    full = 32767 if _is_signed(image) and tags[BITSPERSAMPLE] == (16,) else 65535
    white = 2**bits - 1 if bits else 1 if is_float else full
    colours = values[..., :3] if values.ndim == 3 else values
    brightest = colours.max()
    check_range(colours.min(), brightest, white, is_float)
    pixels = to_eight_bits(colours, white)
    result = Image.fromarray(255 - pixels if tags.get(PHOTOMETRIC_INTERPRETATION) == 0 and not is_float else pixels)
    if image.mode == "RGBA":
        alpha = values[..., 3]
        result.putalpha(Image.fromarray(to_eight_bits(alpha, white if alpha.max() <= white else full)))
    elif "transparency" in image.info:
        shown = (np.atleast_3d(colours) != image.info["transparency"]).any(2)
        result.putalpha(Image.fromarray(shown))
    return result, None if bits or is_float else float(brightest) / full


def _load(source: ImageSource, bit_depth: int | None) -> tuple[Image.Image, float | None]:
    if isinstance(source, np.ndarray):
        source = Image.fromarray(source)
    low_bytes = None
    if isinstance(source, Image.Image):
        _check_size(source)
        original = source
        bits = _stated_bits(source)
        image = ImageOps.exif_transpose(source)  # a copy
    else:
        with _open(source) as image:
            _check_size(image)
            original = image
            bits = _stated_bits(image)
            raw_mode = _raw_mode(image)
            ImageOps.exif_transpose(image, in_place=True)  # also loads it
        if raw_mode.partition(";16")[0] in ("RGB", "RGBA", "RGBX", "LA") and ";16" in raw_mode:
            low_bytes = _low_bytes(source, raw_mode)
    if low_bytes is not None:
        values = np.asarray(image).astype(np.uint16) << 8 | low_bytes
    elif image.mode[0] in "IF":  # Pillow's own conversion clips these at 255
        values = np.asarray(image)
    elif _is_signed(original):
        values = np.asarray(image).view(np.int8)
    else:
        return image, None
    return _from_deep(original, values, bits or bit_depth)


def read_image(source: ImageSource, bit_depth: int | None = None) -> tuple[Image.Image, float | None]:
    """`open_image`, and for a 16-bit image whose depth nothing states, its largest value as a share of the range."""
    image, brightest = _load(source, bit_depth)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return image, brightest


def open_image(source: ImageSource, bit_depth: int | None = None) -> Image.Image:
    """Upright, on white where it is transparent, and as 8-bit grey or RGB."""
    return read_image(source, bit_depth)[0]


@dataclass(frozen=True)
class Reading:
    """An image is stretched to `height` and `width`, and then framed by `pad` black pixels."""

    height: int
    width: int
    mode: str = "RGB"  # or L
    resample: str = "bilinear"
    pad: int = 0
    bit_depth: int | None = None  # how many bits are used in files that have more than 8

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height + 2 * self.pad, self.width + 2 * self.pad, len(self.mode)

    def fields(self) -> dict[str, Any]:
        """Those that are set, as a task records them."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def read(self, source: ImageSource) -> np.ndarray:
        return self.pixels(open_image(source, self.bit_depth))

    def pixels(self, image: Image.Image) -> np.ndarray:
        """uint8, of `shape`, from the result of `open_image`."""
        if self.mode == "L" != image.mode:
            image = image.convert("L")
        if image.size != (self.width, self.height):
            image = image.resize((self.width, self.height), Image.Resampling[self.resample.upper()], reducing_gap=3)
        if self.pad:
            image = ImageOps.expand(image, self.pad)
        if image.mode != self.mode:
            image = image.convert(self.mode)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(self.shape)
