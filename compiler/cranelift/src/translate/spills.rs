//! Spills long-lived values to the stack, in a very large function. Otherwise allocating its registers
//! takes time in proportion to those values times its branches.
//!
//! Cranelift moves all that it can out of a loop, which would make more such values. So such a function also
//! reads its parameters, the lengths of its buffers and its constants afresh at each use.

use super::{ADDRESS, MEMORY, Translator};
use cranelift_codegen::ir::{self as clif, InstBuilder};
use dreamc_ir::{Function, Op, Value, count_insts, walk};
use rustc_hash::{FxHashMap, FxHashSet};

const LARGE_FUNCTION: usize = 2000;
/// A value is long-lived if this many instructions lie between it and a use.
const FAR: usize = 250;

#[derive(Default)]
pub(super) struct Spills {
    pub is_large: bool,
    pub long_lived: FxHashSet<Value>,
    /// One stack slot holds them all, since the address of each further one could be a long-lived value itself.
    area: Option<clif::StackSlot>,
    /// Offsets in `area`. Each holds a copy, so any may be forgotten.
    pub slots: FxHashMap<Value, i32>,
}

impl Spills {
    pub fn new(function: &Function) -> Self {
        let mut spills = Self::default();
        if count_insts(&function.body.insts) < LARGE_FUNCTION {
            return spills;
        }
        spills.is_large = true;
        spills.long_lived.extend(&function.body.params);
        let (mut position, mut defined) = (0, FxHashMap::default());
        walk(&function.body.insts, &mut |inst| {
            position += 1;
            let is_far = |arg: &&Value| defined.get(*arg).is_some_and(|&at| at + FAR < position);
            spills.long_lived.extend(inst.args.iter().filter(is_far));
            // The address of a local costs nothing to compute again.
            if inst.op != Op::Local {
                let end = position + inst.regions.iter().map(|region| region.insts.len()).sum::<usize>();
                defined.extend(inst.results.iter().map(|&result| (result, end)));
            }
        });
        spills
    }
}

impl Translator<'_> {
    /// For `values` that have just been defined.
    pub(super) fn spill(&mut self, values: &[Value]) {
        for result in values {
            if self.spills.long_lived.contains(result) {
                let area = self.spills.area.unwrap_or_else(|| self.stack_slot(0));
                self.spills.area = Some(area);
                let (offset, address) =
                    (self.extend_slot(area, 8), self.builder.ins().stack_addr(ADDRESS, area, 0));
                self.builder.ins().store(MEMORY, self.values[result], address, offset);
                self.spills.slots.insert(*result, offset);
            }
        }
    }

    /// The translation of a value that is no constant.
    pub(super) fn fetch(&mut self, value: Value) -> clif::Value {
        let translated = self.values[&value];
        let Some((&offset, area)) = self.spills.slots.get(&value).zip(self.spills.area) else {
            return translated;
        };
        let (ty, address) = (self.type_of(translated), self.builder.ins().stack_addr(ADDRESS, area, 0));
        self.builder.ins().load(ty, MEMORY, address, offset)
    }
}
