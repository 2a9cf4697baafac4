"""From an image file to the pixels that a network is given. Needs only Pillow and numpy: exports carry a copy."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MAX_PIXELS = 80_000_000
# Pillow knows more, but reads some of them, such as EPS, by running the file as a program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")

ImageSource = str | Path | bytes | np.ndarray


def _open(source: ImageSource) -> Image.Image:
    if isinstance(source, np.ndarray):
        return Image.fromarray(source)
    try:
        image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS)
    except (UnidentifiedImageError, KeyError):  # KeyError: this build of Pillow lacks one of the last formats
        raise ValueError("it is empty, or not an image in a supported format") from None
    with image:
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"its {image.width}x{image.height} pixels are above the limit of {MAX_PIXELS:,}")
        ImageOps.exif_transpose(image, in_place=True)  # also loads it
    return image


def open_image(source: ImageSource) -> Image.Image:
    """Upright, on white where it is transparent, and as 8-bit grey or RGB."""
    image = _open(source)
    if image.mode[0] in "IF":  # Pillow's own conversion clips these at 255
        values, top = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= top:
            raise ValueError(f"its values are not between 0 and {top}")
        return Image.fromarray((np.rint(values * 255) if top == 1 else values >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("L" if image.mode == "1" else "RGB")


@dataclass(frozen=True)
class Reading:
    """An image is stretched to `height` and `width`, and then framed by `pad` black pixels."""

    height: int
    width: int
    mode: str = "RGB"  # or L
    resample: str = "bilinear"
    pad: int = 0

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height + 2 * self.pad, self.width + 2 * self.pad, len(self.mode)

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
