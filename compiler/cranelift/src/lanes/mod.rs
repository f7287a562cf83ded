//! Which code runs in vector lanes, and how. Each lane does just what its thread or step would do alone, so the
//! results are the same to the bit.
//!
//! Neighbouring threads run as a *gang*, through any branches and loops, with a mask of those that are active.
//! The steps of a [fast loop](crate::versioning) take the same forms, but never need a mask.

mod costs;
mod divergence;
mod forms;

pub(crate) use forms::{Form, fits_lane, has_vector_form};

use crate::versioning::{FastLoop, LoopBody, Versioning};
use dreamc_ir::{Function, Inst, Module, Op, Value, any_inst, used_values};
use rustc_hash::FxHashMap;

/// Of one vector.
pub(crate) const LANES: usize = 4;

/// A gang has up to four vectors for each value, since one would leave the processor waiting for each result.
const WIDTHS: [usize; 3] = [4 * LANES, 2 * LANES, LANES];

/// How a value differs between the lanes. One with no entry is the same in all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LaneShape {
    /// An integer that is computed for the first lane, and rises by this much to each next one.
    Strided(i32),
    /// A place that is computed for the first lane. Those of the others follow it.
    Consecutive,
    /// Of a local: each of its cells holds a vector.
    Vector,
}

pub(crate) type LaneShapes = FxHashMap<Value, LaneShape>;

/// How some instructions run in lanes.
pub(crate) struct LanePlan {
    /// The number of lanes.
    pub width: usize,
    pub shapes: LaneShapes,
    /// Whether there is vector maths.
    pub has_maths: bool,
}

/// A loop over threads that might run in gangs.
pub(crate) struct Candidate<'a> {
    pub body: LoopBody<'a>,
    /// What each thread hands on after the body.
    pub leaving: &'a [Value],
    /// The threads along x of a workgroup, and the most in a row.
    pub group_width: u32,
    pub most_threads: u32,
    /// What single threads would run in.
    pub fast: Option<&'a FastLoop>,
    pub has_maths: bool,
}

impl LanePlan {
    /// `None` unless gangs would be correct, and faster than single threads.
    pub fn for_gangs(
        module: &Module,
        function: &Function,
        versioning: &Versioning,
        candidate: &Candidate,
    ) -> Option<Self> {
        let &Candidate { body, leaving, group_width, most_threads, has_maths, .. } = candidate;
        // A narrower workgroup often has no neighbours either.
        if (group_width as usize) < LANES
            || may_wait(body.insts)
            || leaving.iter().any(|&value| function.ty(value).as_scalar().is_none())
        {
            return None;
        }
        let mut plan = Self { width: 0, shapes: divergence::shapes(function, &body)?, has_maths };
        for width in WIDTHS.into_iter().filter(|&width| width <= most_threads as usize) {
            plan.width = width;
            let estimate = costs::estimate(module, function, versioning, &plan, candidate);
            if estimate.is_compact() {
                return estimate.pays().then_some(plan);
            }
        }
        None
    }

    pub fn shape(&self, value: Value) -> Option<LaneShape> {
        self.shapes.get(&value).copied()
    }

    pub fn is_vector(&self, value: Value) -> bool {
        self.shape(value) == Some(LaneShape::Vector)
    }

    pub fn vectors(&self) -> usize {
        self.width / LANES
    }
}

/// Whether a thread may loop until another has done something, as at a lock. In one gang that would never end.
fn may_wait(insts: &[Inst]) -> bool {
    let used = used_values(insts);
    let is_read = |inst: &Inst| matches!(inst.op, Op::Atomic { .. }) && used.contains(&inst.results[0]);
    any_inst(insts, |inst| inst.op == Op::Loop && any_inst(&inst.regions[0].insts, is_read))
}
