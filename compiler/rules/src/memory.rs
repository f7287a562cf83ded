//! What a shader may write to, and how much memory it may hold.

use crate::codes;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_ir::{Function, Module, Op, ReadonlyParam, Shader, ShaderParamKind, Value, walk};
use dreamc_passes::{Settings, written_buffers};
use rustc_hash::FxHashMap;

/// What NVIDIA's driver gives a workgroup. Many devices give less, and refuse the dispatch.
const MAX_WORKGROUP_BYTES: u64 = 48 << 10;
/// For one fixed array in a shader. Every thread has its own.
const MAX_ARRAY_BYTES: u64 = 256 << 10;

pub(crate) fn check_readonly(module: &Module, shader: &Shader) -> Vec<Diagnostic> {
    let function = &module.functions[shader.function];
    let mut readonly = FxHashMap::default();
    let mut position = 0;
    for param in &shader.params {
        if let ShaderParamKind::Buffer { readonly: true, .. } = param.kind {
            readonly.insert(function.body.params[position], (param.name.as_str(), param.span));
        }
        position += match param.kind {
            ShaderParamKind::Buffer { .. } => 1,
            ShaderParamKind::Value(shape) => module.shape(shape).leaves().len(),
        };
    }
    forbidden_writes(&format!("the shader `{}`", shader.name), function, &readonly)
}

/// Checks a helper with `@readonly` parameters as a shader would hold it: with its calls inlined.
pub(crate) fn check_readonly_helper(module: &Module, params: &[ReadonlyParam]) -> Vec<Diagnostic> {
    let mut function = module.functions[params[0].function].clone();
    if let Err(error) = dreamc_passes::inline_calls(module, &mut function, |_| true) {
        return vec![error];
    }
    dreamc_passes::optimize_with(module, &mut function, Settings::SHADER);
    dreamc_passes::resolve_buffer_choices(module, &mut function, Settings::SHADER);
    let mut readonly = FxHashMap::default();
    for param in params {
        let leaves = &function.body.params[param.positions.clone()];
        readonly.extend(leaves.iter().map(|&leaf| (leaf, (param.name.as_str(), param.span))));
    }
    walk(&function.body.insts, &mut |inst| {
        if let Some(&array) =
            inst.args.first().filter(|_| inst.op == Op::Load).and_then(|arg| readonly.get(arg))
        {
            readonly.insert(inst.results[0], array);
        }
    });
    forbidden_writes(&format!("`{}`", function.name), &function, &readonly)
}

fn forbidden_writes(
    writer: &str,
    function: &Function,
    readonly: &FxHashMap<Value, (&str, Span)>,
) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    walk(&function.body.insts, &mut |inst| {
        if let Some(&(name, declared)) =
            written_buffers(function, inst).find_map(|buffer| readonly.get(&buffer))
        {
            let message = format!("{writer} changes `{name}`, which is `@readonly`");
            let error = Diagnostic::error(codes::READONLY, message)
                .label(inst.span, "this writes to it")
                .label(declared, "declared read-only here")
                .help("remove `@readonly`, or write to another buffer");
            errors.push(error);
        }
    });
    errors
}

pub(crate) fn check_workgroup(module: &Module, shader: &Shader) -> Option<Diagnostic> {
    let function = &module.functions[shader.function];
    let mut arrays = Vec::new();
    walk(&function.body.insts, &mut |inst| {
        if let Op::WorkgroupArray { len } = inst.op
            && let Some(element) = function.ty(inst.results[0]).as_buffer()
        {
            arrays.push((module.shape(element).packing().stride().saturating_mul(len.into()), inst.span));
        }
    });
    let total = arrays.iter().fold(0u64, |total, (bytes, _)| total.saturating_add(*bytes));
    if total <= MAX_WORKGROUP_BYTES {
        return None;
    }
    let reversed = shader.name.rsplit_once('.').filter(|_| shader.is_reverse);
    let subject = match reversed {
        Some((original, _)) => format!("the reverse of `{original}`"),
        None => format!("the shader `{}`", shader.name),
    };
    let message =
        format!("{subject} needs {total} bytes of workgroup memory, and the limit is {MAX_WORKGROUP_BYTES}");
    let mut error = Diagnostic::error(codes::WORKGROUP_MEMORY, message)
        .help("use smaller tiles, or keep the data in a buffer");
    if reversed.is_some() {
        error = error.note("each workgroup array needs as much again for its gradients");
    }
    arrays.sort_by_key(|&(bytes, _)| std::cmp::Reverse(bytes));
    Some(
        arrays
            .iter()
            .take(4)
            .fold(error, |error, (bytes, span)| error.label(*span, format!("{bytes} bytes"))),
    )
}

/// The error for the first fixed array in `function` that is too large for a shader.
pub(crate) fn check_arrays(function: &Function) -> Option<Diagnostic> {
    crate::placement::live_insts(function, crate::placement::Side::Shader).into_iter().find_map(|inst| {
        let place = function
            .ty(*inst.results.first().filter(|_| matches!(inst.op, Op::Local | Op::Table(_)))?)
            .as_place()?;
        let bytes = u64::from(place.len) * u64::from(place.item.bytes());
        (bytes > MAX_ARRAY_BYTES).then(|| {
            let message =
                format!("this array is too large for a shader: the limit is {MAX_ARRAY_BYTES} bytes");
            Diagnostic::error(codes::ARRAY_TOO_LARGE, message)
                .label(inst.span, format!("each thread would hold {} values", place.len))
                .help("keep the data in a buffer")
        })
    })
}

/// A device names each buffer in its code, so none can be kept in an array that is still one after
/// optimisation.
pub(crate) fn check_buffer_arrays(function: &Function) -> Option<Diagnostic> {
    let mut error = None;
    walk(&function.body.insts, &mut |inst| {
        if inst.op == Op::Load && function.ty(inst.results[0]).as_buffer().is_some() {
            error.get_or_insert_with(|| {
                Diagnostic::error(codes::ARRAY_OF_BUFFERS, "this array holds too many buffers for a shader")
                    .label(inst.span, "a buffer is taken from it here")
                    .help("join the buffers into one")
            });
        }
    });
    error
}
