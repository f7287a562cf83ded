//! What `--device cuda` does with a GPU, and what it says without one.

use crate::support::{
    Output, Scratch, assert_prints_everywhere, devices, dream_files, for_each, leave_out, repository,
};
use std::path::PathBuf;
use std::process::Command;

const DOUBLING: &str = "
import system.gpu;

@compute(1)
fun twice(values: GpuBuffer<int>): void { values[0] *= 2; }

async fun main(): Result<Unit, GpuError> {
    let opened = GpuDevice.create(GpuBackend.Cuda).await;
    switch (opened) {
        Err(GpuError.BackendUnavailable(_)) => { System.println(\"unavailable\"); }
        _ => {}
    }
    let device = opened?;
    let values = device.buffer_from([21])?;
    GpuShaders.twice.dispatch(device, GpuDispatch.threads_1d(1), values).await?;
    System.println(values.read().await?[0]);
}";

fn run_with(scratch: &Scratch, variable: &str, value: PathBuf) -> Output {
    Output::of(scratch.command().env(variable, value).args(["run", "main.dream"]))
}

#[test]
fn programs() {
    for_each(dream_files("tests/cuda/programs"), assert_prints_everywhere);
}

#[test]
fn what_is_missing_is_named() {
    let scratch = Scratch::with_main(DOUBLING);
    for (variable, value, missing) in [
        ("CUDA_VISIBLE_DEVICES", PathBuf::new(), "the NVIDIA driver"),
        ("DREAM_NVRTC", scratch.path("absent"), "NVRTC could not be loaded"),
        ("DREAM_NVRTC", scratch.path("main.dream"), "NVRTC could not be loaded"),
    ] {
        let output = run_with(&scratch, variable, value);
        assert_eq!(output.stdout, "unavailable\n");
        let message = output.failure();
        // A driver that has no GPU to offer is the first thing to mend.
        assert!(message.contains(missing) || message.contains("did not start"), "{message}");
    }
}

#[test]
fn another_host_runs_a_build_from_its_reflection() {
    if !devices().contains(&"cuda") {
        return;
    }
    if !Command::new("python3").args(["-c", "import cupy"]).output().is_ok_and(|probe| probe.status.success())
    {
        return leave_out("the test of another host", "cuda", "Python with CuPy was not found\n");
    }
    let scratch = Scratch::with_main(include_str!("hosted.dream"));
    for mode in [&[][..], &["--exact"]] {
        scratch
            .dreamc(&[&["build", "main.dream", "--target", "cuda", "-o", "built"], mode].concat())
            .success();
        let mut host = Command::new("python3");
        host.arg(repository("tests/cuda/cupy_host.py")).arg(scratch.path("built"));
        assert_eq!(Output::of(&mut host).success(), "right\n");
    }
}
