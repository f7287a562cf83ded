//! Works out small tensors on the host, as models compute their shapes with them.

use super::{Combine, Coordinate, Function, Op, Tensor};
use crate::Element;
use crate::element::OnnxElement;
use crate::size::{self, Size, Values};
use half::f16;
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

#[derive(Clone, Copy, Debug)]
pub enum Number {
    /// A `bool` too, and the bits of a `uint64`.
    Int(Size),
    /// With a size that is fixed if the number is, and otherwise stands for where it came from.
    Float(f64, Size),
}

impl From<f64> for Number {
    fn from(value: f64) -> Self {
        Self::Float(value, Size::ONE)
    }
}

impl From<Size> for Number {
    fn from(size: Size) -> Self {
        Self::Int(size)
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Hash for Number {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key().hash(hasher);
    }
}

impl Number {
    /// The most numbers of a tensor that the host keeps. Few floats ever make a shape.
    pub fn most(element: Element) -> i64 {
        if element.is_float() { 16 } else { 64 }
    }

    /// From the little-endian bytes of a file.
    pub fn read(element: Element, cell: &[u8]) -> Self {
        let mut bytes = [0; 8];
        bytes[..cell.len()].copy_from_slice(cell);
        match (element, u64::from_le_bytes(bytes)) {
            (Element::F16, bits) => f16::from_bits(bits as u16).to_f64().into(),
            (Element::F32, bits) => f64::from(f32::from_bits(bits as u32)).into(),
            (Element::F64, bits) => f64::from_bits(bits).into(),
            (_, bits) => Self::Int(Size::of(bits as i64)).cast(element),
        }
    }

    /// The same number, as one that may be another in the next run.
    pub fn varying(self) -> Self {
        match self {
            Self::Int(size) => Self::Int(size.unfixed()),
            Self::Float(value, origin) => Self::Float(value, origin.unfixed()),
        }
    }

    fn key(self) -> (Option<u64>, Size) {
        match self {
            Self::Int(size) => (None, size),
            Self::Float(value, origin) => (Some(value.to_bits()), origin),
        }
    }

    pub fn origin(self) -> Size {
        self.key().1
    }

    pub fn is_fixed(self) -> bool {
        self.origin().is_fixed()
    }

    pub fn float(self) -> f64 {
        match self {
            Self::Int(size) => size.value() as f64,
            Self::Float(value, _) => value,
        }
    }

    /// A float is truncated.
    pub fn size(self) -> Size {
        match self {
            Self::Int(size) => size,
            Self::Float(value, origin) => Size::following(&[origin], value as i64),
        }
    }

    /// Of a number of this type, in a scalar of 64 bits or fewer.
    pub fn bits(self, element: Element) -> u64 {
        match element {
            Element::F16 => f16::from_f64(self.float()).to_bits().into(),
            Element::F32 => (self.float() as f32).to_bits().into(),
            Element::F64 => self.float().to_bits(),
            _ => self.size().value() as u64,
        }
    }

    pub fn cast(self, element: Element) -> Self {
        let float = |value: f64| Self::Float(value, Size::following(&[self.origin()], 1));
        match (element, self) {
            (Element::Bool, Self::Int(size)) => {
                Self::Int(Size::derived([size], |[value]| (value != 0).into()))
            }
            (Element::Bool, Self::Float(value, origin)) => {
                Self::Int(Size::following(&[origin], (value != 0.0).into()))
            }
            (Element::F16, _) => float(f16::from_f64(self.float()).to_f64()),
            (Element::F32 | Element::Bf16, _) => float(f64::from(self.float() as f32)),
            (Element::F64, _) => float(self.float()),
            (Element::I64 | Element::U64, _) => Self::Int(self.size()),
            _ => {
                let ((least, most), size) = (element.range(), self.size());
                let bounded = [size, Size::of(least as i64), Size::of(most as i64)];
                let wrapped = |[value, least, most]: [i64; 3]| {
                    value.wrapping_sub(least).rem_euclid(most - least + 1) + least
                };
                let fits = size::holds(bounded, |[value, least, most]| (least..=most).contains(&value));
                Self::Int(if fits { size } else { Size::derived(bounded, wrapped) })
            }
        }
    }

    /// As it is in one run.
    pub fn in_run(self, values: &Values) -> Self {
        if let Self::Int(size) = self { Self::Int(Size::of(values.of(size))) } else { self }
    }
}

/// As a device holds them.
pub(super) fn encode(element: Element, numbers: impl Iterator<Item = Number>) -> Vec<u8> {
    let size = if element == Element::F16 { 2 } else { element.bytes().max(4) };
    numbers.flat_map(|number| number.bits(element).to_le_bytes().into_iter().take(size)).collect()
}

type Point = SmallVec<[i64; 4]>;

fn point(shape: &[Size], mut cell: i64) -> Point {
    let mut point = Point::from_iter(shape.iter().map(|size| size.value()));
    for size in point.iter_mut().rev() {
        (cell, *size) = (cell / *size, cell % *size);
    }
    point
}

fn at(tensor: &Tensor, point: impl IntoIterator<Item = i64>) -> Option<Number> {
    let cell = tensor.shape.iter().zip(point).try_fold(0, |cell, (size, coordinate)| {
        (0..size.value()).contains(&coordinate).then(|| cell * size.value() + coordinate)
    });
    tensor.known.as_ref()?.get(cell? as usize).copied()
}

pub(super) fn evaluate(
    element: Element,
    shape: &[Size],
    op: &Op,
    operands: &[&Tensor],
) -> Option<Rc<[Number]>> {
    let known = operands.iter().map(|it| it.known.as_deref()).collect::<Option<SmallVec<[_; 3]>>>()?;
    let count = size::count(shape).fixed().filter(|&count| count <= Number::most(element))?;
    if *op == Op::Reshape {
        return operands[0].known.clone();
    }
    let cell = |cell: i64| match op {
        Op::Iota => Some(Number::Int(Size::of(cell))),
        Op::Map(function) => {
            let numbers = SmallVec::<[_; 3]>::from_iter(known.iter().map(|it| it[cell as usize]));
            apply(*function, operands[0].element, element, &numbers)
        }
        Op::Broadcast => {
            let sizes = operands[0].shape.iter();
            at(
                operands[0],
                point(shape, cell).into_iter().zip(sizes).map(|(k, size)| k.min(size.value() - 1)),
            )
        }
        Op::View(coordinates) => look_through(coordinates, operands, &point(shape, cell), cell as usize),
        &(Op::Concat(axis) | Op::Join(axis)) => {
            let mut point = point(shape, cell);
            let part = operands.iter().find(|part| {
                let is_inside = point[axis] < part.shape[axis].value();
                point[axis] -= if is_inside { 0 } else { part.shape[axis].value() };
                is_inside
            });
            at(part?, point)
        }
        Op::Reduce { combine, .. } if operands.len() == 1 => {
            let len = operands[0].shape.last()?.fixed()? as usize;
            let mut terms = known[0].iter().skip(cell as usize * len).take(len).copied();
            let first = terms.next().unwrap_or(combine.identity(element));
            terms.try_fold(first, |all, term| {
                apply(Combine::function(*combine), element, element, &[all, term])
            })
        }
        _ => None,
    };
    (0..count).map(cell).collect()
}

fn look_through(
    coordinates: &[Coordinate],
    operands: &[&Tensor],
    point: &[i64],
    cell: usize,
) -> Option<Number> {
    let own = |operand: &&Tensor| operand.known.as_ref().map(|it| it[cell]);
    let (mut lookups, mut source) = (operands[1..].iter(), Point::new());
    for coordinate in coordinates {
        let looked_up = if coordinate.has_lookup { own(lookups.next()?)?.size() } else { Size::ZERO };
        let steps = coordinate.steps.iter().map(|&(axis, step)| step * point[axis]);
        // Which number is found must not depend on the sizes, since it may be taken for a constant.
        source.push(steps.fold(coordinate.start + looked_up, |sum, step| sum + step).fixed()?);
    }
    at(operands[0], source).or_else(|| own(lookups.next()?))
}

/// `None` for what shapes have no need of, and for what has no defined result.
fn apply(function: Function, from: Element, to: Element, numbers: &[Number]) -> Option<Number> {
    use Function::*;
    let origin = || {
        let operands = [numbers[0].origin(), numbers[numbers.len() - 1].origin(), Size::of(function as i64)];
        Size::derived(operands, |_| 1)
    };
    let result = match (function, numbers) {
        (Select, &[condition, then, otherwise]) => {
            return Some(if condition.float() != 0.0 { then } else { otherwise });
        }
        _ if from == Element::U64 => return None,
        (Cast, &[Number::Float(value, _)])
            if to.is_integer()
                && !(to.range().0..=to.range().1.min(i64::MAX.into())).contains(&(value as i128)) =>
        {
            return None;
        }
        (Cast | Detach, &[number]) => number,
        (_, &[Number::Int(a)]) => Number::Int(match function {
            Negate => -a,
            Abs => Size::derived([a], |[x]| x.wrapping_abs()),
            Not if from == Element::Bool => Size::derived([a], |[x]| 1 - x),
            _ => return None,
        }),
        (_, &[Number::Int(a), Number::Int(b)]) => Number::Int(match function {
            Add => a + b,
            Subtract => a - b,
            Multiply => a * b,
            Divide | Remainder if size::holds([a, b], |[x, y]| x.checked_div(y).is_none()) => return None,
            Divide => a.exact_div(b).unwrap_or_else(|| Size::derived([a, b], |[x, y]| x / y)),
            Remainder => Size::derived([a, b], |[x, y]| x % y),
            Least => a.min(b),
            Greatest => a.max(b),
            And => Size::derived([a, b], |[x, y]| x & y),
            Or => Size::derived([a, b], |[x, y]| x | y),
            Xor => Size::derived([a, b], |[x, y]| x ^ y),
            Equal if a == b => Size::ONE,
            Equal => Size::derived([a, b], |[x, y]| (x == y).into()),
            Less => Size::derived([a, b], |[x, y]| (x < y).into()),
            LessOrEqual => Size::derived([a, b], |[x, y]| (x <= y).into()),
            _ => return None,
        }),
        (_, &[Number::Float(x, _)]) => Number::Float(
            match function {
                Negate => -x,
                Abs => x.abs(),
                Floor => x.floor(),
                Ceil => x.ceil(),
                Round => x.round_ties_even(),
                Sqrt => x.sqrt(),
                _ => return None,
            },
            origin(),
        ),
        (_, &[Number::Float(x, _), Number::Float(y, _)]) if !x.is_nan() && !y.is_nan() => Number::Float(
            match function {
                Add => x + y,
                Subtract => x - y,
                Multiply => x * y,
                Divide => x / y,
                Least => x.min(y),
                Greatest => x.max(y),
                Equal => (x == y).into(),
                Less => (x < y).into(),
                LessOrEqual => (x <= y).into(),
                _ => return None,
            },
            origin(),
        ),
        _ => return None,
    };
    Some(result.cast(to))
}
