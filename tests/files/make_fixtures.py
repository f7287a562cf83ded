"""Writes fixtures/ with NumPy, ml_dtypes, Pillow and safetensors. The tests state the same values."""

from pathlib import Path

import ml_dtypes
import numpy as np
from PIL import Image
from safetensors.numpy import save_file

FOLDER = Path(__file__).parent / "fixtures"

# Every type holds these exactly.
COUNTS = np.arange(24).reshape(2, 3, 4)
QUARTERS = (COUNTS - 5) / 4

COLORS = np.array([[[255, 0, 0], [0, 102, 0], [0, 0, 51]], [[0, 0, 0], [153, 204, 255], [255, 255, 255]]], np.uint8)
GREYS = np.array([[0, 51, 102], [153, 204, 255]], np.uint8)
ALPHAS = np.array([[255, 0, 255], [255, 255, 255]], np.uint8)


def arrays() -> None:
    np.save(FOLDER / "f32.npy", QUARTERS.astype("<f4"))
    np.save(FOLDER / "f16.npy", QUARTERS.astype("<f2"))
    np.save(FOLDER / "bf16.npy", QUARTERS.astype(ml_dtypes.bfloat16))
    np.save(FOLDER / "f32_big.npy", QUARTERS.astype(">f4"))
    np.save(FOLDER / "f64_big_fortran.npy", np.asfortranarray(QUARTERS.astype(">f8")))
    with open(FOLDER / "f64_version3.npy", "wb") as file:
        np.lib.format.write_array(file, QUARTERS, version=(3, 0))
    np.save(FOLDER / "i16_big.npy", (COUNTS - 5).astype(">i2"))
    np.save(FOLDER / "u8_fortran.npy", np.asfortranarray(COUNTS.astype("u1")))
    np.save(FOLDER / "bool.npy", np.array([True, False, True]))
    np.save(FOLDER / "scalar.npy", np.int64(2**53 + 1))
    np.save(FOLDER / "empty.npy", np.zeros((0, 3), "<f4"))
    np.save(FOLDER / "complex.npy", np.ones(1, "<c8"))
    np.save(FOLDER / "records.npy", np.zeros(1, [("x", "<f4")]))
    np.save(FOLDER / "objects.npy", np.array([None]))
    np.savez(FOLDER / "arrays.npz", x=np.ones(1))


def tensors() -> None:
    kinds = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
    named = {name: QUARTERS.astype(kind) for name, kind in kinds.items()}
    named |= {
        "i64": COUNTS - 5,
        "f8": np.ones(2, ml_dtypes.float8_e4m3fn),
        "fc.weight": np.array([[1, 2, 3], [4, 5, 6]], np.float32),
        "fc.bias": np.array([0.5, -0.5], np.float32),
        "plain.weight": np.array([[1, -1, 2]], np.float32),
        "odd.weight": np.ones((2, 2), np.float32),
        "odd.bias": np.ones(3, np.float32),
    }
    save_file(named, FOLDER / "kinds.safetensors", metadata={"format": "pt"})
    save_file({"x": QUARTERS.astype(np.float32)}, FOLDER / "one.safetensors")


def pictures() -> None:
    Image.fromarray(COLORS).save(FOLDER / "rgb.png")
    Image.fromarray(np.dstack([COLORS, ALPHAS])).save(FOLDER / "rgba.png")
    palette = Image.fromarray(np.arange(6, dtype=np.uint8).reshape(2, 3))
    palette.putpalette(COLORS.tobytes())
    palette.save(FOLDER / "palette.png")
    palette.save(FOLDER / "palette_alpha.png", transparency=1)
    Image.fromarray(COLORS).save(FOLDER / "rgb_key.png", transparency=(0, 102, 0))
    Image.fromarray(GREYS).save(FOLDER / "grey.png")
    Image.fromarray(np.dstack([GREYS, ALPHAS])).save(FOLDER / "grey_alpha.png")
    Image.fromarray(GREYS.astype(np.uint16) * 257).save(FOLDER / "grey16.png")
    Image.fromarray(np.array([[1, 256, 65534]], np.uint16)).save(FOLDER / "fine16.png")
    Image.fromarray(GREYS > 128).save(FOLDER / "bilevel.png")


FOLDER.mkdir(exist_ok=True)
arrays()
tensors()
pictures()
