//! A thread's cooperative vector, which is one value until a plan, or the host's compiler, takes it apart.
//!
//! Arithmetic takes vectors of one length as it takes scalars, and works on each *lane*. Loads, stores and
//! additions to a buffer move a vector to or from neighbouring cells. A constant has one number in every lane.

use crate::{Builder, Inst, Item, Op, Place, Scalar, Type, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vector {
    pub scalar: Scalar,
    pub len: u32,
}

impl From<Vector> for Item {
    fn from(vector: Vector) -> Self {
        Self::Vector(vector)
    }
}

impl From<Vector> for Type {
    fn from(vector: Vector) -> Self {
        Self::Item(vector.into())
    }
}

/// What moves numbers between lanes. `lane` is a cell index, as for a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaneOp {
    /// `(scalar) -> vector`.
    Splat,
    /// `() -> vector` of I32s: 0, 1, 2 and so on.
    Iota,
    /// `(vector, lane) -> scalar`.
    Extract,
    /// `(vector, lane, scalar) -> vector`.
    Insert,
    /// `(vector) -> part`: the lanes from `start` on.
    ExtractSlice { start: u32 },
    /// `(vector, part) -> vector`.
    InsertSlice { start: u32 },
    /// `(vector) -> scalar`, of floats. The order of the terms is the device's, and the same on every run.
    Sum,
}

impl LaneOp {
    pub(crate) fn fits(self, args: &[Type], results: &[Type]) -> Option<bool> {
        let &[result] = results else { return None };
        let holds = |whole: Type, part: Type, start: u32| {
            let (whole, part) = (whole.as_vector()?, part.as_vector()?);
            Some(whole.scalar == part.scalar && start + part.len <= whole.len)
        };
        Some(match (self, args) {
            (Self::Splat, &[scalar]) => scalar == result.as_vector()?.scalar.into(),
            (Self::Iota, []) => result.as_vector()?.scalar == Scalar::I32,
            (Self::Extract, &[vector, Type::I32]) => result == vector.as_vector()?.scalar.into(),
            (Self::Insert, &[vector, Type::I32, scalar]) => {
                scalar == vector.as_vector()?.scalar.into() && result == vector
            }
            (Self::ExtractSlice { start }, &[vector]) => holds(vector, result, start)?,
            (Self::InsertSlice { start }, &[vector, part]) => holds(vector, part, start)? && result == vector,
            (Self::Sum, &[vector]) => result == vector.as_vector()?.scalar.into() && result.is_float(),
            _ => false,
        })
    }
}

impl Type {
    pub fn as_vector(self) -> Option<Vector> {
        match self {
            Self::Item(Item::Vector(vector)) => Some(vector),
            _ => None,
        }
    }

    /// A scalar's own type, or that of a vector's lanes.
    pub fn lane(self) -> Option<Scalar> {
        self.as_scalar().or(self.as_vector().map(|vector| vector.scalar))
    }

    /// `scalar`, or as many of it as this vector has lanes.
    pub fn with_lane(self, scalar: Scalar) -> Item {
        self.as_vector().map_or(scalar.into(), |vector| Vector { scalar, ..vector }.into())
    }

    /// A vector, or a place of them, as a place of all the lanes. Any other type is itself.
    pub fn scalarized(self) -> Self {
        let Item::Vector(Vector { scalar, len }) = self.item() else { return self };
        Place { item: scalar.into(), len: len.saturating_mul(self.as_place().map_or(1, |place| place.len)) }
            .into()
    }
}

impl Builder {
    pub fn vector_type(&self, vector: Value) -> Vector {
        self.ty(vector).as_vector().expect("a vector")
    }

    /// `value` in each lane of a vector as long as `like`, unless `like` is none or `value` is one.
    pub fn splat_like(&mut self, value: Value, like: Type) -> Value {
        match (self.ty(value).as_scalar(), like.as_vector()) {
            (Some(scalar), Some(_)) => self.value(Op::Lanes(LaneOp::Splat), &[value], like.with_lane(scalar)),
            _ => value,
        }
    }

    pub fn extract(&mut self, vector: Value, lane: Value) -> Value {
        self.value(Op::Lanes(LaneOp::Extract), &[vector, lane], self.vector_type(vector).scalar)
    }

    pub fn insert(&mut self, vector: Value, lane: Value, scalar: Value) -> Value {
        self.value(Op::Lanes(LaneOp::Insert), &[vector, lane, scalar], self.ty(vector))
    }

    pub fn extract_slice(&mut self, vector: Value, start: u32, len: u32) -> Value {
        match self.vector_type(vector) {
            whole if whole.len == len => vector,
            whole => {
                self.value(Op::Lanes(LaneOp::ExtractSlice { start }), &[vector], Vector { len, ..whole })
            }
        }
    }

    pub fn insert_slice(&mut self, vector: Value, start: u32, part: Value) -> Value {
        match self.ty(vector) {
            whole if whole == self.ty(part) => part,
            whole => self.value(Op::Lanes(LaneOp::InsertSlice { start }), &[vector, part], whole),
        }
    }

    pub fn sum_lanes(&mut self, vector: Value) -> Value {
        self.value(Op::Lanes(LaneOp::Sum), &[vector], self.vector_type(vector).scalar)
    }

    /// The vector whose lanes `scalar_at` gives, by a loop.
    pub fn generate(&mut self, ty: Vector, scalar_at: impl FnOnce(&mut Self, Value) -> Value) -> Value {
        let (count, zeros) = (self.i32(ty.len as i32), self.zero(ty));
        self.repeat(count, &[zeros], |b, lane, vector| {
            let scalar = scalar_at(b, lane);
            vec![b.insert(vector[0], lane, scalar)]
        })[0]
    }

    /// The vector of a place's cells.
    pub fn load_lanes(&mut self, place: Value) -> Value {
        let Place { item: Item::Scalar(scalar), len } = self.place_type(place) else {
            unreachable!("a vector is made of scalars")
        };
        self.generate(Vector { scalar, len }, |b, lane| b.load(place, lane))
    }

    /// A new local that holds the lanes of `vector`.
    pub fn store_lanes(&mut self, vector: Value) -> Value {
        let Vector { scalar, len } = self.vector_type(vector);
        let place = self.local(scalar, len);
        self.for_each_cell(len, |b, lane| {
            let scalar = b.extract(vector, lane);
            b.store(place, lane, scalar);
        });
        place
    }
}

impl crate::Function {
    /// Whether `inst` is arithmetic on vectors.
    pub fn is_lanewise(&self, inst: &Inst) -> bool {
        inst.op.is_arithmetic() && self.ty(inst.results[0]).as_vector().is_some()
    }

    /// Whether `value` is a vector, or a place of them.
    pub fn holds_vectors(&self, value: Value) -> bool {
        matches!(self.ty(value).item(), Item::Vector(_))
    }
}
