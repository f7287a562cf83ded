//! What a shader needs beyond the limits that every browser guarantees.

use crate::{Devices, Format};
use dreamc_diagnostics::{Diagnostic, Severity};
use dreamc_ir::{Module, Shader};
use dreamc_plan::{Limits, codes};

/// A warning for each such limit that `devices` are not known to meet. Plans stay within the other limits by themselves.
pub(crate) fn past_guarantees(
    module: &Module,
    shader: &Shader,
    needed: Limits,
    devices: &Devices,
) -> Vec<Diagnostic> {
    let listed = |limits: Limits| {
        [
            (limits.storage_buffers.into(), "storage buffers", "maxStorageBuffersPerShaderStage"),
            (limits.workgroup_threads.into(), "threads in a workgroup", "maxComputeInvocationsPerWorkgroup"),
            (limits.workgroup_bytes, "bytes of workgroup memory", "maxComputeWorkgroupStorageSize"),
            (limits.binding_bytes, "bytes of scratch in one buffer", "maxStorageBufferBindingSize"),
        ]
    };
    let pairs = listed(needed).into_iter().zip(listed(Format::Wgsl.profile().limits));
    let warning = |((needed, what, name), (guaranteed, _, _))| {
        let message =
            format!("`{}` needs {needed} {what}, and browsers guarantee only {guaranteed}", shader.name);
        Diagnostic::new(Severity::Warning, codes::PAST_TARGET_LIMIT, message)
            .label(module.functions[shader.function].span, "this will not run on every device")
            .help(format!("use fewer, or rely on a device with a larger `{name}`"))
    };
    let past = pairs.zip(listed(devices.profile.limits)).filter(|((needed, _), known)| needed.0 > known.0);
    past.map(|(pair, _)| warning(pair)).collect()
}
