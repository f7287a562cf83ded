"""The usual call on PyTorch's tensors is made by Rust alone, which must pass over every tensor that it would misread."""

import pathlib

import dreamc
import pytest
import torch

KERNELS = pathlib.Path(__file__).with_name("core_kernels.dream")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])


@pytest.mark.skipif(not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="this PyTorch lacks DLPack's table")
def test_plain_tensors_take_the_short_way(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    kernels = dreamc.load(KERNELS)
    for function in (kernels.square, kernels.lookup, kernels.shift):
        monkeypatch.delattr(function._entry.operation, "run")
    x = torch.arange(6, dtype=torch.float64, device=device)
    assert kernels.square(x[1::2], 3).tolist() == [3, 27, 75] and kernels.square(x[2], 1.0).shape == ()
    assert kernels.lookup(x.float(), x.int()[2:4]).tolist() == [4, 9]
    target = torch.zeros(3, device=device)
    assert kernels.shift(x[:3].float(), target, 2.0, threads=3) is target
    assert target.tolist() == [4, 0, 2] and target._version == 1


def test_other_tensors_take_the_long_way(device: str) -> None:
    kernels = dreamc.load(KERNELS)
    matrix, vector = torch.tensor([[1.0, 2], [3, 4]], device=device), torch.tensor([1.0, 10], device=device)
    negated = torch.complex(vector, -vector).conj().imag
    for given in (negated, torch._neg_view(-vector), vector.bfloat16(), vector.int(), vector.repeat_interleave(2)[::2]):
        assert kernels.turn(matrix, given).tolist() == [21, 43]
    assert kernels.turn(matrix.T, vector).tolist() == [31, 42]
    with pytest.raises(TypeError, match="`vector`"):
        kernels.turn(matrix, vector.to_sparse())
