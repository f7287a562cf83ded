//! Keeps locals in SSA values where every access names its cell with a constant.

use dreamc_ir::{Constant, Function, Inst, Op, Region, Substitution, Value, substitute, walk};
use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

/// A larger array stays in memory, where it does not lengthen every loop and branch around it.
const MAX_CELLS: u32 = 512;

/// A local and a cell index.
type Cell = (Value, i32);
type Changes = IndexMap<Cell, Value, FxBuildHasher>;

pub fn promote(function: &mut Function) {
    let locals = promotable(function);
    if locals.is_empty() {
        return;
    }
    let mut body = std::mem::take(&mut function.body);
    let (contents, loaded) = Default::default();
    Promote { function, locals, contents, loaded }.region(&mut body);
    function.body = body;
}

fn promotable(function: &Function) -> FxHashSet<Value> {
    let mut locals = FxHashSet::default();
    walk(&function.body.insts, &mut |inst| match inst.op {
        Op::Local => {
            let small =
                |local: &&Value| function.ty(**local).as_place().is_some_and(|place| place.len <= MAX_CELLS);
            locals.extend(inst.results.iter().filter(small));
        }
        Op::Load | Op::Store if function.constant(inst.args[1]).is_some() => {}
        _ => {
            for arg in &inst.args {
                locals.remove(arg);
            }
        }
    });
    locals
}

struct Promote<'a> {
    function: &'a mut Function,
    locals: FxHashSet<Value>,
    contents: FxHashMap<Cell, Value>,
    /// What each removed load gave.
    loaded: Substitution,
}

impl Promote<'_> {
    fn cell(&self, inst: &Inst) -> Option<Cell> {
        let promoted = matches!(inst.op, Op::Load | Op::Store) && self.locals.contains(&inst.args[0]);
        promoted.then(|| (inst.args[0], self.function.integer(inst.args[1]).unwrap_or(-1) as i32))
    }

    fn read(&mut self, cell: Cell) -> Value {
        match self.contents.get(&cell) {
            Some(&value) => value,
            None => self.function.intern(Constant::zero(self.function.ty(cell.0).item())),
        }
    }

    /// Records in `before` what the cell held when the current region began.
    fn write(&mut self, before: &mut Changes, cell: Cell, value: Value) {
        let old = self.read(cell);
        before.entry(cell).or_insert(old);
        self.contents.insert(cell, value);
        if let Some(name) = self.function.value_name(cell.0).cloned() {
            self.function.suggest_name(value, name);
        }
    }

    fn fresh(&mut self, cell: Cell) -> Value {
        self.function.new_value(self.function.ty(cell.0).item())
    }

    /// Gives what the region leaves in the cells of outer locals, and restores their contents.
    fn region(&mut self, region: &mut Region) -> Changes {
        let mut before = Changes::default();
        let mut declared = FxHashSet::default();
        for mut inst in std::mem::take(&mut region.insts) {
            substitute(&mut inst.args, &self.loaded);
            match (&inst.op, self.cell(&inst)) {
                (Op::Local, _) if self.locals.contains(&inst.results[0]) => {
                    declared.insert(inst.results[0]);
                }
                (Op::Load, Some(cell)) => {
                    let value = self.read(cell);
                    self.loaded.insert(inst.results[0], value);
                }
                (_, Some((_, -1))) => {}
                (_, Some(cell)) => self.write(&mut before, cell, inst.args[2]),
                _ => {
                    let changed = if inst.is_loop() { self.carry(&mut inst) } else { self.merge(&mut inst) };
                    for cell in changed {
                        let result = self.fresh(cell);
                        inst.results.push(result);
                        self.write(&mut before, cell, result);
                    }
                    region.insts.push(inst);
                }
            }
        }
        substitute(&mut region.yields, &self.loaded);
        before.retain(|cell, _| !declared.contains(&cell.0));
        for (cell, value) in &mut before {
            *value = self.contents.insert(*cell, *value).unwrap_or(*value);
        }
        before
    }

    fn yield_cells(&mut self, region: &mut Region, cells: &[Cell], after: &Changes) {
        for cell in cells {
            region.yields.push(after.get(cell).copied().unwrap_or_else(|| self.read(*cell)));
        }
    }

    /// Makes each region yield the cells that any of them writes.
    fn merge(&mut self, inst: &mut Inst) -> Vec<Cell> {
        let after: Vec<Changes> = inst.regions.iter_mut().map(|region| self.region(region)).collect();
        let cells: IndexSet<Cell, FxBuildHasher> =
            after.iter().flat_map(|after| after.keys().copied()).collect();
        let cells = Vec::from_iter(cells);
        for (region, after) in inst.regions.iter_mut().zip(&after) {
            self.yield_cells(region, &cells, after);
        }
        cells
    }

    /// Makes a loop carry the cells that it writes.
    fn carry(&mut self, inst: &mut Inst) -> Vec<Cell> {
        let mut inner = FxHashSet::default();
        let mut cells = IndexSet::<Cell, FxBuildHasher>::default();
        inst.walk(&mut |inst| match inst.op {
            Op::Local => inner.extend(inst.results.iter().copied()),
            Op::Store => cells.extend(self.cell(inst).filter(|cell| cell.1 >= 0 && !inner.contains(&cell.0))),
            _ => {}
        });
        let cells = Vec::from_iter(cells);
        let mut initial = Changes::default();
        for &cell in &cells {
            let param = self.fresh(cell);
            inst.regions[0].params.push(param);
            self.write(&mut initial, cell, param);
        }
        let after = self.region(&mut inst.regions[0]);
        self.yield_cells(&mut inst.regions[0], &cells, &after);
        inst.args.extend(initial.values().copied());
        self.contents.extend(initial);
        cells
    }
}
