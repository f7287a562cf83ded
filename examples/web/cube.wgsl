// A turning cube, written by hand. The exported `neural_color` is put before this.

@group(0) @binding(0) var<uniform> angle: f32;

struct Corner {
    @builtin(position) position: vec4f,
    @location(0) uv: vec2f,
    @location(1) normal: vec3f,
}

fn turned(p: vec3f) -> vec3f {
    let spun = vec3f(cos(angle) * p.x + sin(angle) * p.z, p.y, cos(angle) * p.z - sin(angle) * p.x);
    let tilt = 0.45;
    return vec3f(spun.x, cos(tilt) * spun.y - sin(tilt) * spun.z, sin(tilt) * spun.y + cos(tilt) * spun.z);
}

// Draw six vertices for each of six instances, and cull the back faces.
@vertex
fn vertex_main(@builtin(vertex_index) corner: u32, @builtin(instance_index) face: u32) -> Corner {
    var uvs = array(vec2f(0, 0), vec2f(0, 1), vec2f(1, 1), vec2f(0, 0), vec2f(1, 1), vec2f(1, 0));
    var normals = array(vec3f(0, 0, 1), vec3f(1, 0, 0), vec3f(0, 0, -1), vec3f(-1, 0, 0), vec3f(0, 1, 0), vec3f(0, -1, 0));
    let normal = normals[face];
    let up = select(vec3f(0, 1, 0), vec3f(0, 0, -normal.y), normal.y != 0);
    let offset = 2 * uvs[corner] - 1;
    let at = turned(normal + offset.x * cross(up, normal) - offset.y * up);
    return Corner(vec4f(3.2 * at.xy, 1, 6 - at.z), uvs[corner], turned(normal));
}

@fragment
fn fragment_main(corner: Corner) -> @location(0) vec4f {
    let light = 0.55 + 0.45 * max(dot(corner.normal, normalize(vec3f(-0.3, 0.5, 1))), 0);
    return vec4f(light * neural_color(corner.uv), 1);
}
