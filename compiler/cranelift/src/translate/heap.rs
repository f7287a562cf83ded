//! Objects: making them, reaching into them, and counting references.

use super::{ADDRESS, MEMORY, Outcome, Translator};
use crate::abi::{Fault, Header, Service};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{HeapLayoutId, Inst, Op, Value};
use std::mem::offset_of;

const COUNT: i32 = offset_of!(Header, count) as i32;
const KIND: i32 = offset_of!(Header, kind) as i32;
const LENGTH: i32 = offset_of!(Header, length) as i32;

impl Translator<'_> {
    pub(super) fn new_object(&mut self, layout: HeapLayoutId, inst: &Inst) -> Outcome<clif::Value> {
        let fixed = self.function.integer(inst.args[0]).and_then(|length| u32::try_from(length).ok());
        self.fixed_lengths.extend(fixed.map(|length| (inst.results[0], length)));
        let kind = self.address(self.linker()?.kind(layout));
        let (length, site) = (self.operand(inst.args[0]), self.site(Fault::InCall));
        Ok(self.service_value(Service::New, &[kind, length, site], ADDRESS))
    }

    /// Translates a loop, after loading the length of each object from outside that it indexes. Cranelift
    /// cannot know that a length never changes.
    pub(super) fn with_lengths_loaded(
        &mut self,
        inst: &Inst,
        translate: fn(&mut Self, &Inst) -> Outcome,
    ) -> Outcome {
        let mut loaded = Vec::new();
        inst.walk(&mut |inner| {
            if let (Op::Element { .. } | Op::Length, Some(&object)) = (&inner.op, inner.args.first())
                && self.values.contains_key(&object)
                && !self.lengths.contains_key(&object)
            {
                let length = self.length(object);
                self.lengths.insert(object, length);
                loaded.push(object);
            }
        });
        let had_room = self.has_room;
        translate(self, inst)?;
        self.has_room = had_room;
        loaded.iter().for_each(|object| _ = self.lengths.remove(object));
        Ok(())
    }

    pub(super) fn length(&mut self, object: Value) -> clif::Value {
        if let Some(&length) = self.lengths.get(&object) {
            return length;
        }
        let header = self.header(object);
        self.builder.ins().load(types::I32, MEMORY, header, LENGTH)
    }

    fn header(&mut self, object: Value) -> clif::Value {
        let (object, empty) = (self.operand(object), self.zeros());
        self.builder.ins().select(object, object, empty)
    }

    /// Whether `object`, which may be any, has an element of this layout at `index`.
    pub(super) fn has_element(
        &mut self,
        object: Value,
        layout: HeapLayoutId,
        index: clif::Value,
    ) -> Outcome<clif::Value> {
        let (header, wanted) = (self.header(object), self.address(self.linker()?.kind(layout)));
        let kind = self.builder.ins().load(ADDRESS, MEMORY, header, KIND);
        let (is_wanted, length) = (self.builder.ins().icmp(IntCC::Equal, kind, wanted), self.length(object));
        let inside = self.builder.ins().icmp(IntCC::UnsignedLessThan, index, length);
        Ok(self.builder.ins().band(is_wanted, inside))
    }

    /// `Op::Field` or `Op::Element`.
    pub(super) fn field(&mut self, inst: &Inst, layout: HeapLayoutId, field: u32) -> clif::Value {
        let object = self.operand(inst.args[0]);
        let fixed = self.fixed_lengths.get(&inst.args[0]).copied();
        match inst.args[..] {
            [_] if fixed.is_some() => {}
            [_, index] if self.bound(index).zip(fixed).is_some_and(|(bound, length)| bound <= length) => {}
            [instance] if !self.is_known_to_exist(instance) => self.require(object, Fault::Unset, &[]),
            [array, index] if !self.is_unchecked(array, index) => {
                let (index, length) = (self.operand(index), self.length(array));
                self.check_index(index, length, Fault::Index);
            }
            _ => {}
        }
        self.field_address(inst, layout, field)
    }

    pub(super) fn field_address(&mut self, inst: &Inst, layout: HeapLayoutId, field: u32) -> clif::Value {
        let layout = self.environment.module.heap_layout(layout);
        let mut element = self.operand(inst.args[0]);
        if let [array, index] = inst.args[..] {
            element = self.element_address(element, (array, index), layout.stride);
        }
        let offset = size_of::<Header>() as u64 + layout.fields[field as usize].offset;
        self.builder.ins().iadd_imm_u(element, offset as i64)
    }

    fn add_to_count(&mut self, object: clif::Value, change: i64) -> clif::Value {
        let count = self.builder.ins().load(types::I64, MEMORY, object, COUNT);
        let count = self.builder.ins().iadd_imm_s(count, change);
        self.builder.ins().store(MEMORY, count, object, COUNT);
        count
    }

    pub(super) fn retain(&mut self, object: clif::Value) {
        let done = self.skip_unless(object);
        self.add_to_count(object, 1);
        self.join(done);
    }

    pub(super) fn release(&mut self, object: clif::Value) {
        let done = self.skip_unless(object);
        let count = self.add_to_count(object, -1);
        let dead = self.cold_block();
        self.builder.ins().brif(count, done, &[], dead, &[]);
        self.builder.switch_to_block(dead);
        self.service(Service::Destroy, &[object]);
        self.join(done);
    }
}
