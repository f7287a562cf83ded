//! Locals, loads and stores.

use super::{ADDRESS, MEMORY, Outcome, Translator, register_type};
use cranelift_codegen::ir::{self as clif, InstBuilder, StackSlotData, StackSlotKind, types};
use dreamc_ir::{Constant, Function, Inst, Item, Scalar, Table, Type, Value, count_insts};
use rustc_hash::FxHashMap;

/// How much of a worker's stack a kernel's locals may take. The rest go to scratch memory.
const KERNEL_STACK_BYTES: u64 = 16 << 10;

/// What an access out of range reads instead, and what stands for the empty object's header.
static ZEROS: [u64; 4] = [0; 4];

/// A branch around an access runs faster than choosing its address, but thousands compile slowly.
const MOST_INSTS_FOR_BRANCHES: usize = 1000;

/// Room for the vectors of one value.
const SINK_BYTES: u64 = 64;

/// About half of the registers.
const MOST_WAITING: u32 = 8;

pub(super) struct Frame {
    bytes: u64,
    guards_by_branching: bool,
    /// Where a write out of range goes instead.
    sink: Option<clif::StackSlot>,
    /// Where values pass between vectors and their lanes.
    transfer: Option<clif::StackSlot>,
    /// How many values wait in registers for each value to be computed.
    waiting: FxHashMap<Value, u32>,
}

impl Frame {
    pub fn new(function: &Function) -> Self {
        Self {
            bytes: 0,
            guards_by_branching: count_insts(&function.body.insts) <= MOST_INSTS_FOR_BRANCHES,
            sink: None,
            transfer: None,
            waiting: FxHashMap::default(),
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

    /// Returns the offset of `bytes` more at the end of `slot`.
    pub(super) fn extend_slot(&mut self, slot: clif::StackSlot, bytes: u32) -> i32 {
        self.frame.bytes += u64::from(bytes);
        let size = &mut self.builder.func.sized_stack_slots[slot].size;
        std::mem::replace(size, *size + bytes) as i32
    }

    /// The address of at least `bytes` of stack, which the next caller gets too.
    pub(super) fn transfer_area(&mut self, bytes: u32) -> clif::Value {
        let slot = self.frame.transfer.unwrap_or_else(|| self.stack_slot(0));
        self.frame.transfer = Some(slot);
        self.extend_slot(slot, bytes.saturating_sub(self.builder.func.sized_stack_slots[slot].size));
        self.builder.ins().stack_addr(ADDRESS, slot, 0)
    }

    pub(super) fn zeros(&mut self) -> clif::Value {
        self.imported(ZEROS.as_ptr().expose_provenance() as u64)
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
        let sink = self.frame.sink.unwrap_or_else(|| self.stack_slot(SINK_BYTES));
        self.frame.sink = Some(sink);
        self.builder.ins().stack_addr(ADDRESS, sink, 0)
    }

    /// Cranelift keeps loads, calls and branches in order, but puts arithmetic off until something with an
    /// effect needs it. Every term of a long sum would be spilled first, so a store asks for the sum now and then.
    pub(super) fn keep_up(&mut self, inst: &Inst, value: Value, registers: &[clif::Value]) {
        let dfg = &self.builder.func.dfg;
        let opcode = dfg.value_def(registers[0]).inst().map(|inst| dfg.insts[inst].opcode());
        let waiting = match opcode {
            Some(opcode) if !opcode.is_call() && inst.op.is_arithmetic() => {
                inst.args.iter().filter_map(|arg| self.frame.waiting.remove(arg)).sum()
            }
            _ => self.function.ty(value).as_scalar().map_or(0, |_| registers.len() as u32),
        };
        if waiting >= MOST_WAITING {
            self.compute_now(registers);
        } else if waiting > 0 {
            self.frame.waiting.insert(value, waiting);
        }
    }

    pub(super) fn compute_now(&mut self, values: &[clif::Value]) {
        let sink = self.sink();
        // Cranelift would drop all but the last store to one address.
        for (&value, offset) in values.iter().zip((0..SINK_BYTES as i32).step_by(16)) {
            self.builder.ins().store(MEMORY, value, sink, offset);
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

    pub(super) fn table(&mut self, table: &Table) -> Outcome<clif::Value> {
        let bytes = self.environment.tables.get(table).ok_or_else(|| self.unexpected("an unknown table"))?;
        Ok(self.imported(bytes.as_ptr().expose_provenance() as u64))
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
