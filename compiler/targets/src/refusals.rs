//! Why a shader cannot be built for a target.

use crate::Format;
use dreamc_diagnostics::{Diagnostic, Severity};
use dreamc_ir::{Module, Shader};
use dreamc_plan::{Feature, Plan, Profile, codes};

/// If the shader's `@gpu_targets` leave out the format's target: a warning that a build passes over it, or
/// an error.
pub fn not_listed(
    module: &Module,
    shader: &Shader,
    format: Format,
    severity: Severity,
) -> Option<Diagnostic> {
    let target = format.target();
    (!shader.is_built_for(target)).then(|| {
        let message = match severity {
            Severity::Error => format!("`{}` is not a shader for {target:?}", shader.name),
            _ => format!("`{}` is left out", shader.name),
        };
        Diagnostic::new(severity, codes::TARGET_NOT_LISTED, message).label(
            module.functions[shader.function].span,
            format!("its `@gpu_targets` lacks `GpuTarget.{target:?}`"),
        )
    })
}

/// Refuses a plan that no device of the target could run. Reflection states the rest of its needs.
pub(crate) fn check(
    module: &Module,
    shader: &Shader,
    format: Format,
    profile: &Profile,
    plan: &Plan,
) -> Result<(), Diagnostic> {
    let (target, span) = (format.target(), module.functions[shader.function].span);
    let or_leave_out = |instead: &str| {
        format!("{instead}, or leave `GpuTarget.{target:?}` out of the shader's `@gpu_targets`")
    };
    if let Some(&feature) = plan.features.difference(&profile.features).next() {
        let (what, instead) = match feature {
            Feature::Float64 => ("`double`".into(), "use `float`"),
            Feature::Int64 => ("`long` or `ulong`".into(), "use `int` or `uint`"),
            Feature::Atomics64 => ("atomics on 64 bits".into(), "use `int`, `uint` or `float`"),
            _ => (format!("{feature:?}"), "do without it"),
        };
        return Err(Diagnostic::error(codes::MISSING_FEATURE, format!("{target:?} has no {what}"))
            .label(span, "this shader needs it")
            .help(or_leave_out(instead)));
    }
    if !matches!(format, Format::Msl | Format::Hlsl) {
        return Ok(());
    }
    let (needed, allowed) = (plan.limits, profile.limits);
    let limits = [
        ("bytes of workgroup memory", needed.workgroup_bytes, allowed.workgroup_bytes),
        ("buffers", needed.storage_buffers.into(), allowed.storage_buffers.into()),
    ];
    match limits.into_iter().find(|(_, needed, allowed)| needed > allowed) {
        Some((what, needed, allowed)) => Err(Diagnostic::error(
            codes::PAST_TARGET_LIMIT,
            format!("{target:?} allows a shader {allowed} {what}"),
        )
        .label(span, format!("this one needs {needed}"))
        .help(or_leave_out("use fewer"))),
        None => Ok(()),
    }
}
