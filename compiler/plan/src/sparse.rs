//! Skips the work that a branch has made pointless.
//!
//! Reversing `let w = f(splat); if w > least { sum += w; }` gives a branch whose other side yields zero
//! adjoints, then all of `f`'s reverse, and additions of zero to the gradients. Those move under the
//! branch's condition.

use crate::emit::{aside, is_arithmetic};
use dreamc_ir::{
    AtomicOp, Builder, Constant, Inst, Op, Region, Substitution, Value, substitute, used_values,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Less arithmetic than this is cheaper than a branch.
const LEAST_INSTS: usize = 16;

pub(crate) fn skip_zeros(b: &mut Builder) {
    let insts = std::mem::take(b.insts());
    let used = used_values(&insts);
    Skipper { used, map: Substitution::default() }.insts(b, insts);
}

struct Skipper {
    used: FxHashSet<Value>,
    map: Substitution,
}

/// What follows one branch.
struct Sequel {
    condition: Value,
    /// The region of the branch that yields zeros.
    idle_side: usize,
    /// What values come to on that side.
    known: FxHashMap<Value, Constant>,
    /// The instructions that need to run only on the other.
    skipped: Vec<Inst>,
    /// Arithmetic that waits for them.
    later: Vec<Inst>,
    /// The results of both, and whether each is among the skipped.
    waiting: FxHashMap<Value, bool>,
}

impl Skipper {
    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        let mut sequel: Option<Sequel> = None;
        for mut inst in insts {
            substitute(&mut inst.args, &self.map);
            if let Some(open) = &mut sequel {
                let Some(refused) = open.take(b, inst, &self.used) else { continue };
                inst = refused;
                if open.must_precede(&inst) {
                    self.close(b, open);
                    substitute(&mut inst.args, &self.map);
                }
            }
            for region in &mut inst.regions {
                (region.insts, ()) = aside(b, |b| self.insts(b, std::mem::take(&mut region.insts)));
                substitute(&mut region.yields, &self.map);
            }
            if !inst.regions.is_empty() {
                sequel = Sequel::after(b, &inst);
            }
            b.push(inst);
        }
        sequel.iter_mut().for_each(|open| self.close(b, open));
    }

    /// Appends all that waits.
    fn close(&mut self, b: &mut Builder, sequel: &mut Sequel) {
        let skipped = std::mem::take(&mut sequel.skipped);
        if skipped.len() < LEAST_INSTS && skipped.iter().all(|inst| is_arithmetic(&inst.op)) {
            b.insts().extend(skipped);
        } else {
            let values =
                skipped.iter().map(|inst| inst.results[0]).filter(|value| sequel.known.contains_key(value));
            let values: Vec<Value> = values.collect();
            let idle = values.iter().map(|value| b.intern(sequel.known[value])).collect();
            let busy = Region { insts: skipped, yields: values.clone(), ..Region::default() };
            let idle = Region { yields: idle, ..Region::default() };
            let [first, second] = if sequel.idle_side == 0 { [idle, busy] } else { [busy, idle] };
            for (value, result) in values.into_iter().zip(b.emit_if(sequel.condition, first, second)) {
                self.map.insert(value, result);
                sequel.known.insert(result, sequel.known[&value]);
            }
        }
        for mut inst in sequel.later.drain(..) {
            substitute(&mut inst.args, &self.map);
            b.push(inst);
        }
        sequel.waiting.clear();
    }
}

impl Sequel {
    fn after(b: &Builder, inst: &Inst) -> Option<Self> {
        let zeros = |side: usize| -> FxHashMap<Value, Constant> {
            let yields = inst.results.iter().zip(&inst.regions[side].yields);
            let constants = yields.filter_map(|(&result, &value)| Some((result, b.constant(value)?)));
            constants.filter(|(_, constant)| constant.as_float() == Some(0.0)).collect()
        };
        let sides = (0..2).filter(|_| inst.op == Op::If).map(|side| (side, zeros(side)));
        let (idle_side, known) =
            sides.filter(|(_, known)| !known.is_empty()).max_by_key(|(_, known)| known.len())?;
        let (skipped, later, waiting) = Default::default();
        Some(Self { condition: inst.args[0], idle_side, known, skipped, later, waiting })
    }

    /// Gives `inst` back unless it is to wait.
    fn take(&mut self, b: &Builder, inst: Inst, used: &FxHashSet<Value>) -> Option<Inst> {
        let value_of = |value: Value| self.known.get(&value).copied().or_else(|| b.constant(value));
        let needs_later = inst.args.iter().any(|arg| self.waiting.get(arg) == Some(&false));
        let can_skip = !needs_later && inst.args.iter().any(|arg| self.known.contains_key(arg));
        let constant = match inst.op {
            _ if !can_skip || !is_arithmetic(&inst.op) => None,
            Op::Select => match value_of(inst.args[0]).and_then(|condition| condition.as_bool()) {
                Some(holds) => value_of(inst.args[if holds { 1 } else { 2 }]),
                None => value_of(inst.args[1]).filter(|&both| value_of(inst.args[2]) == Some(both)),
            },
            _ => inst
                .args
                .iter()
                .map(|&arg| value_of(arg))
                .collect::<Option<Vec<_>>>()
                .and_then(|args| inst.op.evaluate(&args)),
        };
        let constant = constant.filter(|constant| constant.as_float().is_none_or(f64::is_finite));
        let adds_nothing = matches!(inst.op, Op::Atomic { op: AtomicOp::Add, .. })
            && can_skip
            && !used.contains(&inst.results[0])
            && value_of(inst.args[3]).is_some_and(|amount| amount.as_float() == Some(0.0));
        let is_skipped = constant.is_some() || adds_nothing;
        let is_later = inst.op.is_arithmetic() && inst.args.iter().any(|arg| self.waiting.contains_key(arg));
        if !is_skipped && !is_later {
            return Some(inst);
        }
        self.known.extend(constant.map(|constant| (inst.results[0], constant)));
        self.waiting.insert(inst.results[0], is_skipped);
        if is_skipped {
            self.skipped.push(inst)
        } else {
            self.later.push(inst)
        }
        None
    }

    /// Whether `inst` could tell that something still waits.
    fn must_precede(&self, inst: &Inst) -> bool {
        let passes = match inst.op {
            Op::BufferLoad { .. } => self.skipped.iter().all(|skipped| skipped.args[0] != inst.args[0]),
            Op::Load | Op::Store => true,
            _ => is_arithmetic(&inst.op),
        };
        !passes || inst.args.iter().any(|arg| self.waiting.contains_key(arg))
    }
}
