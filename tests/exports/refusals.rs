//! What cannot be exported is an error at its line, and the user's names and text stay what they are.

use super::callers::{Caller, assert_close};
use crate::support::{Scratch, diagnostics};

#[test]
fn declarations() {
    insta::assert_snapshot!(diagnostics(
        "import system.gpu;
@export fun generic<T>(x: T): T { return x; }
@export @compute(1) fun shader(): void {}
@export async fun waits(): void {}
struct Point(x: float) { @export fun method(): float { return this.x; } }
@export fun takes(f: fun(): void, text: string, ref values: GpuBuffer<float>, layer: GpuMlpWeights<float>): void {}
@export fun gives(values: GpuBuffer<float>): GpuBuffer<float> { return values; }
@export fun twice(x: int): void {}
@export fun twice(x: float): void {}
"
    ));
}

#[test]
fn what_not_every_stage_can_do() {
    insta::assert_snapshot!(diagnostics(
        "import system.gpu;
fun waits(): void {
    workgroup_barrier();
}
@differentiable
fun first(values: GpuBuffer<float>): float { return values[0]; }
@export
fun shade(values: GpuBuffer<float>, gradients: GpuBuffer<float>): float {
    waits();
    let shared = workgroup_array<float>(4);
    values[0] = 1;
    let pair = GpuDiffPair(values, gradients);
    GpuDiff.backward(first, ref pair, 1);
    let sum = subgroup_add(values[1]);
    return sum + shared[1] + global_id().x;
}
"
    ));
}

#[test]
fn what_a_language_lacks() {
    for (target, function, expected) in [
        ("wgsl", "mix(x: float): float { return x; }", "`mix` has a meaning of its own in WGSL"),
        ("hlsl", "float3(x: float): float { return x; }", "`float3` has a meaning of its own in HLSL"),
        (
            "hlsl",
            "smoothstep(x: float): float { return x; }",
            "`smoothstep` has a meaning of its own in HLSL",
        ),
        ("cuda", "erff(x: float): float { return x; }", "`erff` has a meaning of its own in CUDA"),
        ("glsl", "f(x: int): int { return (int)((long)x * x >> 32); }", "GLSL cannot use `long`"),
        ("msl", "f(x: double): void {}", "MSL cannot use `double`"),
        ("wgsl", "f(t: GpuTexture): int { return (int)t.format; }", "WGSL cannot tell a texture's format"),
        (
            "cuda",
            "f(k: int): int { let a: [int; 5000] = [0; 5000]; a[k] = 1; return a[k / 2]; }",
            "too large to export",
        ),
        ("spirv", "f(): void {}", "export the functions with `--target glsl`"),
    ] {
        let scratch = Scratch::with_main(format!("import system.gpu;\n@export fun {function}"));
        let said = scratch.dreamc(&["build", "main.dream", "--target", target, "-o", "out"]).failure();
        assert!(said.contains(expected) && (target == "spirv" || said.contains("main.dream:2:")), "{said}");
    }
}

#[test]
fn names_and_comments_stay_names_and_comments() {
    let source = |name: &str| {
        format!(
            "import system.gpu;
            const TABLE: [float; 2] = [1.0 / 0.0, 4.0];
            struct Parts(sample: float, vec3: float, filter: float, filter_: float, NULL: float, __x: float, length: float, sampler: float, F0: float);
            /// It ends in a backslash \\
            /// or in\u{2028}other ways */ ??/
            @export
            fun {name}(select: int): Parts {{
                let (max, Results, main) = (GpuMath.max((float)select, 0.5), 2 * select, TABLE[select]);
                return Parts(max, Results, main, 0, 0, 0, 0, 0, 1);
            }}"
        )
    };
    let mut caller = Caller::new();
    for (stem, name) in [("地形", "a"), ("材质", "b"), ("gl", "D_GGX"), ("2 my-file", "d")] {
        caller.add(stem, &source(name), &[]);
    }
    let call = |target: &str| {
        let [sample, filter] = match target {
            "wgsl" => ["sample", "filter_1"],
            "glsl" => ["sample_", "filter_1"],
            "hlsl" => ["sample_", "filter"],
            _ => ["sample", "filter"],
        };
        format!("results[k] = a(k).{sample} + b(k).{sample} + D_GGX(k).F0 + d(k).{filter};")
    };
    caller.each(2, call, |target, found| assert_close(target, found, &[f64::INFINITY, 7.0], 0.0));
}

#[test]
fn exports_and_shaders_do_not_stand_in_each_others_way() {
    let scratch = Scratch::empty();
    scratch.write("common.dream", "@export public fun shared(x: float): float { return 2 * x; }");
    let written = |shader: &str, flags: &[&str]| {
        let source = format!(
            "import system.gpu; import common; @export fun f(x: float): float {{ return shared(x); }} {shader}"
        );
        scratch.write("blur.dream", source);
        _ = std::fs::remove_dir_all(scratch.path("out"));
        scratch
            .dreamc(&[&["build", "blur.dream", "--target", "hlsl", "-o", "out"], flags].concat())
            .success();
        let names =
            scratch.path("out").read_dir().unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
        Vec::from_iter(std::collections::BTreeSet::from_iter(names)).join(" ")
    };
    let (shader, alone) =
        ("@compute(1) fun blur(b: GpuBuffer<double>): void { b[0] = 1; }", "blur.exports.json blur.hlsl");
    assert_eq!(written(shader, &["--only-exports"]), alone);
    assert_eq!(written(&format!("@gpu_targets(GpuTarget.Cuda) {shader}"), &[]), alone);
    assert_eq!(
        written(&shader.replace("double", "float"), &[]),
        format!("blur.compute.hlsl {alone} blur.json")
    );
    let read = |name| std::fs::read_to_string(scratch.path("out").join(name)).unwrap();
    assert!(read("blur.json").contains("\"blur.compute.hlsl\"") && !read("blur.hlsl").contains("shared("));
}
