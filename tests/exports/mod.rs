//! `@export` functions, called from shaders that dreamc did not write.

mod callers;
mod drawing;
mod gpu;
mod refusals;
mod weights;

use crate::support::{Scratch, directives, dream_files};
use callers::{Caller, TARGETS, assert_close};

#[test]
fn the_code_is_readable() {
    let scratch = Scratch::empty();
    scratch.write("terrain.dream", include_str!("terrain.dream"));
    for (target, ending) in TARGETS.into_iter().chain([("msl", "metal")]) {
        scratch.dreamc(&["build", "terrain.dream", "--target", target, "-o", "out"]).success();
        let code = std::fs::read_to_string(scratch.path(format!("out/terrain.{ending}"))).unwrap();
        insta::assert_snapshot!(target, code);
    }
}

#[test]
fn every_gradient_case_gives_its_numbers() {
    dream_files("tests/conformance/gradients").chunks(5).for_each(assert_gradients);
}

/// Each case is a file of its own, and all of them share one shader.
fn assert_gradients(cases: &[(String, String)]) {
    let (mut caller, mut expected, mut calls) = (Caller::new(), Vec::new(), String::new());
    for (number, (name, case)) in cases.iter().enumerate() {
        let rows: Vec<Vec<&str>> =
            directives(case, "at").iter().map(|row| row.split(' ').collect()).collect();
        let column = |k: usize| Vec::from_iter(rows.iter().map(|row| row[k])).join(", ");
        let (firsts, seconds, counts, len) = (column(0), column(1), column(2), rows.len());
        let source = format!(
            "import system.gpu;\n{case}
            const FIRSTS: [float; {len}] = [{firsts}];
            const SECONDS: [float; {len}] = [{seconds}];
            const COUNTS: [int; {len}] = [{counts}];
            @export
            fun case{number}(k: int): float {{
                let (a, b, n) = (GpuDiffPair(FIRSTS[k / 4]), GpuDiffPair(SECONDS[k / 4]), COUNTS[k / 4]);
                let value = GpuDiff.backward(f, ref a, ref b, n, 1.0f);
                let along_b = GpuDiff.forward(f, GpuDiffPair(a.value()), GpuDiffPair(b.value(), 1.0f), n);
                return GpuVec4(value, a.derivative(), b.derivative(), along_b.derivative())[k % 4];
            }}"
        );
        caller.add(name.trim_end_matches(".dream"), &source, &[]);
        let (first, end) = (expected.len(), expected.len() + 4 * len);
        calls += &format!("if (k >= {first} && k < {end}) {{ results[k] = case{number}(k - {first}); }}\n");
        expected.extend(rows.iter().flat_map(|row| [4, 5, 6, 6].map(|k| row[k].parse::<f64>().unwrap())));
    }
    caller.each(
        expected.len(),
        |_| calls.clone(),
        |target, found| assert_close(target, found, &expected, 2e-3),
    );
}

#[test]
fn operations_give_what_the_cpu_device_does() {
    let mut caller = Caller::new();
    let source = include_str!("operations.dream");
    caller.add("operations", source, &[]);
    let expected = caller.printed_by("operations");
    let call = |_: &str| "results[k] = probe(k);".to_owned();
    caller.each(expected.len(), call, |target, found| {
        // Halves and integers come first, and are exact.
        let exact = expected.len() / 2;
        assert_close(target, &found[..exact], &expected[..exact], 0.0);
        assert_close(target, &found[exact..], &expected[exact..], 1e-5);
    });
}

#[test]
fn every_kind_of_parameter_arrives() {
    let mut caller = Caller::new();
    caller.add("kinds", include_str!("kinds.dream"), &["--group", "1", "--binding", "3"]);
    // Two of `Sample`, whose weights are 0.5 and 1.5; and the halves 1, 2 and 3.
    let float = f32::to_bits;
    let samples = [
        [0x3800, 0, 0, 0, 0, 0, float(5.0), 6, 7, 0, 0, 0],
        [0x3e00, 0, 0, 0, 0, 0, float(8.0), 9, 10, 0, 0, 0],
    ];
    caller.bind(3, bytemuck::cast_slice(&samples));
    caller.bind(4, bytemuck::cast_slice(&[0x3c00u16, 0x4000, 0x4200, 0]));
    let expected: [&[f64]; 8] = [
        &[2.0, 5.0, 13.0, 26.0],
        &[11.5, 17.0, 0.0],
        &[1.0, 2.0, 5.0, 2.0, 8.0],
        // 0.1 becomes 0.0999755859375, and the sums are rounded to halves.
        &[1.099609375, 2252.0],
        &[12.0],
        &[4.5, 8.0, 10.0, 23.0],
        &[0.0, 0.0, 0.0, 23.0],
        // A quarter of the last level, which is 1, and the rest from the middle of the first.
        &[0.25 + 0.75 * 0.45, 0.75 * 1.4, 0.75 * -0.2, 1.0],
    ];
    let body = |target: &str| match target {
        "wgsl" => include_str!("kinds.wgsl"),
        "glsl" => include_str!("kinds.glsl"),
        "hlsl" => include_str!("kinds.hlsl"),
        _ => include_str!("kinds.cu"),
    };
    let (expected, first_alone) =
        (expected.concat(), |target: &str| format!("if (k == 0) {{\n{}}}", body(target)));
    caller.each(expected.len(), first_alone, |target, found| assert_close(target, found, &expected, 1e-5));
}

#[test]
fn the_crate_gives_the_same_code_and_a_valid_naga_module() {
    use dreamc::naga::valid::{Capabilities, ValidationFlags, Validator};
    let source = include_str!("kinds.dream");
    let program = dreamc::Program::from_source("shaders/kinds.dream", source).unwrap();
    let exports =
        program.exports(dreamc::Language::Wgsl, &dreamc::ExportOptions::default().binding(2, 5)).unwrap();
    let scratch = Scratch::empty();
    scratch.write("kinds.dream", source);
    scratch
        .dreamc(&["build", "kinds.dream", "--target", "wgsl", "-o", ".", "--group", "2", "--binding", "5"])
        .success();
    assert_eq!(exports.code(), std::fs::read_to_string(scratch.path("kinds.wgsl")).unwrap());
    let module = dreamc::naga::front::wgsl::parse_str(exports.code()).unwrap();
    let capabilities = Capabilities::default();
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module).unwrap();
    assert!(module.entry_points.is_empty());
    assert!(module.functions.iter().all(|(id, _)| info[id].available_stages.is_all()));
}

/// With nothing but literals for arguments, only the buffer can hide the terms from a compiler.
#[test]
fn terms_do_not_cancel() {
    let mut caller = Caller::new();
    let source = "import system.gpu;
        @export fun keep(b: GpuBuffer<float>, k: int): float { return (b[k] + b[k + 1]) - b[k + 1]; }
        @export fun spoil(b: GpuBuffer<float>): float { return b[2] * 0.0; }";
    caller.add("terms", source, &[]);
    caller.bind(0, bytemuck::cast_slice(&[1.0, 1e8, f32::INFINITY]));
    let call = |target: &str| match target {
        "cuda" => "results[0] = keep(buffer0, 3, 0); results[1] = spoil(buffer0, 3);".to_owned(),
        _ => "results[0] = keep(0); results[1] = spoil();".to_owned(),
    };
    caller.each(2, call, |target, found| assert_close(target, found, &[0.0, f64::NAN], 0.0));
}

#[test]
fn rarer_types_compile_in_a_vertex_and_a_fragment_shader() {
    let scratch = Scratch::empty();
    let source = "import system.gpu;
        @export fun layered(t: GpuTexture, uv: GpuVec2): GpuVec4 { return t.sample_level(GpuSampler.linear(), uv, 1, 0.5); }
        @export fun stored(canvas: GpuStorageTexture<GpuVec2>, ref _: int, ref _: float): float { return canvas[GpuIVec2(1)].y; }";
    let wide = "@export fun wide(n: long, v: GpuBuffer<ulong>): long { return -n * (long)v[1] >> 33; }";
    let double = "@export fun precise(m: GpuDMat2, v: GpuBuffer<double>): double { return GpuMath.sqrt(m[1].x * v[0]); }";
    let built = |target: &str, ending: &str, more: &[&str]| {
        scratch.write("rare.dream", [source, &more.concat()].concat());
        scratch.dreamc(&["build", "rare.dream", "--target", target, "-o", "."]).success();
        std::fs::read_to_string(scratch.path(format!("rare.{ending}"))).unwrap()
    };
    let cuda = built("cuda", "cu", &[wide, double]);
    crate::cuda::compiling::NVRTC.iter().for_each(|nvrtc| _ = nvrtc.compile(&cuda, 75).unwrap());
    let glsl = format!(
        "#version 450\n{}layout(binding = 0) uniform sampler2DArray t; layout(location = 0) out vec4 colour;
        void main() {{ int i; float x; colour = layered(t, vec2(stored(ivec2(2), i, x))); }}",
        built("glsl", "glsl", &[])
    );
    let hlsl = format!(
        "{}Texture2DArray<float4> t : register(t0);
        float4 main(float x : TEXCOORD0) : TEXCOORD1 {{ int i = 1; return layered(t, stored(int2(2, 2), i, x).xx); }}",
        built("hlsl", "hlsl", &[])
    );
    for stage in ["vert", "frag"] {
        for (source, flags) in [(&glsl, &["-V"][..]), (&glsl, &[]), (&hlsl, &["-V", "-D", "-e", "main"])] {
            scratch.write("own", source);
            let mut glslang = std::process::Command::new("glslangValidator");
            let Ok(output) =
                glslang.current_dir(scratch.path("")).args(flags).args(["-S", stage, "own"]).output()
            else {
                return crate::support::leave_out(
                    "exported functions in other stages",
                    "vulkan",
                    "glslang is not installed\n",
                );
            };
            assert!(output.status.success(), "{output:?}");
        }
    }
}
