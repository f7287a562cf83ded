//! Buffers, workgroup arrays, a thread's own arrays, and atomics.

use crate::types::{Atomics, Path, Step, Types, naga_scalar};
use crate::writer::{Expr, Writer};
use dreamc_ir::{AtomicOp, Inst, Op, Scalar, Value, walk};
use dreamc_plan::Feature;
use naga::{AddressSpace, AtomicFunction, BinaryOperator, Expression, Literal, Statement, StorageAccess};
use rustc_hash::FxHashSet;

pub(crate) struct Buffer {
    pub base: Expr,
    /// Of a workgroup array.
    len: Option<u32>,
    paths: Vec<Path>,
}

#[derive(Clone, Copy)]
pub(crate) enum Place {
    Single(Expr),
    Array(Expr),
    /// A member of the argument block, in vectors of four.
    Argument {
        base: Expr,
        index: u32,
        stored: Scalar,
    },
}

/// An index, if it is known, or else its expression.
#[derive(Clone, Copy)]
enum Position {
    Known(u32),
    Computed(Expr),
}

impl Writer<'_> {
    pub fn declare_buffers(&mut self) {
        let (mut atomic, mut compared, mut arrays) = (FxHashSet::default(), FxHashSet::default(), Vec::new());
        walk(&self.source.body.insts, &mut |inst| match inst.op {
            Op::Atomic { .. } => {
                atomic.insert((inst.args[0], self.scalar(inst.results[0]).bytes()));
                compared.extend(inst.op.is_atomic_extreme().then_some(inst.args[0]));
            }
            Op::WorkgroupArray { len } => arrays.push((inst.results[0], len)),
            _ => {}
        });
        let (pass, source) = (self.pass, self.source);
        let native = self.plan.features.contains(&Feature::FloatAtomics);
        let mut declare = |buffer: Value, name: &str, space, binding, len| {
            let atomics = Atomics {
                words: atomic.contains(&(buffer, 4)),
                double_words: atomic.contains(&(buffer, 8)),
                adds_floats: native && space != AddressSpace::WorkGroup && !compared.contains(&buffer),
            };
            let shape = self.plan.shapes.shape(self.source.ty(buffer).as_buffer().expect("a buffer"));
            let mut types = Types { on_chip: space == AddressSpace::WorkGroup, ..self.types() };
            let element = types.element(shape, atomics);
            let ty = types.array(element.ty, len, shape.packing().stride());
            let base = self.global(name, space, binding, ty);
            self.buffers.insert(buffer, Buffer { base, len, paths: element.paths });
        };
        for (number, binding) in pass.bindings.iter().enumerate() {
            let access = if binding.readonly {
                StorageAccess::LOAD
            } else {
                StorageAccess::LOAD | StorageAccess::STORE
            };
            let buffer = source.body.params[binding.input];
            declare(buffer, &binding.name, AddressSpace::Storage { access }, Some(number), None);
        }
        for (array, len) in arrays {
            let name = source.value_name(array).map_or("workgroup_array", |name| name);
            declare(array, name, AddressSpace::WorkGroup, None, Some(len));
        }
    }

    pub fn declare_local(&mut self, place: Value) {
        let (scalar, len) =
            (self.scalar(place), self.source.ty(place).as_place().map_or(1, |place| place.len));
        let mut ty = self.types().scalar(scalar);
        if len > 1 {
            ty = Types { on_chip: true, ..self.types() }.array(ty, Some(len), scalar.bytes().into());
        }
        let variable = self.variable(self.source.value_name(place).map(|name| &**name), ty, None);
        self.places.insert(place, if len > 1 { Place::Array(variable) } else { Place::Single(variable) });
    }

    /// A constant that is out of range can stand only in code that never runs, but naga would refuse it.
    fn position(&mut self, index: Value, len: Option<u32>) -> Position {
        match self.source.integer(index) {
            Some(known) => Position::Known(
                u32::try_from(known).ok().filter(|&known| len.is_none_or(|len| known < len)).unwrap_or(0),
            ),
            None => Position::Computed(self.value(index)),
        }
    }

    /// `position / by` and `position % by`.
    fn divided(&mut self, position: Position, by: u32) -> [Position; 2] {
        match position {
            Position::Known(known) => [known / by, known % by].map(Position::Known),
            Position::Computed(expr) => {
                let (unsigned, by) = (self.convert(expr, Scalar::U32), self.literal(Literal::U32(by)));
                [BinaryOperator::Divide, BinaryOperator::Modulo]
                    .map(|op| Position::Computed(self.binary(op, unsigned, by)))
            }
        }
    }

    fn access(&mut self, base: Expr, position: Position) -> Expr {
        self.emit(match position {
            Position::Known(index) => Expression::AccessIndex { base, index },
            Position::Computed(index) => Expression::Access { base, index },
        })
    }

    /// The pointer to a cell, and the scalar that it holds.
    fn cell(&mut self, inst: &Inst) -> (Expr, Scalar) {
        let place = inst.args[0];
        let position = self.position(inst.args[1], self.source.ty(place).as_place().map(|place| place.len));
        match self.places[&place] {
            Place::Single(pointer) => (pointer, self.scalar(place)),
            Place::Array(base) => (self.access(base, position), self.scalar(place)),
            Place::Argument { base, index, stored } => {
                let array = self.access(base, Position::Known(index));
                (
                    self.divided(position, 4).into_iter().fold(array, |base, part| self.access(base, part)),
                    stored,
                )
            }
        }
    }

    pub fn load_cell(&mut self, inst: &Inst) -> Expr {
        let (pointer, stored) = self.cell(inst);
        let loaded = self.load(pointer);
        self.unpack(loaded, stored, self.scalar(inst.results[0]))
    }

    pub fn store_cell(&mut self, inst: &Inst) {
        let ((pointer, _), value) = (self.cell(inst), self.value(inst.args[2]));
        self.store(pointer, value);
    }

    /// From the form in memory to the form in arithmetic.
    pub fn unpack(&mut self, expr: Expr, stored: Scalar, scalar: Scalar) -> Expr {
        match scalar {
            _ if stored == scalar => expr,
            Scalar::F32 | Scalar::F64 if stored.is_integer() => self.bitcast(expr, scalar),
            _ => self.convert(expr, scalar),
        }
    }

    fn packed(&mut self, value: Value, path: &Path) -> Expr {
        let expr = self.value(value);
        match path.scalar {
            scalar if scalar == path.stored => expr,
            Scalar::F32 | Scalar::F64 => self.bitcast(expr, path.stored),
            _ => self.convert(expr, path.stored),
        }
    }

    pub fn path(&self, inst: &Inst, leaf: u32) -> Path {
        self.buffers[&inst.args[0]].paths[leaf as usize].clone()
    }

    pub fn element_pointer(&mut self, buffer: Value, element: Value) -> Expr {
        let Buffer { base, len, .. } = self.buffers[&buffer];
        let element = self.position(element, len);
        self.access(base, element)
    }

    /// The pointer to a leaf, or to the vector that holds it.
    fn follow(&mut self, inst: &Inst, path: &Path) -> Expr {
        let lens = path.steps.iter().filter_map(|step| match step {
            Step::Element(len) => Some(*len),
            Step::Member(_) => None,
        });
        let lens: Vec<u32> = lens.collect();
        let mut rest = self.position(inst.args[2], Some(lens.iter().product()));
        let mut indices = Vec::new();
        for &len in lens.iter().skip(1).rev() {
            let [outer, inner] = self.divided(rest, len);
            indices.push(inner);
            rest = outer;
        }
        indices.push(rest);
        let element = self.element_pointer(inst.args[0], inst.args[1]);
        path.steps.iter().fold(element, |base, step| match step {
            Step::Member(member) => self.access(base, Position::Known(*member)),
            Step::Element(_) => self.access(base, indices.pop().expect("each array has an index")),
        })
    }

    pub fn buffer_load(&mut self, inst: &Inst, leaf: u32, first: Value) -> Expr {
        let path = self.path(inst, leaf);
        let loaded = match path.component {
            None => {
                let pointer = self.follow(inst, &path);
                self.load(pointer)
            }
            Some((component, _)) => {
                if first == inst.results[0] {
                    let pointer = self.follow(inst, &path);
                    let vector = self.load(pointer);
                    self.loaded_vectors.insert(first, vector);
                }
                self.access(self.loaded_vectors[&first], Position::Known(component))
            }
        };
        self.unpack(loaded, path.stored, path.scalar)
    }

    /// `values` are one leaf, or a whole vector.
    pub fn buffer_store(&mut self, inst: &Inst, leaf: u32, values: &[Value]) {
        let path = self.path(inst, leaf);
        let mut pointer = self.follow(inst, &path);
        let components: Vec<Expr> = values.iter().map(|&value| self.packed(value, &path)).collect();
        let mut value = components[0];
        if components.len() > 1 {
            let ty = self.types().vector(path.stored, components.len() as u32);
            value = self.emit(Expression::Compose { ty, components });
        } else if let Some((component, _)) = path.component {
            pointer = self.access(pointer, Position::Known(component));
        }
        self.store(pointer, value);
    }

    pub fn atomic(&mut self, inst: &Inst, op: AtomicOp, leaf: u32) -> Expr {
        let path = self.path(inst, leaf);
        let (pointer, operand) = (self.follow(inst, &path), inst.args[inst.args.len() - 1]);
        let fun = match op {
            AtomicOp::Add if path.stored != path.scalar => {
                let amount = self.value(operand);
                return self.add_by_retrying(pointer, &path, amount);
            }
            AtomicOp::Min | AtomicOp::Max if path.stored != path.scalar => {
                let bits = self.packed(operand, &path);
                return self.pick_by_retrying(pointer, op, bits);
            }
            AtomicOp::CompareExchange => {
                let (value, expected) = (self.value(operand), self.value(inst.args[3]));
                return self.exchange_strongly(pointer, path.stored, expected, value);
            }
            AtomicOp::Add => AtomicFunction::Add,
            AtomicOp::Subtract => AtomicFunction::Subtract,
            AtomicOp::Min => AtomicFunction::Min,
            AtomicOp::Max => AtomicFunction::Max,
            AtomicOp::And => AtomicFunction::And,
            AtomicOp::Or => AtomicFunction::InclusiveOr,
            AtomicOp::Xor => AtomicFunction::ExclusiveOr,
            AtomicOp::Exchange => AtomicFunction::Exchange { compare: None },
        };
        let (ty, value) = (self.types().scalar(path.stored), self.packed(operand, &path));
        let result = self.append(Expression::AtomicResult { ty, comparison: false });
        self.push(Statement::Atomic { pointer, fun, value, result: Some(result) });
        self.unpack(result, path.stored, path.scalar)
    }

    /// Tries to exchange until `stop`, which takes the value found and whether it was replaced. `attempt`
    /// gives what to expect and what to store, from a pointer to the value last found.
    fn retry(
        &mut self,
        (pointer, scalar, first_guess): (Expr, Scalar, Option<Expr>),
        attempt: impl FnOnce(&mut Self, Expr) -> (Expr, Expr),
        stop: impl FnOnce(&mut Self, Expr, Expr) -> Expr,
    ) -> Expr {
        let ty = self.types().scalar(scalar);
        let found = self.variable(Some("found"), ty, None);
        if let Some(guess) = first_guess {
            self.store(found, guess);
        }
        let ty = self.module.generate_predeclared_type(
            naga::PredeclaredType::AtomicCompareExchangeWeakResult(naga_scalar(scalar)),
        );
        let (body, ()) = self.nested(|writer| {
            let (expected, value) = attempt(writer, found);
            let result = writer.append(Expression::AtomicResult { ty, comparison: true });
            let fun = AtomicFunction::Exchange { compare: Some(expected) };
            writer.push(Statement::Atomic { pointer, fun, value, result: Some(result) });
            let [old, exchanged] = [0, 1].map(|member| writer.access(result, Position::Known(member)));
            writer.store(found, old);
            let done = stop(writer, old, exchanged);
            writer.break_if(done);
        });
        self.push_loop(body);
        self.load(found)
    }

    fn add_by_retrying(&mut self, pointer: Expr, path: &Path, amount: Expr) -> Expr {
        let guess = self.load(pointer);
        let attempt = |writer: &mut Self, found| {
            let expected = writer.load(found);
            let old = writer.bitcast(expected, path.scalar);
            let sum = writer.binary(BinaryOperator::Add, old, amount);
            (expected, writer.bitcast(sum, path.stored))
        };
        let previous = self.retry((pointer, path.stored, Some(guess)), attempt, |_, _, exchanged| exchanged);
        self.bitcast(previous, path.scalar)
    }

    /// The minimum or maximum of F32s, on their bits. A thread whose value would change nothing only loads.
    fn pick_by_retrying(&mut self, pointer: Expr, op: AtomicOp, bits: Expr) -> Expr {
        let (guess, ty) = (self.load(pointer), self.types().scalar(Scalar::U32));
        let (previous, rank) = (self.variable(Some("previous"), ty, None), self.rank(op, bits));
        self.store(previous, guess);
        let wins = |writer: &mut Self, old| {
            let rival = writer.rank(op, old);
            writer.binary(BinaryOperator::Greater, rank, rival)
        };
        let (accept, ()) = self.nested(|writer| {
            let found = writer.retry(
                (pointer, Scalar::U32, Some(guess)),
                |writer, found| (writer.load(found), bits),
                |writer, old, exchanged| {
                    let wins = wins(writer, old);
                    let loses = writer.not(wins);
                    writer.binary(BinaryOperator::InclusiveOr, exchanged, loses)
                },
            );
            writer.store(previous, found);
        });
        let condition = wins(self, guess);
        self.push(Statement::If { condition, accept, reject: naga::Block::new() });
        let previous = self.load(previous);
        self.bitcast(previous, Scalar::F32)
    }

    /// A U32 that is the greater, the more `op` prefers the F32 with these bits. It is 0 for a NaN.
    fn rank(&mut self, op: AtomicOp, bits: Expr) -> Expr {
        let mask = if op == AtomicOp::Min { [!0 >> 1, 0] } else { [1 << 31, !0] };
        let [if_positive, if_negative, unsigned, infinity, zero] =
            [mask[0], mask[1], !0 >> 1, f32::INFINITY.to_bits(), 0].map(|it| self.literal(Literal::U32(it)));
        let size = self.binary(BinaryOperator::And, bits, unsigned);
        let is_positive = self.binary(BinaryOperator::Equal, size, bits);
        let flips = self.emit(Expression::Select {
            condition: is_positive,
            accept: if_positive,
            reject: if_negative,
        });
        let rank = self.binary(BinaryOperator::ExclusiveOr, bits, flips);
        let is_nan = self.binary(BinaryOperator::Greater, size, infinity);
        self.emit(Expression::Select { condition: is_nan, accept: zero, reject: rank })
    }

    /// WGSL's exchange may fail for no reason.
    fn exchange_strongly(&mut self, pointer: Expr, scalar: Scalar, expected: Expr, value: Expr) -> Expr {
        self.retry(
            (pointer, scalar, None),
            |_, _| (expected, value),
            |writer, old, exchanged| {
                let differs = writer.binary(BinaryOperator::NotEqual, old, expected);
                writer.binary(BinaryOperator::InclusiveOr, exchanged, differs)
            },
        )
    }
}
