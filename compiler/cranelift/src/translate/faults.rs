//! The checks that stop a program: failed requirements, interrupts, and new NaNs in checked kernels.

use super::Translator;
use crate::abi::{Fault, Service, Site};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, TrapCode, types};
use dreamc_ir::{Binary, Inst, Op, Scalar, Unary};

impl Translator<'_> {
    /// Only where there is a linker.
    pub(super) fn site(&mut self, fault: Fault) -> clif::Value {
        let number = self.environment.linker.map_or(0, |linker| linker.site(Site { span: self.span, fault }));
        self.integer(types::I32, number.into())
    }

    /// The arguments of `Service::Fault`. Floats go as the bits of an F64.
    fn fault_args(&mut self, fault: Fault, operands: &[clif::Value]) -> Vec<clif::Value> {
        let mut args = vec![self.site(fault)];
        for &operand in operands {
            let ty = self.type_of(operand);
            let wide =
                if ty == types::F32 { self.builder.ins().fpromote(types::F64, operand) } else { operand };
            args.push(if ty.is_float() {
                self.reinterpret(wide, types::I64)
            } else {
                self.resize(wide, true, types::I64)
            });
        }
        args.resize_with(4, || self.integer(types::I64, 0));
        args
    }

    fn raise(&mut self, fault: Fault, operands: &[clif::Value]) {
        let args = self.fault_args(fault, operands);
        self.service(Service::Fault, &args);
        self.builder.ins().trap(TrapCode::unwrap_user(1));
    }

    /// Stops the program if `condition` is zero.
    pub(super) fn require(&mut self, condition: clif::Value, fault: Fault, operands: &[clif::Value]) {
        let (passed, failed) = (self.builder.create_block(), self.cold_block());
        self.builder.ins().brif(condition, passed, &[], failed, &[]);
        self.builder.switch_to_block(failed);
        self.raise(fault, operands);
        self.builder.switch_to_block(passed);
    }

    /// Starts cold code that runs if `condition` is not zero, and returns the block that follows it.
    fn rarely(&mut self, condition: clif::Value) -> clif::Block {
        let (rare, usual) = (self.cold_block(), self.builder.create_block());
        self.builder.ins().brif(condition, rare, &[], usual, &[]);
        self.builder.switch_to_block(rare);
        usual
    }

    /// Ends code that can be interrupted, if it has been.
    pub(super) fn poll_interrupt(&mut self) {
        let flag = match self.environment.linker {
            Some(linker) => linker.interrupt().map(|address| self.address(address)),
            None => self.kernel.as_ref().and_then(|kernel| kernel.interrupt),
        };
        let Some(flag) = flag else { return };
        let is_set = self.builder.ins().atomic_load(types::I8, MemFlagsData::trusted(), flag);
        let usual = self.rarely(is_set);
        if self.environment.linker.is_some() {
            self.raise(Fault::Interrupted, &[]);
        } else {
            self.builder.ins().return_(&[]);
        }
        self.builder.switch_to_block(usual);
    }

    /// In a checked kernel, stops at a `result` that is NaN when no operand is. One that a `Select` may
    /// yet discard is marked instead, and stops the kernel only if it is picked.
    pub(super) fn watch_for_nan(
        &mut self,
        inst: &Inst,
        args: &[clif::Value],
        result: clif::Value,
    ) -> clif::Value {
        let (Some(kernel), Some(_)) = (&self.kernel, self.environment.linker) else { return result };
        let scalar = self.scalar(inst.results[0]);
        let discardable = kernel.discardable.contains(&inst.results[0]);
        let operation = match inst.op {
            _ if !scalar.is_float() => return result,
            Op::Select if !discardable && inst.args.iter().any(|arg| kernel.discardable.contains(arg)) => {
                let is_nan = self.builder.ins().fcmp(FloatCC::Unordered, result, result);
                let usual = self.rarely(is_nan);
                let narrow = self.convert(result, scalar, Scalar::F32);
                self.service(Service::KeepNan, &[narrow]);
                self.join(usual);
                return result;
            }
            Op::Unary(Unary::Negate | Unary::Abs) | Op::Binary(Binary::Min | Binary::Max) => return result,
            Op::Unary(op) => op.name(),
            Op::Binary(op) => op.name(),
            Op::Fma => "fma",
            _ => return result,
        };
        self.catch_new_nan(operation, scalar, args, result, discardable)
    }

    /// The same for the sum that `add_float` makes.
    pub(super) fn watch_sum(
        &mut self,
        scalar: Scalar,
        terms: [clif::Value; 2],
        sum: clif::Value,
    ) -> clif::Value {
        if self.environment.linker.is_some() {
            self.catch_new_nan(Binary::Add.name(), scalar, &terms, sum, false)
        } else {
            sum
        }
    }

    fn catch_new_nan(
        &mut self,
        operation: &'static str,
        scalar: Scalar,
        args: &[clif::Value],
        result: clif::Value,
        discardable: bool,
    ) -> clif::Value {
        let is_derivative = self.span.is_derivative;
        let fault = Fault::NotFinite { operation, scalar, operands: args.len(), is_derivative };
        let mut is_new = self.builder.ins().fcmp(FloatCC::Unordered, result, result);
        for &arg in args {
            let is_number = self.builder.ins().fcmp(FloatCC::Ordered, arg, arg);
            is_new = self.builder.ins().band(is_new, is_number);
        }
        let (rare, usual) = (self.cold_block(), self.builder.create_block());
        let watched = self.builder.append_block_param(usual, self.type_of(result));
        self.builder.ins().brif(is_new, rare, &[], usual, &[result.into()]);
        self.builder.switch_to_block(rare);
        if discardable {
            let args = self.fault_args(fault, args);
            let mut marked = self.service_value(Service::DeferNan, &args, types::F32);
            if self.type_of(result) == types::F64 {
                marked = self.builder.ins().fpromote(types::F64, marked);
            }
            self.builder.ins().jump(usual, &[marked.into()]);
        } else {
            self.raise(fault, args);
        }
        self.builder.switch_to_block(usual);
        watched
    }
}
