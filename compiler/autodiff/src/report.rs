//! What a backward pass stores and recomputes, for `dreamc explain`.

use dreamc_diagnostics::Span;
use dreamc_ir::{Function, Op, Type, Value, walk};

#[derive(Clone, Debug)]
pub struct Report {
    pub function: String,
    /// The first call that asked for this backward pass.
    pub site: Span,
    /// What the forward sweep keeps, outside loops, for the reverse one.
    pub kept: Vec<Kept>,
    pub loops: Vec<LoopReport>,
    /// All of a thread's arrays: the program's own, their gradients, tapes and checkpoints.
    pub array_bytes: u64,
    /// For the reverse of a whole shader.
    pub shader: Option<ShaderReport>,
}

#[derive(Clone, Debug)]
pub struct ShaderReport {
    /// The buffers whose old values a tape must keep.
    pub saved: Vec<String>,
    /// The buffers whose gradients are added up atomically.
    pub summed: Vec<String>,
    /// What each thread logs, since it cannot be computed again.
    pub logged: Vec<Kept>,
}

#[derive(Clone, Debug)]
pub struct Kept {
    pub span: Span,
    /// The variable, if it is one.
    pub name: Option<String>,
    pub bytes: u64,
}

#[derive(Clone, Debug)]
pub struct LoopReport {
    pub span: Span,
    pub strategy: Strategy,
    /// What each checkpoint holds.
    pub state: Vec<Kept>,
    /// What the tape holds for each step.
    pub taped: Vec<Kept>,
    /// Arrays that it only reads, copied once because later code overwrites them.
    pub copied: Vec<Kept>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Each step is recomputed from its index and what the loop does not change.
    Stateless,
    /// The forward sweep tapes every step.
    Taped { steps: u32 },
    /// Up to `slots` checkpoints, from which blocks of `block` steps are recomputed.
    Checkpointed { slots: u32, block: u32, in_registers: bool },
    /// The forward sweep tapes the busy ones among at most `steps` steps, and only those are reversed.
    Linked { steps: u32 },
    /// The same for the last `kept` blocks of `block` steps. Earlier ones are recomputed from up to `slots` checkpoints.
    LinkedBlocks { slots: u32, block: u32, kept: u32 },
}

pub(crate) fn bytes(ty: Type) -> u64 {
    // A device has nothing narrower than a word in a thread's own memory.
    u64::from(ty.item().bytes().max(4)) * u64::from(ty.as_place().map_or(1, |place| place.len))
}

impl Kept {
    pub(crate) fn of(function: &Function, value: Value, span: Span) -> Self {
        Self {
            span,
            name: function.value_name(value).map(|name| name.to_string()),
            bytes: bytes(function.ty(value)),
        }
    }

    pub fn total(list: &[Kept]) -> u64 {
        list.iter().map(|kept| kept.bytes).sum()
    }
}

impl Report {
    pub(crate) fn measure(&mut self, derived: &Function, site: Span) {
        self.site = site;
        walk(&derived.body.insts, &mut |inst| {
            if inst.op == Op::Local {
                self.array_bytes += bytes(derived.ty(inst.results[0]));
            }
        });
    }
}
