"""Starts from grey, and changes a picture until a ResNet finds in it what it finds in a photograph.

    python examples/onnx/export.py resnet microsoft/resnet-50 resnet.onnx
    python examples/onnx/features.py resnet.onnx

The gradient runs back through the ONNX model. It needs torch and Pillow, and uses CUDA if there is a device.
"""

import argparse
import pathlib

import dreamc
import numpy as np
import torch
from PIL import Image, ImageOps

PHOTOGRAPH = pathlib.Path(__file__).parents[1] / "data" / "astronaut.png"
# The colours of ImageNet, which the network was trained on.
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="the file that export.py wrote")
    parser.add_argument("photograph", nargs="?", default=PHOTOGRAPH)
    parser.add_argument("--stage", default="stage2", help="the output to match; later ones keep less of the picture")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument("--output", default="features.png")
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = dreamc.load(args.model)
    mean, deviation = (torch.tensor(it, device=device) for it in (MEAN, DEVIATION))

    def features(picture: torch.Tensor) -> torch.Tensor:
        return model.run({"pixels": ((picture - mean) / deviation).permute(2, 0, 1)[None]})[args.stage]

    photograph = ImageOps.fit(ImageOps.exif_transpose(Image.open(args.photograph)).convert("RGB"), (args.side,) * 2)
    truth = torch.tensor(np.asarray(photograph), device=device) / 255
    wanted, picture = features(truth), torch.full_like(truth, 0.5, requires_grad=True)
    optimizer = torch.optim.Adam([picture], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    for step in range(args.steps):
        optimizer.zero_grad()
        mismatch = (features(picture) - wanted).square().sum() / wanted.square().sum()
        roughness = picture.diff(dim=0).abs().mean() + picture.diff(dim=1).abs().mean()
        (mismatch + 0.3 * roughness).backward()
        optimizer.step()
        schedule.step()
        picture.data.clamp_(0, 1)
        if step % 20 == 0 or step == args.steps - 1:
            print(f"step {step}: mismatch {mismatch.item():.4f}")
    both = torch.cat([truth, picture.detach()], dim=1)
    Image.fromarray((255 * both).round().byte().numpy(force=True)).save(args.output)


if __name__ == "__main__":
    main()
