"""A finished run's files: its accuracy matrix as an image, and a model that points into the store."""

import json
import platform
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pipeline.results.records import accuracy_matrix
from pipeline.store.results import Step

MATRIX = "accuracy-matrix.png"
MODEL = "model"
# Drawn with Pillow, since a matplotlib figure for each run would take as long as a small trial.
_CELL = 44  # pixels, where there is space for the figures
_SIDE = 880  # of the largest grid, unless it has more tasks than pixels
_LEFT = 76
_TOP = 60
_SHADES = np.array([(247, 251, 255), (158, 202, 225), (66, 146, 198), (8, 48, 107)])  # from 0% to 100%


@cache
def _text(text: str) -> Image.Image:
    """As a mask. Few different figures occur, and setting one takes longer than all else."""
    font = ImageFont.load_default(13)
    mask = Image.new("L", (int(font.getlength(text)) + 1, 16))
    ImageDraw.Draw(mask).text((0, 0), text, fill=255, font=font)
    return mask


def _write(image: Image.Image, text: str, x: int, y: int, colour: str = "black") -> None:
    """Centred on (x, y)."""
    mask = _text(text)
    image.paste(colour, (x - mask.width // 2, y - mask.height // 2), mask)


def matrix_image(matrix: np.ndarray, tasks: Sequence[int]) -> Image.Image:
    """A row for each step and a column for each task, in learning order, on one scale of colours for all runs."""
    count = len(tasks)
    cell = max(1, min(_CELL, _SIDE // count))
    levels = np.linspace(0, 100, len(_SHADES))
    colours = np.stack([np.interp(matrix, levels, channel) for channel in _SHADES.T], axis=-1)
    grid = Image.fromarray(np.nan_to_num(colours, nan=255).astype(np.uint8))
    width = max(_LEFT + count * cell + 16, 440)
    image = Image.new("RGB", (width, _TOP + count * cell + 16), "white")
    image.paste(grid.resize((count * cell, count * cell), Image.Resampling.NEAREST), (_LEFT, _TOP))
    _write(image, "Test accuracy (%) on each task, after each task. Darker is higher.", width // 2, 16)
    for position in range(0, count, -(-_CELL // cell)):
        middle = position * cell + cell // 2
        _write(image, str(tasks[position]), _LEFT + middle, _TOP - 14)
        _write(image, f"after {tasks[position]}", _LEFT // 2, _TOP + middle)
    if cell == _CELL:
        for row, column in zip(*np.tril_indices(count), strict=True):
            value = matrix[row, column]
            x = _LEFT + int(column) * cell + cell // 2
            y = _TOP + int(row) * cell + cell // 2
            _write(image, f"{value:.1f}", x, y, "white" if value > 60 else "black")
    return image


def _write_model(folder: Path, store: str, key: str) -> None:
    """The settings under `config` are those that `load_model` lets a user give."""
    flavour = {
        "loader_module": "pipeline.tracking.pyfunc",
        "data": "trial.json",
        "python_version": platform.python_version(),
        "config": {"model": None, "method": None, "store": None, "device": "auto"},
    }
    task = {"name": "task", "type": "string", "default": "", "shape": None}
    signature = {"inputs": None, "outputs": None, "params": json.dumps([task])}
    description = {"flavors": {"python_function": flavour}, "signature": signature}
    folder.mkdir()
    (folder / "MLmodel").write_text(json.dumps(description, indent=2))  # JSON is YAML too
    (folder / "trial.json").write_text(json.dumps({"store": store, "trial": key}, indent=2))


def write_artifacts(folder: Path, steps: list[Step], key: str, model_store: str | None) -> None:
    """`model_store` is the store's location, if that keeps the trial's model."""
    matrix_image(accuracy_matrix(steps), [step.task for step in steps]).save(folder / MATRIX, compress_level=1)
    if model_store:
        _write_model(folder / MODEL, model_store, key)
