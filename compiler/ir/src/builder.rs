//! Appends instructions to a function.

use crate::{
    Binary, Builtin, Compare, Constant, Function, Inst, Item, Op, Place, Region, Scalar, Substitution,
    TileOp, Type, Unary, Value, Values,
};
use dreamc_diagnostics::{Origin, Span, working_on};
use std::ops::{Deref, DerefMut};

/// Owns a function while its body is written, and dereferences to it.
pub struct Builder {
    function: Function,
    /// The instructions of each open region, innermost last.
    open: Vec<Vec<Inst>>,
    /// Given to each new instruction.
    pub span: Span,
}

impl Deref for Builder {
    type Target = Function;

    fn deref(&self) -> &Function {
        &self.function
    }
}

impl DerefMut for Builder {
    fn deref_mut(&mut self) -> &mut Function {
        &mut self.function
    }
}

/// Regions and raw instructions.
impl Builder {
    /// Continues after the instructions that the function's body has.
    pub fn new(mut function: Function) -> Self {
        if function.origin == Origin::User {
            working_on(function.span);
        }
        let insts = std::mem::take(&mut function.body.insts);
        Self { span: function.span, function, open: vec![insts] }
    }

    /// Rewrites `function` in place. `write` is handed the old instructions and yields, whose values
    /// stay valid, and returns the new yields.
    pub fn rewrite(
        function: &mut Function,
        write: impl FnOnce(&mut Builder, Vec<Inst>, Vec<Value>) -> Vec<Value>,
    ) {
        let mut owned = std::mem::replace(function, function.emptied());
        let insts = std::mem::take(&mut owned.body.insts);
        let yields = std::mem::take(&mut owned.body.yields);
        let mut builder = Builder::new(owned);
        let yields = write(&mut builder, insts, yields);
        *function = builder.finish(yields);
    }

    pub fn finish(mut self, results: Vec<Value>) -> Function {
        self.function.body.insts = self.close_insts();
        self.function.body.yields = results;
        self.function
    }

    /// Adds a parameter to the function.
    pub fn param(&mut self, ty: impl Into<Type>) -> Value {
        let param = self.new_value(ty);
        self.function.body.params.push(param);
        param
    }

    /// Starts a region: instructions go there until the matching [`Self::close`].
    pub fn open(&mut self) {
        self.open.push(Vec::new());
    }

    pub fn close(&mut self, params: Vec<Value>, yields: Vec<Value>) -> Region {
        Region { params, insts: self.close_insts(), yields }
    }

    fn close_insts(&mut self) -> Vec<Inst> {
        self.open.pop().expect("a region is open")
    }

    /// The instructions of the innermost open region.
    pub fn insts(&mut self) -> &mut Vec<Inst> {
        self.open.last_mut().expect("a region is open")
    }

    pub fn push(&mut self, inst: Inst) {
        self.insts().push(inst);
    }

    pub fn emit_with_regions(
        &mut self,
        op: Op,
        args: &[Value],
        results: &[Type],
        regions: Vec<Region>,
    ) -> Values {
        let results: Values = results.iter().map(|&ty| self.new_value(ty)).collect();
        self.push(Inst { op, args: args.into(), results: results.clone(), regions, span: self.span });
        results
    }

    pub fn emit(&mut self, op: Op, args: &[Value], results: &[Type]) -> Values {
        self.emit_with_regions(op, args, results, Vec::new())
    }

    /// An instruction with one result.
    pub fn value(&mut self, op: Op, args: &[Value], result: impl Into<Type>) -> Value {
        self.emit(op, args, &[result.into()])[0]
    }

    /// An instruction whose one result is `result`, which nothing defines yet.
    pub fn define(&mut self, result: Value, op: Op, args: &[Value]) {
        let results = Values::from_slice(&[result]);
        self.push(Inst { op, args: args.into(), results, regions: Vec::new(), span: self.span });
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// A new value of the same type as each of `values`.
    pub fn values_like(&mut self, values: &[Value]) -> Vec<Value> {
        self.types(values).into_iter().map(|ty| self.new_value(ty)).collect()
    }
}

/// Constants and arithmetic.
impl Builder {
    pub fn zero(&mut self, item: impl Into<Item>) -> Value {
        self.intern(Constant::zero(item))
    }

    pub fn bool(&mut self, value: bool) -> Value {
        self.intern(Constant::bool(value))
    }

    pub fn i32(&mut self, value: i32) -> Value {
        self.intern(Constant::integer(Scalar::I32, value.into()))
    }

    pub fn u32(&mut self, value: u32) -> Value {
        self.intern(Constant::integer(Scalar::U32, value.into()))
    }

    /// The constant `number` in the numeric type of `like`.
    pub fn number_like(&mut self, like: Value, number: f64) -> Value {
        let scalar = self.ty(like).lane().expect("a number");
        let constant = match scalar.is_float() {
            true => Constant::float(scalar, number),
            false => Constant::integer(scalar, number as i128),
        };
        self.constant_like(like, constant)
    }

    /// `constant`, or as many of it as `like` has lanes.
    pub fn constant_like(&mut self, like: Value, constant: Constant) -> Value {
        let item = constant.scalar().map_or(constant.item, |scalar| self.ty(like).with_lane(scalar));
        self.intern(Constant { item, ..constant })
    }

    pub fn unary(&mut self, op: Unary, x: Value) -> Value {
        self.value(Op::Unary(op), &[x], self.ty(x))
    }

    pub fn binary(&mut self, op: Binary, x: Value, y: Value) -> Value {
        self.value(Op::Binary(op), &[x, y], self.ty(x))
    }

    /// The sum of two floats, vectors or tiles.
    pub fn add_floats(&mut self, x: Value, y: Value) -> Value {
        let ty = self.ty(x);
        self.value(
            if ty.as_tile().is_some() { Op::Tile(TileOp::Add) } else { Op::Binary(Binary::Add) },
            &[x, y],
            ty,
        )
    }

    /// `x op number`.
    pub fn binary_with(&mut self, op: Binary, x: Value, number: f64) -> Value {
        let y = self.number_like(x, number);
        self.binary(op, x, y)
    }

    pub fn compare(&mut self, op: Compare, x: Value, y: Value) -> Value {
        self.value(Op::Compare(op), &[x, y], self.ty(x).with_lane(Scalar::Bool))
    }

    /// `x op number`.
    pub fn compare_with(&mut self, op: Compare, x: Value, number: f64) -> Value {
        let y = self.number_like(x, number);
        self.compare(op, x, y)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        let condition = self.splat_like(condition, self.ty(if_true));
        self.value(Op::Select, &[condition, if_true, if_false], self.ty(if_true))
    }

    pub fn convert(&mut self, x: Value, to: Scalar) -> Value {
        if self.ty(x).lane() == Some(to) {
            x
        } else {
            self.value(Op::Convert(to), &[x], self.ty(x).with_lane(to))
        }
    }

    pub fn bitcast(&mut self, x: Value, to: Scalar) -> Value {
        if self.ty(x).lane() == Some(to) {
            x
        } else {
            self.value(Op::Bitcast(to), &[x], self.ty(x).with_lane(to))
        }
    }

    pub fn builtin(&mut self, builtin: Builtin) -> Value {
        self.value(Op::Builtin(builtin), &[], builtin.scalar())
    }
}

/// Places.
impl Builder {
    pub fn place_type(&self, place: Value) -> Place {
        self.ty(place).as_place().expect("a place")
    }

    pub fn local(&mut self, item: impl Into<Item>, len: u32) -> Value {
        self.value(Op::Local, &[], Place { item: item.into(), len })
    }

    /// A local of one cell that starts as `initial`.
    pub fn variable(&mut self, initial: Value) -> Value {
        let variable = self.local(self.ty(initial).item(), 1);
        self.set(variable, initial);
        variable
    }

    pub fn index(&mut self, base: Value, index: Value, len: u32) -> Value {
        self.value(Op::Index { len }, &[base, index], Type::I32)
    }

    pub fn slice(&mut self, place: Value, row: Value, len: u32) -> Value {
        self.value(Op::Slice, &[place, row], Place { item: self.ty(place).item(), len })
    }

    pub fn load(&mut self, place: Value, cell: Value) -> Value {
        self.value(Op::Load, &[place, cell], self.ty(place).item())
    }

    pub fn store(&mut self, place: Value, cell: Value, value: Value) {
        self.emit(Op::Store, &[place, cell, value], &[]);
    }

    /// Loads cell 0.
    pub fn get(&mut self, place: Value) -> Value {
        let first = self.i32(0);
        self.load(place, first)
    }

    /// Stores to cell 0.
    pub fn set(&mut self, place: Value, value: Value) {
        let first = self.i32(0);
        self.store(place, first, value);
    }

    /// Runs `body` with each cell index below `len`.
    pub fn for_each_cell(&mut self, len: u32, body: impl FnOnce(&mut Self, Value)) {
        if len == 1 {
            let first = self.i32(0);
            return body(self, first);
        }
        let count = self.i32(len as i32);
        self.repeat(count, &[], |builder, cell, _| {
            body(builder, cell);
            Vec::new()
        });
    }

    pub fn fill(&mut self, place: Value, value: Value) {
        self.for_each_cell(self.place_type(place).len, |builder, cell| builder.store(place, cell, value));
    }

    pub fn copy(&mut self, destination: Value, source: Value) {
        self.for_each_cell(self.place_type(destination).len, |builder, cell| {
            let value = builder.load(source, cell);
            builder.store(destination, cell, value);
        });
    }
}

/// Control flow. Code that has state of its own to pass down can use `open` and `close` with the
/// `emit_*` forms in place of the closures.
impl Builder {
    pub fn region(&mut self, body: impl FnOnce(&mut Self) -> Vec<Value>) -> Region {
        self.open();
        let yields = body(self);
        self.close(Vec::new(), yields)
    }

    pub fn emit_if(&mut self, condition: Value, if_true: Region, if_false: Region) -> Values {
        let types = self.types(&if_true.yields);
        self.emit_with_regions(Op::If, &[condition], &types, vec![if_true, if_false])
    }

    pub fn emit_loop(&mut self, initial: &[Value], body: Region) -> Values {
        self.emit_with_regions(Op::Loop, initial, &self.types(initial), vec![body])
    }

    pub fn emit_repeat(&mut self, count: Value, initial: &[Value], body: Region) -> Values {
        self.emit_with_regions(Op::Repeat, &[&[count], initial].concat(), &self.types(initial), vec![body])
    }

    /// See [`Op::CHECK_STEPS`].
    pub fn check_steps(&mut self, steps: Value) {
        if self.integer(steps).is_none_or(|steps| steps < 0) {
            let zero = self.i32(0);
            self.value(Op::CHECK_STEPS, &[zero, steps], Type::I32);
        }
    }

    pub fn if_else(
        &mut self,
        condition: Value,
        if_true: impl FnOnce(&mut Self) -> Vec<Value>,
        if_false: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Values {
        let (if_true, if_false) = (self.region(if_true), self.region(if_false));
        self.emit_if(condition, if_true, if_false)
    }

    pub fn when(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        self.open();
        body(self);
        let body = self.close(Vec::new(), Vec::new());
        self.emit_if(condition, body, Region::default());
    }

    /// `body` takes the carried values and returns `(again, carried)`.
    pub fn do_while(
        &mut self,
        initial: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> (Value, Vec<Value>),
    ) -> Values {
        let params = self.values_like(initial);
        self.open();
        let (again, mut yields) = body(self, &params);
        yields.insert(0, again);
        let body = self.close(params, yields);
        self.emit_loop(initial, body)
    }

    /// `body` takes the step and the carried values, and returns the carried values.
    pub fn repeat(
        &mut self,
        count: Value,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Values {
        let mut params = self.values_like(initial);
        params.insert(0, self.new_value(Type::I32));
        self.open();
        let yields = body(self, params[0], &params[1..]);
        let body = self.close(params, yields);
        self.emit_repeat(count, initial, body)
    }
}

/// Copying code. `source` is the function that it comes from, or `None` for this one.
impl Builder {
    /// The copy's counterpart of `value`. Within one function, an unmapped value stands for itself.
    pub fn mapped(&mut self, source: Option<&Function>, map: &Substitution, value: Value) -> Value {
        match (map.get(&value), source) {
            (Some(&mapped), _) => mapped,
            (None, None) => value,
            (None, Some(source)) => self.intern(source.constant(value).expect("defined before its use")),
        }
    }

    /// A new value that takes the place, type and name of `value` in the copy.
    pub fn redefine(&mut self, source: Option<&Function>, map: &mut Substitution, value: Value) -> Value {
        let from = source.unwrap_or(&self.function);
        let (ty, name) = (from.ty(value), from.value_name(value).cloned());
        let copy = self.new_value(ty);
        if let Some(name) = name {
            self.suggest_name(copy, name);
        }
        map.insert(value, copy);
        copy
    }

    /// A copy of `inst` that defines new values. It is not appended.
    pub fn copy_inst(&mut self, source: Option<&Function>, map: &mut Substitution, inst: &Inst) -> Inst {
        let args = inst.args.iter().map(|&arg| self.mapped(source, map, arg)).collect();
        let regions = inst.regions.iter().map(|region| Region {
            params: region.params.iter().map(|&param| self.redefine(source, map, param)).collect(),
            insts: region.insts.iter().map(|inst| self.copy_inst(source, map, inst)).collect(),
            yields: region.yields.iter().map(|&value| self.mapped(source, map, value)).collect(),
        });
        let regions = regions.collect();
        let results = inst.results.iter().map(|&result| self.redefine(source, map, result)).collect();
        Inst { op: inst.op.clone(), args, results, regions, span: inst.span }
    }

    /// Appends a copy of `region` with `args` for its parameters, and returns what it yields.
    pub fn splice(&mut self, source: Option<&Function>, region: &Region, args: &[Value]) -> Vec<Value> {
        let mut map: Substitution = region.params.iter().copied().zip(args.iter().copied()).collect();
        for inst in &region.insts {
            let copy = self.copy_inst(source, &mut map, inst);
            self.push(copy);
        }
        region.yields.iter().map(|&value| self.mapped(source, &map, value)).collect()
    }
}
