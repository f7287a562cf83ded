// The twin of ../splats.dream. Slang needs a bound on the loop: no tile has more than 64 splats.
#include "sums.slang"
struct Splat : IDifferentiable { float3 colour; float opacity; float2 centre; float2 size; float angle; };
[[vk::binding(0)]] StructuredBuffer<Splat> splats;
[[vk::binding(1)]] StructuredBuffer<int> order;
[[vk::binding(2)]] StructuredBuffer<int> starts;
[[vk::binding(3)]] StructuredBuffer<float4> picture;
[[vk::binding(4)]] RWStructuredBuffer<Atomic<float>> slopes;
struct Args { int width; };
[[vk::push_constant]] ConstantBuffer<Args> args;

// A splat that is too faint at a pixel has nothing to add.
void load_slope(int index, Splat.Differential d) {
#ifdef WAVE
    if (WaveActiveAllTrue(d.opacity == 0)) return;
#else
    if (d.opacity == 0) return;
#endif
    float terms[9] = { d.colour.x, d.colour.y, d.colour.z, d.opacity, d.centre.x, d.centre.y, d.size.x, d.size.y, d.angle };
    // A subgroup lies within one tile, and its threads go through the list together.
    [ForceUnroll] for (int k = 0; k < 9; k++) accumulate(slopes, 12 * index + k, terms[k]);
}
[BackwardDerivative(load_slope)]
Splat load(int index) { return splats[index]; }

[Differentiable]
float coverage(Splat splat, no_diff float2 pixel) {
    let offset = pixel - splat.centre;
    let c = cos(splat.angle);
    let s = sin(splat.angle);
    let local = float2(c * offset.x + s * offset.y, c * offset.y - s * offset.x) / splat.size;
    return splat.opacity * exp(-0.5 * dot(local, local));
}

[Differentiable]
float loss(int first, int end, no_diff float2 pixel, no_diff float3 wanted) {
    var colour = float3(0);
    float through = 1;
    [MaxIters(64)] for (int k = 0; k < end - first; k++) {
        let splat = load(order[first + k]);
        let alpha = coverage(splat, pixel);
        if (alpha < 1.0 / 255.0) continue;
        colour += splat.colour * (alpha * through);
        through *= 1 - alpha;
    }
    let miss = colour - wanted;
    return dot(miss, miss);
}

[numthreads(16, 16, 1)]
void gradient(uint3 id : SV_DispatchThreadID) {
    let tile = id.y / 16 * (args.width / 16) + id.x / 16;
    bwd_diff(loss)(starts[tile], starts[tile + 1], float2(id.xy) + 0.5, picture[id.y * args.width + id.x].xyz, 1.0);
}
