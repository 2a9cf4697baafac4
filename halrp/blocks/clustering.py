"""k-means for a few very long vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor

_ITERATIONS = 100
_COLUMNS = 1 << 16  # taken to float64 at a time


def k_means(points: Tensor, k: int, before: list[int]) -> list[list[int]]:
    """The rows of `points` in at most `k` clusters, none empty.

    The first centres are the means of the clusters in `before`, where -1 is none, and then random points. A centre is
    kept as its weights over the points, so the iterations need only their Gram matrix.
    """
    gram = points.new_zeros(len(points), len(points), dtype=torch.float64)
    for columns in points.split(_COLUMNS, dim=1):
        part = columns.double()
        gram += part @ part.T
    gram = gram.cpu()
    labels = torch.tensor(before)
    known = [labels == cluster for cluster in sorted(set(before) - {-1})]
    drawn = torch.eye(len(points), dtype=torch.bool)[torch.randperm(len(points))]
    members = torch.stack([*known, *drawn][:k]).double()
    for _ in range(_ITERATIONS):
        centres = members / members.sum(1, keepdim=True)
        distances = (centres @ gram * centres).sum(1) - 2 * gram @ centres.T
        nearest = F.one_hot(distances.argmin(1)).T.double()
        nearest = nearest[nearest.any(1)]
        if torch.equal(nearest, members):
            break
        members = nearest
    return [row.nonzero()[:, 0].tolist() for row in members]
