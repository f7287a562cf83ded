//! The WGSL, SPIR-V and reflection that `dreamc build` writes.

use crate::support::{Scratch, compile, dream_files, for_each};
use crate::targets::features::{NVIDIA, having};
use dreamc_plan::Optimizer;
use dreamc_targets::{Built, Devices, Format};
use rspirv::binary::Disassemble;
use std::io::Write;
use std::process::Command;

const SCALE: &str = "
import system.gpu;
struct Body(mass: float, at: GpuVec3);

@compute(8, 8)
fun scale(@readonly bodies: GpuBuffer<Body>, moments: GpuBuffer<GpuVec3>, factor: float, width: int): void {
    let index = global_id().y * width + global_id().x;
    moments[index] = bodies[index].at * (bodies[index].mass * factor);
}";

const TOTAL: &str = "
import system.gpu;

@compute(64)
fun total(@readonly terms: GpuBuffer<float>, sum: GpuBuffer<float>): void {
    GpuAtomic.add_float(sum, 0, terms[global_id().x]);
}";

fn build(source: &str, format: Format) -> Built {
    let module = compile(source).module;
    dreamc_targets::build(&module, &module.shaders[0], format, false).unwrap()
}

fn text(built: &Built) -> &str {
    built.passes[0].text().unwrap()
}

#[test]
fn wgsl() {
    insta::assert_snapshot!("scale_wgsl", text(&build(SCALE, Format::Wgsl)));
    insta::assert_snapshot!("total_wgsl", text(&build(TOTAL, Format::Wgsl)));
}

#[test]
fn spirv() {
    insta::assert_snapshot!(
        rspirv::dr::load_bytes(&build(SCALE, Format::SpirV).passes[0].bytes).unwrap().disassemble()
    );
}

/// No software driver has a cache that would show the lack.
#[test]
fn a_storage_barrier_makes_the_buffers_that_are_written_coherent() {
    let coherent = |barrier: &str| {
        let source = format!(
            "import system.gpu;
            @compute(64)
            fun turn(@readonly start: GpuBuffer<int>, cells: GpuBuffer<int>): void {{
                cells[global_id().x] = start[0];
                {barrier}();
                cells[global_id().x + 64] = cells[63 - global_id().x];
            }}"
        );
        let code =
            rspirv::dr::load_bytes(&build(&source, Format::SpirV).passes[0].bytes).unwrap().disassemble();
        let ids = code.lines().filter_map(|line| line.strip_prefix("OpDecorate ")?.strip_suffix(" Coherent"));
        ids.map(|id| code.contains(&format!("OpName {id} \"cells\""))).collect::<Vec<_>>()
    };
    assert_eq!([coherent("storage_barrier"), coherent("workgroup_barrier")], [vec![true], vec![]]);
}

/// Only NVIDIA's driver shows the fault, and only in large shaders.
#[test]
fn no_integer_is_reduced_over_a_subgroup() {
    let source = "import system.gpu;
        @compute(64)
        fun reduce(ints: GpuBuffer<int>, longs: GpuBuffer<ulong>): void {
            let (x, y) = (ints[global_id().x], longs[global_id().x]);
            ints[global_id().x] = subgroup_add(x) + subgroup_min(x) + subgroup_max(x);
            longs[global_id().x] = subgroup_add(y) + subgroup_min(y) + subgroup_max(y);
        }";
    let code = rspirv::dr::load_bytes(&build(source, Format::SpirV).passes[0].bytes).unwrap().disassemble();
    let reductions: Vec<&str> = code.lines().filter(|line| line.contains(" Reduce ")).collect();
    assert!(
        !reductions.is_empty() && reductions.iter().all(|line| line.contains("OpGroupNonUniformF")),
        "{code}"
    );
}

const NETWORK: &str = "
import system.gpu;

@compute(32)
fun evaluate(
    @readonly @coop_shape(8, 24) first: GpuMlpWeights<float16>,
    @readonly @coop_shape(24, 8) last: GpuMlpWeights<float16>,
    @coop_shape(8) values: GpuBuffer<GpuCoopVec<float16>>
): void {
    let x = values[global_id().x];
    values[global_id().x] = x + last.apply(GpuCoopVec.relu(first.apply(x)));
}";

fn with_half_sums() -> Devices {
    let mut devices =
        having(Format::SpirV, "float_atomics,subgroups=32,cooperative_matrices=16,cooperative_vectors");
    (devices.profile.allows_half_sums, devices.profile.optimizer) = (true, Optimizer::Restrained);
    devices.profile.limits.workgroup_bytes = 48 << 10;
    devices
}

#[test]
fn vectors_stay_whole_between_products() {
    let module = compile(NETWORK).module;
    let built = dreamc_targets::build_for(&module, &module.shaders[0], &with_half_sums(), false).unwrap();
    let code = rspirv::dr::load_bytes(&built.passes[0].bytes).unwrap().disassemble();
    let takes_a_lane = |line: &str| line.contains("OpCompositeExtract") && line.ends_with(" 23");
    assert!(!code.lines().any(takes_a_lane), "the hidden vector is taken apart:\n{code}");
    insta::assert_snapshot!(code);
}

#[test]
fn reflection() {
    insta::assert_snapshot!(build(SCALE, Format::Wgsl).reflection_text());
}

#[test]
fn a_browser_is_told_of_subgroups_only_when_the_shader_uses_them() {
    let scattered = TOTAL.replace("sum, 0", "sum, (int)terms[0] + local_index() / 9");
    assert!(!text(&build(&scattered, Format::Wgsl)).contains("subgroup"));
    let explicit = TOTAL.replace("terms[global_id().x]", "subgroup_add(terms[global_id().x])");
    assert!(text(&build(&explicit, Format::Wgsl)).contains("\nenable subgroups;"));
}

/// The diagnostic for the first shader of `source`, for a snapshot.
fn refusal(source: &str, format: Format) -> String {
    let program = compile(source);
    let error =
        dreamc_targets::build(&program.module, &program.module.shaders[0], format, false).unwrap_err();
    format!("{source}\n\n----\n\n{}", error.render(&program.sources, false).trim_end())
}

#[test]
fn refusals() {
    let shader = |body: &str| {
        format!("import system.gpu;\n@compute(1024)\nfun run(out: GpuBuffer<int>): void {{\n{body}\n}}")
    };
    insta::assert_snapshot!(
        "missing_feature",
        refusal(&shader("    out[0] = (int)((double)out[1] * 0.1d);"), Format::Wgsl)
    );
    let huge = "    workgroup_barrier();\n    let cells: [int; 40000] = [1; 40000];\n    cells[out[0]] = 2;\n    out[1] = cells[out[2]];";
    insta::assert_snapshot!("too_much_thread_memory", refusal(&shader(huge), Format::SpirV));
    let loops = format!("{}out[0] += 1;{}", "do {\n".repeat(61), "\n} while out[1] > 0;".repeat(61));
    insta::assert_snapshot!(
        "nested_too_deeply",
        refusal(&shader(&loops), Format::Wgsl).split_once("----").unwrap().1
    );
}

#[test]
fn pairing_a_buffer_with_itself() {
    insta::assert_snapshot!(crate::support::diagnostics(
        "
import system.gpu;

@differentiable
fun first(values: GpuBuffer<float>): float {
    return values[0];
}

@compute(1)
fun run(values: GpuBuffer<float>): void {
    let pair = GpuDiffPair(values, values);
    GpuDiff.backward(first, ref pair, 1.0f);
}"
    ));
}

fn assert_valid(name: &str, spirv: &[u8]) {
    let scratch = Scratch::empty();
    scratch.write("pass.spv", spirv);
    let mut validator = Command::new("spirv-val");
    let verdict =
        validator.args(["--target-env", "vulkan1.3"]).arg(scratch.path("pass.spv")).output().unwrap();
    assert!(verdict.status.success(), "{name}: {}", String::from_utf8_lossy(&verdict.stderr));
}

#[test]
fn all_spirv_is_valid() {
    if Command::new("spirv-val").arg("--version").output().is_err() {
        assert!(std::env::var_os("CI").is_none(), "CI needs spirv-val");
        // Written directly, because the harness hides what passing tests print.
        let _ =
            writeln!(std::io::stderr(), "\nleft out: validating SPIR-V, since spirv-val is not installed");
        return;
    }
    let all = [Devices::all(Format::SpirV), having(Format::SpirV, NVIDIA), with_half_sums()];
    let folders =
        ["tests/devices/sums", "tests/devices/programs", "tests/conformance/programs", "benches", "examples"];
    for_each(folders.into_iter().flat_map(dream_files), |source| {
        let module = compile(source).module;
        for shader in &module.shaders {
            for devices in &all {
                let built = dreamc_targets::build_for(&module, shader, devices, false).unwrap();
                built
                    .passes
                    .iter()
                    .chain(&built.probe)
                    .for_each(|code| assert_valid(&code.file, &code.bytes));
            }
        }
    });
}
