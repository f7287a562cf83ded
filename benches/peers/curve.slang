// The twin of ../curve.dream.
#include "sums.slang"
[[vk::binding(0)]] StructuredBuffer<float> params;
[[vk::binding(1)]] StructuredBuffer<float2> samples;
[[vk::binding(2)]] RWStructuredBuffer<Atomic<float>> slopes;

void param_slope(int k, float slope) { accumulate(slopes, k, slope); }
[BackwardDerivative(param_slope)]
float param(int k) { return params[k]; }

[Differentiable]
float curve(no_diff float x) {
    float y = 0;
    [ForceUnroll] for (int k = 0; k < 4; k++) y = y * x + param(12 + k);
    [ForceUnroll] for (int peak = 0; peak < 4; peak++) {
        let offset = (x - param(3 * peak + 1)) / param(3 * peak + 2);
        y += param(3 * peak) * exp(-0.5 * offset * offset);
    }
    return y;
}

[Differentiable]
float loss(no_diff float2 sample) {
    let miss = curve(sample.x) - sample.y;
    return miss * miss;
}

[numthreads(256, 1, 1)]
void gradient(uint3 id : SV_DispatchThreadID) {
    if (id.x < samples.getCount()) bwd_diff(loss)(samples[id.x], 1.0);
}
