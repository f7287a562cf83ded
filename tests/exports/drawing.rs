//! The examples' fragment shader draws the pixels that Dream computes.
//!
//! Each test first draws with a stand-in for the exported function, which shows the point and the light of every pixel.

use super::callers::{assert_close, numbers};
use super::gpu::Gpu;
use crate::browser::chromium::Chromium;
use crate::support::{Scratch, repository};

const SIDE: u32 = 64;
const ANGLE: f32 = 0.6;
const STAND_IN: &str = "@group(1) @binding(0) var<storage> unused: array<u32>;
    fn neural_color(point: vec2f) -> vec3f { _ = unused[0]; return vec3f(point, 1); }";

const REFERENCE: &str = r#"
@compute(64)
fun lit(
    grid: Grid, table: GpuBuffer<float16>, @coop_shape(16, 32) first: Layer, @coop_shape(32, 3) last: Layer,
    pixels: GpuBuffer<GpuVec4>
): void {
    let seen = pixels[global_id().x];
    if seen.w > 0 {
        pixels[global_id().x].xyz = seen.z * neural_color(grid, table, first, last, seen.xy / seen.z);
    }
}

async fun main(): Result<Unit, string> {
    let (device, file) = (GpuDevice.create(GpuBackend.Auto).await?, Safetensors.read(System.args[0]).await?);
    let seen = Array.alloc<GpuVec4>(SEEN.length / 4);
    for (let k in 0..SEEN.length) {
        seen[k / 4][k % 4] = SEEN[k];
    }
    let (pixels, table) = (device.buffer_from(seen)?, device.buffer_from(file.tensor<float16>("table")?.values)?);
    GpuShaders.lit.dispatch(
        device, GpuDispatch.threads_1d(seen.length), file.grid<2, 8, 2>("grid")?, table,
        file.layer<float16>(device, "first")?, file.layer<float16>(device, "last")?, pixels
    ).await?;
    System.println(pixels.as_floats().read().await?);
}
"#;

fn weights() -> String {
    repository("examples/data/neural_texture.safetensors").display().to_string()
}

/// A copy of the page, with its shaders built.
fn site() -> Scratch {
    let (site, source) = (Scratch::empty(), repository("examples/neural_texture.dream"));
    for file in ["cube.html", "cube.js", "cube.wgsl"] {
        site.write(file, std::fs::read(repository("examples/web").join(file)).unwrap());
    }
    site.dreamc(&[
        "build",
        source.to_str().unwrap(),
        "--target",
        "wgsl",
        "--weights",
        &weights(),
        "--only-exports",
        "-o",
        "shaders",
    ])
    .success();
    site
}

fn assert_drawn(what: &str, seen: &[f64], drawn: &[f64]) {
    assert!(
        seen.chunks(4).filter(|pixel| pixel[3] > 0.0).count() as u32 > SIDE * SIDE / 3,
        "{what} drew no cube"
    );
    let example = std::fs::read_to_string(repository("examples/neural_texture.dream")).unwrap();
    let seen = Vec::from_iter(seen.iter().map(|&number| number as f32));
    let model = example.split("async fun main").next().unwrap();
    let scratch = Scratch::with_main(format!("{model}let SEEN: float[] = {seen:?};\n{REFERENCE}"));
    let expected = scratch.dreamc(&["run", "main.dream", "--device", "cpu", "--", &weights()]).success();
    // Half a step of a byte. The network's halves may round the other way.
    assert_close(what, drawn, &numbers(&expected), 0.5 / 255.0);
}

#[test]
fn through_wgpu() {
    let (Some(gpu), site) = (Gpu::open(), site()) else { return };
    let read = |file| std::fs::read_to_string(site.path(file)).unwrap();
    let packed = std::fs::read(site.path("shaders/neural_texture.bin")).unwrap();
    let draw = |function: &str| gpu.draw_cube(&[function, &read("cube.wgsl")].concat(), &packed, ANGLE, SIDE);
    assert_drawn("wgpu", &draw(STAND_IN), &draw(&read("shaders/neural_texture.wgsl")));
}

#[test]
fn in_chromium() {
    let Some(chromium) = Chromium::find("the neural texture's page") else { return };
    let site = site();
    let script = format!(
        "const [SIDE, ANGLE, STAND_IN] = [{SIDE}, {ANGLE}, {STAND_IN:?}];\n{}",
        include_str!("drawing.js")
    );
    let pictures = chromium.evaluate(&site, &script);
    let [seen, drawn] =
        [0, 1].map(|k| Vec::from_iter(pictures[k].as_array().unwrap().iter().map(|it| it.as_f64().unwrap())));
    assert_drawn("Chromium", &seen, &drawn);
}
