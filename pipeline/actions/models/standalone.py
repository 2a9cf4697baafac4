"""Classify image files with an exported task: python predict.py IMAGE...

Needs numpy, Pillow, and task.json and pixels.py beside it. network.pt2 needs torch, and network.onnx onnxruntime.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from pixels import Reading

FOLDER = Path(__file__).parent


def load_network(files: list[str]) -> Callable[[np.ndarray], np.ndarray]:
    """From uint8 images (N, C, H, W) to logits."""
    if "network.onnx" in files:
        import onnxruntime

        session = onnxruntime.InferenceSession(FOLDER / "network.onnx")
        return lambda images: session.run(None, {session.get_inputs()[0].name: images})[0]
    import torch

    network = torch.export.load(FOLDER / "network.pt2").module()
    return lambda images: network(torch.from_numpy(images)).detach().float().numpy()


def main(paths: list[str]) -> None:
    task = json.loads((FOLDER / "task.json").read_bytes())
    network = load_network(task["files"])
    reading = Reading(**task["reading"])
    for path in paths:
        logits = network(reading.read(path).transpose(2, 0, 1)[None].copy())[0]
        odds = np.exp(logits - logits.max())
        probabilities = (odds / odds.sum()).tolist()
        ranked = sorted(zip(task["classes"], probabilities, strict=True), key=lambda pair: -pair[1])
        print(json.dumps({"image": path, "probabilities": dict(ranked)}))


if __name__ == "__main__":
    main(sys.argv[1:])
