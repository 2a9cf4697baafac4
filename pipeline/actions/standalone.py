"""Classify image files with an exported task: python predict.py IMAGE...

Needs torch, numpy and Pillow, and network.pt2, task.json and pixels.py beside it.
"""

import json
import sys
from pathlib import Path

import torch
from pixels import Reading, open_image


def main(paths: list[str]) -> None:
    folder = Path(__file__).parent
    task = json.loads((folder / "task.json").read_bytes())
    network, reading = torch.export.load(folder / "network.pt2").module(), Reading(**task["reading"])
    for path in paths:
        image = torch.tensor(reading.pixels(open_image(path))).permute(2, 0, 1)
        probabilities = network(image[None]).softmax(1)[0].tolist()
        ranked = sorted(zip(task["classes"], probabilities, strict=True), key=lambda pair: -pair[1])
        print(json.dumps({"image": path, "probabilities": dict(ranked)}))


if __name__ == "__main__":
    main(sys.argv[1:])
