//! Cell indices, and the checks that known bounds make needless.

use super::Translator;
use crate::abi::Fault;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{Inst, Op, Value};

impl Translator<'_> {
    /// A number above the I32 `value`, if that is known not to be negative.
    pub(super) fn bound(&self, value: Value) -> Option<u32> {
        let range = self.ranges.get(self.function, value);
        (range.low >= 0 || self.checked_cells.contains(&value)).then(|| range.high.max(0) as u32 + 1)
    }

    /// Whether `index` is below `length`, or `None` if it must be by now.
    pub(super) fn check_index(
        &mut self,
        index: clif::Value,
        length: clif::Value,
        fault: Fault,
    ) -> Option<clif::Value> {
        let inside = self.builder.ins().icmp(IntCC::UnsignedLessThan, index, length);
        if self.environment.linker.is_none() {
            return Some(inside);
        }
        self.require(inside, fault, &[index, length]);
        None
    }

    pub(super) fn both(&mut self, a: Option<clif::Value>, b: Option<clif::Value>) -> Option<clif::Value> {
        a.zip(b).map(|(a, b)| self.builder.ins().band(a, b)).or(a).or(b)
    }

    /// Whether a cell index is in range, unless it must be; and its value if it is.
    pub(super) fn cell(&mut self, cell: Value) -> (Option<clif::Value>, clif::Value) {
        if let Some(&(valid, index)) = self.guarded_cells.get(&cell) {
            return (Some(valid), index);
        }
        let index = self.operand(cell);
        let may_be_negative = self.bound(cell).is_none();
        (
            may_be_negative.then(|| self.builder.ins().icmp_imm_s(IntCC::SignedGreaterThanOrEqual, index, 0)),
            index,
        )
    }

    pub(super) fn index(&mut self, inst: &Inst, len: u32) -> clif::Value {
        let ((base_valid, base), index) = (self.cell(inst.args[0]), self.operand(inst.args[1]));
        let length = self.integer(types::I32, len.into());
        let known_inside = self.bound(inst.args[1]).is_some_and(|bound| bound <= len)
            || self.is_unchecked(inst.results[0], inst.args[1]);
        let fault = if inst.op == Op::CHECK_STEPS { Fault::TooManySteps } else { Fault::Index };
        let inside = if known_inside { None } else { self.check_index(index, length, fault) };
        let row = self.builder.ins().imul(base, length);
        let cell = self.builder.ins().iadd(row, index);
        let Some(valid) = self.both(base_valid, inside) else {
            self.checked_cells.insert(inst.results[0]);
            return cell;
        };
        self.guarded_cells.insert(inst.results[0], (valid, cell));
        let none = self.integer(types::I32, -1);
        self.builder.ins().select(valid, cell, none)
    }
}
