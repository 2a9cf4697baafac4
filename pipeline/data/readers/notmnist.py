"""Read the five-dataset benchmark's notMNIST, which is published as two pickles."""

from pathlib import Path

import numpy as np

from halrp.data.layouts.archives import open_zip
from pipeline.data.readers import pickles
from pipeline.data.source import Arrays, Decoded

CLASSES = list("ABCDEFGHIJ")
MAX_UNPACKED_BYTES = 256 << 20


def decode_notmnist(path: Path) -> Decoded:
    arrays: Arrays = {}
    with open_zip(path, MAX_UNPACKED_BYTES) as archive:
        for split in ("train", "test"):
            member = f"notmnist_{split}.pkl"
            try:
                content = pickles.load_inert(archive.read(member))
                images = pickles.as_array(content["features"])
                labels = pickles.as_array(content["labels"]).ravel()
            except pickles.ERRORS as error:
                raise ValueError(f"{member} must be a pickled dict of `features` and `labels`: {error}") from error
            if images.shape != (len(labels), 1, 32, 32) or (labels >= len(CLASSES)).any():
                raise ValueError(f"{member} must hold N x 1 x 32 x 32 features and N labels below {len(CLASSES)}")
            arrays[f"{split}_images"] = images.reshape(-1, 32, 32, 1)
            arrays[f"{split}_labels"] = labels.astype(np.int64)
    return CLASSES, arrays
