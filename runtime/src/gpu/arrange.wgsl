// Gathers float16 values, two to a word. An index past the source gives zero.
@group(0) @binding(0) var<storage> indices: array<vec2<u32>>;
@group(0) @binding(1) var<storage> source: array<u32>;
@group(0) @binding(2) var<storage, read_write> arranged: array<u32>;

fn fetch(index: u32) -> u32 {
    if index / 2 >= arrayLength(&source) {
        return 0;
    }
    return extractBits(source[index / 2], 16 * (index % 2), 16);
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x < arrayLength(&indices) {
        arranged[id.x] = fetch(indices[id.x].x) | (fetch(indices[id.x].y) << 16);
    }
}
