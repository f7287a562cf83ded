//! What each operation does besides yielding results, and where it may run.

use crate::{Binary, Function, Inst, LayerOp, Op, TextureOp, TileOp, Type, VectorOp, WarpOp};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Effects: u8 {
        const READS_PLACE = 1;
        const WRITES_PLACE = 1 << 1;
        const READS_BUFFER = 1 << 2;
        const WRITES_BUFFER = 1 << 3;
        /// Panics on the host for some operands.
        const FAULTS = 1 << 4;
        /// Makes new storage, so that two such instructions are never the same value.
        const ALLOCATES = 1 << 5;
        /// Depends on which threads reach it together, so it never moves across control flow.
        const CONVERGENT = 1 << 6;
        /// Seen from outside, or changes the flow of control: always kept, in order.
        const OBSERVABLE = 1 << 7;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    Anywhere,
    HostOnly,
    ShaderOnly,
}

impl Function {
    /// The effects of `inst` itself, not of its regions. A call may do anything.
    pub fn effects(&self, inst: &Inst) -> Effects {
        match &inst.op {
            Op::Binary(Binary::Divide | Binary::Remainder) => {
                let divisor = inst.args[1];
                let safe = self.ty(divisor).is_float()
                    || self.constant(divisor).is_some_and(|divisor| !divisor.equals(0));
                if safe { Effects::empty() } else { Effects::FAULTS }
            }
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Fma
            | Op::Norm
            | Op::Select
            | Op::Convert(_)
            | Op::Bitcast(_)
            | Op::PackHalves
            | Op::Pair(_)
            | Op::Table(_)
            | Op::Lanes(_)
            | Op::Slice
            | Op::If
            | Op::Loop
            | Op::Repeat
            | Op::Block(_)
            | Op::Detached
            | Op::Debugging
            | Op::OnHost
            | Op::FunctionAddress(_)
            | Op::Text(_)
            | Op::Length
            | Op::Global(_)
            | Op::BufferLength
            | Op::Builtin(_) => Effects::empty(),
            Op::Index { .. } | Op::Field { .. } | Op::Element { .. } => Effects::FAULTS,
            Op::Texture(TextureOp::Filters) => Effects::empty(),
            Op::Texture(_) => Effects::READS_BUFFER,
            Op::Local | Op::WorkgroupArray { .. } => Effects::ALLOCATES,
            Op::New(_) => Effects::ALLOCATES | Effects::FAULTS,
            Op::Load => Effects::READS_PLACE,
            Op::Store => Effects::WRITES_PLACE,
            Op::BufferLoad { .. } => Effects::READS_BUFFER,
            Op::BufferStore { .. } => Effects::WRITES_BUFFER,
            Op::Atomic { .. } => Effects::READS_BUFFER | Effects::WRITES_BUFFER,
            Op::Layer(LayerOp::Accumulate, _) => Effects::READS_BUFFER | Effects::WRITES_BUFFER,
            Op::Layer(..) => Effects::READS_BUFFER,
            Op::Tile(TileOp::Load(_)) | Op::Warp(WarpOp::GroupProduct { .. }) => {
                Effects::CONVERGENT | Effects::READS_BUFFER
            }
            Op::Tile(TileOp::Store(_) | TileOp::AddTo(_)) | Op::Warp(WarpOp::StreamedProduct(_)) => {
                Effects::CONVERGENT | Effects::READS_BUFFER | Effects::WRITES_BUFFER
            }
            Op::Vector(VectorOp::Product { .. }) => Effects::READS_BUFFER,
            Op::Vector(_) | Op::Warp(WarpOp::Pack | WarpOp::Unpack) => Effects::empty(),
            Op::Subgroup(_) | Op::Tile(_) | Op::Warp(_) => Effects::CONVERGENT,
            Op::Barrier(_) => Effects::CONVERGENT | Effects::READS_BUFFER | Effects::WRITES_BUFFER,
            Op::Exit(_) | Op::Retain | Op::Release | Op::PairBuffers => Effects::OBSERVABLE,
            Op::Call(_) | Op::Differentiate(_) | Op::CallIndirect | Op::Host(_) => Effects::all(),
        }
    }

    /// Where `inst` itself may run, whatever its regions hold and its callee does.
    pub fn placement(&self, inst: &Inst) -> Placement {
        match &inst.op {
            Op::FunctionAddress(_)
            | Op::CallIndirect
            | Op::Host(_)
            | Op::New(_)
            | Op::Text(_)
            | Op::Length
            | Op::Field { .. }
            | Op::Element { .. }
            | Op::Global(_)
            | Op::Retain
            | Op::Release => Placement::HostOnly,
            Op::Compare(_) if matches!(self.ty(inst.args[0]), Type::Item(item) if item.is_counted()) => {
                Placement::HostOnly
            }
            Op::WorkgroupArray { .. }
            | Op::BufferLoad { .. }
            | Op::BufferStore { .. }
            | Op::Atomic { .. }
            | Op::PairBuffers
            | Op::Texture(_)
            | Op::Layer(..)
            | Op::Tile(_)
            | Op::Vector(_)
            | Op::Warp(_)
            | Op::Builtin(_)
            | Op::Barrier(_)
            | Op::Subgroup(_) => Placement::ShaderOnly,
            _ => Placement::Anywhere,
        }
    }
}
