//! Buffers and workgroup arrays, in their device layout.

use super::places::Access;
use super::{ADDRESS, MEMORY, Outcome, Translator};
use crate::abi::{self, Argument, Fault, Meeting, Service};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{Inst, Leaf, Scalar, ShapeId, Value};
use std::mem::offset_of;
use std::rc::Rc;

#[derive(Clone, Copy)]
pub(super) enum Buffer {
    /// `sums` is present if the buffer is only added to.
    Bound { data: clif::Value, length: clif::Value, sums: Option<clif::Value>, argument: clif::Value },
    /// In scratch memory, which one worker has to itself.
    Workgroup { offset: u64, length: u32 },
}

/// The stride and leaves of a buffer's element.
pub(super) type ElementLayout = Rc<(u64, Vec<Leaf>)>;

/// The same cell of each element of a buffer.
pub(super) struct Cells {
    pub scalar: Scalar,
    /// Of the buffer.
    pub start: clif::Value,
    pub length: clif::Value,
    /// In bytes from the start of its element, and of that from the next.
    pub offset: clif::Value,
    pub stride: u64,
    /// Whether an element has that cell, unless it must.
    pub valid: Option<clif::Value>,
}

/// One cell of a buffer.
pub(super) struct Target {
    pub scalar: Scalar,
    /// In bytes from the start of its element, and of that from the next.
    pub offset: clif::Value,
    pub stride: u64,
    pub access: Access,
}

impl Translator<'_> {
    pub(super) fn buffer(&mut self, buffer: Value) -> Outcome<Buffer> {
        if self.function.constant(buffer).is_some() {
            return Ok(Buffer::Workgroup { offset: 0, length: 0 });
        }
        let known = self.kernel()?.buffers.get(&buffer).copied();
        known.ok_or_else(|| self.unexpected("a buffer that is not a parameter"))
    }

    /// Zero, or the address of the worker's own sums, for a buffer that is only added to.
    pub(super) fn sums_of(&mut self, buffer: Value) -> Outcome<Option<clif::Value>> {
        Ok(if let Buffer::Bound { sums, .. } = self.buffer(buffer)? { sums } else { None })
    }

    fn element_layout(&mut self, buffer: Value) -> Outcome<ElementLayout> {
        let id: ShapeId = self.function.ty(buffer).as_buffer().expect("the verifier demands a buffer");
        let shape = self.environment.module.shape(id);
        let layouts = &mut self.kernel()?.layouts;
        Ok(layouts.entry(id).or_insert_with(|| Rc::new((shape.packing().stride(), shape.leaves()))).clone())
    }

    /// Reserves a workgroup array, and zeroes it. This is for the start of a workgroup.
    pub(super) fn start_workgroup_array(&mut self, array: Value, length: u32) -> Outcome {
        let bytes = self.element_layout(array)?.0.saturating_mul(length.into());
        let offset = self.reserve_scratch(bytes)?;
        self.kernel()?.buffers.insert(array, Buffer::Workgroup { offset, length });
        let address = self.scratch(offset)?;
        self.clear(address, bytes);
        Ok(())
    }

    pub(super) fn buffer_length(&mut self, buffer: Value) -> Outcome<clif::Value> {
        Ok(match self.buffer(buffer)? {
            Buffer::Bound { argument, .. } if self.spills.is_large => {
                self.builder.ins().load(types::I32, MEMORY, argument, offset_of!(Argument, length) as i32)
            }
            Buffer::Bound { length, .. } => length,
            Buffer::Workgroup { length, .. } => self.integer(types::I32, length.into()),
        })
    }

    pub(super) fn cells(&mut self, inst: &Inst, leaf: u32) -> Outcome<Cells> {
        let (buffer, layout) = (self.buffer(inst.args[0])?, self.element_layout(inst.args[0])?);
        let (stride, leaf, length) = (layout.0, &layout.1[leaf as usize], self.buffer_length(inst.args[0])?);
        let start = match buffer {
            Buffer::Bound { data, .. } => data,
            Buffer::Workgroup { offset, .. } => self.scratch(offset)?,
        };
        let (valid, mut cell) = self.cell(inst.args[2]);
        let mut offset = self.integer(ADDRESS, leaf.offset as i64);
        for (depth, dimension) in leaf.dimensions.iter().enumerate().rev() {
            let mut position = cell;
            if depth > 0 {
                position = self.builder.ins().urem_imm_u(cell, i64::from(dimension.len.max(1)));
                cell = self.builder.ins().udiv_imm_u(cell, i64::from(dimension.len.max(1)));
            }
            offset = self.stepped(offset, position, dimension.stride);
        }
        Ok(Cells { scalar: leaf.scalar, start, length, offset, stride, valid })
    }

    pub(super) fn target(&mut self, inst: &Inst, leaf: u32, kind: abi::Access) -> Outcome<Target> {
        let Cells { scalar, start, length, offset, stride, valid: cell_valid } = self.cells(inst, leaf)?;
        let element = self.operand(inst.args[1]);
        let known_inside = match self.buffer(inst.args[0])? {
            Buffer::Bound { .. } => false,
            Buffer::Workgroup { length, .. } => self.bound(inst.args[1]).is_some_and(|bound| bound <= length),
        };
        let (name, writes) = (self.function.value_name(inst.args[0]).cloned(), kind != abi::Access::Load);
        let fault = Fault::BufferAccess { buffer: name, writes };
        let inside = if known_inside || self.is_unchecked(inst.args[0], inst.args[1]) {
            None
        } else {
            self.check_index(element, length, fault.clone())
        };
        let first = self.element_address(start, (inst.args[0], inst.args[1]), stride);
        let access =
            Access { address: self.builder.ins().iadd(first, offset), valid: self.both(inside, cell_valid) };
        if self.environment.linker.is_some() {
            let bits = if kind == abi::Access::Store { self.slot_of(inst.args[3]) } else { self.address(0) };
            let args =
                [self.site(fault), self.integer(types::I32, kind as i64), access.address, element, bits];
            let done = access.valid.map(|valid| self.skip_unless(valid));
            self.service(Service::Touch, &args);
            done.into_iter().for_each(|done| self.join(done));
        }
        Ok(Target { scalar, offset, stride, access })
    }

    /// A checked kernel tells the runtime, which looks for races.
    pub(super) fn meet(&mut self, meeting: Meeting) {
        if self.environment.linker.is_some() {
            let meeting = self.integer(types::I32, meeting as i64);
            self.service(Service::Meet, &[meeting]);
        }
    }

    pub(super) fn buffer_load(&mut self, inst: &Inst, leaf: u32) -> Outcome<clif::Value> {
        let target = self.target(inst, leaf, abi::Access::Load)?;
        if target.scalar == Scalar::Bool {
            let word = self.read_guarded(Scalar::U32.into(), target.access);
            return Ok(self.builder.ins().icmp_imm_u(IntCC::NotEqual, word, 0));
        }
        Ok(self.read_guarded(target.scalar.into(), target.access))
    }

    pub(super) fn buffer_store(&mut self, inst: &Inst, leaf: u32) -> Outcome {
        let target = self.target(inst, leaf, abi::Access::Store)?;
        let value = self.operand(inst.args[3]);
        let stored = if target.scalar == Scalar::Bool { Scalar::U32 } else { target.scalar };
        let value = self.convert(value, target.scalar, stored);
        self.write_guarded(stored.into(), target.access, value);
        Ok(())
    }
}
