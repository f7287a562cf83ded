//! Runs IR as one thread of a shader would, but with the heap, and with every float a `double`.

mod races;
mod vectors;
mod workgroup;

pub(crate) use workgroup::Grid;

use crate::memory::{Datum, Table, View};
use dreamc_ir::{
    AtomicOp, Barrier, Binary, Compare, Constant, Function, FunctionId, GlobalId, Inst, Module, Op, Region,
};
use dreamc_ir::{Scalar, Type, Unary, Value};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::rc::Rc;

const MAX_DEPTH: usize = 2000;

/// An error says why the run could not finish, as a clause.
type Outcome<T> = Result<T, String>;

/// What becomes of the values that a run detaches.
pub(crate) enum Detached<'a> {
    Pass,
    Record(&'a mut Vec<f64>),
    /// Each is replaced by the one that was recorded at the same moment.
    Replay(std::slice::Iter<'a, f64>),
}

pub(crate) struct Machine<'a> {
    module: &'a Module,
    /// Each function that may run, with its requests for derivatives turned into calls.
    functions: &'a FxHashMap<FunctionId, Function>,
    tables: RefCell<FxHashMap<dreamc_ir::Table, View>>,
    /// In all runs.
    pub operations: u64,
    /// The most operations in one run. A loop may never end at a point that its author did not intend.
    pub limit: u64,
    /// Each product and quotient is off by up to this fraction, to show what rounding can do.
    pub jitter: f64,
    /// Whether a run has ended at a race.
    pub has_raced: bool,
}

impl<'a> Machine<'a> {
    pub fn new(module: &'a Module, functions: &'a FxHashMap<FunctionId, Function>) -> Self {
        Self {
            module,
            functions,
            tables: RefCell::default(),
            operations: 0,
            limit: u64::MAX,
            jitter: 0.0,
            has_raced: false,
        }
    }

    pub fn function(&self, id: FunctionId) -> &'a Function {
        &self.functions[&id]
    }

    pub fn run(&mut self, function: FunctionId, args: Vec<Datum>, detached: Detached) -> Outcome<Vec<Datum>> {
        let mut run = Run { machine: self, detached, globals: None, operations: 0, stores: 0, depth: 0 };
        let outcome = run.call(function, args);
        self.operations += run.operations;
        outcome
    }
}

struct Run<'a, 'd> {
    machine: &'a Machine<'a>,
    detached: Detached<'d>,
    /// Set up when the first is read.
    globals: Option<FxHashMap<GlobalId, View>>,
    operations: u64,
    stores: u64,
    depth: usize,
}

struct Frame<'a> {
    function: &'a Function,
    values: Vec<Datum>,
}

impl Frame<'_> {
    fn get(&self, value: Value) -> Datum {
        match self.values.get(u32::from(value.into_raw()) as usize) {
            None | Some(Datum::Unset) => self.function.constant(value).map(Datum::of).unwrap_or_default(),
            Some(known) => known.clone(),
        }
    }

    fn all(&self, values: &[Value]) -> Vec<Datum> {
        values.iter().map(|&value| self.get(value)).collect()
    }

    fn set(&mut self, values: &[Value], data: impl IntoIterator<Item = Datum>) {
        for (value, datum) in values.iter().zip(data) {
            let index = u32::from(value.into_raw()) as usize;
            if index >= self.values.len() {
                self.values.resize(index + 1, Datum::Unset);
            }
            self.values[index] = datum;
        }
    }
}

impl Run<'_, '_> {
    fn spend(&mut self, operations: u64) -> Outcome<()> {
        self.operations = self.operations.saturating_add(operations);
        match self.operations > self.machine.limit {
            true => Err(format!("it runs for more than {} operations", self.machine.limit)),
            false => Ok(()),
        }
    }

    fn call(&mut self, id: FunctionId, args: Vec<Datum>) -> Outcome<Vec<Datum>> {
        let function = self.machine.functions.get(&id).ok_or("it calls an empty function value")?;
        if self.depth == MAX_DEPTH {
            return Err(format!("its calls nest more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let results = self.region(&mut Frame { function, values: Vec::new() }, &function.body, args);
        self.depth -= 1;
        results
    }

    fn region(&mut self, frame: &mut Frame, region: &Region, args: Vec<Datum>) -> Outcome<Vec<Datum>> {
        self.spend(1 + region.insts.len() as u64)?;
        frame.set(&region.params, args);
        for inst in &region.insts {
            if inst.regions.is_empty() && !inst.op.is_call() {
                let result = self.on_all_lanes(frame, inst)?;
                frame.set(&inst.results, std::iter::repeat_n(result, inst.results.len()));
            } else {
                let results = self.control(frame, inst)?;
                frame.set(&inst.results, results);
            }
        }
        Ok(frame.all(&region.yields))
    }

    fn control(&mut self, frame: &mut Frame, inst: &Inst) -> Outcome<Vec<Datum>> {
        let mut data = frame.all(&inst.args);
        match inst.op {
            Op::If => self.region(frame, &inst.regions[usize::from(data[0].as_index() == 0)], Vec::new()),
            Op::Loop => loop {
                let (stores, before) = (self.stores, data.clone());
                data = self.region(frame, &inst.regions[0], data)?;
                if data.remove(0).as_index() == 0 {
                    return Ok(data);
                }
                if stores == self.stores && data.iter().zip(&before).all(|(now, then)| now.is_same(then)) {
                    return Err("a loop in it never ends".to_owned());
                }
            },
            Op::Repeat => {
                for step in 0..data.remove(0).as_index() {
                    data.insert(0, Datum::integer(Scalar::I32, step.into()));
                    data = self.region(frame, &inst.regions[0], data)?;
                }
                Ok(data)
            }
            Op::Call(callee) => self.call(callee, data),
            Op::CallIndirect => {
                let address = (data.remove(0).constant().bits as u32).wrapping_sub(1);
                self.call(FunctionId::from_raw(address.into()), data)
            }
            _ => Err("it panics, or calls a part of the library that only a running program has".to_owned()),
        }
    }

    fn detach(&mut self, datum: Datum) -> Datum {
        if let Datum::Vector(lanes) = &datum {
            return Datum::Vector(lanes.iter().map(|lane| self.detach(lane.clone())).collect());
        }
        let Some(value) = datum.constant().as_float() else { return datum };
        match &mut self.detached {
            Detached::Pass => {}
            Detached::Record(values) => values.push(value),
            Detached::Replay(values) => {
                return values.next().map_or(datum, |&recorded| Datum::float(recorded));
            }
        }
        datum
    }

    fn load(&mut self, place: Option<&View>, cell: i64) -> Option<Datum> {
        let datum = place?.load(cell)?;
        Some(if place?.is_detached { self.detach(datum) } else { datum })
    }

    fn store(&mut self, place: Option<&View>, cell: i64, datum: Datum) -> Datum {
        if let Some(place) = place {
            self.stores += 1;
            place.store(cell, if place.is_detached { self.detach(datum) } else { datum });
        }
        Datum::Unset
    }

    fn global(&mut self, id: GlobalId) -> Outcome<Datum> {
        let module = self.machine.module;
        if self.globals.is_none() {
            let globals = module.globals.iter();
            self.globals = Some(
                globals.map(|(id, it)| (id, View::zeros(it.place.item, it.place.len as usize))).collect(),
            );
            if let Some(initializer) = module.initializer {
                self.call(initializer, Vec::new())?;
            }
        }
        Ok(self.globals.as_ref().map_or(Datum::Unset, |globals| Datum::Place(globals[&id].clone())))
    }

    /// An instruction with no regions, whose results are all the same. Arithmetic and accesses of buffers take a vector lane by lane.
    fn on_all_lanes(&mut self, frame: &Frame, inst: &Inst) -> Outcome<Datum> {
        let arg = |k: usize| inst.args.get(k).map_or(Datum::Unset, |&value| frame.get(value));
        let ty =
            inst.results.first().or(inst.args.last()).map_or(Type::BOOL, |&value| frame.function.ty(value));
        let is_access = matches!(inst.op, Op::BufferLoad { .. } | Op::BufferStore { .. } | Op::Atomic { .. });
        let Some(vector) = ty.as_vector().filter(|_| is_access || inst.op.is_arithmetic()) else {
            return self.operation(frame, inst, &arg, ty);
        };
        self.spend(vector.len.into())?;
        let lanes = (0..vector.len).map(|lane| {
            let of_lane = |k: usize| match arg(k) {
                Datum::Vector(lanes) => lanes[lane as usize].clone(),
                row if is_access && k == 2 => Datum::integer(
                    Scalar::I32,
                    (row.as_index() * i64::from(vector.len) + i64::from(lane)).into(),
                ),
                other => other,
            };
            self.operation(frame, inst, &of_lane, vector.scalar.into())
        });
        lanes.collect::<Outcome<_>>().map(Datum::Vector)
    }

    /// `arg` gives each operand, and `result` is the type of the result, if there is one.
    fn operation(
        &mut self,
        frame: &Frame,
        inst: &Inst,
        arg: &dyn Fn(usize) -> Datum,
        result: Type,
    ) -> Outcome<Datum> {
        let all_args = || (0..inst.args.len()).map(arg).collect::<Vec<_>>();
        let zero = || Datum::zero(result.item());
        let module = self.machine.module;
        let out_of_range = || "an index is out of range".to_owned();
        Ok(match (&inst.op, arg(0)) {
            (Op::Unary(Unary::Detach), Datum::Place(mut view)) => {
                view.is_detached = true;
                Datum::Place(view)
            }
            (Op::Unary(Unary::Detach), Datum::Table(table)) => Datum::Table(Rc::new(table.detached())),
            (Op::Unary(Unary::Detach), scalar) => self.detach(scalar),
            (Op::Select, condition) => arg(if condition.as_index() != 0 { 1 } else { 2 }),
            (Op::Debugging | Op::OnHost, _) => Datum::Scalar(Constant::bool(false)),
            // There are no images here, so nothing filters, and no load adds anything.
            (Op::Builtin(_) | Op::Texture(_), _) => zero(),
            (Op::FunctionAddress(id), _) => {
                Datum::integer(Scalar::U64, i128::from(u32::from(id.into_raw())) + 1)
            }
            (Op::Local, _) => {
                let len = result.as_place().map_or(0, |place| place.len);
                self.spend(u64::from(len / 4))?;
                Datum::Place(View::zeros(result.item(), len as usize))
            }
            (Op::Table(table), _) => {
                let mut views = self.machine.tables.borrow_mut();
                let cells = || View::new(table.cells().iter().copied().map(Datum::of).collect());
                Datum::Place(views.entry(table.clone()).or_insert_with(cells).clone())
            }
            (Op::Slice, Datum::Place(view)) => {
                let len = result.as_place().map_or(0, |place| place.len);
                Datum::Place(view.from(arg(1).as_index() * i64::from(len)))
            }
            (Op::Load, Datum::Place(view)) => self.load(Some(&view), arg(1).as_index()).unwrap_or_else(zero),
            (Op::Store, Datum::Place(view)) => self.store(Some(&view), arg(1).as_index(), arg(2)),
            (Op::Global(id), _) => self.global(*id)?,
            (Op::New(layout), length) => {
                let layout = module.heap_layout(*layout);
                let len = u64::try_from(length.as_index()).map_err(|_| out_of_range())?;
                self.spend(len.saturating_mul(layout.stride))?;
                Datum::Table(Rc::new(Table::zeros(
                    layout.fields.iter().map(|field| field.place),
                    len as usize,
                )))
            }
            (Op::Text(text), _) => {
                let units: Vec<_> =
                    text.encode_utf16().map(|unit| Datum::integer(Scalar::U16, unit.into())).collect();
                Datum::Table(Rc::new(Table { len: units.len(), columns: vec![(View::new(units), 1)] }))
            }
            (Op::Length | Op::BufferLength, Datum::Table(table)) => {
                Datum::integer(Scalar::I32, table.len as i128)
            }
            (Op::Field { field, .. } | Op::Element { field, .. }, Datum::Table(table)) => {
                Datum::Place(table.leaf(*field, arg(1).as_index()).ok_or_else(out_of_range)?)
            }
            (Op::BufferLoad { leaf, .. }, Datum::Table(table)) => self
                .load(table.leaf(*leaf, arg(1).as_index()).as_ref(), arg(2).as_index())
                .unwrap_or_else(zero),
            (Op::BufferStore { leaf, .. }, Datum::Table(table)) => {
                self.store(table.leaf(*leaf, arg(1).as_index()).as_ref(), arg(2).as_index(), arg(3))
            }
            (Op::Atomic { op, leaf, .. }, Datum::Table(table)) => {
                let (place, cell) = (table.leaf(*leaf, arg(1).as_index()), arg(2).as_index());
                let previous = self.load(place.as_ref(), cell).unwrap_or_else(zero);
                self.store(place.as_ref(), cell, atomic(*op, &previous, arg(3), arg(4)));
                previous
            }
            (Op::Lanes(op), _) => vectors::move_lanes(*op, &all_args(), result),
            (Op::Layer(op, shape), _) => self.layer(*op, *shape, &all_args())?,
            (Op::Barrier(Barrier::Vote), vote) => Datum::integer(Scalar::I32, vote.as_index().into()),
            (Op::PairBuffers | Op::Barrier(_), _) => Datum::Unset,
            (Op::Compare(op), first @ Datum::Table(_)) => {
                Datum::Scalar(Constant::bool(first.is_same(&arg(1)) == (*op == Compare::Equal)))
            }
            (Op::Binary(op @ (Binary::Multiply | Binary::Divide | Binary::Scale)), x)
                if self.machine.jitter > 0.0 && result.is_float() =>
            {
                let [x, y] = [x, arg(1)].map(|operand| operand.constant().as_float().unwrap_or(f64::NAN));
                let exact = op.of_floats(x, y).unwrap_or(f64::NAN);
                let hash = (exact.to_bits() ^ u64::from(u32::from(inst.results[0].into_raw())))
                    .wrapping_mul(0x9e37_79b9_7f4a_7c15);
                Datum::float(exact * (1.0 + self.machine.jitter * hash as i64 as f64 / i64::MAX as f64))
            }
            (Op::Norm, _) => {
                let components =
                    (0..inst.args.len()).map(|k| arg(k).constant().as_float().unwrap_or(f64::NAN));
                Datum::float(components.fold(0.0, f64::hypot))
            }
            (op @ (Op::Bitcast(_) | Op::PackHalves | Op::Pair(_)), _) => {
                let narrowed = |(position, &value): (usize, &dreamc_ir::Value)| {
                    let (wide, scalar) = (arg(position).constant(), frame.function.ty(value).lane());
                    scalar.zip(wide.as_float()).map_or(wide, |(scalar, it)| Constant::float(scalar, it))
                };
                let operands: Vec<_> = inst.args.iter().enumerate().map(narrowed).collect();
                Datum::of(op.evaluate(&operands).ok_or("it uses cooperative operations")?)
            }
            (op, first) => {
                let operands = [first, arg(1), arg(2)].map(|operand| operand.constant());
                arithmetic(op, &operands[..inst.args.len().min(3)])
                    .ok_or("it uses subgroup or cooperative operations")?
            }
        })
    }
}

/// With the results that shaders give where the host would panic.
fn arithmetic(op: &Op, operands: &[Constant]) -> Option<Datum> {
    let exact = match op {
        Op::Convert(to) if to.is_float() => Op::Convert(Scalar::F64).evaluate(operands),
        _ => op.evaluate(operands),
    };
    Some(Datum::Scalar(match (exact, op) {
        (Some(result), _) => result,
        (None, Op::Index { .. }) => Constant::integer(Scalar::I32, -1),
        (None, Op::Binary(Binary::Divide)) => operands[0],
        (None, Op::Binary(Binary::Remainder)) => Constant::zero(operands[0].item),
        (None, _) => return None,
    }))
}

fn atomic(op: AtomicOp, previous: &Datum, operand: Datum, replacement: Datum) -> Datum {
    let op = match op {
        AtomicOp::Add => Binary::Add,
        AtomicOp::Subtract => Binary::Subtract,
        AtomicOp::Min => Binary::Min,
        AtomicOp::Max => Binary::Max,
        AtomicOp::And => Binary::And,
        AtomicOp::Or => Binary::Or,
        AtomicOp::Xor => Binary::Xor,
        AtomicOp::Exchange => return operand,
        AtomicOp::CompareExchange if previous.constant() == operand.constant() => return replacement,
        AtomicOp::CompareExchange => return previous.clone(),
    };
    arithmetic(&Op::Binary(op), &[previous.constant(), operand.constant()]).unwrap_or_default()
}
