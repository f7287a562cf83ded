//! Where each place comes from.

use dreamc_ir::{Function, Inst, Op, Unary, Value, walk};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
pub struct Places {
    /// For a view (a slice, or a detached place or buffer), the storage that it shows.
    roots: FxHashMap<Value, Value>,
    locals: FxHashSet<Value>,
    tables: FxHashSet<Value>,
}

impl Places {
    pub fn of(function: &Function, insts: &[Inst]) -> Self {
        let mut places = Self::default();
        walk(insts, &mut |inst| places.note(function, inst));
        places
    }

    /// Takes in one instruction, after those that define its operands.
    pub fn note(&mut self, function: &Function, inst: &Inst) {
        match inst.op {
            Op::Local => self.locals.extend(inst.results.iter().copied()),
            Op::Table(_) => self.tables.extend(inst.results.iter().copied()),
            Op::Slice | Op::Unary(Unary::Detach) if !function.ty(inst.args[0]).is_float() => {
                self.roots.insert(inst.results[0], self.root(inst.args[0]));
            }
            _ => {}
        }
    }

    pub fn root(&self, place: Value) -> Value {
        self.roots.get(&place).copied().unwrap_or(place)
    }

    /// Whether it is part of a `Local`, which nothing else can alias.
    pub fn is_local(&self, place: Value) -> bool {
        self.locals.contains(&self.root(place))
    }

    /// Whether it is part of a `Table`, which nothing writes.
    pub fn is_table(&self, place: Value) -> bool {
        self.tables.contains(&self.root(place))
    }

    /// The roots of the places that `inst` itself may read.
    pub fn read_by(&self, function: &Function, inst: &Inst) -> impl Iterator<Item = Value> {
        self.accessed(function, inst, Op::Load)
    }

    /// The roots of the places that `inst` itself may write.
    pub fn written_by(&self, function: &Function, inst: &Inst) -> impl Iterator<Item = Value> {
        self.accessed(function, inst, Op::Store).filter(|&root| !self.is_table(root))
    }

    fn accessed(&self, function: &Function, inst: &Inst, access: Op) -> impl Iterator<Item = Value> {
        let args = if inst.op == access || inst.op.is_call() { &inst.args[..] } else { &[] };
        args.iter().filter(|&&arg| function.ty(arg).as_place().is_some()).map(|&place| self.root(place))
    }
}
