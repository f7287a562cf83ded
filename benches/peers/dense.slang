// The twin of ../dense.dream.
#include "sums.slang"
[[vk::binding(0)]] StructuredBuffer<float> weights;
[[vk::binding(1)]] StructuredBuffer<float[8]> xs;
[[vk::binding(2)]] RWStructuredBuffer<float4> ys;
[[vk::binding(2)]] StructuredBuffer<float4> wanted;
[[vk::binding(3)]] RWStructuredBuffer<Atomic<float>> slopes;

void weight_slope(int k, float slope) { accumulate(slopes, k, slope); }
[BackwardDerivative(weight_slope)]
float weight(int k) { return weights[k]; }

[Differentiable]
float[OUT] layer<let IN : int, let OUT : int>(int start, float x[IN], bool rectify) {
    float y[OUT];
    [ForceUnroll] for (int unit = 0; unit < OUT; unit++) {
        let row = start + unit * (IN + 1);
        var sum = weight(row + IN);
        [ForceUnroll] for (int k = 0; k < IN; k++) sum += weight(row + k) * x[k];
        y[unit] = rectify ? max(sum, 0.0) : sum;
    }
    return y;
}

[Differentiable]
float4 network(no_diff float x[8]) {
    let first = layer<8, 32>(0, x, true);
    let second = layer<32, 16>(32 * 9, first, true);
    let y = layer<16, 4>(32 * 9 + 16 * 33, second, false);
    return float4(y[0], y[1], y[2], y[3]);
}

[Differentiable]
float loss(no_diff float x[8], no_diff float4 target) {
    let miss = network(x) - target;
    return dot(miss, miss);
}

[numthreads(128, 1, 1)]
void evaluate(uint3 id : SV_DispatchThreadID) { ys[id.x] = network(xs[id.x]); }

[numthreads(128, 1, 1)]
void gradient(uint3 id : SV_DispatchThreadID) { bwd_diff(loss)(xs[id.x], wanted[id.x], 1.0); }
