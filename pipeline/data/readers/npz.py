"""Read a user's .npz files: `images` and `labels`, or `x` and `y`, whole or by split."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from halrp.data.decoding import SURELY_16_BITS, ambiguous_depth
from halrp.data.labels import as_labels
from halrp.data.layouts import columns as meaning
from halrp.data.layouts.archives import MAX_UNPACKED_BYTES, open_zip
from halrp.data.layouts.listing import Hints
from halrp.data.layouts.names import TRAIN, folded, split_and_subject, words_of
from halrp.data.layouts.tree import Tree
from halrp.data.pixels import OVERSHOOT, to_eight_bits
from halrp.data.walk import Entry
from halrp.errors import InputError
from pipeline.data.readers.bundles import Bundle, classes_of, must_have_labels

_ROLE_WORDS = {
    "images": "x image images img imgs data pixels inputs arr0",
    "labels": "y label labels lbls target targets finelabel finelabels arr1",
    "classes": "classes names classnames labelnames targetnames finelabelnames categories",
}
_ROLES = {word: role for role, words in _ROLE_WORDS.items() for word in words.split()}
_CHANNELS = (1, 3, 4)
_SURELY_8_BITS = 32  # values that all stay below this may count something else, such as 16 levels of grey


@dataclass(frozen=True)
class _Pixels:
    where: str
    values: np.ndarray
    low: float
    high: float


def _slot(key: str, label_column: str | None) -> tuple[str, str] | None:
    """The split and the role that an array's name gives it."""
    rest = "".join(word for word in words_of(key) if word != "set" and split_and_subject(word)[0] is None)
    role = _ROLES.get(rest) or _ROLES.get(rest.replace("data", ""))
    if label_column and folded(label_column) in (rest, folded(key)):
        role = "labels"
    elif label_column and role == "labels":
        role = None
    return (split_and_subject(key)[0] or "", role) if role else None


def _channels_last(images: np.ndarray) -> np.ndarray:
    if images.ndim == 4 and images.shape[3] not in _CHANNELS:
        images = images.transpose(0, 2, 3, 1)
    has_shape = images.ndim == 3 or (images.ndim == 4 and images.shape[3] in _CHANNELS)
    if images.dtype.kind not in "biuf" or not has_shape:
        raise ValueError("images must be numbers of shape (N, H, W), (N, H, W, C) or (N, C, H, W), with C 1, 3 or 4")
    return images[..., 0] if images.shape[3:] == (1,) else images


def _white(pixels: _Pixels, high: float, bit_depth: int | None) -> int:
    """`high` is the largest value among the arrays that share a scale."""
    is_float = pixels.values.dtype.kind == "f"
    margin = OVERSHOOT if is_float else 0
    if high <= 1 + margin:
        white = 1
    elif bit_depth and (pixels.values.dtype != np.uint8 or bit_depth < 8):
        white = 2**bit_depth - 1
    else:
        white = 255 if high <= 255 * (1 + margin) else 65535
    lowest = -margin * high if white == 1 or high >= _SURELY_8_BITS else 0
    if not (lowest <= pixels.low and high <= white * (1 + margin)):
        raise InputError(
            f"{pixels.where}: pixels must be 0 to {white if bit_depth else '1, 0 to 255, or 16-bit'}, and not "
            f"normalised, but are {pixels.low:g} to {pixels.high:g}."
        )
    surely = {255: 0 if pixels.values.dtype == np.uint8 else _SURELY_8_BITS, 65535: SURELY_16_BITS * 65535}
    if not bit_depth and high < surely.get(white, 0):
        raise ambiguous_depth(f"{pixels.where}: its {pixels.values.dtype} values", high)
    return white


def _eight_bit(parts: list[_Pixels], whites: list[int]) -> Iterator[np.ndarray]:
    for part, white in zip(parts, whites, strict=True):
        for image in part.values:
            yield to_eight_bits(image, white)


def _labels(labels: np.ndarray, count: int, declared: list[str]) -> list[str]:
    if labels.ndim not in (1, 2) or len(labels) != count:
        raise ValueError(f"{count} images need one label each, but the labels have shape {labels.shape}")
    if labels.ndim == 2 and labels.shape[1] > 1:
        try:
            return classes_of(as_labels(labels), declared, None)
        except InputError as error:
            raise ValueError(str(error)) from None
    return classes_of(labels.ravel().tolist(), declared, -1 if declared or (labels == -1).all() else None)


def _sort_arrays(arrays: dict[str, np.ndarray], hints: Hints) -> tuple[dict[tuple[str, str], np.ndarray], list[str]]:
    """Those with a role, by split and role, and the names of the others."""
    slots: dict[tuple[str, str], np.ndarray] = {}
    others = []
    for key, array in arrays.items():
        slot = _slot(key, hints.label_column)
        if slot is None:
            others.append(key)
        elif slot in slots:
            raise ValueError(f"it holds the {' '.join(slot).strip()} twice, the second time as {key!r}")
        else:
            slots[slot] = array
    return slots, others


def _check_others(arrays: dict[str, np.ndarray], others: list[str], has_splits: bool) -> None:
    """An array that holds images, or tells which of them are for testing, must not be passed over."""
    for key in others:
        if arrays[key].ndim > 2 or (split_and_subject(key)[0] and not has_splits):
            raise ValueError(
                f"it is not clear what the array {key!r} is for. Name the arrays like `x_train` and `y_test`, "
                "and give each task a file of its own"
            )


def _read(path: str, arrays: dict[str, np.ndarray], hints: Hints, bundle: Bundle, needs_labels: bool) -> list[_Pixels]:
    """Fills `bundle`, but for its images."""
    slots, others = _sort_arrays(arrays, hints)
    splits = [split for split, role in slots if role == "images"]
    labelled = [split for split, role in slots if role == "labels"]
    needed = [split for split in splits if split in ("", TRAIN) and (needs_labels or len(splits) > 1)]
    if not splits or not set(needed) <= set(labelled) <= set(splits):
        raise ValueError(
            f"it needs `images` and `labels`, or pairs like `x_train` and `y_train`, but has {list(arrays)}. "
            "If the labels have another name, set data.label_column"
        )
    declared = slots.get(("", "classes"), np.empty(0))
    bundle.declared = [meaning.cell_text(name) for name in declared.ravel().tolist()]
    columns = {
        key: arrays[key].tolist()
        for key in others
        if splits == [""] and arrays[key].shape == slots["", "images"].shape[:1]
    }
    split_name, row_splits = meaning.split_column(columns) or ("", [])
    task_name = meaning.task_column(columns)
    unused = [key for key in others if key not in (split_name, task_name)]
    _check_others(arrays, unused, len(splits) > 1)
    if unused:
        bundle.notes.append(f"Passed over the arrays {', '.join(unused):.200} in {path}")

    parts = []
    for split in splits:
        images = _channels_last(slots[split, "images"])
        count = len(images)
        if not count:
            continue
        labels = slots.get((split, "labels"))
        bundle.labels += [""] * count if labels is None else _labels(labels, count, bundle.declared)
        bundle.splits += row_splits or [split or (TRAIN if len(splits) > 1 else "")] * count
        bundle.tasks += list(map(meaning.cell_text, columns[task_name])) if task_name else [""] * count
        bundle.names += [f"{path}[{split} {row}]" if split else f"{path}[{row}]" for row in range(count)]
        parts.append(_Pixels(path, images, float(images.min()), float(images.max())))
    return parts


def read_npz(tree: Tree, entries: list[Entry], hints: Hints, bit_depth: int | None) -> list[Bundle]:
    """Whole numbers of one type share a scale in all files. An array of floats shows its own."""
    bundles = []
    parts = []
    left = MAX_UNPACKED_BYTES
    for folders, path in entries:
        with open_zip(Path(path), left, tree.content(path)) as archive:
            arrays = {}
            for name in archive.namelist():
                if name.endswith(".npy"):
                    with archive.open(name) as member:
                        arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
            left -= sum(array.nbytes for array in arrays.values())
            bundles.append(Bundle(Path(path), folders, (), [], [], [], []))
            parts.append(_read(path, arrays, hints, bundles[-1], must_have_labels((folders, path), entries)))
    highest: dict[np.dtype, float] = defaultdict(float)
    for own in parts:
        for part in own:
            highest[part.values.dtype] = max(highest[part.values.dtype], part.high)
    for bundle, own in zip(bundles, parts, strict=True):
        highs = [part.high if part.values.dtype.kind == "f" else highest[part.values.dtype] for part in own]
        bundle.images = _eight_bit(own, [_white(part, high, bit_depth) for part, high in zip(own, highs, strict=True)])
    return bundles
