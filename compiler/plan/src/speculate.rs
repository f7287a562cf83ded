//! Leaves out the guards that keep a zero adjoint at zero, and goes back to them if that gave a NaN.
//!
//! Backward mode writes `(adjoint == 0 ? 0 : slope) * adjoint` where a value may have gone unused, which takes up to three
//! instructions in place of one. The plain product differs only where it is NaN, and linear code passes that on to its results.
//! So a loop without effects, or a run of arithmetic in any other loop, runs unguarded first.

use crate::emit::{Emit, any_inst, aside, is_arithmetic};
use dreamc_ir::{
    Binary, Builder, Compare, Effects, Inst, Op, Region, Substitution, Type, Unary, Value, count_insts,
    substitute, walk,
};
use dreamc_passes::{Places, prune};
use rustc_hash::{FxHashMap, FxHashSet};

/// The guards that a second copy of the code must save, beyond one for each result that is tested.
const LEAST_SAVED: usize = 8;
/// The most that is copied at a time.
const MOST_INSTS: usize = 1500;
/// Each value that a run's second copy reads holds a register until the test.
const MOST_INPUTS: usize = 32;

pub(crate) fn drop_guards(b: &mut Builder) {
    let insts = std::mem::take(b.insts());
    let (mut zeros, mut guarded) = (FxHashMap::default(), FxHashMap::default());
    let mut pass = Speculation {
        slopes: Substitution::default(),
        uses: FxHashMap::default(),
        map: Substitution::default(),
    };
    walk(&insts, &mut |inst| {
        let is_zero = |value: Value| {
            b.ty(value) == Type::F32 && b.constant(value).and_then(|it| it.as_float()) == Some(0.0)
        };
        match (&inst.op, &inst.args[..]) {
            (Op::Compare(Compare::Equal), &[adjoint, zero]) if is_zero(zero) => {
                _ = zeros.insert(inst.results[0], adjoint)
            }
            (Op::Select, &[test, zero, slope]) if is_zero(zero) => {
                guarded.extend(zeros.get(&test).map(|&adjoint| (inst.results[0], (slope, adjoint))))
            }
            (Op::Binary(Binary::Multiply), &[chosen, factor]) => {
                let guard = guarded.get(&chosen).filter(|&&(_, adjoint)| adjoint == factor);
                pass.slopes.extend(guard.map(|&(slope, _)| (inst.results[0], slope)));
            }
            _ => {}
        }
    });
    if pass.slopes.len() <= LEAST_SAVED {
        return *b.insts() = insts;
    }
    pass.uses = pass.uses(&insts);
    pass.insts(b, insts, false);
}

struct Speculation {
    /// For each guarded product, its slope.
    slopes: Substitution,
    uses: FxHashMap<Value, usize>,
    map: Substitution,
}

impl Speculation {
    /// A guarded product uses its slope too, since its unguarded form does.
    fn uses(&self, insts: &[Inst]) -> FxHashMap<Value, usize> {
        let mut uses = FxHashMap::default();
        let mut note = |value| *uses.entry(value).or_default() += 1;
        insts.iter().for_each(|inst| inst.for_each_use(&mut note));
        walk(insts, &mut |inst| {
            inst.results.iter().filter_map(|it| self.slopes.get(it)).for_each(|&it| note(it))
        });
        uses
    }

    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>, in_loop: bool) {
        // Arithmetic that follows from guarded products. Other instructions go ahead of it.
        let mut run: Vec<Inst> = Vec::new();
        let mut waiting = FxHashSet::default();
        for mut inst in insts {
            let follows = inst.args.iter().any(|arg| waiting.contains(arg));
            if in_loop && is_arithmetic(&inst.op) && (follows || self.slopes.contains_key(&inst.results[0])) {
                waiting.insert(inst.results[0]);
                run.push(inst);
                continue;
            }
            if follows || !inst.regions.is_empty() {
                waiting.clear();
                self.close(b, std::mem::take(&mut run));
            }
            if inst.is_loop() && self.speculate(b, std::slice::from_ref(&inst)) {
                continue;
            }
            let in_loop = in_loop || inst.is_loop();
            substitute(&mut inst.args, &self.map);
            for region in &mut inst.regions {
                (region.insts, ()) = aside(b, |b| self.insts(b, std::mem::take(&mut region.insts), in_loop));
                substitute(&mut region.yields, &self.map);
            }
            b.push(inst);
        }
        self.close(b, run);
    }

    fn close(&mut self, b: &mut Builder, run: Vec<Inst>) {
        let own: FxHashSet<Value> = run.iter().map(|inst| inst.results[0]).collect();
        let inputs = self.uses(&run).into_keys().filter(|it| !own.contains(it) && b.constant(*it).is_none());
        if inputs.count() > MOST_INPUTS || !self.speculate(b, &run) {
            for mut inst in run {
                substitute(&mut inst.args, &self.map);
                b.push(inst);
            }
        }
    }

    /// Appends both versions of `code`, if that is right and pays.
    fn speculate(&mut self, b: &mut Builder, code: &[Inst]) -> bool {
        let repeatable = Effects::FAULTS | Effects::READS_PLACE | Effects::READS_BUFFER;
        let mut guards = 0;
        walk(code, &mut |inst| {
            guards += usize::from(inst.results.first().is_some_and(|it| self.slopes.contains_key(it)))
        });
        if guards <= LEAST_SAVED
            || count_insts(code) > MOST_INSTS
            || any_inst(code, |inst| {
                !repeatable.contains(b.effects(inst)) || matches!(inst.op, Op::Layer(..))
            })
        {
            return false;
        }
        let inside = self.uses(code);
        let results = code.iter().flat_map(|inst| inst.results.iter().copied());
        let yields = results.filter(|it| self.uses.get(it) > inside.get(it)).collect();
        let slow = Region { params: Vec::new(), insts: code.to_vec(), yields };
        let mut fast = slow.clone();
        fast.walk_mut(&mut |inst| {
            if let Some(&slope) = inst.results.first().and_then(|it| self.slopes.get(it)) {
                inst.args[0] = slope;
            }
        });
        prune(b, &mut fast, &Places::default(), |_| false);
        let Some(tainted) = self.tainted(&fast) else { return false };
        let tested: Vec<usize> =
            (0..fast.yields.len()).filter(|&at| tainted.contains(&fast.yields[at])).collect();
        if guards < LEAST_SAVED + if code[0].is_loop() { 0 } else { tested.len() } {
            return false;
        }

        b.span = code[0].span;
        let copy = |b: &mut Builder, version: &Region| {
            let mut map = Substitution::default();
            version.insts.iter().for_each(|inst| {
                inst.for_each_use(&mut |it| map.extend(self.map.get(&it).map(|&new| (it, new))))
            });
            for inst in &version.insts {
                let copy = b.copy_inst(None, &mut map, inst);
                b.push(copy);
            }
            version.yields.iter().map(|&it| b.mapped(None, &map, it)).collect::<Vec<_>>()
        };
        let unguarded = copy(b, &fast);
        let zero = b.zero(dreamc_ir::Scalar::F32);
        let sum =
            tested.into_iter().map(|at| unguarded[at]).reduce(|sum, term| b.add(sum, term)).unwrap_or(zero);
        let failed = b.unequal(sum, sum);
        let results = b.if_else(failed, |b| copy(b, &slow), |_| unguarded.clone());
        self.map.extend(slow.yields.into_iter().zip(results));
        true
    }

    /// The values that may be NaN for lack of a guard, unless some use of one could hide that.
    fn tainted(&self, code: &Region) -> Option<FxHashSet<Value>> {
        let (mut tainted, mut is_hidden) = (FxHashSet::<Value>::default(), false);
        loop {
            let known = tainted.len();
            walk(&code.insts, &mut |inst| {
                let mut flow = |from: &[Value], to: &[Value]| {
                    if from.iter().any(|it| tainted.contains(it)) {
                        tainted.extend(to);
                    }
                };
                match inst.op {
                    Op::If => inst
                        .regions
                        .iter()
                        .flat_map(|region| region.yields.iter().zip(&inst.results))
                        .for_each(|(&from, &to)| flow(&[from], &[to])),
                    Op::Loop | Op::Repeat => inst
                        .carried()
                        .for_each(|(initial, param, next, result)| flow(&[initial, next], &[param, result])),
                    Op::Binary(Binary::Add | Binary::Subtract | Binary::Multiply)
                    | Op::Unary(Unary::Negate)
                    | Op::Fma
                    | Op::Select => flow(&inst.args, &inst.results),
                    _ => is_hidden |= inst.args.iter().any(|arg| tainted.contains(arg)),
                }
                tainted.extend(inst.results.iter().filter(|it| self.slopes.contains_key(it)));
            });
            if tainted.len() == known {
                return (!is_hidden).then_some(tainted);
            }
        }
    }
}
