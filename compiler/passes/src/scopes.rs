//! Lets a transformation use a value after the branch that defines it, and mends the result.

use dreamc_ir::{Builder, Inst, Op, Region, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

/// Makes every use in `region` visible. A value that is used after its branch goes through a new
/// local, a `Local` moves outward, and any other place is formed again where it is needed. No value
/// may leave a loop this way.
pub fn repair_scopes(builder: &mut Builder, region: Region) -> Region {
    let mut search = Search::default();
    search.region(builder, &region);
    if search.escaping.is_empty() {
        return region;
    }
    let Search { escaping, places, .. } = search;
    let (closed, homes) = Default::default();
    Repair { builder, escaping, places, closed, homes, declarations: Vec::new() }.frame(region)
}

fn definitions(insts: &[Inst]) -> impl Iterator<Item = Value> {
    insts.iter().flat_map(|inst| inst.results.iter().copied())
}

#[derive(Default)]
struct Search {
    closed: FxHashSet<Value>,
    escaping: FxHashSet<Value>,
    places: FxHashMap<Value, Inst>,
}

impl Search {
    fn region(&mut self, builder: &Builder, region: &Region) {
        for inst in &region.insts {
            inst.args.iter().for_each(|&arg| self.used(arg));
            inst.regions.iter().for_each(|region| self.region(builder, region));
            if let [result] = inst.results[..]
                && builder.ty(result).as_place().is_some()
                && inst.op != Op::Local
            {
                self.places.insert(result, inst.clone());
            }
        }
        region.yields.iter().for_each(|&value| self.used(value));
        self.closed.extend(definitions(&region.insts));
    }

    fn used(&mut self, value: Value) {
        if self.closed.contains(&value) {
            self.escaping.insert(value);
            let operands = self.places.get(&value).map(|inst| inst.args.clone());
            operands.into_iter().flatten().for_each(|operand| self.used(operand));
        }
    }
}

struct Repair<'a> {
    builder: &'a mut Builder,
    escaping: FxHashSet<Value>,
    places: FxHashMap<Value, Inst>,
    closed: FxHashSet<Value>,
    homes: FxHashMap<Value, Value>,
    /// The locals that will open the innermost loop body, or the whole region.
    declarations: Vec<Inst>,
}

impl Repair<'_> {
    fn frame(&mut self, region: Region) -> Region {
        let outer = std::mem::take(&mut self.declarations);
        let mut region = self.region(region);
        region.insts.splice(0..0, std::mem::replace(&mut self.declarations, outer));
        region
    }

    fn region(&mut self, region: Region) -> Region {
        self.builder.open();
        for mut inst in region.insts {
            if inst.op == Op::Local && self.escaping.contains(&inst.results[0]) {
                self.declarations.push(inst);
                continue;
            }
            self.builder.span = inst.span;
            inst.args = inst.args.iter().map(|&arg| self.reach(arg)).collect();
            let is_loop = inst.is_loop();
            let regions = std::mem::take(&mut inst.regions).into_iter();
            inst.regions =
                regions.map(|inner| if is_loop { self.frame(inner) } else { self.region(inner) }).collect();
            let results = inst.results.clone();
            self.builder.span = inst.span;
            self.builder.push(inst);
            results.into_iter().for_each(|result| self.keep(result));
        }
        let yields = region.yields.iter().map(|&value| self.reach(value)).collect();
        let region = self.builder.close(region.params, yields);
        self.closed.extend(definitions(&region.insts));
        region
    }

    fn keep(&mut self, value: Value) {
        if self.escaping.contains(&value) && !self.places.contains_key(&value) {
            let home = self.builder.local(self.builder.ty(value).item(), 1);
            self.declarations.extend(self.builder.insts().pop());
            self.builder.set(home, value);
            self.homes.insert(value, home);
        }
    }

    fn reach(&mut self, value: Value) -> Value {
        if !self.closed.contains(&value) {
            return value;
        }
        let Some(inst) = self.places.get(&value).cloned() else {
            return self.builder.get(self.homes[&value]);
        };
        let args: Values = inst.args.iter().map(|&arg| self.reach(arg)).collect();
        self.builder.value(inst.op, &args, self.builder.ty(value))
    }
}
