//! Loads and stores in lanes, of memory that the lanes share.

use super::{Lanes, Vectors, vector_type};
use crate::lanes::{LANES, LaneShape};
use crate::translate::control::block_args;
use crate::translate::{MEMORY, Outcome, Translator};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{Inst, Op};

const VECTOR_BYTES: usize = 4 * LANES;

impl Translator<'_> {
    pub(super) fn load_vectors(
        &mut self,
        lanes: &Lanes,
        ty: clif::Type,
        base: clif::Value,
        offset: i32,
    ) -> Vectors {
        let offsets = (offset..).step_by(VECTOR_BYTES).take(lanes.plan.vectors());
        offsets.map(|offset| self.builder.ins().load(ty, MEMORY, base, offset)).collect()
    }

    pub(super) fn store_vectors(&mut self, vectors: &[clif::Value], base: clif::Value, offset: i32) {
        for (&vector, offset) in vectors.iter().zip((offset..).step_by(VECTOR_BYTES)) {
            self.builder.ins().store(MEMORY, vector, base, offset);
        }
    }

    /// Vectors of the scalars that `of_lane` gives.
    pub(super) fn lane_by_lane(
        &mut self,
        lanes: &Lanes,
        ty: clif::Type,
        of_lane: impl Fn(&mut Self, usize) -> Outcome<clif::Value>,
    ) -> Outcome<Vectors> {
        let vector = |first| {
            let word = of_lane(self, first)?;
            let mut vector = self.builder.ins().splat(ty, word);
            for lane in 1..LANES {
                let word = of_lane(self, first + lane)?;
                vector = self.builder.ins().insertlane(vector, word, lane as u8);
            }
            self.compute_now(&[vector]);
            Ok(vector)
        };
        (0..lanes.plan.width).step_by(LANES).map(vector).collect()
    }

    /// `place` gives each lane's address, as a value and an offset.
    pub(super) fn load_lane_by_lane(
        &mut self,
        lanes: &Lanes,
        ty: clif::Type,
        place: impl Fn(&mut Self, usize) -> (clif::Value, i32),
    ) -> Outcome<Vectors> {
        self.lane_by_lane(lanes, ty, |this, lane| {
            let (address, offset) = place(this, lane);
            Ok(this.builder.ins().load(ty.lane_type(), MEMORY, address, offset))
        })
    }

    /// Puts `vectors` where single lanes can be loaded, which is quicker than extracting them. They stay until the next call.
    pub(super) fn lay_out(&mut self, vectors: &[clif::Value]) -> clif::Value {
        let area = self.transfer_area((VECTOR_BYTES * vectors.len()) as u32);
        self.store_vectors(vectors, area, 0);
        area
    }

    pub(super) fn word(&mut self, laid_out: clif::Value, lane: usize) -> clif::Value {
        self.builder.ins().load(types::I32, MEMORY, laid_out, 4 * lane as i32)
    }

    /// A load or a store whose lanes lie `bytes` apart. One check serves them all, and if it fails they go one by one.
    pub(super) fn strided_access(&mut self, lanes: &Lanes, inst: &Inst, bytes: i32) -> Outcome<Vectors> {
        let (Op::BufferLoad { leaf, .. } | Op::BufferStore { leaf, .. }) = inst.op else {
            let first = self.operand(inst.args[0]);
            return self.access_all_lanes(lanes, inst, first, bytes);
        };
        let (cells, holder) = (self.cells(inst, leaf)?, (inst.args[0], inst.args[1]));
        let element = self.element_address(cells.start, holder, cells.stride);
        let first = self.builder.ins().iadd(element, cells.offset);
        if self.is_unchecked(holder.0, holder.1) {
            return self.access_all_lanes(lanes, inst, first, bytes);
        }

        let Some(LaneShape::Strided(stride)) = lanes.plan.shape(inst.args[1]) else {
            return Err(self.unexpected("a strided access with no stride"));
        };
        let span = i64::from(stride) * (lanes.plan.width as i64 - 1);
        let (index, zero) = (self.operand(inst.args[1]), self.integer(types::I32, 0));
        let lowest = self.builder.ins().iadd_imm_s(index, span.min(0));
        let room = self.builder.ins().iadd_imm_s(cells.length, -span.abs());
        let room = self.builder.ins().smax(room, zero);
        let inside = self.builder.ins().icmp(IntCC::UnsignedLessThan, lowest, room);
        let all_store = lanes.mask.filter(|_| inst.results.is_empty());
        let all_store =
            all_store.map(|mask| self.builder.ins().icmp_imm_u(IntCC::Equal, mask, lanes.full_mask()));

        let (one_by_one, done) = (self.cold_block(), self.builder.create_block());
        for condition in [Some(inside), cells.valid, all_store].into_iter().flatten() {
            let passed = self.builder.create_block();
            self.builder.ins().brif(condition, passed, &[], one_by_one, &[]);
            self.builder.switch_to_block(passed);
        }
        let loaded = self.access_all_lanes(lanes, inst, first, bytes)?;
        self.builder.ins().jump(done, &block_args(&loaded));
        self.builder.switch_to_block(one_by_one);
        let loaded = self.coldly(|this| this.inst_in_each_lane(lanes, inst))?;
        self.builder.ins().jump(done, &block_args(&loaded));
        self.builder.switch_to_block(done);
        Ok(loaded.iter().map(|&vector| self.builder.append_block_param(done, self.type_of(vector))).collect())
    }

    fn access_all_lanes(
        &mut self,
        lanes: &Lanes,
        inst: &Inst,
        first: clif::Value,
        bytes: i32,
    ) -> Outcome<Vectors> {
        if let Some(&result) = inst.results.first() {
            let ty = vector_type(self.scalar(result));
            return match bytes {
                4 => Ok(self.load_vectors(lanes, ty, first, 0)),
                _ => self.load_lane_by_lane(lanes, ty, |_, lane| (first, lane as i32 * bytes)),
            };
        }
        let stored = self.vectors(lanes, inst.args[inst.args.len() - 1]);
        if bytes == 4 {
            self.store_vectors(&stored, first, 0);
        } else {
            let stored = self.lay_out(&stored);
            for lane in 0..lanes.plan.width {
                let word = self.word(stored, lane);
                self.builder.ins().store(MEMORY, word, first, lane as i32 * bytes);
            }
        }
        Ok(Vec::new())
    }

    /// A lane that is out of range reads the first element instead, and then drops it.
    pub(super) fn gather(&mut self, lanes: &Lanes, inst: &Inst) -> Outcome<Vectors> {
        let (base, stride, length) = if let Op::BufferLoad { leaf, .. } = inst.op {
            let cells = self.cells(inst, leaf)?;
            let none = self.integer(types::I32, 0);
            let length =
                cells.valid.map_or(cells.length, |it| self.builder.ins().select(it, cells.length, none));
            (self.builder.ins().iadd(cells.start, cells.offset), cells.stride, length)
        } else {
            let place = self.function.ty(inst.args[0]).as_place().expect("the verifier demands a place");
            (self.operand(inst.args[0]), 4, self.integer(types::I32, place.len.into()))
        };
        let zeros = self.zeros();
        let base = self.builder.ins().select(length, base, zeros);
        let (length, ty) =
            (self.builder.ins().splat(types::I32X4, length), vector_type(self.scalar(inst.results[0])));
        let (mut indices, mut inside) = (self.vectors(lanes, inst.args[1]), Vec::new());
        for index in &mut indices {
            let is_inside = self.builder.ins().icmp(IntCC::UnsignedLessThan, *index, length);
            *index = self.builder.ins().band(*index, is_inside);
            inside.push(self.reinterpret(is_inside, ty));
        }
        let indices = self.lay_out(&indices);
        let loaded = self.load_lane_by_lane(lanes, ty, |this, lane| {
            let index = this.word(indices, lane);
            (this.stepped(base, index, stride), 0)
        })?;
        Ok(loaded
            .into_iter()
            .zip(inside)
            .map(|(loaded, inside)| self.builder.ins().band(loaded, inside))
            .collect())
    }
}
