import pytest
import torch
from torch.testing import assert_close

from halrp.blocks.gram import spectrum


@pytest.fixture
def solved(monkeypatch):
    """The types that a solver was given which fails in float32, as a GPU's can."""
    eigh = torch.linalg.eigh
    types = []

    def fragile(matrix):
        types.append(matrix.dtype)
        if matrix.dtype == torch.float32:
            raise torch.linalg.LinAlgError("The algorithm failed to converge")
        return eigh(matrix)

    monkeypatch.setattr(torch.linalg, "eigh", fragile)
    return types


def test_an_accelerator_solves_in_float64_and_answers_in_the_given_type(solved):
    found = spectrum(torch.empty(5, 5, device="meta"))
    assert solved == [torch.float64]
    assert [(each.dtype, each.device.type) for each in found] == [(torch.float32, "meta")] * 2


def test_a_matrix_that_the_solver_fails_on_still_gets_its_singular_values(solved):
    rows = torch.randn(2, 6, generator=torch.Generator().manual_seed(0))
    squares, vectors = spectrum(rows.T @ rows)
    assert_close(squares, torch.cat([torch.linalg.svdvals(rows).square(), torch.zeros(4)]))
    assert_close(vectors * squares @ vectors.T, rows.T @ rows)
