//! NVRTC takes what is written for the shaders of the other tests, and of the examples.

use crate::conformance::gradient_program;
use crate::support::{compile, directives, dream_files, for_each, leave_out};
use dreamc_ir::Target;
use dreamc_plan::{Contract, Variant};
use dreamc_runtime::Nvrtc;
use std::collections::HashSet;
use std::sync::{LazyLock, Mutex};

pub static NVRTC: LazyLock<Option<&Nvrtc>> = LazyLock::new(|| {
    Nvrtc::any().inspect_err(|missing| leave_out("the compiling of kernels", "cuda", missing)).ok()
});

/// Many programs use the same shaders of the library.
static COMPILED: LazyLock<Mutex<HashSet<(String, u32)>>> = LazyLock::new(Mutex::default);

/// A compute capability, and the shared memory of its blocks.
type Gpu = (u32, u64);
const HOPPER: Gpu = (90, 227 << 10);
/// The oldest that NVRTC 13 knows. It lacks some instructions that the device code prefers.
const TURING: Gpu = (75, 64 << 10);

fn assert_compiles(program: &str, (architecture, shared_bytes): Gpu) {
    let Some(nvrtc) = *NVRTC else { return };
    let (module, profile) =
        (compile(program).module, dreamc_cuda::device_profile(architecture, shared_bytes));
    let exact = directives(program, "flags:").iter().any(|flags| flags.contains("--exact"));
    let variant = Variant { exact, ..Variant::default() };
    for shader in module.shaders.iter().filter(|it| it.is_built_for(Target::Cuda)) {
        let contract = Contract::of(&module, shader).unwrap();
        let plan = dreamc_plan::plan(&module, shader, &contract, &profile, &variant).unwrap();
        for pass in &plan.passes {
            let source = dreamc_cuda::source(&plan, pass).unwrap();
            if COMPILED.lock().unwrap().insert((source.clone(), architecture)) {
                nvrtc.compile(&source, architecture).unwrap_or_else(|log| panic!("{}: {log}", pass.name));
            }
        }
    }
}

#[test]
fn conformance_programs() {
    for_each(dream_files("tests/conformance/programs"), |case| assert_compiles(case, HOPPER));
}

#[test]
fn conformance_gradients() {
    for_each(dream_files("tests/conformance/gradients"), |case| {
        assert_compiles(&gradient_program(case), HOPPER)
    });
}

#[test]
fn texture_objects() {
    assert_compiles(include_str!("../targets/textures.dream"), TURING);
}

#[test]
fn operations_and_layouts() {
    let programs = ["tests/cuda/programs", "tests/devices/programs"].into_iter().flat_map(dream_files);
    for_each(programs, |program| assert_compiles(program, TURING));
}

#[test]
fn gradients_of_doubles() {
    let program = include_str!("../autodiff/programs/buffers_of_doubles.dream");
    assert_compiles(program, HOPPER);
    assert_compiles(&format!("// flags: --exact\n{program}"), TURING);
}

#[test]
fn examples() {
    for_each(dream_files("examples"), |example| assert_compiles(example, HOPPER));
}

#[test]
fn a_mistake_in_the_source_comes_back_with_the_compilers_message() {
    let Some(nvrtc) = *NVRTC else { return };
    let log = nvrtc.compile("__global__ void k() { undeclared(); }", HOPPER.0).unwrap_err();
    assert!(log.contains("\"undeclared\" is undefined"), "{log}");
}

#[test]
fn a_gpu_newer_than_the_compiler_gets_ptx() {
    let Some(nvrtc) = *NVRTC else { return };
    let image = nvrtc.compile("extern \"C\" __global__ void k() {}", 990).unwrap();
    assert!(String::from_utf8(image).unwrap().contains(".entry k("));
}
