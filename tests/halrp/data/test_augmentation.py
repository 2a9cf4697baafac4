import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from halrp.data.augmentation import Augmentation


def test_augmentation_gives_every_shift_and_mirror_and_nothing_else():
    torch.manual_seed(0)
    image = torch.arange(1, 61, dtype=torch.uint8).view(1, 3, 4, 5)
    crops = [F.pad(image, (1, 1, 1, 1))[0, :, y : y + 4, x : x + 5] for y in range(3) for x in range(3)]
    expected = {view.numpy().tobytes() for crop in crops for view in (crop, crop.flip(2))}
    assert {view.numpy().tobytes() for view in Augmentation(True, 1)(image.expand(400, -1, -1, -1))} == expected


@pytest.mark.parametrize("flip", [False, True])
def test_a_warp_zooms_turns_and_moves_within_its_bounds_on_an_oblong_image(flip):
    """Each pixel holds its own coordinates, so the map can be read off near the centre."""
    torch.manual_seed(0)
    image = torch.stack(torch.meshgrid(torch.arange(121.0) - 60, torch.arange(81.0) - 40, indexing="xy"))
    warped = Augmentation(flip, shift=3, warp=0.2)(image.expand(300, -1, -1, -1))
    right, down = (warped[..., 40, 80] - warped[..., 40, 40]) / 40, (warped[..., 60, 60] - warped[..., 20, 60]) / 40
    area = right[:, 0] * down[:, 1] - right[:, 1] * down[:, 0]
    assert (area < 0).float().mean() == pytest.approx(0.5 * flip, abs=0.08)
    assert area.abs().log().abs().max() == pytest.approx(2 * 0.2, abs=0.04)
    assert torch.atan(down[:, 0] / down[:, 1]).abs().max() == pytest.approx(0.6 * 0.2, abs=0.03)
    assert F.cosine_similarity(right, down).abs().max() < math.sin(0.06)  # it does not shear
    assert warped[..., 40, 60].abs().max() == 3


def test_colour_scales_saturation_contrast_and_brightness():
    torch.manual_seed(0)
    image = torch.randint(256, (1, 3, 6, 6), dtype=torch.uint8)

    def parts(images):
        grey = images.mean(1, keepdim=True)
        return grey.mean((1, 2, 3)), grey.std((1, 2, 3)), (images - grey).std((1, 2, 3)) / grey.std((1, 2, 3))

    after = parts(Augmentation(colour=0.25)(image.expand(500, -1, -1, -1)))
    for old, new, reach in zip(parts(image / 255), after, (0.2, 0.25, 0.25), strict=True):
        assert_close(torch.stack((new / old).aminmax()), torch.tensor([1 - reach, 1 + reach]), atol=0.01, rtol=0)


def test_what_is_not_an_image_is_left_alone():
    rows = torch.randn(4, 9)
    assert Augmentation(True, 2, 0.2, 0.2)(rows) is rows
