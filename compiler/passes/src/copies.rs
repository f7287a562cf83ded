//! Copy propagation for arrays: a local that only ever holds a copy is read from the original.

use crate::Places;
use dreamc_ir::{
    Binary, Builder, Compare, Effects, Function, Inst, Item, Op, Region, Value, Values, rewrite,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Each round removes one link of a chain of copies.
const MOST_ROUNDS: usize = 4;

/// Rewrites the builder's open region and its `yields`. No two buffers may be one. It is for code that will not
/// be differentiated, since reversing a loop repeats its reads after later writes.
pub fn propagate_copies(b: &mut Builder, yields: &mut [Value]) {
    for _ in 0..MOST_ROUNDS {
        let insts = std::mem::take(b.insts());
        let copied = Search::run(b, &insts);
        if copied.is_empty() {
            *b.insts() = insts;
            return;
        }
        let (mut map, mut originals) = (FxHashMap::default(), FxHashMap::default());
        rewrite(b, insts, &mut map, &mut |b, inst| match inst.op {
            Op::Local => copied.contains(&inst.results[0]).then(Values::new),
            Op::Repeat => {
                let mut body = Some(&inst.regions[0]).filter(|body| fills(body, &copied))?.clone();
                let store = body.insts.pop()?;
                originals.insert(store.args[0], Region { yields: vec![store.args[2]], ..body });
                Some(Values::new())
            }
            Op::Load => Some(Values::from_slice(&[read(b, originals.get(&inst.args[0])?, inst.args[1])])),
            _ => None,
        });
        dreamc_ir::substitute(yields, &map);
    }
}

fn fills(body: &Region, locals: &FxHashSet<Value>) -> bool {
    body.insts.last().is_some_and(|last| last.op == Op::Store && locals.contains(&last.args[0]))
}

/// Runs the step of a copy that read `cell`. Only if that step did arithmetic on it does -1 need a guard.
fn read(b: &mut Builder, step: &Region, cell: Value) -> Value {
    if step.insts.len() == 1 || b.integer(cell).is_some_and(|cell| cell >= 0) {
        return b.splice(None, step, &[cell])[0];
    }
    let (exists, nearest) =
        (b.compare_with(Compare::GreaterEqual, cell, 0.0), b.binary_with(Binary::Max, cell, 0.0));
    let loaded = b.splice(None, step, &[nearest])[0];
    let zero = b.zero(b.ty(loaded).item());
    b.select(exists, loaded, zero)
}

/// What one write may change.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Memory {
    /// A local or a buffer.
    Own(Value),
    /// Parameters, globals and the heap, which may alias each other.
    Shared,
    /// At a barrier, any buffer that the shader writes.
    OtherThreads,
}

/// Instructions are numbered in order.
struct Copy {
    source: Memory,
    made_at: usize,
    /// The source must stay as it is until here.
    needed_until: usize,
    loads: u32,
}

struct Search<'a> {
    function: &'a Function,
    places: Places,
    now: usize,
    /// In rising order.
    writes: FxHashMap<Memory, Vec<usize>>,
    copies: FxHashMap<Value, Copy>,
    used: FxHashSet<Value>,
    /// The copy that each load has read.
    reads: Vec<Value>,
}

impl<'a> Search<'a> {
    /// The locals that one copy fills, and that are only loaded from while its source is unchanged.
    fn run(function: &'a Function, insts: &[Inst]) -> FxHashSet<Value> {
        let (places, writes, copies, used, reads) = Default::default();
        let mut search = Self { function, places, now: 0, writes, copies, used, reads };
        search.region(insts);
        let Self { writes, mut copies, .. } = search;
        // Code that names every cell has a use for the whole copy, and would only grow by a guard for each.
        copies
            .retain(|&local, copy| function.ty(local).as_place().is_some_and(|place| copy.loads < place.len));
        copies.retain(|_, copy| {
            let changes = |times: &Vec<usize>| {
                times
                    .get(times.partition_point(|&at| at < copy.made_at))
                    .is_some_and(|&at| at <= copy.needed_until)
            };
            let Some(own) = writes.get(&copy.source) else { return true };
            let is_buffer =
                matches!(copy.source, Memory::Own(source) if function.ty(source).as_buffer().is_some());
            !(changes(own) || is_buffer && writes.get(&Memory::OtherThreads).is_some_and(changes))
        });
        let is_first =
            |copy: &Copy| !matches!(copy.source, Memory::Own(source) if copies.contains_key(&source));
        copies.iter().filter(|(_, copy)| is_first(copy)).map(|(&local, _)| local).collect()
    }

    fn region(&mut self, insts: &[Inst]) {
        let mut locals = FxHashSet::default();
        for inst in insts {
            locals.extend(inst.results.first().filter(|_| inst.op == Op::Local).copied());
            let copy =
                self.as_copy(inst).filter(|(local, _)| locals.contains(local) && !self.used.contains(local));
            let (start, first_read) = (self.now, self.reads.len());
            self.note(inst);
            inst.regions.iter().for_each(|region| self.region(&region.insts));
            if inst.is_loop() {
                // A read in a loop may follow any write in it.
                for local in &self.reads[first_read..] {
                    if let Some(copy) = self.copies.get_mut(local).filter(|copy| copy.made_at <= start) {
                        copy.needed_until = self.now;
                    }
                }
            }
            if let Some((local, source)) = copy {
                self.copies.insert(local, Copy { source, made_at: self.now, needed_until: 0, loads: 0 });
            }
        }
    }

    fn note(&mut self, inst: &Inst) {
        let function = self.function;
        self.now += 1;
        self.places.note(function, inst);
        for arg in inst.args.iter().filter(|&&arg| function.ty(arg).as_place().is_some()) {
            self.used.insert(*arg);
            match self.copies.get_mut(arg) {
                Some(copy) if inst.op == Op::Load => {
                    copy.needed_until = self.now;
                    copy.loads += 1;
                    self.reads.push(*arg);
                }
                _ => _ = self.copies.remove(arg),
            }
        }
        let mut written: Vec<_> =
            self.places.written_by(function, inst).map(|root| self.memory(root)).collect();
        written.extend(inst.op.is_call().then_some(Memory::Shared));
        written.extend(matches!(inst.op, Op::Barrier(_)).then_some(Memory::OtherThreads));
        if function.effects(inst).contains(Effects::WRITES_BUFFER) {
            let buffers = inst.args.iter().filter(|&&arg| function.ty(arg).as_buffer().is_some());
            written.extend(buffers.map(|&buffer| self.memory(buffer)));
        }
        written.into_iter().for_each(|memory| self.writes.entry(memory).or_default().push(self.now));
    }

    fn memory(&self, holder: Value) -> Memory {
        let is_own = self.places.is_local(holder)
            || self.places.is_table(holder)
            || self.function.ty(holder).as_buffer().is_some();
        if is_own { Memory::Own(self.places.root(holder)) } else { Memory::Shared }
    }

    /// The place that `inst` fills with the cells of one other array, and where that lies.
    fn as_copy(&self, inst: &Inst) -> Option<(Value, Memory)> {
        let body = inst.regions.first().filter(|_| inst.op == Op::Repeat && inst.results.is_empty())?;
        let ([indexing @ .., load, store], step) = (&body.insts[..], body.params[0]) else { return None };
        let place = self.function.ty(*store.args.first()?).as_place()?;
        let (&cell, array) = load.args.split_last()?;
        // An `Index` of the step cannot fault, and nor can other arithmetic here.
        let is_harmless = |inst: &Inst| match inst.op {
            Op::Index { len } => len == place.len && inst.args[1] == step,
            _ => inst.op.is_arithmetic() && self.function.effects(inst).is_empty(),
        };
        let is_inner =
            |value: &Value| *value == step || indexing.iter().any(|inst| inst.results[0] == *value);
        let is_copy = store.op == Op::Store
            && matches!(load.op, Op::Load | Op::BufferLoad { .. })
            && matches!(place.item, Item::Scalar(_))
            && self.function.integer(inst.args[0]) == Some(place.len.into())
            && store.args[1..] == [step, load.results[0]]
            && array[0] != store.args[0]
            && indexing.len() <= 2
            && indexing.iter().all(is_harmless)
            && is_inner(&cell)
            && !array.iter().any(is_inner);
        is_copy.then(|| (store.args[0], self.memory(array[0])))
    }
}
