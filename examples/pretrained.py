"""Three CIFAR-100 tasks on a pretrained DINOv2, beside a linear probe. Usage: python pretrained.py DATA_ROOT"""

import sys
from pathlib import Path

import torch
from transformers import AutoModel

from halrp import Learner
from halrp.inputs import Resizing
from pipeline.data.published import cifar100

model, data = AutoModel.from_pretrained("facebook/dinov2-small"), cifar100(Path(sys.argv[1])).arrays
model.requires_grad_(False).encoder.layer[-3:].requires_grad_(True)  # tasks perturb the last three blocks
inputs = Resizing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225), size=98)
settings = {"epochs": 4, "warmup_epochs": 0.5, "lr": 1e-5, "lr_scale": 100, "max_rank": 4, "pruning": "none"}
halrp = Learner(model, pretrained=True, batch_size=8, **settings)
probe = Learner(torch.nn.Identity(), "stl", epochs=50, batch_size=8)

for task, superclass in {"fish": 1, "flowers": 2, "containers": 3}.items():
    x, y, features = {}, {}, {}
    for split, step in {"train": 25, "test": 5}.items():  # 100 images of each
        rows = (data[f"{split}_superclasses"] == superclass).nonzero()[0][::step]
        x[split], y[split] = torch.tensor(data[f"{split}_images"][rows]).movedim(3, 1), data[f"{split}_labels"][rows]
        with torch.no_grad():
            features[split] = model(inputs(x[split])).pooler_output
    halrp.learn(task, x["train"], y["train"], transform=inputs)
    probe.learn(task, features["train"], y["train"])
    for name, learner, test in (("HALRP", halrp, x["test"]), ("probe", probe, features["test"])):
        added = sum(tensor.nbytes for tensor in learner.method.tasks[task].values())
        print(f"{task:11}{name} {learner.accuracy(task, test, y['test']):5.1f}%, adds {added / 1e3:,.0f} kB")
