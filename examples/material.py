"""Recovers a material from photographs under known lights. The BRDF is Dream, and the loop is PyTorch.

python examples/material.py [STEPS [SIDE]]
"""

import sys

import dreamc
import torch

kernels = dreamc.compile("""
import system.gpu;

const PI = 3.14159265;

public struct Material(albedo: GpuVec3, roughness: float);

/// The light that a flat surface sends straight up, by the GGX model.
@differentiable
public fun reflected(material: Material, light: GpuVec3): GpuVec3 {
    let cosine = (light + GpuVec3(0.0, 0.0, 1.0)).normalize().z;
    let squared = GpuMath.pow(material.roughness, 4.0);
    let spread = cosine * cosine * (squared - 1.0) + 1.0;
    let facets = squared / (PI * spread * spread);
    let unshadowed = 2.0 * light.z / (light.z + GpuMath.sqrt(squared + (1.0 - squared) * light.z * light.z));
    let fresnel = 0.04 + 0.96 * GpuMath.pow(1.0 - cosine, 5.0);
    return material.albedo * ((1.0 - fresnel) * light.z / PI) + 0.25 * fresnel * facets * unshadowed;
}
""")

device = "cuda" if torch.cuda.is_available() else "cpu"
steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300
side = int(sys.argv[2]) if len(sys.argv) > 2 else 64

# The truth: a rainbow with glossy rings. The lights spiral down from overhead.
across, down = torch.meshgrid([torch.linspace(-1, 1, side, device=device)] * 2, indexing="xy")
albedo = 0.5 + 0.4 * torch.stack([(3 * across + phase).sin() for phase in (0, 2, 4)], dim=-1)
roughness = 0.5 + 0.15 * (9 * across.hypot(down)).cos()
turn = torch.arange(16, device=device)
tilt = 0.08 * turn
lights = torch.stack([tilt.sin() * (2.4 * turn).cos(), tilt.sin() * (2.4 * turn).sin(), tilt.cos()], dim=-1)

# Leading axes broadcast: (side, side) texels and (16, 1, 1) lights give 16 pictures.
lights = lights[:, None, None]
photographs = kernels.reflected({"albedo": albedo, "roughness": roughness}, lights)

guess = {"albedo": torch.full_like(albedo, 0.5), "roughness": torch.full_like(roughness, 0.5)}
optimizer = torch.optim.Adam([it.requires_grad_() for it in guess.values()], lr=0.02)
for step in range(steps):
    optimizer.zero_grad()
    loss = (kernels.reflected(guess, lights) - photographs).square().sum()
    loss.backward()
    optimizer.step()
    if step % 50 == 0:
        print(f"step {step}: loss {loss.item():.4f}")

misses = [(guess["albedo"] - albedo).abs().max(), (guess["roughness"] - roughness).abs().max()]
print("the albedo is within {:.4f} of the truth, and the roughness within {:.4f}".format(*misses))
