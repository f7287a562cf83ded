//! What a shader does with the elements of each buffer.

use dreamc_ir::{AtomicOp, Effects, Function, Inst, LayerOp, Op, TileOp, Value, used_values, walk};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, Default)]
pub struct BufferUses {
    /// Whether it receives atomics or gradients.
    pub is_atomic: bool,
    /// Whether anything but an addition touches its elements.
    pub is_touched_otherwise: bool,
    /// Whether the value that an addition found there is used.
    pub are_sums_read: bool,
    pub adds_floats: bool,
    pub adds_integers: bool,
}

impl BufferUses {
    /// For each buffer whose elements `insts` touch.
    pub fn of(function: &Function, insts: &[Inst]) -> FxHashMap<Value, Self> {
        let (used, mut all) = (used_values(insts), FxHashMap::<Value, Self>::default());
        walk(insts, &mut |inst| {
            if matches!(inst.op, Op::PairBuffers | Op::BufferLength) {
                return;
            }
            let adds = matches!(
                inst.op,
                Op::Atomic { op: AtomicOp::Add | AtomicOp::Subtract, .. }
                    | Op::Tile(TileOp::AddTo(_))
                    | Op::Layer(LayerOp::Accumulate, _)
            );
            let is_integer = inst.results.first().is_some_and(|&result| !function.ty(result).is_float());
            for buffer in buffers(function, inst) {
                let uses = all.entry(buffer).or_default();
                uses.is_atomic |= adds || matches!(inst.op, Op::Atomic { .. });
                uses.is_touched_otherwise |= !adds;
                uses.are_sums_read |= adds && inst.results.iter().any(|result| used.contains(result));
                uses.adds_floats |= adds && !is_integer;
                uses.adds_integers |= adds && is_integer;
            }
        });
        all
    }

    /// Nothing can then tell when an addition happens, so its terms may be gathered elsewhere first.
    pub fn is_only_added_to(self) -> bool {
        !self.is_touched_otherwise && !self.are_sums_read
    }
}

fn buffers(function: &Function, inst: &Inst) -> impl Iterator<Item = Value> {
    inst.args.iter().copied().filter(|&arg| function.ty(arg).as_buffer().is_some())
}

/// The buffers and workgroup arrays that `inst` itself writes to, unless it is a call.
pub fn written_buffers(function: &Function, inst: &Inst) -> impl Iterator<Item = Value> {
    let writes = !inst.op.is_call() && function.effects(inst).contains(Effects::WRITES_BUFFER);
    buffers(function, inst).filter(move |_| writes)
}
