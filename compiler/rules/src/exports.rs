//! An exported function may be called in any stage of another's pipeline, so it can only compute and read.

use crate::codes;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Function, LayerOp, Op, walk};

const MOST_ERRORS: usize = 10;

/// An error for each line that needs more.
pub(crate) fn check_stage(function: &Function) -> Vec<Diagnostic> {
    let together = ("this needs a workgroup", "do that in the shader that calls it, and pass the result");
    let writing = ("a vertex shader cannot write to memory", "return the value, or take a `ref`");
    let mut errors: Vec<Diagnostic> = Vec::new();
    walk(&function.body.insts, &mut |inst| {
        let is_parameter = |buffer| function.body.params.contains(buffer);
        let (what, (label, help)) = match inst.op {
            Op::WorkgroupArray { .. } => ("use a workgroup array", together),
            Op::Barrier(_) => ("wait at a barrier", together),
            Op::Subgroup(_) => ("use subgroups", together),
            Op::Tile(_) => ("use cooperative matrices", together),
            Op::Builtin(_) => ("ask which thread it is", together),
            Op::BufferStore { .. } | Op::Atomic { .. } if is_parameter(&inst.args[0]) => {
                ("write to a buffer", writing)
            }
            Op::Layer(LayerOp::Accumulate, _) => ("add to a layer's gradients", writing),
            _ => return,
        };
        if errors.iter().all(|error| error.span() != Some(inst.span)) && errors.len() < MOST_ERRORS {
            let message = format!("the exported function `{}` cannot {what}", function.name);
            errors.push(
                Diagnostic::error(codes::NOT_IN_EVERY_STAGE, message).label(inst.span, label).help(help),
            );
        }
    });
    errors
}
