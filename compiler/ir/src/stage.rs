//! The stages that a function goes through, and the operations that it may hold at each.

use crate::{Barrier, Binary, Op, PairOp, TextureOp, Unary};

/// A function reaches the first three in order. A shader is then `Planned` or `Legalized`, and all that a
/// CPU runs ends as `Counted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// As lowering made it.
    Lowered,
    /// With no early exits.
    Structured,
    /// Nothing will differentiate it again, and it is known where it runs.
    Differentiated,
    /// A pass of a plan for the CPU device.
    Planned,
    /// A pass of a plan for a GPU, with only what all GPUs agree on.
    Legalized,
    /// With its reference counts.
    Counted,
}

impl Op {
    /// The stages at which a function may hold it.
    pub fn stages(&self) -> &'static [Stage] {
        use Stage::*;
        const ALL: &[Stage] = &[Lowered, Structured, Differentiated, Planned, Legalized, Counted];
        const BEFORE_DERIVATIVES: &[Stage] = &[Lowered, Structured];
        const BEFORE_PLANS: &[Stage] = &[Lowered, Structured, Differentiated];
        const NOT_ON_GPUS: &[Stage] = &[Lowered, Structured, Differentiated, Planned, Counted];
        const IN_PLANS: &[Stage] = &[Planned, Legalized, Counted];
        match self {
            Op::Block(_) | Op::Exit(_) => &[Lowered],
            Op::Unary(Unary::Detach)
            | Op::Binary(Binary::Scale)
            | Op::Norm
            | Op::Detached
            | Op::Debugging
            | Op::OnHost
            | Op::Differentiate(_) => BEFORE_DERIVATIVES,
            Op::PairBuffers | Op::Lanes(_) | Op::Layer(..) | Op::Texture(TextureOp::Filters) => BEFORE_PLANS,
            Op::Tile(_) | Op::Texture(_) => &[Lowered, Structured, Differentiated, Legalized],
            Op::Pair(PairOp::Narrow | PairOp::Each(_)) | Op::Barrier(Barrier::Subgroup | Barrier::Lanes) => {
                IN_PLANS
            }
            Op::Vector(_)
            | Op::Warp(_)
            | Op::Unary(Unary::FastExp2 | Unary::FastLog2 | Unary::FastReciprocal) => &[Legalized],
            Op::Retain | Op::Release => &[Counted],
            Op::Unary(
                Unary::Negate
                | Unary::Not
                | Unary::Abs
                | Unary::Sqrt
                | Unary::Rsqrt
                | Unary::Exp
                | Unary::Exp2
                | Unary::Log
                | Unary::Log2
                | Unary::Sin
                | Unary::Cos
                | Unary::Floor
                | Unary::Ceil
                | Unary::Round
                | Unary::Trunc
                | Unary::CountOnes,
            ) => ALL,
            // A plan for a GPU expands every other function.
            Op::Unary(_)
            | Op::Binary(Binary::Pow | Binary::Atan2)
            | Op::Index { .. }
            | Op::Slice
            | Op::BufferLength
            | Op::Call(_)
            | Op::FunctionAddress(_)
            | Op::CallIndirect
            | Op::Host(_)
            | Op::New(_)
            | Op::Text(_)
            | Op::Length
            | Op::Field { .. }
            | Op::Element { .. }
            | Op::Global(_) => NOT_ON_GPUS,
            Op::Binary(_)
            | Op::Compare(_)
            | Op::Fma
            | Op::Select
            | Op::Convert(_)
            | Op::Bitcast(_)
            | Op::PackHalves
            | Op::Pair(PairOp::Half(_))
            | Op::Local
            | Op::Table(_)
            | Op::Load
            | Op::Store
            | Op::If
            | Op::Loop
            | Op::Repeat
            | Op::WorkgroupArray { .. }
            | Op::BufferLoad { .. }
            | Op::BufferStore { .. }
            | Op::Atomic { .. }
            | Op::Builtin(_)
            | Op::Barrier(_)
            | Op::Subgroup(_) => ALL,
        }
    }
}
