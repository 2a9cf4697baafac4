"""Checkpoints of each family with a few thousand random weights."""

import json

import torch
import transformers

_TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
FAMILIES = {
    "vit": _TRANSFORMER | {"intermediate_size": 64, "initializer_range": 0.1},
    "dinov2": _TRANSFORMER | {"initializer_range": 0.1},
    "resnet": {"embedding_size": 8, "hidden_sizes": [16, 32, 64], "depths": [1, 2, 1]},
    "convnext": {"hidden_sizes": [8, 16, 32], "depths": [1, 2, 1], "num_stages": 3, "layer_scale_init_value": 1.0},
}


def saved(family, folder, seed=0):
    """Write one to `folder`, and give its name."""
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        config = transformers.AutoConfig.for_model(family, **FAMILIES[family])
        transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
    processor = {"size": 32, "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.5, 0.5]}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return f"hf:{folder}"
