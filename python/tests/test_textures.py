"""Arrays as textures. Expected values are closed forms, or PyTorch's `grid_sample`."""

import dreamc
import numpy as np
import pytest
from numpy.testing import assert_allclose

SOURCE = """
import system.gpu;

@differentiable
public fun look(picture: GpuTexture, uv: GpuVec2): GpuVec3 {
    return picture.sample_level(GpuSampler.linear(), uv, 0).xyz;
}

@differentiable
@compute(4, 4)
public fun flip(picture: GpuTexture, out: GpuStorageTexture<GpuVec2>): void {
    let at = global_id().xy;
    out[at] = picture.load(GpuIVec2(at.y, at.x), 0).xw;
}
"""


@pytest.fixture(scope="module")
def kernels() -> dreamc.Module:
    return dreamc.compile(SOURCE)


def test_a_sample_and_its_gradients_are_those_of_grid_sample(kernels: dreamc.Module) -> None:
    torch = pytest.importorskip("torch")
    torch.manual_seed(1)
    picture, uv = torch.rand(3, 5, 3, requires_grad=True), (1.4 * torch.rand(20, 2) - 0.2).requires_grad_()
    wanted = torch.nn.functional.grid_sample(
        picture.permute(2, 0, 1)[None], 2 * uv[None, None] - 1, padding_mode="border", align_corners=False
    )[0, :, 0].T
    found, seed = kernels.look(picture, uv), torch.rand(20, 3)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(it, (picture, uv), seed) for it in (found, wanted)))


def test_a_shader_writes_a_storage_texture(kernels: dreamc.Module) -> None:
    picture, out = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((3, 2, 2), np.float32)
    written, backward = kernels.flip.vjp(picture, out, threads=(2, 3))
    assert_allclose(written, np.stack([picture.T, np.ones((3, 2))], axis=-1))
    assert_allclose(backward(np.stack([picture.T, picture.T], axis=-1))["picture"], picture)


def test_a_wrong_shape_is_refused(kernels: dreamc.Module) -> None:
    with pytest.raises(ValueError, match=r"`picture` must be an array of \[height, width\].*not of \[3, 8, 8\]"):
        kernels.look(np.zeros((3, 8, 8), np.float32), [0.5, 0.5])
    with pytest.raises(ValueError, match=r"`out` must be an array of \[height, width, 2\]"):
        kernels.flip(np.zeros((2, 2), np.float32), np.zeros((2, 2), np.float32), threads=(2, 2))
