//! Takes vectors apart: each becomes an array, and each operation a loop over its lanes.
//!
//! A function then takes a vector as a place, and gives one by filling a place that follows its other parameters.

mod fusion;
mod memory;

pub use memory::{expand_layer, split_accesses};

use dreamc_ir::{
    Binary, Builder, Constant, Function, Inst, Item, LaneOp, Op, Region, Substitution, Value, Vector,
    any_inst, substitute,
};
use fusion::Fusion;
use rustc_hash::{FxHashMap, FxHashSet};

pub fn has_vectors(function: &Function) -> bool {
    let holds = |values: &[Value]| values.iter().any(|&value| function.holds_vectors(value));
    holds(&function.body.params)
        || holds(&function.body.yields)
        || any_inst(&function.body.insts, |inst| holds(&inst.args) || holds(&inst.results))
}

/// A loop over no more than `written_lanes` is written out. `function` must have no `Layer`.
pub fn scalarize(function: &mut Function, written_lanes: u32) {
    if !has_vectors(function) {
        return;
    }
    split_accesses(function);
    let fusion = Fusion::of(function);
    Builder::rewrite(function, |b, insts, yields| {
        let (map, sources, fused, borrowed) = Default::default();
        let mut pass = Scalarize { written_lanes, fusion, map, sources, fused, borrowed };
        for position in 0..b.body.params.len() {
            let param = b.body.params[position];
            b.body.params[position] = pass.retyped(b, param);
            pass.borrowed.insert(b.body.params[position]);
        }
        pass.insts(b, insts);
        let (vectors, mut others): (Vec<_>, Vec<_>) = yields.into_iter().partition(|&it| b.holds_vectors(it));
        for vector in vectors {
            let result = b.param(b.ty(vector).scalarized());
            pass.write(b, result, 0, vector, &[]);
        }
        substitute(&mut others, &pass.map);
        others
    });
    crate::promote(function);
}

/// Gives a shader the parameters that [`scalarize`] would, and leaves the vectors inside it whole.
pub fn scalarize_parameters(function: &mut Function) {
    Builder::rewrite(function, |b, insts, yields| {
        let mut map = Substitution::default();
        for position in 0..b.body.params.len() {
            let param = b.body.params[position];
            let Item::Vector(vector) = b.ty(param).item() else { continue };
            let ty = b.ty(param).scalarized();
            let lanes = b.new_value(ty);
            b.body.params[position] = lanes;
            let rows = b.ty(param).as_place();
            let copy = b.local(vector, rows.map_or(1, |rows| rows.len));
            b.for_each_cell(b.place_type(copy).len, |b, row| {
                let cells = b.slice(lanes, row, vector.len);
                let value = b.load_lanes(cells);
                b.store(copy, row, value);
            });
            map.insert(param, if rows.is_some() { copy } else { b.get(copy) });
        }
        dreamc_ir::rewrite(b, insts, &mut map, &mut |_, _| None);
        yields
    });
}

/// Where the lanes of a vector come from, if not from an array.
#[derive(Clone, Copy)]
enum Source {
    Splat(Value),
    Iota,
}

struct Scalarize {
    written_lanes: u32,
    fusion: Fusion,
    /// What stands for each replaced value: for a vector, its array.
    map: Substitution,
    sources: FxHashMap<Value, Source>,
    /// The arithmetic that waits for each root.
    fused: FxHashMap<Value, Vec<Inst>>,
    /// The arrays that belong to someone else.
    borrowed: FxHashSet<Value>,
}

impl Scalarize {
    /// A new value of the scalarized type, if `value` holds vectors.
    fn retyped(&mut self, b: &mut Builder, value: Value) -> Value {
        if !b.holds_vectors(value) {
            return value;
        }
        let ty = b.ty(value).scalarized();
        let place = b.new_value(ty);
        b.value_name(value).cloned().into_iter().for_each(|name| b.suggest_name(place, name));
        self.map.insert(value, place);
        place
    }

    fn new_array(&mut self, b: &mut Builder, vector: Value) -> Value {
        let array = self.retyped(b, vector);
        b.define(array, Op::Local, &[]);
        array
    }

    fn mapped(&self, value: Value) -> Value {
        self.map.get(&value).copied().unwrap_or(value)
    }

    fn each_lane(&self, b: &mut Builder, len: u32, body: impl Fn(&mut Builder, Value)) {
        if len > self.written_lanes {
            return b.for_each_cell(len, body);
        }
        for lane in 0..len as i32 {
            let lane = b.i32(lane);
            body(b, lane);
        }
    }

    /// One lane of `vector`, after the same of the `fused` arithmetic. Lane -1 may be anything.
    fn lane(&self, b: &mut Builder, vector: Value, lane: Value, fused: &[Inst]) -> Value {
        let (span, mut computed) = (b.span, Substitution::default());
        let read = |b: &mut Builder, computed: &Substitution, vector: Value| {
            let scalar = b.vector_type(vector).scalar;
            match (computed.get(&vector), b.constant(vector), self.sources.get(&vector)) {
                (Some(&value), ..) | (.., Some(&Source::Splat(value))) => value,
                (_, Some(constant), _) => b.intern(Constant { item: scalar.into(), ..constant }),
                (.., Some(Source::Iota)) => lane,
                _ => b.load(self.map[&vector], lane),
            }
        };
        for inst in fused {
            b.span = inst.span;
            let args: Vec<Value> = inst.args.iter().map(|&arg| read(b, &computed, arg)).collect();
            let scalar = b.vector_type(inst.results[0]).scalar;
            computed.insert(inst.results[0], b.value(inst.op.clone(), &args, scalar));
        }
        b.span = span;
        read(b, &computed, vector)
    }

    /// Writes the lanes of `vector` to `array`, from cell `start` on.
    fn write(&self, b: &mut Builder, array: Value, start: u32, vector: Value, fused: &[Inst]) {
        if self.map.get(&vector) == Some(&array) && fused.is_empty() {
            return;
        }
        self.each_lane(b, b.vector_type(vector).len, |b, lane| {
            let (scalar, cell) = (self.lane(b, vector, lane, fused), shifted(b, lane, start));
            b.store(array, cell, scalar);
        });
    }

    fn copy(&self, b: &mut Builder, vector: Value) -> Value {
        let Vector { scalar, len } = b.vector_type(vector);
        let array = b.local(scalar, len);
        self.write(b, array, 0, vector, &[]);
        array
    }

    fn insts(&mut self, b: &mut Builder, insts: Vec<Inst>) {
        let mut insts = insts.into_iter();
        while let Some(inst) = insts.next() {
            b.span = inst.span;
            match self.access_lane(b, &inst, insts.as_slice()) {
                Some(taken) => insts.by_ref().take(taken).for_each(drop),
                None => self.inst(b, inst),
            }
        }
    }

    /// Reads or writes one lane of a vector where it is stored. Gives how many of `next` that takes in.
    fn access_lane(&mut self, b: &mut Builder, load: &Inst, next: &[Inst]) -> Option<usize> {
        let vector =
            *load.results.first().filter(|&&it| load.op == Op::Load && self.fusion.is_used_once(it))?;
        let (len, user) =
            (b.ty(vector).as_vector()?.len, next.first().filter(|it| it.args.first() == Some(&vector))?);
        let stores_back = |store: &&Inst| {
            store.op == Op::Store
                && store.args[..] == [load.args[0], load.args[1], user.results[0]]
                && self.fusion.is_used_once(user.results[0])
        };
        let store = next.get(1).filter(|_| user.op == Op::Lanes(LaneOp::Insert)).filter(stores_back);
        (store.is_some() || user.op == Op::Lanes(LaneOp::Extract)).then_some(())?;
        let [place, row, lane] = [load.args[0], load.args[1], user.args[1]].map(|value| self.mapped(value));
        let cells = b.slice(place, row, len);
        match store {
            Some(_) => b.store(cells, lane, self.mapped(user.args[2])),
            None => _ = self.map.insert(user.results[0], b.load(cells, lane)),
        }
        Some(1 + usize::from(store.is_some()))
    }

    fn inst(&mut self, b: &mut Builder, mut inst: Inst) {
        for arg in inst.args.iter_mut().filter(|arg| b.ty(**arg).as_vector().is_none()) {
            *arg = self.mapped(*arg);
        }
        let result = inst.results.first().copied();
        if let Some(&root) = result.and_then(|result| self.fusion.roots.get(&result)) {
            return self.fused.entry(root).or_default().push(inst);
        }
        let mut fused = result.and_then(|root| self.fused.remove(&root)).unwrap_or_default();
        match inst.op {
            _ if !inst.regions.is_empty() => self.structured(b, inst),
            _ if b.is_lanewise(&inst) => {
                let vector = inst.results[0];
                fused.push(inst);
                let array = self.new_array(b, vector);
                self.write(b, array, 0, vector, &fused);
            }
            Op::Lanes(op) => self.move_lanes(b, op, &inst, &fused),
            Op::Load if let Some(vector) = b.ty(inst.results[0]).as_vector() => {
                let (cells, array) =
                    (b.slice(inst.args[0], inst.args[1], vector.len), self.new_array(b, inst.results[0]));
                self.each_lane(b, vector.len, |b, lane| {
                    let scalar = b.load(cells, lane);
                    b.store(array, lane, scalar);
                });
            }
            Op::Store if let Some(vector) = b.ty(inst.args[2]).as_vector() => {
                let cells = b.slice(inst.args[0], inst.args[1], vector.len);
                self.write(b, cells, 0, inst.args[2], &[]);
            }
            _ => self.pass_as_places(b, inst),
        }
    }

    fn move_lanes(&mut self, b: &mut Builder, op: LaneOp, inst: &Inst, fused: &[Inst]) {
        let (args, result) = (&inst.args, inst.results[0]);
        match op {
            LaneOp::Splat => _ = self.sources.insert(result, Source::Splat(args[0])),
            LaneOp::Iota => _ = self.sources.insert(result, Source::Iota),
            LaneOp::Extract => {
                let mut scalar = self.lane(b, args[0], args[1], fused);
                if !fused.is_empty() || !self.map.contains_key(&args[0]) {
                    let exists = b.compare_with(dreamc_ir::Compare::GreaterEqual, args[1], 0.0);
                    let zero = b.zero(b.ty(scalar).item());
                    scalar = b.select(exists, scalar, zero);
                }
                self.map.insert(result, scalar);
            }
            LaneOp::Insert | LaneOp::InsertSlice { .. } => {
                let old = self.map.get(&args[0]).copied();
                let own =
                    old.filter(|old| self.fusion.in_place.contains(&result) && !self.borrowed.contains(old));
                let array = own.unwrap_or_else(|| self.copy(b, args[0]));
                match op {
                    LaneOp::InsertSlice { start } => self.write(b, array, start, args[1], fused),
                    _ => b.store(array, args[1], args[2]),
                }
                self.map.insert(result, array);
            }
            LaneOp::ExtractSlice { start } => {
                let array = self.new_array(b, result);
                self.each_lane(b, b.vector_type(result).len, |b, lane| {
                    let from = shifted(b, lane, start);
                    let scalar = self.lane(b, args[0], from, fused);
                    b.store(array, lane, scalar);
                });
            }
            LaneOp::Sum => {
                let zero = b.zero(b.ty(result).item());
                let total = b.variable(zero);
                self.each_lane(b, b.vector_type(args[0]).len, |b, lane| {
                    let (known, term) = (b.get(total), self.lane(b, args[0], lane, fused));
                    let sum = b.binary(Binary::Add, known, term);
                    b.set(total, sum);
                });
                self.map.insert(result, b.get(total));
            }
        }
    }

    /// For what makes a place of vectors, and for calls.
    fn pass_as_places(&mut self, b: &mut Builder, mut inst: Inst) {
        for arg in inst.args.iter_mut() {
            if b.ty(*arg).as_vector().is_some() {
                *arg = self.map.get(arg).copied().unwrap_or_else(|| self.copy(b, *arg));
            }
        }
        for result in std::mem::take(&mut inst.results) {
            match b.ty(result).as_vector() {
                Some(_) => inst.args.push(self.new_array(b, result)),
                None => inst.results.push(self.retyped(b, result)),
            }
        }
        b.push(inst);
    }

    fn structured(&mut self, b: &mut Builder, mut inst: Inst) {
        let kept: Vec<bool> = inst.results.iter().map(|&result| !b.holds_vectors(result)).collect();
        let positions: Vec<usize> = (0..kept.len()).filter(|&position| !kept[position]).collect();
        let mut arrays: Vec<Value> = Vec::new();
        let mut declarations = Vec::new();
        for &position in &positions {
            arrays.push(self.new_array(b, inst.results[position]));
            if inst.is_loop() {
                let (initial, param, ..) = inst.carried_at(position);
                self.write(b, arrays[arrays.len() - 1], 0, initial, &[]);
                self.map.insert(param, arrays[arrays.len() - 1]);
            } else {
                declarations.extend(b.insts().pop());
            }
        }
        let is_loop = inst.is_loop();
        let mut yielded: Vec<Vec<Value>> = Vec::new();
        for region in &mut inst.regions {
            b.open();
            self.insts(b, std::mem::take(&mut region.insts));
            let first = region.yields.len() - kept.len();
            yielded.push(positions.iter().map(|position| region.yields[first + position]).collect());
            region.insts = b.close(Vec::new(), Vec::new()).insts;
        }
        // Where both sides of a branch end in one array, having changed it in place, the result is that array.
        for (k, &position) in positions.iter().enumerate().filter(|_| !is_loop) {
            let [yes, no] = [0, 1].map(|side| self.map.get(&yielded[side][k]).copied());
            let is_only_heir = self.fusion.in_place.contains(&inst.results[position]);
            if let Some(array) = yes.filter(|_| yes == no && is_only_heir) {
                arrays[k] = array;
                self.map.insert(inst.results[position], array);
            }
        }
        b.insts().extend(declarations);
        for (region, vectors) in inst.regions.iter_mut().zip(yielded) {
            self.hand_on(b, region, &vectors, &arrays);
        }
        inst.retain_results(&kept);
        inst.regions.iter_mut().for_each(|region| substitute(&mut region.yields, &self.map));
        b.push(inst);
    }

    /// Ends `region` by writing each of `vectors` to the array beside it, as if all at once.
    fn hand_on(&self, b: &mut Builder, region: &mut Region, vectors: &[Value], arrays: &[Value]) {
        b.open();
        let is_overwritten = |&(vector, own): &(&Value, &Value)| {
            self.map.get(vector).is_some_and(|array| array != own && arrays.contains(array))
        };
        let (swapped, plain): (Vec<_>, Vec<_>) = vectors.iter().zip(arrays).partition(is_overwritten);
        let copies: Vec<_> =
            swapped.into_iter().map(|(&vector, &array)| (self.copy(b, vector), array)).collect();
        plain.into_iter().for_each(|(&vector, &array)| self.write(b, array, 0, vector, &[]));
        copies.into_iter().for_each(|(copy, array)| b.copy(array, copy));
        region.insts.extend(b.close(Vec::new(), Vec::new()).insts);
    }
}

fn shifted(b: &mut Builder, lane: Value, start: u32) -> Value {
    match b.integer(lane) {
        Some(lane) => b.i32(lane as i32 + start as i32),
        None if start == 0 => lane,
        None => b.binary_with(Binary::Add, lane, start.into()),
    }
}
