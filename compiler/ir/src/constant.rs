//! Values known while compiling.

use crate::{Item, Scalar, Type};
use half::f16;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The bits of a scalar or of each lane, zero-extended; or, with no bits set, the empty object or the empty buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Constant {
    pub item: Item,
    pub bits: u64,
}

impl Constant {
    pub fn zero(item: impl Into<Item>) -> Self {
        Self { item: item.into(), bits: 0 }
    }

    pub fn bool(value: bool) -> Self {
        Self { item: Scalar::Bool.into(), bits: value.into() }
    }

    /// Wraps `value` into the integer type `scalar`.
    pub fn integer(scalar: Scalar, value: i128) -> Self {
        Self { item: scalar.into(), bits: value as u64 & (u64::MAX >> (64 - scalar.bits())) }
    }

    /// Rounds `value` to the float type `scalar`, to nearest and ties to even.
    pub fn float(scalar: Scalar, value: f64) -> Self {
        let bits = match scalar {
            Scalar::F16 => f16::from_f32(round_to_odd(value)).to_bits().into(),
            Scalar::F32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        };
        Self { item: scalar.into(), bits }
    }

    pub fn scalar(self) -> Option<Scalar> {
        Type::Item(self.item).lane()
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.scalar()? == Scalar::Bool).then_some(self.bits != 0)
    }

    pub fn as_integer(self) -> Option<i128> {
        let scalar = self.scalar().filter(|scalar| scalar.is_integer())?;
        let unused = 128 - scalar.bits();
        let bits = i128::from(self.bits);
        Some(if scalar.is_signed_integer() { bits << unused >> unused } else { bits })
    }

    pub fn as_float(self) -> Option<f64> {
        match self.scalar()? {
            Scalar::F16 => Some(f16::from_bits(self.bits as u16).to_f64()),
            Scalar::F32 => Some(f32::from_bits(self.bits as u32).into()),
            Scalar::F64 => Some(f64::from_bits(self.bits)),
            _ => None,
        }
    }

    /// Whether it is an integer or float equal to `number`.
    pub fn equals(self, number: i32) -> bool {
        self.as_integer() == Some(number.into()) || self.as_float() == Some(number.into())
    }
}

/// Constant data: one or more scalars of one type. It is cheap to clone, to hash, and to compare with a clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table(Arc<Vec<Constant>>);

impl Table {
    pub fn new(cells: Vec<Constant>) -> Self {
        Self(Arc::new(cells))
    }

    pub fn cells(&self) -> &[Constant] {
        &self.0
    }
}

impl Hash for Table {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.iter().step_by(self.0.len() / 16 + 1).for_each(|cell| cell.hash(state));
    }
}

/// Narrows so that rounding the result again, to fewer bits, equals rounding `value` once.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if !nearest.is_finite() || f64::from(nearest) == value {
        return nearest;
    }
    let overshot = f64::from(nearest).abs() > value.abs();
    f32::from_bits((nearest.to_bits() - u32::from(overshot)) | 1)
}
