// Copies some rows of a texture's buffer to its image. FORMAT is replaced by the image's.

struct Rows {
    // Where they start among `texels`.
    start: u32,
    channels: u32,
    width: u32,
    height: u32,
    // They are counted through all layers.
    first: u32,
    count: u32,
}

@group(0) @binding(0) var<storage, read> texels: array<f32>;
@group(0) @binding(1) var<uniform> rows: Rows;
@group(0) @binding(2) var image: texture_storage_2d_array<FORMAT, write>;

@compute @workgroup_size(16, 8)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= rows.width || id.y >= rows.count {
        return;
    }
    var texel = vec4(0.0, 0.0, 0.0, 1.0);
    for (var channel = 0u; channel < rows.channels; channel++) {
        texel[channel] = texels[rows.start + (id.y * rows.width + id.x) * rows.channels + channel];
    }
    let row = rows.first + id.y;
    textureStore(image, vec2(id.x, row % rows.height), row / rows.height, texel);
}
