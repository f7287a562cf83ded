// The twin of ../hashgrid.dream.
#include "sums.slang"
static const int LEVELS = 8, CELLS = 65536, FEATURES = 2 * LEVELS, HIDDEN = 16;
[[vk::binding(0)]] StructuredBuffer<float2> table;
[[vk::binding(1)]] StructuredBuffer<float> weights;
[[vk::binding(2)]] StructuredBuffer<float4> samples;
[[vk::binding(3)]] RWStructuredBuffer<Atomic<float>> table_slopes;
[[vk::binding(4)]] RWStructuredBuffer<Atomic<float>> weight_slopes;

// Threads seldom agree on a cell, so a subgroup sum would only cost here.
void entry_slope(int k, float2 slope) { table_slopes[2 * k].add(slope.x); table_slopes[2 * k + 1].add(slope.y); }
[BackwardDerivative(entry_slope)]
float2 entry(int k) { return table[k]; }

void weight_slope(int k, float slope) { accumulate(weight_slopes, k, slope); }
[BackwardDerivative(weight_slope)]
float weight(int k) { return weights[k]; }

int hash(uint3 cell) { return int((cell.x ^ (cell.y * 2654435761u) ^ (cell.z * 805459861u)) % CELLS); }

[Differentiable]
float[FEATURES] encode(no_diff float3 point) {
    float features[FEATURES];
    [ForceUnroll] for (int level = 0; level < LEVELS; level++) {
        let at = point * float(4 << level);
        let cell = floor(at);
        let t = at - cell;
        var sum = float2(0);
        [ForceUnroll] for (int corner = 0; corner < 8; corner++) {
            let side = uint3(corner & 1, (corner >> 1) & 1, corner >> 2);
            let share = (side.x == 1 ? t.x : 1 - t.x) * (side.y == 1 ? t.y : 1 - t.y) * (side.z == 1 ? t.z : 1 - t.z);
            sum += entry(level * CELLS + hash(uint3(cell) + side)) * share;
        }
        features[2 * level] = sum.x;
        features[2 * level + 1] = sum.y;
    }
    return features;
}

[Differentiable]
float loss(no_diff float4 sample) {
    let features = encode(sample.xyz);
    float result = 0;
    [ForceUnroll] for (int unit = 0; unit < HIDDEN; unit++) {
        let row = unit * (FEATURES + 2);
        var sum = weight(row + FEATURES);
        [ForceUnroll] for (int k = 0; k < FEATURES; k++) sum += weight(row + k) * features[k];
        result += weight(row + FEATURES + 1) * max(sum, 0.0);
    }
    return (result - sample.w) * (result - sample.w);
}

[numthreads(128, 1, 1)]
void gradient(uint3 id : SV_DispatchThreadID) { bwd_diff(loss)(samples[id.x], 1.0); }
