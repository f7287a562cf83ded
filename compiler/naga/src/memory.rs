//! Buffers, workgroup arrays, and a thread's own arrays.

use crate::types::{Atomics, Path, Step, Types};
use crate::writer::{Expr, Writer};
use dreamc_ir::{Inst, Op, Scalar, Value, walk};
use dreamc_plan::Feature;
use naga::{AddressSpace, BinaryOperator, Expression, Literal, StorageAccess};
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
                let scalar = self.scalar(inst.results[0]);
                atomic.insert((inst.args[0], scalar.bytes()));
                compared.extend((inst.op.is_atomic_extreme() && scalar.is_float()).then_some(inst.args[0]));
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
                adds_floats: native && space != AddressSpace::WorkGroup,
                compares_floats: compared.contains(&buffer),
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

    pub fn packed(&mut self, value: Value, path: &Path) -> Expr {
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
    pub fn follow(&mut self, inst: &Inst, path: &Path) -> Expr {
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
}
