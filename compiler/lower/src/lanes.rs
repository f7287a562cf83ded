//! The lanes of a cooperative vector. It is one leaf, but the library reaches them through a field that is an array.

use crate::function::Lowering;
use crate::location::{Base, Location};
use dreamc_ir::{self as ir, Op, Value};
use dreamc_sema::types::{Head, Kind, Type};

#[derive(Clone, Copy)]
pub(crate) struct Lanes {
    /// The vector's type.
    pub of: Type,
    /// A cell index, unless the whole array is meant.
    pub one: Option<Value>,
}

impl Lowering<'_, '_> {
    /// Whether `ty` is a cooperative vector, and not a struct that only holds one.
    pub fn is_cooperative_vector(&self, ty: Type) -> bool {
        matches!(self.leaves(ty), [leaf] if leaf.as_vector().is_some())
            && self.types.kind(ty) == Some(Kind::Struct)
            && self.types.head(self.types.parts(ty)[0]) == Head::FixedArray
    }

    /// One lane in device memory is accessed alone, since other threads may be writing its neighbours.
    fn lane_in_buffer(&mut self, location: &Location, lanes: Lanes) -> Option<[Value; 3]> {
        let (&Base::Buffer { buffer, element }, Some(lane)) = (&location.base, lanes.one) else {
            return None;
        };
        let (row, vector) = (self.row(location), self.leaves(lanes.of)[0].as_vector()?);
        Some([buffer, element, Self::buffer_cell(&mut self.b, row, lane, vector.len)])
    }

    pub fn load_in_vector(&mut self, location: &Location, lanes: Lanes) -> Value {
        if let Some(address) = self.lane_in_buffer(location, lanes) {
            let op = Op::BufferLoad { leaf: location.first as u32, in_range: false };
            return self.b.value(op, &address, self.leaves(location.ty)[0]);
        }
        let vector = self.load(&Location { lanes: None, ty: lanes.of, ..location.clone() })[0];
        match lanes.one {
            Some(lane) => self.b.extract(vector, lane),
            None => self.lanes_of(vector),
        }
    }

    pub fn store_in_vector(&mut self, location: &Location, lanes: Lanes, value: Value) {
        if let Some(address) = self.lane_in_buffer(location, lanes) {
            let op = Op::BufferStore { leaf: location.first as u32, in_range: false };
            self.b.emit(op, &[&address[..], &[value]].concat(), &[]);
            return;
        }
        let whole = Location { lanes: None, ty: lanes.of, ..location.clone() };
        let vector = match lanes.one {
            Some(lane) => {
                let old = self.load(&whole)[0];
                self.b.insert(old, lane, value)
            }
            None => self.b.load_lanes(value),
        };
        self.store(&whole, &[vector]);
    }

    /// A vector, or a place of them, as a new place of all the lanes. Any other leaf is itself.
    pub fn lanes_of(&mut self, leaf: Value) -> Value {
        let ir::Item::Vector(vector) = self.b.ty(leaf).item() else { return leaf };
        let (all, rows) = (self.temporary(self.b.ty(leaf).scalarized()), self.b.ty(leaf).as_place());
        self.b.for_each_cell(rows.map_or(1, |rows| rows.len), |b, row| {
            let (value, cells) =
                (if rows.is_some() { b.load(leaf, row) } else { leaf }, b.slice(all, row, vector.len));
            b.for_each_cell(vector.len, |b, lane| {
                let scalar = b.extract(value, lane);
                b.store(cells, lane, scalar);
            });
        });
        all
    }

    /// The reverse of [`Self::lanes_of`], for a leaf of type `ty`.
    pub fn vectors_of(&mut self, all: Value, ty: ir::Type) -> Value {
        let (ir::Item::Vector(vector), Some(rows)) = (ty.item(), ty.as_place()) else {
            return self.b.load_lanes(all);
        };
        let place = self.temporary(ty);
        self.b.for_each_cell(rows.len, |b, row| {
            let cells = b.slice(all, row, vector.len);
            let value = b.load_lanes(cells);
            b.store(place, row, value);
        });
        place
    }
}
