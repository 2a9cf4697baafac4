"""List the images in a user's .npz file: `images` and `labels`, or `x` and `y`, whole or by split."""

import re
from pathlib import Path

import numpy as np

from halrp.data.layouts.archives import open_zip
from halrp.data.layouts.listing import Listing, Place
from halrp.data.layouts.names import as_text, split_and_subject

_ROLES = {
    **dict.fromkeys(("x", "image", "images"), "images"),
    **dict.fromkeys(("y", "label", "labels"), "labels"),
    **dict.fromkeys(("classes", "names"), "classes"),
}
_CHANNELS = (1, 3, 4)


def _channels_last(images: np.ndarray) -> np.ndarray:
    if images.ndim == 4 and images.shape[3] not in _CHANNELS:
        images = images.transpose(0, 2, 3, 1)
    if images.dtype.kind not in "biuf" or not (images.ndim == 3 or (images.ndim == 4 and images.shape[3] in _CHANNELS)):
        raise ValueError("images must be numbers of shape (N, H, W), (N, H, W, C) or (N, C, H, W), with C 1, 3 or 4")
    return images[..., 0] if images.shape[3:] == (1,) else images


def _gain(parts: list[np.ndarray]) -> float:
    """What brings the values to 8 bits: the largest in the whole file says whether white is 1, 255 or 65,535."""
    low, high = np.min([part.min() for part in parts]), np.max([part.max() for part in parts])
    is_float = any(part.dtype.kind == "f" for part in parts)
    if not 0 <= low <= high <= (255 if is_float else 65535):
        raise ValueError(f"pixels must be 0 to 1, 0 to 255, or 16-bit, and not normalised, but are {low} to {high}")
    return 255 if high <= 1 else 1 if high <= 255 else 1 / 256


def _eight_bit(image: np.ndarray, gain: float) -> np.ndarray:
    return (image * float(gain) + (0.5 if gain >= 1 else 0)).astype(np.uint8)


def _texts(values: np.ndarray) -> list[str]:
    return [as_text(value.decode() if isinstance(value, bytes) else str(value)) for value in values.tolist()]


def _classes(labels: np.ndarray, count: int, declared: list[str]) -> list[str]:
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(f"{count} images need one label each, but the labels have shape {labels.shape}")
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        return _texts(labels)
    if labels.dtype.kind not in "biuf" or (labels % 1 != 0).any() or labels.min() < 0:
        raise ValueError("labels must be names, or whole numbers from 0")
    if declared and labels.max() >= len(declared):
        raise ValueError(f"it has label {labels.max()}, but names only {len(declared)} classes")
    return [declared[label] if declared else str(label) for label in labels.astype(np.int64).tolist()]


def list_npz(path: Path) -> Listing:
    with open_zip(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        arrays: dict[tuple[str, str], np.ndarray] = {}
        for key in keys:
            roles = [_ROLES[word] for word in re.findall("[a-z]+", key.lower()) if word in _ROLES]
            if roles and (slot := (split_and_subject(key)[0] or "train", roles[-1])) in arrays:
                raise ValueError(f"it holds the {' '.join(slot)} twice, the second time as {key!r}")
            if roles:
                with archive.open(f"{key}.npy") as member:
                    arrays[slot] = np.lib.format.read_array(member, allow_pickle=False)
        splits = sorted({split for split, role in arrays if role != "classes"})
        if not splits or any((split, role) not in arrays for split in splits for role in ("images", "labels")):
            raise ValueError(f"it needs `images` and `labels`, or pairs like `x_train` and `y_train`, but has {keys}")
        listing = Listing(declared=_texts(arrays.get(("train", "classes"), np.empty(0)).ravel()))
        parts = {split: images for split in splits if len(images := _channels_last(arrays[split, "images"]))}
        for split, images in parts.items():
            classes = _classes(arrays[split, "labels"], len(images), listing.declared)
            listing.places += [Place("", name, split) for name in classes]
            listing.names += [f"{path}, {split} image {row}" for row in range(len(images))]
        gain = _gain(list(parts.values())) if parts else 1
    listing.images = (_eight_bit(image, gain) for images in parts.values() for image in images)
    return listing
