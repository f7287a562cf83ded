//! Locals with a copy for each lane. A cell is a row of words, one for each lane, in the form that vectors hold.
//! Two more rows follow the last: zeros to read for a cell out of range, and a sink to write.

use super::{Lanes, Vectors, vector_type};
use crate::translate::{MEMORY, Outcome, Translator};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self as clif, InstBuilder, types};
use dreamc_ir::{Inst, Value};

fn row_bytes(lanes: &Lanes) -> u64 {
    4 * lanes.plan.width as u64
}

impl Translator<'_> {
    fn cell_count(&self, local: Value) -> u32 {
        self.function.ty(local).as_place().expect("a local is a place").len
    }

    pub(super) fn private_local(&mut self, lanes: &mut Lanes, local: Value) -> Outcome {
        let bytes = u64::from(self.cell_count(local)) * row_bytes(lanes);
        let offset = self.reserve_scratch(bytes + 2 * row_bytes(lanes))?;
        let (address, zeros) = (self.scratch(offset)?, self.zero_vector(types::I32X4));
        self.store_vectors(&vec![zeros; lanes.plan.vectors()], address, bytes as i32);
        self.values.insert(local, address);
        lanes.owners.insert(local, lanes.mask);
        Ok(())
    }

    /// For an access to the same cell in all lanes. `spare` counts the row that stands in for one out of range.
    fn row(&mut self, lanes: &Lanes, inst: &Inst, spare: u32) -> clif::Value {
        let (local, (valid, mut cell)) = (self.operand(inst.args[0]), self.cell(inst.args[1]));
        if let Some(valid) = valid {
            let spare = self.integer(types::I32, (self.cell_count(inst.args[0]) + spare).into());
            cell = self.builder.ins().select(valid, cell, spare);
        }
        self.stepped(local, cell, row_bytes(lanes))
    }

    fn word_in_row(
        &mut self,
        lanes: &Lanes,
        local: Value,
        cells: clif::Value,
        lane: usize,
    ) -> (clif::Value, i32) {
        let (local, cell) = (self.operand(local), self.word(cells, lane));
        (self.stepped(local, cell, row_bytes(lanes)), 4 * lane as i32)
    }

    pub(super) fn private_load(&mut self, lanes: &Lanes, inst: &Inst) -> Outcome<Vectors> {
        let (local, ty) = (inst.args[0], vector_type(self.scalar(inst.results[0])));
        if lanes.plan.shape(inst.args[1]).is_none() {
            let row = self.row(lanes, inst, 0);
            return Ok(self.load_vectors(lanes, ty, row, 0));
        }
        let (mut cells, zeros) =
            (self.vectors(lanes, inst.args[1]), self.splat_integer(self.cell_count(local).into()));
        cells.iter_mut().for_each(|cell| *cell = self.builder.ins().umin(*cell, zeros));
        let cells = self.lay_out(&cells);
        self.load_lane_by_lane(lanes, ty, |this, lane| this.word_in_row(lanes, local, cells, lane))
    }

    pub(super) fn private_store(&mut self, lanes: &Lanes, inst: &Inst) -> Outcome {
        let (local, mut stored) = (inst.args[0], self.vectors(lanes, inst.args[2]));
        // A lane that was inactive when the local was made will never read it.
        let mask = lanes.mask.filter(|_| lanes.owners[&local] != lanes.mask);
        let active = mask.map(|mask| self.lanes_of_mask(lanes, mask));
        if lanes.plan.shape(inst.args[1]).is_none() {
            let row = self.row(lanes, inst, 1);
            if let Some(active) = active {
                let before = self.load_vectors(lanes, self.type_of(stored[0]), row, 0);
                stored = self.select_lanes(&active, &stored, &before);
            }
            self.store_vectors(&stored, row, 0);
            return Ok(());
        }
        let [count, sink] = [0, 1].map(|spare| self.splat_integer((self.cell_count(local) + spare).into()));
        let mut cells = self.vectors(lanes, inst.args[1]);
        for (position, cell) in cells.iter_mut().enumerate() {
            let inside = self.builder.ins().icmp(IntCC::UnsignedLessThan, *cell, count);
            let writes =
                active.as_ref().map_or(inside, |active| self.builder.ins().band(inside, active[position]));
            *cell = self.select(writes, *cell, sink);
        }
        let both = self.lay_out(&[cells, stored].concat());
        for lane in 0..lanes.plan.width {
            let (address, offset) = self.word_in_row(lanes, local, both, lane);
            let word = self.word(both, lanes.plan.width + lane);
            self.builder.ins().store(MEMORY, word, address, offset);
        }
        Ok(())
    }
}
