// Slang has no derivative for a load from a buffer, so each twin writes one, which ends here.
// Without -DWAVE that is one atomic a thread. With it, a subgroup that agrees on the address adds first.
void accumulate(RWStructuredBuffer<Atomic<float>> sums, int index, float value) {
#ifdef WAVE
    if (WaveActiveAllEqual(index)) {
        let total = WaveActiveSum(value);
        if (WaveIsFirstLane()) sums[index].add(total);
        return;
    }
#endif
    sums[index].add(value);
}
