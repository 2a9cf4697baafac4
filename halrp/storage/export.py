"""One task as a program that torch alone can load and run."""

import io
import warnings

import torch
from torch import Tensor, nn

from halrp.data.examples import Transform
from halrp.errors import InputError


class Classifier(nn.Module):
    """From inputs as they were given for learning to logits."""

    def __init__(self, transform: Transform, network: nn.Module) -> None:
        super().__init__()
        self.transform = transform
        self.network = network

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(self.transform(inputs))


def exported(classifier: nn.Module, shape: tuple[int, ...], dtype: torch.dtype) -> bytes:
    """A `.pt2` file's content, for batches of any size on the CPU. It is checked against `classifier`."""
    classifier = classifier.cpu().eval().requires_grad_(False)
    noise = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    inputs = (noise * 255 if dtype == torch.uint8 else noise).to(dtype)
    expected = classifier(inputs)  # also builds the transform's constants, which must not be made while tracing
    try:
        with warnings.catch_warnings():  # `weight_norm` and its like assign the weight in each pass, which is traced
            warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
            program = torch.export.export(classifier, (inputs[:2],), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    except Exception as error:
        raise InputError(f"torch.export cannot trace this model: {type(error).__name__}: {error!s:.600}") from error
    module = program.module()
    for count in (1, 3):
        try:
            is_same = torch.allclose(module(inputs[:count]).softmax(1), expected[:count].softmax(1), atol=1e-3)
        except (RuntimeError, ValueError, AssertionError):
            is_same = False
        if not is_same:
            raise InputError(
                f"The traced network gives other results than the model on a batch of {count}: "
                "its answer for an input depends on the rest of the batch, or is not repeatable."
            )
    program.example_inputs = None  # they would be pickled
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    return buffer.getvalue()
