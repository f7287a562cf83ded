//! Finds the memory in which no two threads can meet, so that its gradients need no atomics.
//!
//! An index *determines* a part of a thread's position, or the step of a loop, if equal indices mean equal parts.
//! `y * width + x` determines both `x` and `y` wherever `x` is known to be below `width`.

use super::accesses::{Access, Addresses, Kind, accesses, workgroup_arrays};
use dreamc_ir::{Axis, Binary, Builtin, Compare, Function, Inst, Op, Unary, Value, walk};
use dreamc_passes::{Range, Ranges};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many operations of one index or condition are looked through.
const MOST_DEPTH: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Group(Axis),
    Local(Axis),
    /// Of the `Repeat` with this step.
    Step(Value),
}

/// One kind of access, wherever it stands.
#[derive(Clone)]
struct Sites {
    access: Access,
    /// If all of them have the same.
    element: Option<Value>,
    determined: Vec<Part>,
    is_per_thread: bool,
}

#[derive(Clone)]
pub(super) struct Owners(Vec<Sites>);

impl Owners {
    /// `axes` are those along which the grid has more than one thread.
    pub fn of(function: &Function, workgroup_size: [u32; 3], axes: [bool; 3]) -> Self {
        let mut ranges = Ranges::of_shader(function, workgroup_size);
        // An id wraps only in a grid that is larger than any buffer.
        walk(&function.body.insts, &mut |inst| {
            if matches!(inst.op, Op::Builtin(Builtin::GlobalId(_))) {
                ranges.set(function, inst.results[0], Range::below(1 << 31));
            }
        });
        let mut search = Search {
            function,
            addresses: Addresses::of(function),
            ranges,
            definitions: FxHashMap::default(),
            invariant: function.body.params.iter().copied().collect(),
            steps: FxHashSet::default(),
            below: Vec::new(),
            found: Vec::new(),
        };
        search.insts(&function.body.insts);
        let arrays = workgroup_arrays(function);
        for sites in &mut search.found {
            let is_on_chip = arrays.iter().any(|&(array, _)| array == sites.access.buffer);
            sites.is_per_thread = Axis::ALL.into_iter().all(|axis| {
                let has = |part| sites.determined.contains(&part);
                (workgroup_size[axis as usize] == 1 || has(Part::Local(axis)))
                    && (is_on_chip || !axes[axis as usize] || has(Part::Group(axis)))
            });
        }
        Self(search.found)
    }

    /// The same, where other parameters reach the memory of `buffers` too.
    pub fn without(&self, buffers: &[Value]) -> Self {
        let mut owners = self.clone();
        owners.0.iter_mut().filter(|it| buffers.contains(&it.access.buffer)).for_each(|it| it.element = None);
        owners
    }

    fn all(&self, access: Access, among: impl Fn(Kind) -> bool, holds: impl Fn(&Sites) -> bool) -> bool {
        let mut all =
            self.0.iter().filter(|it| it.access.overlaps(&access) && among(it.access.kind)).peekable();
        let element = all.peek().and_then(|first| first.element);
        element.is_some() && all.all(|it| it.element == element && holds(it))
    }

    /// Whether each cell that `access` may touch belongs to one thread.
    pub fn is_owned(&self, access: Access) -> bool {
        self.all(access, |_| true, |it| it.is_per_thread)
    }

    /// Whether only one thread stores each such cell.
    pub fn has_one_writer(&self, access: Access) -> bool {
        self.all(access, |kind| kind == Kind::Store, |it| it.is_per_thread)
    }

    /// Whether each such cell belongs to one step of `looping`.
    pub fn is_per_step(&self, access: Access, looping: &Inst) -> bool {
        looping.op == Op::Repeat
            && self.all(
                access,
                |_| true,
                |it| it.determined.contains(&Part::Step(looping.regions[0].params[0])),
            )
    }
}

struct Search<'a> {
    function: &'a Function,
    addresses: Addresses,
    ranges: Ranges,
    definitions: FxHashMap<Value, &'a Inst>,
    /// The same in every thread at every step.
    invariant: FxHashSet<Value>,
    steps: FxHashSet<Value>,
    /// Pairs whose first is less than the second, in the code at hand.
    below: Vec<[Value; 2]>,
    found: Vec<Sites>,
}

impl<'a> Search<'a> {
    fn is_invariant(&self, value: Value) -> bool {
        self.invariant.contains(&value) || self.function.constant(value).is_some()
    }

    fn insts(&mut self, insts: &'a [Inst]) {
        for inst in insts {
            for (side, region) in inst.regions.iter().enumerate() {
                let outer = self.below.len();
                match inst.op {
                    Op::If => self.assume(inst.args[0], side == 0, MOST_DEPTH),
                    Op::Repeat => {
                        self.steps.insert(region.params[0]);
                        self.below.push([region.params[0], inst.args[0]]);
                    }
                    _ => {}
                }
                self.insts(&region.insts);
                self.below.truncate(outer);
            }
            if let [result] = inst.results[..] {
                self.definitions.insert(result, inst);
                let follows = inst.op.is_arithmetic()
                    || matches!(inst.op, Op::BufferLength | Op::Builtin(Builtin::WorkgroupCount(_)));
                if follows && inst.args.iter().all(|&arg| self.is_invariant(arg)) {
                    self.invariant.insert(result);
                }
            }
            accesses(self.function, &self.addresses, inst)
                .into_iter()
                .for_each(|access| self.note(access, inst));
        }
    }

    fn note(&mut self, access: Access, inst: &Inst) {
        let element = access.leaf.map(|_| inst.args[1]);
        let determined = element.map_or(Vec::new(), |element| self.determined(element, MOST_DEPTH));
        match self.found.iter_mut().find(|it| it.access == access) {
            Some(known) => {
                known.element = element.filter(|_| known.element == element);
                known.determined.retain(|part| determined.contains(part));
            }
            None => self.found.push(Sites { access, element, determined, is_per_thread: false }),
        }
    }

    fn assume(&mut self, condition: Value, holds: bool, depth: u32) {
        let Some(&inst) = self.definitions.get(&condition).filter(|_| depth > 0) else { return };
        match (&inst.op, holds) {
            (Op::Unary(Unary::Not), _) => self.assume(inst.args[0], !holds, depth - 1),
            (Op::Binary(Binary::And), true) | (Op::Binary(Binary::Or), false) => {
                inst.args.iter().for_each(|&part| self.assume(part, holds, depth - 1));
            }
            (Op::Compare(Compare::Less), true) | (Op::Compare(Compare::GreaterEqual), false) => {
                self.below.push([inst.args[0], inst.args[1]]);
            }
            (Op::Compare(Compare::Greater), true) | (Op::Compare(Compare::LessEqual), false) => {
                self.below.push([inst.args[1], inst.args[0]]);
            }
            _ => {}
        }
    }

    fn determined(&self, index: Value, depth: u32) -> Vec<Part> {
        if self.steps.contains(&index) {
            return vec![Part::Step(index)];
        }
        let Some(inst) = self.definitions.get(&index).filter(|_| depth > 0) else { return Vec::new() };
        let within = |value| self.determined(value, depth - 1);
        let is_factor = |value| self.function.integer(value).is_some_and(|factor| factor != 0);
        match (&inst.op, &inst.args[..]) {
            (&Op::Builtin(Builtin::GlobalId(axis)), _) => vec![Part::Group(axis), Part::Local(axis)],
            (&Op::Builtin(Builtin::WorkgroupId(axis)), _) => vec![Part::Group(axis)],
            (&Op::Builtin(Builtin::LocalId(axis)), _) => vec![Part::Local(axis)],
            (Op::Builtin(Builtin::LocalIndex), _) => Axis::ALL.map(Part::Local).into(),
            (Op::Binary(Binary::Add | Binary::Subtract), &[x, y]) if self.is_invariant(y) => within(x),
            (Op::Binary(Binary::Add | Binary::Subtract), &[x, y]) if self.is_invariant(x) => within(y),
            (Op::Binary(Binary::Multiply), &[x, y]) if is_factor(y) => within(x),
            (Op::Binary(Binary::Add), &[x, y]) => {
                let digits = [[x, y], [y, x]]
                    .into_iter()
                    .find_map(|[start, low]| Some([self.row_of(start, low)?, low]));
                digits.into_iter().flatten().flat_map(within).collect()
            }
            _ => Vec::new(),
        }
    }

    /// `row`, if `start` is `row * width` and `column` is from 0 up to `width`.
    fn row_of(&self, start: Value, column: Value) -> Option<Value> {
        let product = self.definitions.get(&start).filter(|inst| inst.op == Op::Binary(Binary::Multiply))?;
        let range = self.ranges.get(self.function, column);
        let is_width = |width: Value| {
            let is_wider = self.function.integer(width).is_some_and(|width| i128::from(range.high) < width);
            range.low >= 0 && self.is_invariant(width) && (is_wider || self.below.contains(&[column, width]))
        };
        [0, 1].into_iter().find(|&k| is_width(product.args[k])).map(|k| product.args[1 - k])
    }
}
