//! Atomic operations: on a worker's own sums, on memory that is its alone, and on memory that all share.

use super::buffers::{Buffer, Target};
use super::{MEMORY, Outcome, Translator};
use crate::abi::Access;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self as clif, AtomicRmwOp, InstBuilder, MemFlagsData};
use dreamc_ir::{AtomicOp, Binary, Inst, Scalar};

impl Translator<'_> {
    pub(super) fn atomic(&mut self, inst: &Inst, op: AtomicOp, leaf: u32) -> Outcome<clif::Value> {
        let kind =
            if self.scalar(inst.results[0]).is_float() { Access::FloatAtomic } else { Access::IntegerAtomic };
        let (buffer, target) = (self.buffer(inst.args[0])?, self.target(inst, leaf, kind)?);
        let operands = self.operands(&inst.args[3..]);
        let zero = self.constant(dreamc_ir::Constant::zero(target.scalar));
        let done = self.builder.create_block();
        let result = self.builder.append_block_param(done, self.type_of(zero));
        if let Some(valid) = target.access.valid {
            let inside = self.builder.create_block();
            self.builder.ins().brif(valid, inside, &[], done, &[zero.into()]);
            self.builder.switch_to_block(inside);
        }
        let sums = self.sums_of(inst.args[0])?;
        let (scalar, address) = (target.scalar, target.access.address);
        if let Some(sums) = sums.filter(|_| self.unchecked.is_none()) {
            let shared = self.skip_unless(sums);
            self.add_to_sums(inst, sums, &target, op, operands[0]);
            self.builder.ins().jump(done, &[zero.into()]);
            self.builder.switch_to_block(shared);
        }
        let previous = match (buffer, sums) {
            // A fast loop runs only where the worker has its sums.
            (_, Some(sums)) if self.unchecked.is_some() => {
                self.add_to_sums(inst, sums, &target, op, operands[0]);
                zero
            }
            // A checked kernel has one worker.
            (Buffer::Bound { .. }, _) if self.environment.linker.is_none() => {
                self.update_shared(op, scalar, address, &operands)
            }
            _ => self.update_private(op, scalar, address, &operands),
        };
        self.builder.ins().jump(done, &[previous.into()]);
        self.builder.switch_to_block(done);
        Ok(result)
    }

    fn add_to_sums(
        &mut self,
        inst: &Inst,
        sums: clif::Value,
        target: &Target,
        op: AtomicOp,
        term: clif::Value,
    ) {
        let offset = self.builder.ins().ishl_imm_u(target.offset, 1);
        let element = self.element_address(sums, (inst.args[0], inst.args[1]), 2 * target.stride);
        let address = self.builder.ins().iadd(element, offset);
        let scalar = if target.scalar.is_float() { Scalar::F64 } else { Scalar::U64 };
        let term = self.convert(term, target.scalar, scalar);
        self.update_private(op, scalar, address, &[term]);
    }

    /// An atomic operation on memory that no other worker sees.
    fn update_private(
        &mut self,
        op: AtomicOp,
        scalar: Scalar,
        address: clif::Value,
        operands: &[clif::Value],
    ) -> clif::Value {
        let (previous, operand) = (self.read(scalar, address), operands[operands.len() - 1]);
        let mut combine = |op| self.integer_binary(op, scalar, previous, operand);
        let next = match op {
            AtomicOp::Add if scalar.is_float() => {
                let sum = self.builder.ins().fadd(previous, operand);
                self.watch_sum(scalar, [previous, operand], sum)
            }
            AtomicOp::Min | AtomicOp::Max if scalar.is_float() => self.pick_float(op, previous, operand),
            AtomicOp::Add => combine(Binary::Add),
            AtomicOp::Subtract => combine(Binary::Subtract),
            AtomicOp::Min => combine(Binary::Min),
            AtomicOp::Max => combine(Binary::Max),
            AtomicOp::And => combine(Binary::And),
            AtomicOp::Or => combine(Binary::Or),
            AtomicOp::Xor => combine(Binary::Xor),
            AtomicOp::Exchange => operand,
            AtomicOp::CompareExchange => {
                let matches = self.builder.ins().icmp(IntCC::Equal, previous, operands[0]);
                self.builder.ins().select(matches, operand, previous)
            }
        };
        self.write(scalar, address, next);
        previous
    }

    fn update_shared(
        &mut self,
        op: AtomicOp,
        scalar: Scalar,
        address: clif::Value,
        operands: &[clif::Value],
    ) -> clif::Value {
        let (flags, signed) = (MemFlagsData::trusted(), scalar.is_signed_integer());
        let op = match op {
            AtomicOp::Add | AtomicOp::Min | AtomicOp::Max if scalar.is_float() => {
                return self.update_shared_float(op, address, operands[0]);
            }
            AtomicOp::Exchange if scalar.is_float() => {
                let float = self.type_of(operands[0]);
                let bits = self.reinterpret(operands[0], float.as_int());
                let found =
                    self.builder.ins().atomic_rmw(float.as_int(), flags, AtomicRmwOp::Xchg, address, bits);
                return self.reinterpret(found, float);
            }
            AtomicOp::CompareExchange => {
                return self.builder.ins().atomic_cas(flags, address, operands[0], operands[1]);
            }
            AtomicOp::Add => AtomicRmwOp::Add,
            AtomicOp::Subtract => AtomicRmwOp::Sub,
            AtomicOp::Min if signed => AtomicRmwOp::Smin,
            AtomicOp::Min => AtomicRmwOp::Umin,
            AtomicOp::Max if signed => AtomicRmwOp::Smax,
            AtomicOp::Max => AtomicRmwOp::Umax,
            AtomicOp::And => AtomicRmwOp::And,
            AtomicOp::Or => AtomicRmwOp::Or,
            AtomicOp::Xor => AtomicRmwOp::Xor,
            AtomicOp::Exchange => AtomicRmwOp::Xchg,
        };
        let ty = self.type_of(operands[0]);
        self.builder.ins().atomic_rmw(ty, flags, op, address, operands[0])
    }

    /// Cranelift's minimum and maximum already put -0 below 0, but give NaN for a NaN.
    fn pick_float(&mut self, op: AtomicOp, previous: clif::Value, operand: clif::Value) -> clif::Value {
        let ins = self.builder.ins();
        let picked =
            if op == AtomicOp::Min { ins.fmin(previous, operand) } else { ins.fmax(previous, operand) };
        [(previous, operand), (operand, previous)].into_iter().fold(picked, |picked, (one, other)| {
            let is_nan = self.builder.ins().fcmp(FloatCC::Unordered, one, one);
            self.builder.ins().select(is_nan, other, picked)
        })
    }

    fn update_shared_float(
        &mut self,
        op: AtomicOp,
        address: clif::Value,
        operand: clif::Value,
    ) -> clif::Value {
        let (retry, done) = (self.builder.create_block(), self.builder.create_block());
        let float = self.type_of(operand);
        let bits = float.as_int();
        let expected = self.builder.append_block_param(retry, bits);
        let first = self.builder.ins().load(bits, MEMORY, address, 0);
        self.builder.ins().jump(retry, &[first.into()]);
        self.builder.switch_to_block(retry);
        let previous = self.reinterpret(expected, float);
        let next = match op {
            AtomicOp::Add => self.builder.ins().fadd(previous, operand),
            _ => self.pick_float(op, previous, operand),
        };
        let next = self.reinterpret(next, bits);
        if op != AtomicOp::Add {
            // Most threads change no extreme, and so need not take its cache line from the others.
            let (changes, exchange) =
                (self.builder.ins().icmp(IntCC::NotEqual, next, expected), self.builder.create_block());
            self.builder.ins().brif(changes, exchange, &[], done, &[]);
            self.builder.switch_to_block(exchange);
        }
        let found = self.builder.ins().atomic_cas(MemFlagsData::trusted(), address, expected, next);
        let succeeded = self.builder.ins().icmp(IntCC::Equal, found, expected);
        self.builder.ins().brif(succeeded, done, &[], retry, &[found.into()]);
        self.builder.switch_to_block(done);
        previous
    }
}
