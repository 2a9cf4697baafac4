"""How each source's pixels reach a network: the size at which they are stored, and their normalisation."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from halrp.data.pixels import Reading
from halrp.errors import InputError
from halrp.registry import stated_by
from pipeline.config.catalogue import BENCHMARKS

if TYPE_CHECKING:
    from pipeline.config.schema import Data

Fields = dict[str, Any]  # of `halrp.inputs.Resizing`

COLOUR = Reading(32, 32)
COLOUR_64 = Reading(64, 64)
GREY = Reading(32, 32, "L")
DIGITS = Reading(28, 28, "L")
PADDED = replace(DIGITS, pad=2)
NOTMNIST = replace(GREY, resample="lanczos")  # as its files were made

UNNORMALISED: Fields = {"mean": [0.0], "std": [1.0]}
CIFAR100: Fields = {"mean": [0.507, 0.487, 0.441], "std": [0.267, 0.256, 0.276]}
IMAGENET: Fields = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
MNIST: Fields = {"mean": [0.1307], "std": [0.3081]}
OMNIGLOT: Fields = {"mean": [0.919], "std": [0.226]}
FIVE_DATASETS: dict[str, Fields] = {
    "cifar10": {"mean": [0.491, 0.482, 0.447], "std": [0.247, 0.243, 0.262]},
    "mnist": {"mean": [0.100], "std": [0.275], "channels": 3},
    "svhn": {"mean": [0.438, 0.444, 0.473], "std": [0.198, 0.201, 0.197]},
    "fashion_mnist": {"mean": [0.219], "std": [0.332], "channels": 3},
    "notmnist": {"mean": [0.425], "std": [0.450], "channels": 3},
}


def wanted_by(model: str | None, data: Data) -> Fields:
    """The size and normalisation that a model states, unless the user has set others."""
    channels, side, _ = BENCHMARKS[data.benchmark].shape
    side = data.image_size or side
    try:
        stated = stated_by(model, (channels, side, side)) if model else {}
    except InputError:
        raise
    except Exception as error:  # from the user's code
        raise InputError(f"model: {model}: {type(error).__name__}: {error}") from error
    if not data.normalize:
        stated = stated | UNNORMALISED
    return stated | {"size": data.image_size} if data.image_size else stated


def own_pixels(data: Data, wanted: Fields) -> tuple[Reading, Fields]:
    """A user's images are stored at the size that the network takes, so their transform only normalises."""
    size = wanted.get("size", BENCHMARKS[data.benchmark].shape[1])
    normalisation = {key: value for key, value in wanted.items() if key != "size"}
    return Reading(size, size, bit_depth=data.bit_depth), CIFAR100 | normalisation
