//! Lets host loops replay what cannot be computed twice, such as a random draw.
//!
//! Each such value is appended to a log on the heap, and then read back from it. A replay leaves out
//! all writes to the heap, the appends among them, and so finds the first run's values.

use super::replay::{Area, area, note_writes, runs_once};
use crate::activity::ValueSet;
use crate::check::for_each_differentiated;
use crate::subject::Subject;
use dreamc_ir::{
    Binary, Builder, Compare, Function, HeapLayout, HeapLayoutId, Inst, Item, Module, Op, Place, Type, Value,
};
use indexmap::IndexSet;
use rustc_hash::FxHashSet;

const FIRST_CAPACITY: f64 = 64.0;

/// The values that need a log: those read or drawn in an active loop while the heap may yet change.
pub(super) fn unrepeatable_values(subject: &Subject, function: &Function) -> ValueSet {
    let mut found = ValueSet::default();
    if subject.is_host_only {
        search(subject, function, &function.body.insts, &mut FxHashSet::default(), &mut found);
    }
    found
}

fn search(
    subject: &Subject,
    function: &Function,
    insts: &[Inst],
    written: &mut FxHashSet<Area>,
    found: &mut ValueSet,
) {
    for inst in insts.iter().rev() {
        if inst.op == Op::If && !subject.debugging.contains(&inst.args[0]) {
            inst.regions.iter().for_each(|region| search(subject, function, &region.insts, written, found));
            continue;
        }
        note_writes(subject, function, inst, written);
        if !inst.is_loop() || !subject.involves_active(inst) {
            continue;
        }
        for_each_differentiated(&inst.regions[0].insts, &mut |inner| {
            let reads_heap = inner.op == Op::Load && area(subject, function, inner.args[0]) == Area::Heap;
            let is_call = inner.op.is_call() && runs_once(subject, function, inner);
            if (reads_heap || is_call) && written.contains(&Area::Heap) {
                found.extend(inner.results.iter().filter(|&&result| !subject.is_active(result)));
            }
        });
    }
}

/// Routes each of `logged` through a new log, and gives the object that holds it.
pub(super) fn insert(module: &mut Module, function: &mut Function, logged: &ValueSet) -> Value {
    let mut values = Vec::from_iter(logged.iter().copied());
    values.sort();
    let items: IndexSet<Item> = values.into_iter().map(|value| function.ty(value).item()).collect();
    let entry = module.intern_heap_layout(HeapLayout::new(items.iter().map(|&item| Place { item, len: 1 })));
    let holder = module.intern_heap_layout(HeapLayout::new([Place { item: Item::Object, len: 1 }]));
    let object = function.new_value(Type::OBJECT);
    Builder::rewrite(function, |builder, insts, yields| {
        let (zero, one) = (builder.i32(0), builder.i32(1));
        builder.define(object, Op::New(holder), &[one]);
        let cursor = builder.variable(zero);
        builder.suggest_name(cursor, "log position");
        Log { logged, items, entry, holder, object, cursor }.insts(builder, insts);
        yields
    });
    object
}

struct Log<'a> {
    logged: &'a ValueSet,
    /// An entry has a field for each of these.
    items: IndexSet<Item>,
    entry: HeapLayoutId,
    holder: HeapLayoutId,
    /// Its one field is the array of entries, so that growing that is a write to the heap too.
    object: Value,
    cursor: Value,
}

impl Log<'_> {
    fn insts(&self, builder: &mut Builder, insts: Vec<Inst>) {
        for mut inst in insts {
            for region in &mut inst.regions {
                builder.open();
                self.insts(builder, std::mem::take(&mut region.insts));
                region.insts = builder.close(Vec::new(), Vec::new()).insts;
            }
            let logged = inst.results.iter_mut().filter(|result| self.logged.contains(result));
            let renamed = logged.map(|result| {
                let first = builder.values_like(&[*result])[0];
                (std::mem::replace(result, first), first)
            });
            let renamed: Vec<(Value, Value)> = renamed.collect();
            builder.span = inst.span;
            builder.push(inst);
            renamed.into_iter().for_each(|(result, first)| self.pass_through(builder, first, result));
        }
    }

    fn entries(&self, builder: &mut Builder) -> Value {
        let place = Place { item: Item::Object, len: 1 };
        builder.value(Op::Field { layout: self.holder, field: 0 }, &[self.object], place)
    }

    fn field(&self, builder: &mut Builder, entries: Value, position: Value, item: Item) -> Value {
        let field = self.items.get_index_of(&item).unwrap_or_default() as u32;
        builder.value(Op::Element { layout: self.entry, field }, &[entries, position], Place { item, len: 1 })
    }

    fn pass_through(&self, builder: &mut Builder, first: Value, result: Value) {
        let position = builder.get(self.cursor);
        self.make_room(builder, position);
        let holder = self.entries(builder);
        let entries = builder.get(holder);
        let field = self.field(builder, entries, position, builder.ty(first).item());
        builder.set(field, first);
        let cell = builder.i32(0);
        builder.define(result, Op::Load, &[field, cell]);
        let next = builder.binary_with(Binary::Add, position, 1.0);
        builder.set(self.cursor, next);
    }

    fn make_room(&self, builder: &mut Builder, position: Value) {
        let holder = self.entries(builder);
        let entries = builder.get(holder);
        let capacity = builder.value(Op::Length, &[entries], Type::I32);
        let is_full = builder.compare(Compare::Equal, position, capacity);
        builder.when(is_full, |builder| {
            let doubled = builder.binary(Binary::Add, capacity, capacity);
            let doubled = builder.binary_with(Binary::Add, doubled, FIRST_CAPACITY);
            let larger = builder.value(Op::New(self.entry), &[doubled], Type::OBJECT);
            builder.repeat(capacity, &[], |builder, position, _| {
                for &item in &self.items {
                    let [from, to] =
                        [entries, larger].map(|entries| self.field(builder, entries, position, item));
                    builder.copy(to, from);
                }
                Vec::new()
            });
            builder.set(holder, larger);
        });
    }
}
