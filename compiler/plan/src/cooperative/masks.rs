//! Reads the masks of `relu` off the staged activations, which a training shader keeps anyway.
//!
//! Backward mode would otherwise hold a condition for each activation, and registers would run out.

use crate::emit::Emit;
use dreamc_ir::{Builder, Compare, Inst, Op, Substitution, Value};
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Masks {
    /// For each `x > 0`, its `x`.
    positive: Substitution,
    /// For each `x > 0 ? x : 0`, its condition.
    rectified: Substitution,
    /// For a condition, a word and the bits of it that are zero unless the condition holds.
    packed: FxHashMap<Value, (Value, u32)>,
}

pub(super) fn read_off_activations(b: &mut Builder) {
    let insts = std::mem::take(b.insts());
    Masks::default().insts(b, insts);
}

impl Masks {
    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        let mut own = Vec::new();
        for mut inst in insts {
            for region in &mut inst.regions {
                b.open();
                self.insts(b, std::mem::take(&mut region.insts));
                region.insts = b.close(Vec::new(), Vec::new()).insts;
            }
            let is_zero = |value: Value| b.constant(value).is_some_and(|known| known.bits == 0);
            match (&inst.op, &inst.args[..]) {
                (Op::Compare(Compare::Greater), &[x, zero]) if is_zero(zero) => {
                    self.positive.insert(inst.results[0], x);
                }
                (Op::Select, &[condition, x, zero])
                    if self.positive.get(&condition) == Some(&x) && is_zero(zero) =>
                {
                    self.rectified.insert(inst.results[0], condition);
                }
                (Op::Select, &[condition, ..]) => {
                    if let Some(&(word, bits)) = self.packed.get(&condition) {
                        let half = b.and(word, bits);
                        inst.args[0] = b.unequal(half, 0);
                    }
                }
                (Op::PackHalves, halves) => {
                    for (half, bits) in halves.iter().zip([0xffff, 0xffff_0000]) {
                        if let Some(&condition) =
                            self.rectified.get(half).filter(|it| !self.packed.contains_key(it))
                        {
                            self.packed.insert(condition, (inst.results[0], bits));
                            own.push(condition);
                        }
                    }
                }
                _ => {}
            }
            b.push(inst);
        }
        own.iter().for_each(|condition| _ = self.packed.remove(condition));
    }
}
