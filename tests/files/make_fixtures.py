"""Writes fixtures/ with NumPy, ml_dtypes, Pillow, OpenEXR, plyfile and safetensors. The tests state the same values."""

import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import OpenEXR
from PIL import Image
from plyfile import PlyData, PlyElement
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
    for name, save in [("plain", np.savez), ("packed", np.savez_compressed)]:
        named = {"z": np.asfortranarray(QUARTERS), "größe/a": COUNTS - 5, "objects": np.array([None])}
        save(FOLDER / f"{name}.npz", np.float32(7), allow_pickle=True, **named)
    with zipfile.ZipFile(FOLDER / "other.zip", "w") as archive:
        archive.writestr("model/data.pkl", "")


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


def photographs() -> None:
    """Each colour fills 16 x 16 pixels, so that the middle of each survives."""
    upright = Image.fromarray(COLORS).resize((48, 32), Image.Resampling.NEAREST)
    upright.save(FOLDER / "rgb.jpg", quality=95, optimize=True)
    upright.save(FOLDER / "progressive.jpg", quality=95, progressive=True, subsampling=0)
    upright.convert("CMYK").save(FOLDER / "cmyk.jpg", quality=95, optimize=True)
    Image.fromarray(GREYS).resize((48, 32), Image.Resampling.NEAREST).save(FOLDER / "grey.jpg", optimize=True)
    turn = Image.Transpose
    stored = [turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM, turn.TRANSPOSE]
    for orientation, way in enumerate([*stored, turn.ROTATE_90, turn.TRANSVERSE, turn.ROTATE_270], 2):
        exif = Image.Exif()
        exif[0x0112] = orientation
        upright.transpose(way).save(FOLDER / f"turned{orientation}.jpg", quality=95, optimize=True, exif=exif)


def linear_pictures() -> None:
    def save(name: str, channels: dict[str, np.ndarray], **header: object) -> None:
        planes = {key: np.ascontiguousarray(plane) for key, plane in channels.items()}
        OpenEXR.File(header, planes).write(str(FOLDER / f"{name}.exr"))

    # 40 x 6 pixels, which are enough for each method to compress them.
    colors = np.tile(QUARTERS.reshape(4, 2, 3).astype(np.float32), (10, 3, 1)).transpose(1, 0, 2)
    save("float", {"RGB": colors}, compression=OpenEXR.ZIP_COMPRESSION)
    save("half", {"RGB": colors.astype(np.float16)}, compression=OpenEXR.PIZ_COMPRESSION)
    tiles = OpenEXR.TileDescription()
    tiles.xSize, tiles.ySize = 16, 4
    save("tiled", {"RGB": colors}, type=OpenEXR.tiledimage, tiles=tiles, compression=OpenEXR.PXR24_COMPRESSION)
    save("alpha", {"RGBA": np.array([[[1, 2, 4, 0.5], [3, 0, 0, 0]]], np.float32)})
    save("depth", {"Z": np.array([[1e10, np.inf]], np.float32)})
    layers = {f"view.normal.{axis}": np.full((1, 1), -k, np.float16) for k, axis in enumerate("XYZ", 1)}
    save("layers", layers | {"id": np.array([[2**24 + 1]], np.uint32)})


def meshes() -> None:
    vertices = np.array(
        [(0, 0, 0, 255, -300, 0.1), (1.5, 0, 0, 0, 2, np.nan), (1.5, 2, 0, 51, 3, np.inf), (0, 2, -1e-9, 1, 4, 1e300)],
        [("x", "f4"), ("y", "f4"), ("z", "f4"), ("red", "u1"), ("label", "i2"), ("scalar_Rate_(0.1)", "f8")],
    )
    faces = np.array([([0, 1, 2, 3], 7), ([3, 2, 1], 8)], [("vertex_indices", "O"), ("group", "u1")])
    elements = [PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]
    for name, text, order in [("text", True, "<"), ("little", False, "<"), ("big", False, ">")]:
        PlyData(elements, text, order, comments=["a quad"]).write(FOLDER / f"{name}.ply")


FOLDER.mkdir(exist_ok=True)
arrays()
tensors()
pictures()
photographs()
linear_pictures()
meshes()
