//! Subgroup operations, and the lanes that take part in them.
//!
//! The threads of a warp need not meet again after a branch, so `__activemask()` may leave some out.
//! The kernel keeps its own mask instead, and narrows it by a vote wherever threads may part.

use crate::writer::Writer;
use dreamc_ir::{Barrier, Binary, Builtin, Function, Inst, Op, SubgroupOp, Substitution, Value, walk};
use dreamc_passes::{Scope, Uniformity};
use dreamc_text::{Binding, Expr, Statements};

const WARP: u32 = 32;

pub(crate) struct Lanes {
    /// The mask of the threads that reach the code being written.
    pub active: Expr,
    /// `None` if the kernel needs no mask.
    uniformity: Option<Uniformity>,
    /// For each lane that is this thread's with some bits flipped, those bits. A shuffle flips them at no cost.
    flips: Substitution,
}

impl Lanes {
    pub fn new(function: &Function) -> Self {
        let insts = &function.body.insts;
        let uniformity =
            insts.iter().any(needs_lanes).then(|| Uniformity::within(Scope::Subgroup, function, insts));
        let (mut own, mut flips) = (Vec::new(), Substitution::default());
        walk(insts, &mut |inst| match (&inst.op, &inst.args[..]) {
            (Op::Builtin(Builtin::SubgroupInvocationId), _) => own.push(inst.results[0]),
            (Op::Binary(Binary::Xor), &[lane, bits])
                if own.contains(&lane) && function.integer(bits).is_some_and(|it| it < WARP.into()) =>
            {
                flips.insert(inst.results[0], bits);
            }
            _ => {}
        });
        Self { active: Expr::primary("0xffffffffu"), uniformity, flips }
    }

    fn varies(&self, value: Value) -> bool {
        self.uniformity.as_ref().is_some_and(|uniformity| !uniformity.is_uniform(value))
    }

    /// Whether `inst` needs a mask of its own, as `decider` may send the threads different ways.
    pub fn may_part(&self, inst: &Inst, decider: Value) -> bool {
        // All threads reach a workgroup's barrier together, and all of a warp a tile operation.
        let holds_together = |op: &Op| {
            matches!(op, Op::Barrier(Barrier::Workgroup | Barrier::Storage | Barrier::Vote) | Op::Tile(_))
        };
        self.varies(decider) && needs_lanes(inst) && !contains(inst, holds_together)
    }
}

fn contains(inst: &Inst, wanted: impl Fn(&Op) -> bool) -> bool {
    let mut found = false;
    inst.walk(&mut |inner| found |= wanted(&inner.op));
    found
}

fn needs_lanes(inst: &Inst) -> bool {
    contains(inst, |op| matches!(op, Op::Subgroup(_) | Op::Barrier(Barrier::Subgroup | Barrier::Lanes)))
}

impl Writer<'_> {
    /// The last warp of a block of `threads` may lack some lanes.
    pub fn declare_lanes(&mut self, threads: u32) {
        let (whole, rest) = (threads / WARP, threads % WARP);
        if self.lanes.uniformity.is_some() && rest > 0 {
            let (warp, last) = (self.builtin(Builtin::SubgroupId), (1u32 << rest) - 1);
            let mask = format!("{warp} == {whole}u ? {last:#x}u : {}", self.lanes.active);
            self.lanes.active = self.hold("lanes", "unsigned", mask);
        }
    }

    pub fn subgroup(&mut self, op: SubgroupOp, inst: &Inst) {
        use SubgroupOp::*;
        let (operand, result, lanes) = (inst.args[0], inst.results[0], self.lanes.active.clone());
        // The words of a ballot for lanes that no warp has.
        inst.results[1..].iter().for_each(|&word| self.alias(word, Expr::primary("0u")));
        // With no exchange in the way, NVRTC can often drop the paths for lanes that disagree or are missing.
        let is_common = !self.lanes.varies(operand);
        let function = match op {
            Min | Max | BroadcastFirst | All | Any if is_common => {
                return self.define(result, self.value(operand));
            }
            Ballot if is_common => {
                let condition = self.value(operand).within(Binding::Sum);
                let lanes = lanes.within(Binding::Sum);
                return self.define(result, Expr::new(Binding::Loose, format!("{condition} ? {lanes} : 0u")));
            }
            Shuffle if let Some(&bits) = self.lanes.flips.get(&inst.args[1]) => {
                return self.define(
                    result,
                    Expr::call("__shfl_xor_sync", &[lanes, self.value(operand), self.value(bits)]),
                );
            }
            Add => "dream::subgroup_add",
            Min => "dream::subgroup_min",
            Max => "dream::subgroup_max",
            PrefixAdd => "dream::subgroup_prefix_add",
            BroadcastFirst => "dream::subgroup_first",
            All => "__all_sync",
            Any => "__any_sync",
            Ballot => "__ballot_sync",
            Shuffle => "__shfl_sync",
        };
        self.define(result, Expr::call(function, &[vec![lanes], self.values(&inst.args)].concat()));
    }
}
