//! Locals, cell indices, loads and stores.

use super::{ADDRESS, MEMORY, Outcome, Translator, register_type};
use crate::abi::Fault;
use crate::kernel_analysis::is_arithmetic;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, StackSlotData, StackSlotKind, types};
use dreamc_ir::{Binary, Constant, Function, Inst, Item, Op, Scalar, Type, Value, count_insts};
use rustc_hash::FxHashMap;

/// How much of a worker's stack a kernel's locals may take. The rest go to scratch memory.
const KERNEL_STACK_BYTES: u64 = 16 << 10;

/// What an access out of range reads instead, and what stands for the empty object's header.
static ZEROS: [u64; 4] = [0; 4];

/// A branch around an access runs faster than choosing its address, but thousands compile slowly.
const MOST_INSTS_FOR_BRANCHES: usize = 1000;

/// About half of the registers.
const MOST_WAITING_LOADS: u32 = 8;

pub(super) struct Frame {
    bytes: u64,
    guards_by_branching: bool,
    /// Where a write out of range goes instead.
    sink: Option<clif::StackSlot>,
    /// How many loaded values wait in registers for each value to be computed.
    waiting_loads: FxHashMap<Value, u32>,
}

impl Frame {
    pub fn new(function: &Function) -> Self {
        Self {
            bytes: 0,
            guards_by_branching: count_insts(&function.body.insts) <= MOST_INSTS_FOR_BRANCHES,
            sink: None,
            waiting_loads: FxHashMap::default(),
        }
    }
}

/// An address that may be used only if `valid`, when that is present.
#[derive(Clone, Copy)]
pub(super) struct Access {
    pub address: clif::Value,
    pub valid: Option<clif::Value>,
}

impl Translator<'_> {
    pub(super) fn stack_slot(&mut self, bytes: u64) -> clif::StackSlot {
        self.frame.bytes += bytes;
        // Cranelift refuses a frame long before this saturates.
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        self.builder.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, bytes, 3))
    }

    pub(super) fn zeros(&mut self) -> clif::Value {
        self.address(ZEROS.as_ptr().expose_provenance() as u64)
    }

    pub(super) fn clear(&mut self, address: clif::Value, bytes: u64) {
        self.builder.emit_small_memset(self.backend.target_config(), address, 0, bytes, 1, MEMORY);
    }

    /// `base + index * stride`, for an I32 `index` that is not negative.
    pub(super) fn stepped(&mut self, base: clif::Value, index: clif::Value, stride: u64) -> clif::Value {
        let index = self.builder.ins().uextend(ADDRESS, index);
        let offset = self.builder.ins().imul_imm_u(index, stride as i64);
        self.builder.ins().iadd(base, offset)
    }

    pub(super) fn read(&mut self, ty: impl Into<Type>, address: clif::Value) -> clif::Value {
        let ty = ty.into();
        if ty == Scalar::F16.into() {
            let packed = self.builder.ins().load(types::I16, MEMORY, address, 0);
            return self.unpack_half(packed);
        }
        self.builder.ins().load(register_type(ty), MEMORY, address, 0)
    }

    pub(super) fn write(&mut self, ty: impl Into<Type>, address: clif::Value, value: clif::Value) {
        let stored = if ty.into() == Scalar::F16.into() { self.pack_half(value) } else { value };
        self.builder.ins().store(MEMORY, stored, address, 0);
    }

    /// Gives zero if the access is out of range.
    pub(super) fn read_guarded(&mut self, item: Item, access: Access) -> clif::Value {
        let Some(valid) = access.valid else { return self.read(item, access.address) };
        if !self.frame.guards_by_branching {
            let zeros = self.zeros();
            let address = self.builder.ins().select(valid, access.address, zeros);
            return self.read(item, address);
        }
        let [inside, outside, done] =
            [self.builder.create_block(), self.cold_block(), self.builder.create_block()];
        self.builder.ins().brif(valid, inside, &[], outside, &[]);
        for block in [inside, outside] {
            self.builder.switch_to_block(block);
            let value = if block == inside {
                self.read(item, access.address)
            } else {
                self.constant(Constant::zero(item))
            };
            self.builder.ins().jump(done, &[value.into()]);
        }
        let result = self.builder.append_block_param(done, register_type(item));
        self.builder.switch_to_block(done);
        result
    }

    /// Does nothing if the access is out of range.
    pub(super) fn write_guarded(&mut self, item: Item, access: Access, value: clif::Value) {
        let Some(valid) = access.valid else { return self.write(item, access.address, value) };
        if self.frame.guards_by_branching {
            let [inside, outside, done] =
                [self.builder.create_block(), self.cold_block(), self.builder.create_block()];
            self.builder.ins().brif(valid, inside, &[], outside, &[]);
            self.builder.switch_to_block(outside);
            self.builder.ins().jump(done, &[]);
            self.builder.switch_to_block(inside);
            self.write(item, access.address, value);
            return self.join(done);
        }
        let sink = self.sink();
        let address = self.builder.ins().select(valid, access.address, sink);
        self.write(item, address, value);
    }

    fn sink(&mut self) -> clif::Value {
        let sink = self.frame.sink.unwrap_or_else(|| self.stack_slot(16));
        self.frame.sink = Some(sink);
        self.builder.ins().stack_addr(ADDRESS, sink, 0)
    }

    /// Cranelift keeps loads in order, but puts arithmetic off until something with an effect needs it. In
    /// a long sum every term would be loaded and spilled first, so a store asks for the sum now and then.
    pub(super) fn keep_up_with_loads(&mut self, inst: &Inst, result: clif::Value) {
        let waiting = match inst.op {
            Op::Load | Op::BufferLoad { .. } => 1,
            ref op if is_arithmetic(op) => {
                inst.args.iter().filter_map(|arg| self.frame.waiting_loads.remove(arg)).sum()
            }
            _ => 0,
        };
        if waiting >= MOST_WAITING_LOADS {
            let sink = self.sink();
            self.builder.ins().store(MEMORY, result, sink, 0);
        } else if waiting > 0 {
            self.frame.waiting_loads.insert(inst.results[0], waiting);
        }
    }

    pub(super) fn local(&mut self, local: Value) -> Outcome<clif::Value> {
        let place = self.function.ty(local).as_place().expect("a local is a place");
        let bytes = u64::from(place.len) * u64::from(place.item.bytes());
        let address = match &self.kernel {
            Some(kernel) if kernel.lockstep.outlives_segment(local) => self.per_thread_scratch(bytes)?,
            Some(_) if self.frame.bytes + bytes > KERNEL_STACK_BYTES => {
                let offset = self.reserve_scratch(bytes)?;
                self.scratch(offset)?
            }
            _ => {
                let slot = self.stack_slot(bytes);
                self.builder.ins().stack_addr(ADDRESS, slot, 0)
            }
        };
        if place.item.is_counted() {
            self.clear(address, bytes);
        }
        Ok(address)
    }

    /// A number above `value`, if that is known not to be negative.
    pub(super) fn bound(&self, value: Value) -> Option<u32> {
        match self.function.integer(value) {
            Some(known) => Some(u32::try_from(i32::try_from(known).ok()?).ok()? + 1),
            None => self.bounds.get(&value).copied(),
        }
    }

    /// Follows bounds through the arithmetic that indices are usually made of.
    pub(super) fn note_bound(&mut self, inst: &Inst, op: Binary) {
        let [x, y] = [0, 1].map(|k| self.bound(inst.args[k]).map(|bound| u64::from(bound.saturating_sub(1))));
        let largest = match (op, x, y) {
            _ if self.scalar(inst.args[0]) != Scalar::I32 => return,
            (Binary::Add, Some(x), Some(y)) => x + y,
            (Binary::Multiply, Some(x), Some(y)) => x * y,
            (Binary::And, _, Some(mask)) => mask,
            // Division comes here only with a positive constant divisor.
            (Binary::Divide, Some(x), Some(divisor)) => x / divisor,
            (Binary::Remainder, Some(_), Some(divisor)) => divisor - 1,
            _ => return,
        };
        if largest <= i32::MAX as u64 {
            self.bounds.insert(inst.results[0], largest as u32 + 1);
        }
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
            || self.is_trusted(inst.results[0], inst.args[1]);
        let fault = if inst.op == Op::CHECK_STEPS { Fault::TooManySteps } else { Fault::Index };
        let inside = if known_inside { None } else { self.check_index(index, length, fault) };
        let row = self.builder.ins().imul(base, length);
        let cell = self.builder.ins().iadd(row, index);
        let Some(valid) = self.both(base_valid, inside) else {
            self.bounds.insert(inst.results[0], i32::MAX as u32);
            return cell;
        };
        self.guarded_cells.insert(inst.results[0], (valid, cell));
        let none = self.integer(types::I32, -1);
        self.builder.ins().select(valid, cell, none)
    }

    pub(super) fn slice(&mut self, inst: &Inst) -> Outcome<clif::Value> {
        // Where a bad index is a fault, no row is -1.
        self.linker()?;
        let row = self.function.ty(inst.results[0]).as_place().expect("a slice is a place");
        let (whole, number) = (self.operand(inst.args[0]), self.operand(inst.args[1]));
        Ok(self.stepped(whole, number, u64::from(row.len) * u64::from(row.item.bytes())))
    }

    fn access(&mut self, inst: &Inst) -> (Item, Access) {
        let item = self.function.ty(inst.args[0]).item();
        let (place, (valid, cell)) = (self.operand(inst.args[0]), self.cell(inst.args[1]));
        (item, Access { address: self.stepped(place, cell, item.bytes().into()), valid })
    }

    pub(super) fn load(&mut self, inst: &Inst) -> clif::Value {
        let (item, access) = self.access(inst);
        self.read_guarded(item, access)
    }

    pub(super) fn store(&mut self, inst: &Inst) -> Outcome {
        let ((item, access), value) = (self.access(inst), self.operand(inst.args[2]));
        let counted = if self.kernel.is_some() { item == Item::Object } else { item.is_counted() };
        let dropped = counted.then(|| {
            let previous = self.read_guarded(item, access);
            access.valid.map_or(previous, |valid| self.builder.ins().select(valid, previous, value))
        });
        self.write_guarded(item, access, value);
        if let Some(dropped) = dropped {
            self.release(dropped);
        }
        Ok(())
    }
}
