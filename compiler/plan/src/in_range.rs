//! Proves, from the numbers of one dispatch, that a shader stays inside some of its buffers.
//!
//! The grid, the lengths and the integer arguments decide most indices, and none of them is known
//! when a shader is built. A plan for a dispatch that passes this test needs no checks on those buffers.

use crate::Contract;
use dreamc_ir::{Axis, Builtin, Function, Inst, Module, Op, Region, Shader, Type, Value};
use dreamc_passes::{Range, Ranges};
use rustc_hash::{FxHashMap, FxHashSet};

/// The most instructions visited for one dispatch. Each loop is visited a few times, so nests multiply.
const MOST_VISITS: usize = 200_000;
/// Nothing is proved of a shader whose branches and loops nest deeper, so a proof takes little stack.
const MOST_DEPTH: usize = 48;

/// The part of a shader that computes its indices.
pub struct Indexing {
    function: Function,
    workgroup_size: [u32; 3],
    /// The parameters that are buffers, in the contract's order.
    buffers: Vec<usize>,
    /// The I32 and U32 parameters that an index depends on.
    pub integers: Vec<usize>,
}

/// What a proof may rest on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Extents {
    /// None is 0.
    pub groups: [u32; 3],
    /// One for each of the contract's buffers.
    pub lengths: Vec<u32>,
    /// The bits of each of [`Indexing::integers`].
    pub integers: Vec<u32>,
}

impl Indexing {
    pub fn of(module: &Module, shader: &Shader, contract: &Contract) -> Self {
        let mut function = module.functions[shader.function].clone();
        let (mut body, mut needed) = (std::mem::take(&mut function.body), FxHashSet::default());
        keep_indexing(&function, &mut body, &mut needed);
        function.body = body;
        let params = function.body.params.iter().enumerate();
        let integers =
            params.filter(|(_, param)| Ranges::follows(function.ty(**param)) && needed.contains(*param));
        Self {
            integers: integers.map(|(position, _)| position).collect(),
            buffers: contract.buffers.iter().map(|buffer| buffer.parameter).collect(),
            workgroup_size: shader.workgroup_size,
            function,
        }
    }

    /// The buffer parameters of which no thread of such a dispatch names an element that does not exist.
    pub fn in_range(&self, extents: &Extents) -> Vec<usize> {
        let (function, params) = (&self.function, &self.function.body.params);
        let mut ranges = Ranges::for_workgroups(self.workgroup_size);
        for axis in Axis::ALL {
            let [size, groups] =
                [self.workgroup_size, extents.groups].map(|all| i64::from(all[axis as usize]));
            ranges.builtins.extend([
                (Builtin::WorkgroupId(axis), Range::below(groups)),
                (Builtin::WorkgroupCount(axis), Range::only(groups)),
                (Builtin::GlobalId(axis), Range::below(size.saturating_mul(groups))),
            ]);
        }
        for (&parameter, &bits) in self.integers.iter().zip(&extents.integers) {
            let is_signed = function.ty(params[parameter]) == Type::I32;
            let value = if is_signed { i64::from(bits as i32) } else { i64::from(bits) };
            ranges.set(function, params[parameter], Range::only(value));
        }
        let buffers = self.buffers.iter().map(|&parameter| params[parameter]);
        let lengths = buffers.zip(extents.lengths.iter().copied()).collect();
        let mut proof =
            Proof { function, ranges, lengths, doubtful: FxHashSet::default(), visits: 0, depth: 0 };
        proof.insts(&function.body.insts);
        let holds =
            |&parameter: &usize| proof.visits <= MOST_VISITS && !proof.doubtful.contains(&params[parameter]);
        self.buffers.iter().copied().filter(holds).collect()
    }
}

fn is_access(op: &Op) -> bool {
    matches!(op, Op::BufferLoad { .. } | Op::BufferStore { .. } | Op::Atomic { .. })
}

/// Drops all but what touches buffers, and the integers and conditions that it depends on.
fn keep_indexing(function: &Function, region: &mut Region, needed: &mut FxHashSet<Value>) {
    let matters =
        |value: &&Value| Ranges::follows(function.ty(**value)) || function.ty(**value) == Type::BOOL;
    let mut kept = Vec::new();
    for mut inst in std::mem::take(&mut region.insts).into_iter().rev() {
        let is_needed = inst.results.iter().any(|result| needed.contains(result));
        let is_loop = inst.is_loop();
        for inner in &mut inst.regions {
            needed.extend(inner.yields.iter().filter(matters).filter(|_| is_needed || is_loop));
            keep_indexing(function, inner, needed);
        }
        let touches = inst.args.iter().any(|&arg| function.ty(arg).as_buffer().is_some());
        if is_needed || touches || inst.regions.iter().any(|inner| !inner.insts.is_empty()) {
            let operands = if is_access(&inst.op) { &inst.args[1..2] } else { &inst.args[..] };
            needed.extend(operands.iter().filter(matters));
            kept.push(inst);
        }
    }
    kept.reverse();
    region.insts = kept;
}

struct Proof<'a> {
    function: &'a Function,
    ranges: Ranges,
    lengths: FxHashMap<Value, u32>,
    doubtful: FxHashSet<Value>,
    visits: usize,
    depth: usize,
}

impl Proof<'_> {
    fn insts(&mut self, insts: &[Inst]) {
        let function = self.function;
        self.depth += 1;
        for inst in insts {
            self.visits += if self.depth > MOST_DEPTH { MOST_VISITS } else { 1 };
            if self.visits > MOST_VISITS {
                break;
            }
            let length = inst.args.first().and_then(|buffer| self.lengths.get(buffer)).copied();
            match (&inst.op, length) {
                (Op::If, _) => self.branch(inst),
                (Op::Loop | Op::Repeat, _) => self.looping(inst),
                (Op::BufferLength, Some(length)) => {
                    self.ranges.set(function, inst.results[0], Range::only(length.into()));
                }
                (Op::PairBuffers, _) => {}
                (op, Some(length))
                    if is_access(op) && self.ranges.get(function, inst.args[1]).indexes(length) => {}
                _ => {
                    self.doubtful.extend(inst.args.iter().filter(|arg| self.lengths.contains_key(arg)));
                    self.ranges.note(function, inst);
                }
            }
        }
        self.depth -= 1;
    }

    fn yielded(&self, values: &[Value]) -> Vec<Range> {
        values.iter().map(|&value| self.ranges.get(self.function, value)).collect()
    }

    fn branch(&mut self, inst: &Inst) {
        let mut outcomes = Vec::new();
        for (region, holds) in inst.regions.iter().zip([true, false]) {
            let assumption = self.ranges.assume(self.function, inst.args[0], holds);
            if !assumption.is_impossible {
                self.insts(&region.insts);
                outcomes.push(self.yielded(&region.yields));
            }
            self.ranges.forget(assumption);
        }
        self.ranges.note(self.function, inst);
        for (position, &result) in inst.results.iter().enumerate() {
            let range = outcomes.iter().map(|outcome| outcome[position]).reduce(Range::union);
            self.ranges.set(self.function, result, range.unwrap_or(Range::whole(self.function.ty(result))));
        }
    }

    /// Supposes that what the loop carries stays as it starts, and gives up each bound that a step crosses.
    fn looping(&mut self, inst: &Inst) {
        let function = self.function;
        let carried: Vec<_> =
            inst.carried().filter(|&(initial, ..)| Ranges::follows(function.ty(initial))).collect();
        let mut supposed: Vec<Range> =
            carried.iter().map(|&(initial, ..)| self.ranges.get(function, initial)).collect();
        let mut may_grow = inst.op == Op::Loop || self.ranges.get(function, inst.args[0]).high > 0;
        while std::mem::take(&mut may_grow) {
            if inst.op == Op::Repeat {
                self.ranges.note_step(function, inst);
            }
            for (&(_, param, ..), &range) in carried.iter().zip(&supposed) {
                self.ranges.set(function, param, range);
            }
            self.insts(&inst.regions[0].insts);
            for (&(_, _, next, _), range) in carried.iter().zip(&mut supposed) {
                let (found, whole) = (self.ranges.get(function, next), Range::whole(function.ty(next)));
                may_grow |= range.union(found) != *range;
                range.low = if found.low < range.low { whole.low } else { range.low };
                range.high = if found.high > range.high { whole.high } else { range.high };
            }
        }
        for (&(.., result), &range) in carried.iter().zip(&supposed) {
            self.ranges.set(function, result, range);
        }
    }
}
