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

/// Each device at hand, with what opening it printed.
static OPENED: LazyLock<Vec<(&str, String)>> = LazyLock::new(|| {
    let mut opened = vec![("cpu", String::new())];
    for device in ["vulkan", "webgpu", "cuda"] {
        let probe = run(PROBE, &["--device", device]);
        match probe.status {
            0 => opened.push((device, probe.stderr)),
            // No software driver stands in for an NVIDIA GPU.
            _ if device == "cuda" => name_left_out("every test", device, &probe.stderr),
            _ => leave_out("every test", device, &probe.stderr),
        }
    }
    opened
});

static PRESENT: LazyLock<Vec<&str>> = LazyLock::new(|| OPENED.iter().map(|&(device, _)| device).collect());

static UNLIMITED: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let (limited, unlimited): (Vec<_>, Vec<_>) =
        OPENED.iter().partition(|(_, said)| said.contains("65535 iterations"));
    limited.iter().for_each(|(device, said)| leave_out("the tests of long loops", device, said));
    unlimited.into_iter().map(|&(device, _)| device).collect()
});

/// Names what cannot be tested on this machine, or fails if the variable `CI` is set.
pub fn leave_out(what: &str, device: &str, reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "CI must run {what} on the `{device}` device: {reason}");
    name_left_out(what, device, reason);
}

fn name_left_out(what: &str, device: &str, reason: &str) {
    // Written directly, because the harness hides what passing tests print.
    let _ = write!(std::io::stderr(), "\nleft out: {what} on the `{device}` device. {reason}");
}

/// `devices` without those whose driver cuts long loops short, which are named in the same way.
pub fn devices_for_long_loops() -> &'static [&'static str] {
    &UNLIMITED
}

/// Those of `cpu`, `vulkan`, `webgpu` and `cuda` that this machine has. The others are named once. If
/// the variable `CI` is set, only `cuda` may be missing.
pub fn devices() -> &'static [&'static str] {
    &PRESENT
}

/// `devices` without `cpu`.
pub fn gpu_devices() -> &'static [&'static str] {
    &PRESENT[1..]
}
