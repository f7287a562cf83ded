//! The cost model that chooses between gangs and single threads. Its unit is about one machine instruction.

use super::{Candidate, Form, LanePlan, LaneShape};
use crate::versioning::{FastLoop, Versioning};
use dreamc_ir::{Binary, Compare, Function, Inst, Module, Op, Scalar, Type, Unary, Value};
use rustc_hash::FxHashMap;

/// The model is rough, and single threads compile sooner.
const LEAST_GAIN: f64 = 1.5;
/// More code than this for one gang takes too long to compile.
const MOST_CODE: f64 = 10_000.0;
/// What a divergent branch or loop counts for in that, since allocating registers takes long over its blocks.
const BLOCKS_CODE: f64 = 50.0;
/// Stands for the steps of a loop whose count is not a constant.
const USUAL_STEPS: f64 = 16.0;
/// The share of the lanes that is taken to be active where data decides a branch.
const USUAL_SHARE: f64 = 0.7;

/// A branch that data decides, which a single thread often mispredicts.
const DIVERGENT_BRANCH: f64 = 4.0;
/// A call of an elementary function, for a scalar or for a vector.
const FUNCTION: f64 = 30.0;
/// What a loop over lanes adds to each step, and to each value that enters or leaves a lane.
const LANE_STEP: f64 = 8.0;
const LANE_VALUE: f64 = 1.5;

#[derive(Default)]
pub(super) struct Estimate {
    /// The time that a gang takes, and that its threads would take one by one.
    together: f64,
    alone: f64,
    code: f64,
}

impl Estimate {
    pub fn is_compact(&self) -> bool {
        self.code <= MOST_CODE
    }

    pub fn pays(&self) -> bool {
        LEAST_GAIN * self.together < self.alone
    }
}

/// How often some code runs.
#[derive(Clone, Copy)]
struct Frequency<'a> {
    times: f64,
    /// The share of the lanes that are active.
    share: f64,
    /// The one in which a single thread would run it.
    fast: Option<&'a FastLoop>,
}

struct Model<'a> {
    module: &'a Module,
    function: &'a Function,
    versioning: &'a Versioning,
    plan: &'a LanePlan,
    /// For each condition that follows from the threads' ids: the share of a gang in which it holds, if in any.
    guards: FxHashMap<Value, f64>,
    total: Estimate,
}

pub(super) fn estimate(
    module: &Module,
    function: &Function,
    versioning: &Versioning,
    plan: &LanePlan,
    candidate: &Candidate,
) -> Estimate {
    let (guards, total) = Default::default();
    let mut model = Model { module, function, versioning, plan, guards, total };
    let once = Frequency { times: 1.0, share: 1.0, fast: candidate.fast };
    for handed in
        [candidate.body.others.len(), candidate.leaving.len()].into_iter().filter(|&count| count > 0)
    {
        let each = LANE_STEP + (LANE_VALUE + 1.0) * handed as f64;
        model.add(once, handed as f64, plan.width as f64 * each, each);
    }
    model.insts(candidate.body.insts, once);
    model.total
}

impl<'a> Model<'a> {
    fn add(&mut self, frequency: Frequency, alone: f64, together: f64, code: f64) {
        let threads = self.plan.width as f64 * frequency.share;
        let steps_at_once = frequency.fast.and_then(|fast| fast.lanes.as_ref()).map_or(1, |plan| plan.width);
        self.total.alone += frequency.times * threads * alone / steps_at_once as f64;
        self.total.together += frequency.times * together;
        self.total.code += code;
    }

    fn insts(&mut self, insts: &[Inst], frequency: Frequency<'a>) {
        for inst in insts {
            if inst.regions.is_empty() {
                self.operation(inst, frequency);
            } else {
                self.control(inst, frequency);
            }
            self.note_guard(inst);
        }
    }

    fn note_guard(&mut self, inst: &Inst) {
        let &[result] = &inst.results[..] else { return };
        let share = |value: &Value| match self.plan.shape(*value) {
            Some(LaneShape::Vector) => self.guards.get(value).copied(),
            _ => Some(1.0),
        };
        let yields = inst.regions.iter().flat_map(|region| &region.yields);
        let least =
            inst.args.iter().chain(yields).try_fold(1.0, |least, value| Some(share(value)?.min(least)));
        let Some(least) = least.filter(|_| self.function.ty(result) == Type::BOOL) else { return };
        let share = match inst.op {
            Op::Compare(Compare::Equal) if self.plan.is_vector(result) => 1.0 / self.plan.width as f64,
            Op::Unary(Unary::Not) | Op::Binary(Binary::Or) => 1.0,
            _ => least,
        };
        self.guards.insert(result, share);
    }

    fn control(&mut self, inst: &Inst, outer: Frequency<'a>) {
        let diverges = self.plan.shape(inst.decider()).is_some();
        let mut inner = outer;
        if inst.is_loop() {
            let count = self.function.integer(inst.decider()).filter(|_| inst.op == Op::Repeat);
            inner.times *= count.map_or(USUAL_STEPS, |count| count.max(0) as f64);
            inner.fast = self.versioning.of_loop(inst);
        }
        if diverges {
            let masking = (2 + self.plan.vectors() * (2 + inst.results.len())) as f64;
            self.add(inner, DIVERGENT_BRANCH, masking, masking + BLOCKS_CODE);
        } else {
            self.add(inner, 2.0, 2.0, 2.0);
        }
        for (side, region) in inst.regions.iter().enumerate() {
            let share = match self.guards.get(&inst.decider()) {
                _ if !diverges => 1.0,
                Some(&share) if side == 0 => share,
                Some(_) => 1.0,
                None => USUAL_SHARE,
            };
            self.insts(&region.insts, Frequency { share: outer.share.min(share), ..inner });
        }
    }

    fn operation(&mut self, inst: &Inst, frequency: Frequency<'a>) {
        let (width, vectors) = (self.plan.width as f64, self.plan.vectors() as f64);
        let scalar = self.scalar_cost(inst, None);
        let lane = scalar + LANE_STEP + LANE_VALUE * (inst.args.len().min(2) + inst.results.len()) as f64;
        let lane_loop = 20.0 + 3.0 * vectors;
        let straight = |cost| (cost, cost);
        let (together, code) = match self.plan.form(self.module, self.function, inst) {
            Form::Once => straight(scalar),
            // Several vectors for each value overflow the registers.
            Form::Vector => straight(1.25 * vectors * scalar),
            Form::Unrolled => straight(width * (scalar + 3.0)),
            Form::Maths(_) => (vectors * scalar, 3.0 * vectors),
            Form::Strided(4) => (scalar + vectors, 2.0 * lane_loop),
            Form::Strided(_) => (scalar + 1.5 * width, lane_loop + 2.0 * width),
            Form::Private if inst.args.get(1).is_none_or(|&cell| self.plan.shape(cell).is_none()) => {
                straight(2.0 * vectors)
            }
            Form::Gather | Form::Private => straight(4.0 * width + 3.0 * vectors),
            Form::EachLane => (width * frequency.share * lane + 3.0 * vectors, lane_loop),
        };
        self.add(frequency, self.scalar_cost(inst, frequency.fast), together, code);
    }

    fn scalar_cost(&self, inst: &Inst, fast: Option<&FastLoop>) -> f64 {
        use {Binary::*, Unary::*};
        let result = inst.results.first().and_then(|&result| self.function.ty(result).as_scalar());
        let is_float = result.is_some_and(Scalar::is_float);
        let rounding = if result == Some(Scalar::F16) { 10.0 } else { 0.0 };
        let is_unchecked =
            || fast.is_some_and(|fast| fast.indices.contains_key(&(inst.args[0], inst.args[1])));
        rounding
            + match inst.op {
                Op::Builtin(_) | Op::Local | Op::Table(_) | Op::WorkgroupArray { .. } | Op::BufferLength => {
                    0.0
                }
                // A fast loop folds most of these into its addresses.
                Op::Binary(Add | Subtract | Multiply) if fast.is_some() && !is_float => 0.25,
                Op::BufferLoad { .. } | Op::BufferStore { .. } if is_unchecked() => 1.0,
                Op::BufferLoad { .. } | Op::BufferStore { .. } | Op::Index { .. } => 3.0,
                Op::Atomic { .. } => 6.0,
                Op::Binary(Divide | Remainder) if self.function.integer(inst.args[1]).is_some() => 2.0,
                Op::Unary(Sqrt | Rsqrt) | Op::Binary(Divide) => 4.0,
                Op::Unary(Negate | Not | Abs | Floor | Ceil | Round | Trunc | CountOnes | Detach) => 1.0,
                Op::Binary(Remainder) if !is_float => 4.0,
                Op::Unary(_) | Op::Binary(Remainder | Pow | Atan2) => FUNCTION,
                _ => 1.0,
            }
    }
}
