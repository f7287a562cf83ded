//! `system.gpu.nn`, but for its matrix products.

mod examples;
mod skipping;
mod tape;

use crate::support::{
    Output, Scratch, assert_prints_everywhere, assert_refused, devices, diagnostics, dream_files, dreamc,
    for_each, repository,
};

#[test]
fn programs() {
    for_each(dream_files("tests/nn/programs"), assert_prints_everywhere);
}

const BESIDE_THE_LIBRARY: &str = "
import system.gpu;
import system.gpu.nn;

@compute(1)
@gpu_targets(GpuTarget.Vulkan)
fun row_sum<T>(values: GpuBuffer<T>): void {}

async fun main(): Result<Unit, GpuError> {
    System.println(GpuShaders.backends().join(\" \"));
    let device = GpuDevice.create(GpuBackend.Cpu).await?;
    let values = device.buffer_alloc<float>(1)?;
    device.command_encoder().row_sum(values, values, 1, 1)?;
    GpuShaders.row_sum.dispatch(device, GpuDispatch.threads_1d(1), values).await?;
}
";

#[test]
fn the_librarys_shaders_are_not_the_users() {
    let scratch = Scratch::with_main(BESIDE_THE_LIBRARY);
    assert_eq!(scratch.dreamc(&["run", "main.dream"]).success(), "Vulkan\n");
    scratch.dreamc(&["build", "main.dream", "--target", "spirv", "-o", "out"]).success();
    let mut built: Vec<_> =
        scratch.path("out").read_dir().unwrap().map(|it| it.unwrap().file_name()).collect();
    built.sort();
    assert_eq!(
        built,
        [
            "row_sum_float.json",
            "row_sum_float.spv",
            "system_reduce_rows_float.json",
            "system_reduce_rows_float.spv"
        ]
    );
    assert_refused(
        &BESIDE_THE_LIBRARY.replace("GpuShaders.row_sum", "GpuShaders.row_max // error: shader\n"),
    );
}

#[test]
fn the_lstm_agrees_with_onnxruntime_and_pytorch() {
    let files = ["fixtures.dream", "onnxruntime.txt", "pytorch.txt"];
    let [program, values, gradients] = files.map(|name| repository(&format!("tests/nn/lstm/{name}")));
    let gradients_of = [
        "d_x",
        "d_b d_x d_initial_h",
        "d_b d_x d_initial_h d_initial_c",
        "d_p d_x d_initial_c",
        "d_b d_p d_x d_initial_h d_initial_c",
        "d_b d_p d_x d_initial_h d_initial_c",
    ];
    // The program names each tensor that it compared, after a line for each wrong value.
    let expected =
        "y yh yc\n".repeat(6) + &gradients_of.map(|rest| format!("y yh yc d_w d_r {rest}\n")).concat();
    for device in devices() {
        let mut command = dreamc();
        command.arg("run").arg(&program).args(["--device", device, "--"]).args([&values, &gradients]);
        assert_eq!(Output::of(&mut command).success(), expected, "on {device}");
    }
}

#[test]
fn a_missing_import_is_named() {
    let help = |code: &str| {
        let report =
            diagnostics(&format!("import system.gpu;\nfun f(e: GpuCommandEncoder): void {{ {code}; }}"));
        report.split_once("add `import ").map(|(_, rest)| rest.split(';').next().unwrap().to_owned())
    };
    assert_eq!(help("GpuRandom(1)").as_deref(), Some("system.gpu.nn"));
    assert_eq!(help("e.row_sum()").as_deref(), Some("system.gpu.nn"));
    assert_eq!(help("let _: Image[] = []").as_deref(), Some("system.image"));
    for hopeless in ["e.pass_count.row_sum()", "e.require_shape()", "rows_for()"] {
        assert_eq!(help(hopeless), None, "{hopeless}");
    }
}

#[test]
fn a_stopped_run_goes_on_with_the_same_bits() {
    for device in devices().iter().filter(|&&device| device != "webgpu") {
        let scratch = Scratch::with_main(include_str!("resumed.dream"));
        let run = |first, last| {
            let printed =
                scratch.dreamc(&["run", "--device", device, "main.dream", "--", first, last]).success();
            (printed, std::fs::read(scratch.path(format!("{last}.safetensors"))).unwrap())
        };
        let (result, file) = run("0", "16");
        assert!(result.starts_with("15 1 [Body { id: 2139095041"), "{result}");
        run("0", "7");
        let refusals = [
            "it is Adam with 0 calls of `add`, but under `optimizer` the file has Adam with 3 calls of `add`",
            "`optimizer.0.values` holds 3 x 8 numbers, but it needs 12 x 1",
        ];
        let refusals = refusals.map(|it| format!("an optimizer cannot be restored: {it}\n")).concat();
        assert_eq!(run("7", "16"), (refusals + &result, file), "on {device}");
    }
}
