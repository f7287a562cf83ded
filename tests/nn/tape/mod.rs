//! The library's operations on a tape.

use crate::support::{assert_prints, compile, devices};

/// A software driver is slow to compile, so of the GPUs only `webgpu` runs in exact mode, and only so.
fn check(program: &str) {
    let source = format!("{}\n{program}", include_str!("case.dream"));
    for &device in devices() {
        if device != "webgpu" {
            assert_prints(&source, device);
        }
        if ["cpu", "webgpu"].contains(&device) {
            assert_prints(&format!("// flags: --exact\n{source}"), device);
        }
    }
}

#[test]
fn products() {
    check(include_str!("products.dream"));
}

#[test]
fn rows() {
    check(include_str!("rows.dream"));
}

#[test]
fn losses() {
    check(include_str!("losses.dream"));
}

#[test]
fn encodings() {
    check(include_str!("encodings.dream"));
}

#[test]
fn lstm() {
    check(include_str!("lstm.dream"));
}

#[test]
fn layers() {
    check(include_str!("layers.dream"));
}

/// The gradients of `float16` vectors have a shape that the program itself lacks.
#[test]
fn layers_under_checked() {
    assert_prints(
        concat!("// flags: --checked\n", include_str!("case.dream"), include_str!("layers.dream")),
        "cpu",
    );
}

#[test]
fn chains() {
    check(include_str!("chains.dream"));
}

#[test]
fn only_a_program_with_a_tape_compiles_reverses() {
    let shaders = |rest: &str| {
        let source = format!(
            "import system.gpu;
            import system.gpu.nn;
            fun sum(encoder: GpuCommandEncoder, values: GpuBuffer<float>): Result<Unit, GpuError> {{
                return encoder.row_sum(values, values, 1, 1);
            }}
            {rest}"
        );
        let mut names: Vec<_> =
            compile(&source).module.shaders.into_iter().map(|shader| shader.name).collect();
        names.sort();
        names
    };
    assert_eq!(shaders(""), ["system_reduce_rows_float"]);
    assert_eq!(
        shaders("fun begin(device: GpuDevice): GpuTape { return device.tape(); }"),
        ["system_reduce_rows_float", "system_row_sum_back"]
    );
}
