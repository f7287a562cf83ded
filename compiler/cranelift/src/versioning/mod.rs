//! Loop versioning: gives an innermost loop a second version, the *fast loop*, for the run of steps in which
//! no index is out of range and each lopsided branch goes its usual way.
//!
//! Most indices and guards are affine in the step, so that run can be worked out as the loop starts. The fast
//! loop has none of those checks and branches, and is vectorised or unrolled. The other steps run the body as
//! it was, so a fault happens just where it would have.

mod aliases;
mod induction;
mod preconditions;
mod vectorize;

pub(crate) use induction::Affine;
pub(crate) use preconditions::{End, Precondition};

use crate::abi::STOPPING_FUNCTIONS;
use crate::lanes::{LANES, LanePlan, LaneShapes};
use aliases::{AliasClasses, Cells};
use dreamc_ir::{
    Binary, Function, Inst, Module, Op, Region, Substitution, Type, Unary, Value, count_insts, walk,
};
use dreamc_passes::Ranges;
use induction::Induction;
use preconditions::Preconditions;
use rustc_hash::{FxHashMap, FxHashSet};
use vectorize::Vectorizer;

/// A shorter loop is over before its preconditions have paid for themselves.
pub(crate) const FEWEST_STEPS: u32 = 8;
/// A short body is unrolled up to four times, within this many instructions.
const MOST_UNROLLED_INSTS: usize = 48;
/// A longer body is not worth compiling twice.
const MOST_INSTS: usize = 2000;
/// Nor is a longer local worth holding twice.
const MOST_LOCAL_CELLS: u32 = 1024;
/// How many times the search starts again, having found that a carried value is no counter.
const ATTEMPTS: usize = 3;

/// One step of a loop.
#[derive(Clone, Copy, Default)]
pub(crate) struct LoopBody<'a> {
    pub insts: &'a [Inst],
    /// The number of the step.
    pub step: Option<Value>,
    /// The carried values, and what they become.
    pub params: &'a [Value],
    pub next: &'a [Value],
    /// Whether to go on, in a loop with no count.
    pub again: Option<Value>,
    /// Whether the steps are neighbouring threads along x.
    pub over_threads: bool,
    /// Any other values that are given anew to each step.
    pub others: &'a [Value],
    /// Whether a step does anything besides `insts`.
    pub does_more: bool,
}

impl<'a> LoopBody<'a> {
    /// That of a `Loop` or a `Repeat`.
    pub fn of(inst: &'a Inst) -> Self {
        let Region { params, insts, yields } = &inst.regions[0];
        match inst.op {
            Op::Repeat => {
                Self { insts, step: Some(params[0]), params: &params[1..], next: yields, ..Self::default() }
            }
            _ => Self { insts, again: Some(yields[0]), params, next: &yields[1..], ..Self::default() },
        }
    }
}

/// What is known around a loop.
#[derive(Clone, Copy)]
struct Context<'a> {
    module: &'a Module,
    function: &'a Function,
    aliases: &'a AliasClasses,
    /// What the loop stores to.
    written: &'a FxHashSet<Cells>,
}

pub(crate) struct FastLoop {
    pub preconditions: Vec<Precondition>,
    /// The position and stride of each carried value that counts.
    pub counters: Vec<(usize, i32)>,
    /// Compute what the preconditions need: first what stays the same, then what depends on the step.
    pub invariants: Vec<Inst>,
    pub affine: Vec<Inst>,
    /// The body. It uses the results of `invariants`, and the conditions in `decided`.
    pub insts: Vec<Inst>,
    pub decided: Vec<(Value, bool)>,
    /// The indices that are in range, each with its array, its buffer, or the result of its `Index`.
    pub indices: FxHashMap<(Value, Value), Affine>,
    /// The objects that are not empty.
    pub objects: FxHashSet<Value>,
    /// Present if it is vectorised.
    pub lanes: Option<LanePlan>,
    /// The lanes of its vectors, or else the copies of its body.
    pub steps_at_once: i64,
}

/// Whether the program ends in `region`.
pub(crate) fn stops(region: &Region) -> bool {
    region
        .insts
        .iter()
        .any(|inst| matches!(&inst.op, Op::Host(name) if STOPPING_FUNCTIONS.contains(&&**name)))
}

/// The fast loops of one function.
pub(crate) struct Versioning {
    aliases: AliasClasses,
    pub has_vectors: bool,
    /// By the first parameter of the loop's body. A loop with none has no index that moves.
    loops: FxHashMap<Value, FastLoop>,
}

impl Versioning {
    pub fn of(module: &Module, function: &Function, ranges: &Ranges, has_vectors: bool) -> Self {
        let mut this =
            Self { aliases: AliasClasses::of(module, function), has_vectors, loops: FxHashMap::default() };
        walk(&function.body.insts, &mut |inst| {
            let Some(&key) = inst.regions.first().and_then(|body| body.params.first()) else { return };
            let most_steps = match inst.op {
                Op::Repeat => ranges.get(function, inst.args[0]).high.max(0) as u32,
                _ => u32::MAX,
            };
            let fast = this.version(module, function, &LoopBody::of(inst), most_steps);
            this.loops.extend(fast.map(|fast| (key, fast)));
        });
        this
    }

    pub fn of_loop(&self, inst: &Inst) -> Option<&FastLoop> {
        self.loops.get(inst.regions[0].params.first()?)
    }

    /// The loops over a kernel's threads are not in the IR, so the translator asks about each as it makes it.
    pub fn version(
        &self,
        module: &Module,
        function: &Function,
        body: &LoopBody,
        most_steps: u32,
    ) -> Option<FastLoop> {
        let aliases = &self.aliases;
        let mut written = FxHashSet::default();
        if most_steps < FEWEST_STEPS
            || !is_innermost(function, aliases, body.insts, &mut written)
            || count_insts(body.insts) > MOST_INSTS
        {
            return None;
        }
        let context = Context { module, function, aliases, written: &written };
        let mut counters = likely_counters(function, body);
        for _ in 0..ATTEMPTS {
            let rising: Vec<_> = counters.iter().map(|&(at, stride)| (body.params[at], stride)).collect();
            let induction = Induction::of(context, body, &rising);
            let mut pruning = Pruning {
                function,
                induction: &induction,
                preconditions: Preconditions::guess(function, &induction, body.insts, body.again),
                yielded: Substitution::default(),
                decided: Vec::new(),
                indices: FxHashMap::default(),
                objects: FxHashSet::default(),
            };
            let insts = pruning.insts(body.insts);
            counters.retain(|&(at, stride)| {
                let next = pruning.yielded.get(&body.next[at]).unwrap_or(&body.next[at]);
                induction
                    .get(*next)
                    .is_some_and(|next| (next.core, next.offset) == (Some(body.params[at]), stride))
            });
            if counters.len() == rising.len() {
                let goes_on = body.again.is_none_or(|again| pruning.truth(again) == Some(true));
                goes_on.then_some(())?;
                let is_independent = counters.len() == body.params.len() && !body.does_more;
                let given: Vec<_> = rising.into_iter().chain(body.step.map(|step| (step, 1))).collect();
                let lanes = (is_independent && self.has_vectors)
                    .then(|| Vectorizer::find(context, &induction, &pruning.indices, &given, &insts));
                let (shapes, preconditions) = lanes.flatten().unzip();
                preconditions
                    .into_iter()
                    .flatten()
                    .for_each(|precondition| pruning.preconditions.add(precondition));
                return pruning.finish(insts, counters, shapes);
            }
        }
        None
    }
}

/// Also notes what `insts` store to. What leads up to the program's end does not count.
fn is_innermost(
    function: &Function,
    aliases: &AliasClasses,
    insts: &[Inst],
    written: &mut FxHashSet<Cells>,
) -> bool {
    insts.iter().all(|inst| match inst.op {
        Op::Store => {
            written.insert(aliases.cells(function, inst.args[0]));
            true
        }
        Op::Local => {
            function.ty(inst.results[0]).as_place().is_some_and(|place| place.len <= MOST_LOCAL_CELLS)
        }
        Op::If => inst
            .regions
            .iter()
            .all(|side| stops(side) || is_innermost(function, aliases, &side.insts, written)),
        _ => inst.regions.is_empty() && !inst.op.is_call(),
    })
}

/// The position of each carried integer to which a constant is added, and that constant.
fn likely_counters(function: &Function, body: &LoopBody) -> Vec<(usize, i32)> {
    let mut strides = FxHashMap::default();
    let mut carried_on: FxHashSet<Value> = body.next.iter().copied().collect();
    walk(body.insts, &mut |inst| match inst.op {
        Op::Select => carried_on.extend(&inst.args),
        _ => carried_on.extend(inst.regions.iter().flat_map(|side| &side.yields)),
    });
    walk(body.insts, &mut |inst| {
        if inst.op == Op::Binary(Binary::Add)
            && [Type::I32, Type::U32].contains(&function.ty(inst.results[0]))
            && carried_on.contains(&inst.results[0])
            && let Some(stride) = function.integer(inst.args[1]).filter(|&stride| stride != 0)
        {
            strides.insert(inst.args[0], stride as i32);
        }
    });
    body.params.iter().enumerate().filter_map(|(at, param)| Some((at, *strides.get(param)?))).collect()
}

/// `Detach` passes any value on as it is.
fn copy(result: Value, value: Value, like: &Inst) -> Inst {
    let (args, results) = ([value][..].into(), [result][..].into());
    Inst { op: Op::Unary(Unary::Detach), args, results, regions: Vec::new(), span: like.span }
}

/// Writes the body without the branches that the preconditions decide, and adds preconditions for its checks.
struct Pruning<'a> {
    function: &'a Function,
    induction: &'a Induction<'a>,
    preconditions: Preconditions<'a>,
    /// From the result of a decided branch to what its side yields.
    yielded: Substitution,
    decided: Vec<(Value, bool)>,
    indices: FxHashMap<(Value, Value), Affine>,
    objects: FxHashSet<Value>,
}

impl Pruning<'_> {
    fn truth(&self, condition: Value) -> Option<bool> {
        let condition = self.induction.original(self.yielded.get(&condition).copied().unwrap_or(condition));
        let constant = self.function.constant(condition).and_then(|constant| constant.as_bool());
        constant.or_else(|| self.preconditions.decided.get(&condition).copied())
    }

    fn outcome(&self, inst: &Inst) -> Option<bool> {
        let &[result] = &inst.results[..] else { return None };
        let operand = |position: usize| self.truth(inst.args[position]);
        self.truth(result).or_else(|| match inst.op {
            _ if self.function.ty(result) != Type::BOOL => None,
            Op::Unary(Unary::Not) => operand(0).map(|holds| !holds),
            Op::Binary(op @ (Binary::And | Binary::Or)) => {
                let settling = Some(op == Binary::Or);
                if [operand(0), operand(1)].contains(&settling) {
                    settling
                } else {
                    operand(0).and(operand(1))
                }
            }
            _ => None,
        })
    }

    fn insts(&mut self, insts: &[Inst]) -> Vec<Inst> {
        let mut kept = Vec::new();
        for inst in insts {
            let chosen = matches!(inst.op, Op::If | Op::Select).then(|| self.truth(inst.args[0])).flatten();
            // Nothing is known of a side that ends the program, so it stays a branch.
            let chosen = chosen.filter(|&holds| !inst.regions.get(usize::from(!holds)).is_some_and(stops));
            let values = match (chosen, self.outcome(inst)) {
                (Some(holds), _) if inst.op == Op::Select => &inst.args[2 - usize::from(holds)..],
                (Some(holds), _) => {
                    let side = &inst.regions[usize::from(!holds)];
                    kept.extend(self.insts(&side.insts));
                    &side.yields[..]
                }
                (None, Some(holds)) => {
                    self.preconditions.decided.insert(self.induction.original(inst.results[0]), holds);
                    self.decided.push((inst.results[0], holds));
                    continue;
                }
                (None, None) => {
                    self.trust(inst);
                    let regions = inst.regions.iter().map(|side| match stops(side) {
                        true => side.clone(),
                        false => Region {
                            params: Vec::new(),
                            insts: self.insts(&side.insts),
                            yields: side.yields.clone(),
                        },
                    });
                    let (args, results) = (inst.args.clone(), inst.results.clone());
                    kept.push(Inst {
                        op: inst.op.clone(),
                        args,
                        results,
                        regions: regions.collect(),
                        span: inst.span,
                    });
                    continue;
                }
            };
            for (&result, &value) in inst.results.iter().zip(values) {
                self.yielded.insert(result, self.yielded.get(&value).copied().unwrap_or(value));
                kept.push(copy(result, value, inst));
            }
        }
        kept
    }

    /// Adds a precondition in place of the check that `inst` makes, if there can be one.
    fn trust(&mut self, inst: &Inst) {
        let Some(&first) = inst.args.first() else { return };
        let holder = self.induction.original(first);
        let (key, high) = match inst.op {
            Op::Index { len } => (inst.results[0], End::Number(len.into())),
            _ if !self.induction.is_invariant(holder) => return,
            Op::Field { layout, .. } => {
                self.objects.insert(first);
                return self.preconditions.add(Precondition::Holds(holder, layout));
            }
            Op::Atomic { .. } => {
                self.preconditions.add(Precondition::Summed(holder));
                (first, End::Length(holder))
            }
            Op::Element { .. } | Op::BufferLoad { .. } | Op::BufferStore { .. } => {
                (first, End::Length(holder))
            }
            _ => return,
        };
        if let Some(form) = self.induction.get(inst.args[1]) {
            self.indices.insert((key, inst.args[1]), form);
            self.preconditions.add(Precondition::Within { form, width: 0, low: End::Number(0), high });
        }
    }

    fn finish(
        self,
        insts: Vec<Inst>,
        counters: Vec<(usize, i32)>,
        shapes: Option<LaneShapes>,
    ) -> Option<FastLoop> {
        let Self { induction, preconditions, decided, indices, objects, .. } = self;
        let moves = |precondition: &Precondition| matches!(precondition, Precondition::Within { form, .. } if !form.is_invariant());
        if !preconditions.list.iter().any(moves) {
            return None;
        }
        let mut needed: FxHashSet<Value> =
            preconditions.list.iter().flat_map(|precondition| precondition.values()).collect();
        let mut definitions = Vec::new();
        for inst in induction.definitions.iter().rev() {
            if needed.contains(&inst.results[0]) {
                needed.extend(&inst.args);
                definitions.push(inst.clone());
            }
        }
        let (invariants, affine): (Vec<_>, _) =
            definitions.into_iter().rev().partition(|inst| induction.is_invariant(inst.results[0]));

        let ready: FxHashSet<Value> = invariants.iter().map(|inst| inst.results[0]).collect();
        let mut body = Region { insts, ..Region::default() };
        body.walk_mut(&mut |inst| {
            if let [result] = inst.results[..]
                && ready.contains(&induction.original(result))
            {
                *inst = copy(result, induction.original(result), inst);
            }
        });
        let size = count_insts(&body.insts);
        let copies = [4, 2].into_iter().find(|&copies| copies * size <= MOST_UNROLLED_INSTS).unwrap_or(1);
        Some(FastLoop {
            steps_at_once: if shapes.is_some() { LANES as i64 } else { copies as i64 },
            preconditions: preconditions.list,
            counters,
            invariants,
            affine,
            insts: body.insts,
            decided,
            indices,
            objects,
            lanes: shapes.map(|shapes| LanePlan { width: LANES, shapes, has_maths: false }),
        })
    }
}
