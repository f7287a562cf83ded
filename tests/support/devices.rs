//! The devices that tests run on.

use super::run;
use std::io::Write;
use std::sync::LazyLock;

const PROBE: &str = "
import system.gpu;

@compute(1)
fun nothing(): void {}

async fun main(): Result<Unit, GpuError> {
    let _ = GpuDevice.create(GpuBackend.Auto).await?;
    return Result.Ok(Unit());
}
";

static PRESENT: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let mut present = vec!["cpu"];
    for device in ["vulkan", "webgpu"] {
        let probe = run(PROBE, &["--device", device]);
        if probe.status == 0 {
            present.push(device);
            continue;
        }
        assert!(std::env::var_os("CI").is_none(), "CI needs the `{device}` device: {}", probe.stderr);
        // Written directly, because the harness hides what passing tests print.
        let _ =
            write!(std::io::stderr(), "\nleft out: every test on the `{device}` device. {}", probe.stderr);
    }
    present
});

/// Those of `cpu`, `vulkan` and `webgpu` that this machine has. The others are named once, or are a
/// failure if the variable `CI` is set.
pub fn devices() -> &'static [&'static str] {
    &PRESENT
}

/// `devices` without `cpu`.
pub fn gpu_devices() -> &'static [&'static str] {
    &PRESENT[1..]
}
