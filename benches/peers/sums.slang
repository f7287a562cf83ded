// Slang has no derivative for a load from a buffer, so each twin writes one, which ends here.
// Without -DWAVE that is one atomic a thread. With it, a subgroup adds first.

// `index` is the same for all threads.
void accumulate(RWStructuredBuffer<Atomic<float>> sums, int index, float value) {
#ifdef WAVE
    let total = WaveActiveSum(value);
    if (WaveIsFirstLane()) sums[index].add(total);
#else
    sums[index].add(value);
#endif
}
