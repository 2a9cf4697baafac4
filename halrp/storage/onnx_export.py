"""One task as an ONNX model."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from halrp.checkpoints.sources import needed
from halrp.errors import InputError
from halrp.garbage import collected_after

_MAX_BYTES = 2**31 - 2**24  # of one protobuf message, less some for the graph


@collected_after()
def exported_onnx(classifier: nn.Module, shape: tuple[int, ...], dtype: torch.dtype) -> bytes:
    """An `.onnx` file's content, from any number of `inputs` to `logits`. It is checked against `classifier`."""
    needed("onnxscript", "onnx")
    runtime = needed("onnxruntime", "onnx")
    classifier = classifier.cpu().eval().requires_grad_(False)
    if sum(tensor.nbytes for tensor in classifier.parameters()) > _MAX_BYTES:
        raise InputError("The network has over 2 GB of weights, which one ONNX file cannot hold. Export it as torch.")
    noise = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    inputs = (noise * 255 if dtype == torch.uint8 else noise).to(dtype)
    expected = classifier(inputs)  # also builds the transform's constants, which must not be made while tracing
    try:
        with _quiet_exporter():
            program = torch.onnx.export(
                classifier,
                (inputs[:2],),
                input_names=["inputs"],
                output_names=["logits"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        model = program.model_proto
        for node in model.graph.node:
            del node.metadata_props[:]  # stack traces, with the paths of this machine
        data = model.SerializeToString()
        session = runtime.InferenceSession(data, providers=["CPUExecutionProvider"])
        outputs = [torch.from_numpy(session.run(None, {"inputs": inputs[:count].numpy()})[0]) for count in (1, 3)]
    except Exception as error:
        cause = error.__cause__ or error
        raise InputError(f"This model cannot be exported to ONNX: {type(cause).__name__}: {cause!s:.600}") from error
    for logits in outputs:
        wanted = expected[: len(logits)]
        if not torch.allclose(logits, wanted, atol=1e-3 * max(1.0, float(wanted.abs().max()))):
            raise InputError(
                f"In ONNX the logits of a batch of {len(logits)} differ by {float((logits - wanted).abs().max()):.2g}: "
                "an answer depends on the rest of the batch, or on an operation that ONNX computes otherwise."
            )
    return data


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It reports its own deprecations, and each operator of torchvision that it goes without."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
