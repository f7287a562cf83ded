//! NVRTC takes what is written for the shaders of the other tests, and of the examples.

use crate::conformance::gradient_program;
use crate::support::{compile, directives, dream_files, for_each, leave_out};
use dreamc_ir::{Module, Target};
use dreamc_plan::{Contract, Profile, Variant};
use dreamc_runtime::Nvrtc;
use std::sync::LazyLock;

static NVRTC: LazyLock<Option<&Nvrtc>> = LazyLock::new(|| {
    Nvrtc::any().inspect_err(|missing| leave_out("the compiling of kernels", "cuda", missing)).ok()
});

fn sources(module: &Module, profile: &Profile, exact: bool) -> Vec<String> {
    let shaders = module.shaders.iter();
    let shaders =
        shaders.filter(|shader| shader.targets.is_empty() || shader.targets.contains(&Target::Cuda));
    let plans = shaders.map(|shader| {
        let (contract, variant) =
            (Contract::of(module, shader).unwrap(), Variant { exact, ..Variant::default() });
        dreamc_plan::plan(module, shader, &contract, profile, &variant).unwrap()
    });
    let passes = plans.map(|plan| {
        plan.passes.iter().map(|pass| dreamc_cuda::source(&plan, pass).unwrap()).collect::<Vec<_>>()
    });
    passes.flatten().collect()
}

fn assert_compiles(program: &str) {
    let Some(nvrtc) = *NVRTC else { return };
    let exact = directives(program, "flags:").iter().any(|flags| flags.contains("--exact"));
    for source in sources(&compile(program).module, &dreamc_cuda::device_profile(90, 227 << 10), exact) {
        if let Err(log) = nvrtc.compile(&source, 90) {
            panic!("{log}");
        }
    }
}

#[test]
fn conformance_programs() {
    for_each(dream_files("tests/conformance/programs"), assert_compiles);
}

#[test]
fn conformance_gradients() {
    for_each(dream_files("tests/conformance/gradients"), |case| assert_compiles(&gradient_program(case)));
}

#[test]
fn device_programs() {
    for_each(
        ["tests/devices/programs", "tests/devices/sums", "tests/cooperative/programs"]
            .into_iter()
            .flat_map(dream_files),
        assert_compiles,
    );
}
