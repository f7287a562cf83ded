//! `system.gpu.nn`, but for its matrix products.

use crate::support::{Scratch, assert_prints_everywhere, assert_refused, dream_files, for_each};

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
    assert_eq!(built, ["row_sum_float.json", "row_sum_float.spv"]);
    assert_refused(
        &BESIDE_THE_LIBRARY.replace("GpuShaders.row_sum", "GpuShaders.row_max // error: shader\n"),
    );
}
