//! Gives fixed arrays their value semantics with as few copies as is safe.
//!
//! Lowering logs what each store and call may write. An array that is *held*, while later operands
//! are evaluated, is copied after the fact, and only if the log shows that it may have changed.

use crate::function::Lowering;
use crate::location::{Base, Location};
use dreamc_ir::Value;
use dreamc_sema::tree::Expr;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub(crate) struct Aliases {
    /// The place from which each slice was cut.
    roots: FxHashMap<Value, Value>,
    /// Places that nothing outside of this function can reach.
    private: FxHashSet<Value>,
    /// Temporaries that no variable holds yet.
    fresh: FxHashSet<Value>,
    /// Places that are never written again.
    frozen: FxHashSet<Value>,
    /// When each private place was last written, and when any other may have been.
    written: FxHashMap<Value, usize>,
    written_outside: usize,
    clock: usize,
}

impl Aliases {
    fn root(&self, place: Value) -> Value {
        self.roots.get(&place).copied().unwrap_or(place)
    }

    pub fn note_slice(&mut self, slice: Value, of: Value) {
        self.roots.insert(slice, self.root(of));
    }

    pub fn freeze(&mut self, places: &[Value]) {
        self.frozen.extend(places);
    }

    pub fn note_write(&mut self, place: Value) {
        let root = self.root(place);
        if self.private.contains(&root) {
            self.clock += 1;
            self.written.insert(root, self.clock);
        } else {
            self.note_outside_write();
        }
    }

    pub fn note_outside_write(&mut self) {
        self.clock += 1;
        self.written_outside = self.clock;
    }

    fn has_changed(&self, place: Value, since: usize) -> bool {
        let root = self.root(place);
        match self.private.contains(&root) {
            _ if self.frozen.contains(&root) => false,
            true => self.written.get(&root).is_some_and(|&time| time > since),
            false => self.written_outside > since,
        }
    }
}

/// An operand that has been evaluated but not yet used.
pub(crate) struct Held {
    values: Vec<Value>,
    /// Where in the current region a copy would go.
    position: usize,
    time: usize,
}

impl Lowering<'_, '_> {
    /// A new place, for a temporary.
    pub fn temporary(&mut self, leaf: dreamc_ir::Type) -> Value {
        let place = self.b.local(leaf.item(), leaf.as_place().map_or(1, |place| place.len));
        self.aliases.private.insert(place);
        self.aliases.fresh.insert(place);
        place
    }

    fn copy_of(&mut self, value: Value) -> Value {
        let copy = self.temporary(self.b.ty(value));
        self.store_all(&[copy], &[value]);
        copy
    }

    /// A place of its own for each leaf.
    pub fn spill(&mut self, values: Vec<Value>) -> Vec<Value> {
        let own = |value| {
            let place = if self.aliases.fresh.contains(&value) { value } else { self.copy_of(value) };
            self.aliases.fresh.remove(&place);
            place
        };
        values.into_iter().map(own).collect()
    }

    /// Values that stay as they are from here on.
    pub fn keep(&mut self, values: Vec<Value>) -> Vec<Value> {
        let keep = |value| {
            if !self.is_place(value) || self.aliases.frozen.contains(&self.aliases.root(value)) {
                return value;
            }
            let place = self.spill(vec![value]);
            self.aliases.freeze(&place);
            place[0]
        };
        values.into_iter().map(keep).collect()
    }

    pub fn hold(&mut self, values: Vec<Value>) -> Held {
        Held { values, position: self.b.insts().len(), time: self.aliases.clock }
    }

    /// Operands of one region are released from the last to the first, so that positions stay true.
    pub fn release(&mut self, held: Held) -> Vec<Value> {
        let Held { mut values, position, time } = held;
        for value in &mut values {
            if self.is_place(*value) && self.aliases.has_changed(*value, time) {
                self.b.open();
                *value = self.copy_of(*value);
                let copy = self.b.close(Vec::new(), Vec::new());
                self.b.insts().splice(position..position, copy.insts);
            }
        }
        values
    }

    /// The leaves of each operand, as they were when it was evaluated.
    pub fn operands(&mut self, operands: &[Expr]) -> Vec<Vec<Value>> {
        let mut held = Vec::new();
        for operand in operands {
            let values = self.expr(operand);
            held.push(self.hold(values));
        }
        let mut values: Vec<_> = held.into_iter().rev().map(|held| self.release(held)).collect();
        values.reverse();
        values
    }

    /// Like [`Self::operands`], but known functions stay so.
    pub fn operands_or_functions(&mut self, operands: &[Expr]) -> Vec<Location> {
        let mut held = Vec::new();
        for operand in operands {
            let function = self.known_function(operand);
            let values = if function.is_some() { Vec::new() } else { self.expr(operand) };
            held.push((function, self.hold(values), operand.ty));
        }
        let released = held.into_iter().rev().map(|(function, held, ty)| {
            let values = self.release(held);
            function.unwrap_or_else(|| self.location(Base::Temporary(values.into()), ty))
        });
        let mut locations: Vec<_> = released.collect();
        locations.reverse();
        locations
    }
}
