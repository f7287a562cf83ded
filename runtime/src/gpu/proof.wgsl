@group(0) @binding(0) var<storage, read_write> tally: array<u32, 2>;

@compute @workgroup_size(1)
fn count_pass() {
    tally[1] += 1u;
}
