//! Tensors that only rearrange the cells of others. A shader reads through them, so they cost no memory.

use super::{Op, Tensor};
use crate::Element;
use crate::size::{self, Size};
use smallvec::{SmallVec, smallvec};

/// More would make a shader that chooses among them slow.
const MOST_CHOICES: usize = 4;

/// Where a cell of a view lies along one axis of its source.
#[derive(Clone, Hash, PartialEq)]
pub struct Coordinate {
    pub start: Size,
    /// How far each of these axes of the view moves it.
    pub steps: SmallVec<[(usize, Size); 1]>,
    /// Whether the cell of an `int` operand is added to it.
    pub has_lookup: bool,
    /// Whether it may lie outside the source, where the view has its fill.
    pub is_guarded: bool,
}

impl Coordinate {
    pub fn at(start: Size) -> Self {
        Self { start, steps: SmallVec::new(), has_lookup: false, is_guarded: false }
    }

    pub fn along(axis: usize) -> Self {
        Self { steps: smallvec![(axis, Size::ONE)], ..Self::at(Size::ZERO) }
    }

    pub fn looked_up() -> Self {
        Self { has_lookup: true, ..Self::at(Size::ZERO) }
    }

    pub fn plus(mut self, axis: usize, step: impl Into<Size>) -> Self {
        self.steps.push((axis, step.into()));
        self
    }

    pub fn guarded(self, is_guarded: bool) -> Self {
        Self { is_guarded, ..self }
    }

    /// One for each axis, which leave every cell where it is.
    pub fn identity(rank: usize) -> Vec<Self> {
        (0..rank).map(Self::along).collect()
    }

    pub(super) fn is_fixed(&self) -> bool {
        self.start.is_fixed() && self.steps.iter().all(|step| step.1.is_fixed())
    }
}

impl Tensor {
    /// `others` are the lookups, and then the fill if a coordinate is guarded. They broadcast to `shape`.
    pub fn view(&self, shape: Vec<Size>, mut coordinates: Vec<Coordinate>, others: &[&Tensor]) -> Self {
        coordinates.iter_mut().for_each(|it| it.steps.retain(|step| shape[step.0] != Size::ONE));
        // One that only adds or drops axes of size 1 keeps a fused shader's cells in order.
        let mut long_axes = (0..shape.len()).filter(|&axis| shape[axis] != Size::ONE);
        let is_in_order = coordinates.iter().zip(&self.shape).all(|(coordinate, &size)| match size {
            Size::ONE => *coordinate == Coordinate::at(Size::ZERO),
            _ => long_axes
                .next()
                .is_some_and(|axis| shape[axis] == size && *coordinate == Coordinate::along(axis)),
        });
        if is_in_order && long_axes.next().is_none() {
            return self.reshape(shape);
        }
        let (lookups, has_fill) = (
            coordinates.iter().filter(|it| it.has_lookup).count(),
            coordinates.iter().any(|it| it.is_guarded),
        );
        let others = others[..lookups + usize::from(has_fill)].iter().enumerate();
        let others = others
            .map(|(k, it)| it.cast(if k < lookups { Element::I32 } else { self.element }).broadcast(&shape));
        let others = Vec::from_iter(others);
        Self::new(
            self.element,
            shape,
            Op::View(coordinates),
            &Vec::from_iter([self].into_iter().chain(&others)),
        )
    }

    pub fn reshape(&self, shape: Vec<Size>) -> Self {
        if shape == self.shape {
            return self.clone();
        }
        if !size::have_same_count(&shape, &self.shape) {
            let fault = format!("{} cannot take the shape {}", self.described(), size::shown(&shape));
            return Self::blame(&[self], shape, fault);
        }
        match self.op {
            Op::Reshape if self.stored().is_none() => self.operand(0).reshape(shape),
            _ => Self::new(self.element, shape, Op::Reshape, &[self]),
        }
    }

    /// The same with `sizes` in place of some axes.
    pub fn regroup(&self, axes: std::ops::Range<usize>, sizes: &[Size]) -> Self {
        self.reshape([&self.shape[..axes.start], sizes, &self.shape[axes.end..]].concat())
    }

    pub fn merge(&self, axes: std::ops::Range<usize>) -> Self {
        self.regroup(axes.clone(), &[size::product(&self.shape[axes])])
    }

    pub fn flatten(&self) -> Self {
        self.merge(0..self.rank())
    }

    pub fn unsqueeze(&self, axis: usize) -> Self {
        self.regroup(axis..axis, &[Size::ONE])
    }

    pub fn squeeze(&self, axis: usize) -> Self {
        self.regroup(axis..axis + 1, &[])
    }

    /// All its cells along `axis` of `rank` axes.
    pub fn along(&self, axis: usize, rank: usize) -> Self {
        self.reshape((0..rank).map(|own| if own == axis { self.count() } else { Size::ONE }).collect())
    }

    /// With leading axes of size 1, up to `rank`.
    pub fn with_rank(&self, rank: usize) -> Self {
        self.regroup(0..0, &vec![Size::ONE; rank.saturating_sub(self.rank())])
    }

    pub fn broadcast(&self, shape: &[Size]) -> Self {
        if self.shape == shape {
            return self.clone();
        }
        let source = self.with_rank(shape.len());
        let pairs = || source.shape.iter().copied().zip(shape.iter().copied());
        let fits =
            |(own, size)| own == size || size::holds([own, size], |[own, size]| own == 1 || own == size);
        if source.rank() > shape.len() || !pairs().all(fits) {
            let fault = format!("{} does not broadcast to {}", self.described(), size::shown(shape));
            return Self::blame(&[self], shape.into(), fault);
        }
        if source.shape == shape {
            return source;
        }
        if pairs().all(|(own, size)| own == size || own == Size::ONE) {
            return Self::new(self.element, shape.into(), Op::Broadcast, &[&source]);
        }
        // Another symbol may be 1 in one run and not in the next.
        let coordinate = |(axis, (own, size)): (usize, (Size, Size))| match own {
            Size::ONE => Coordinate::at(Size::ZERO),
            _ if own == size => Coordinate::along(axis),
            _ => Coordinate::at(Size::ZERO).plus(axis, Size::derived([own], |[len]| (len != 1).into())),
        };
        source.view(shape.into(), pairs().enumerate().map(coordinate).collect(), &[])
    }

    /// Axis `k` of the result is axis `order[k]`.
    pub fn permute(&self, order: &[usize]) -> Self {
        let mut coordinates = Coordinate::identity(self.rank());
        order.iter().enumerate().for_each(|(axis, &own)| coordinates[own] = Coordinate::along(axis));
        self.view(order.iter().map(|&axis| self.shape[axis]).collect(), coordinates, &[])
    }

    pub fn move_axis(&self, from: usize, to: usize) -> Self {
        let mut order = Vec::from_iter((0..self.rank()).filter(|&axis| axis != from));
        order.insert(to, from);
        self.permute(&order)
    }

    /// With the last two axes exchanged.
    pub fn transposed(&self) -> Self {
        self.move_axis(self.rank() - 1, self.rank() - 2)
    }

    /// `len` cells along `axis`, which `coordinate` finds.
    pub fn remap(&self, axis: usize, len: Size, coordinate: Coordinate, others: &[&Tensor]) -> Self {
        let (mut shape, mut coordinates) = (self.shape.clone(), Coordinate::identity(self.rank()));
        (shape[axis], coordinates[axis]) = (len, coordinate);
        self.view(shape, coordinates, others)
    }

    pub fn slice(&self, axis: usize, start: impl Into<Size>, len: impl Into<Size>) -> Self {
        let (start, len) = (start.into(), len.into());
        if size::holds([start, len, self.shape[axis]], |[start, len, end]| {
            start < 0 || start.saturating_add(len) > end
        }) {
            let fault = format!("{} is too short along axis {axis}", self.described());
            return Self::blame(&[self], self.shape.clone(), fault);
        }
        self.remap(axis, len, Coordinate::at(start).plus(axis, 1), &[])
    }

    /// One slice, without that axis.
    pub fn pick(&self, axis: usize, position: impl Into<Size>) -> Self {
        self.slice(axis, position, 1).squeeze(axis)
    }

    pub fn flip(&self, axis: usize) -> Self {
        self.remap(axis, self.shape[axis], Coordinate::at(self.shape[axis] - 1).plus(axis, -1), &[])
    }

    /// `len` cells along `axis`, of which the first `before` are the fill, as are those after its own.
    pub fn pad(&self, axis: usize, before: Size, len: Size, fill: &Tensor) -> Self {
        let is_guarded = before != Size::ZERO || len != self.shape[axis];
        self.remap(axis, len, Coordinate::at(-before).plus(axis, 1).guarded(is_guarded), &[fill])
    }

    /// The axes of `indices` take the place of `axis`. They must be in range.
    pub fn take(&self, axis: usize, indices: &Tensor) -> Self {
        let after = &self.shape[axis + 1..];
        let coordinate = |own: usize| match own.cmp(&axis) {
            std::cmp::Ordering::Less => Coordinate::along(own),
            std::cmp::Ordering::Equal => Coordinate::looked_up(),
            std::cmp::Ordering::Greater => Coordinate::along(own + indices.rank() - 1),
        };
        let lookup = indices.regroup(indices.rank()..indices.rank(), &vec![Size::ONE; after.len()]);
        let shape = [&self.shape[..axis], &indices.shape, after].concat();
        self.view(shape, (0..self.rank()).map(coordinate).collect(), &[&lookup])
    }

    /// `indices` has the shape of the result, and gives each cell's coordinate along `axis`.
    pub fn take_along(&self, axis: usize, indices: &Tensor) -> Self {
        let mut coordinates = Coordinate::identity(self.rank());
        coordinates[axis] = Coordinate::looked_up();
        self.view(indices.shape.clone(), coordinates, &[indices])
    }

    pub fn concat(parts: &[Tensor], axis: usize) -> Self {
        let filled = Vec::from_iter(parts.iter().filter(|part| part.shape.get(axis) != Some(&Size::ZERO)));
        let len =
            filled.iter().filter_map(|part| part.shape.get(axis)).fold(Size::ZERO, |sum, &len| sum + len);
        match filled[..] {
            [] => parts[0].clone(),
            [only] => only.clone(),
            _ => Self::joined(
                &filled,
                axis,
                len,
                if filled.len() > MOST_CHOICES { Op::Join(axis) } else { Op::Concat(axis) },
            ),
        }
    }

    /// Along a new first axis, of which `len` is the size. Its shaders do not depend on how many there are.
    pub fn stack(parts: &[Tensor], len: Size) -> Self {
        let parts = Vec::from_iter(parts.iter().map(|part| part.unsqueeze(0)));
        Self::joined(&Vec::from_iter(&parts), 0, len, Op::Join(0))
    }

    fn joined(parts: &[&Tensor], axis: usize, len: Size, op: Op) -> Self {
        let (first, mut shape) = (parts[0], parts[0].shape.clone());
        for part in &parts[1..] {
            let agrees = |own: usize| own == axis || part.shape[own].equals(first.shape[own]);
            if part.element != first.element || part.rank() != first.rank() || !(0..part.rank()).all(agrees) {
                let fault = format!(
                    "{} and {} cannot be joined along axis {axis}",
                    first.described(),
                    part.described()
                );
                return Self::blame(parts, shape, fault);
            }
        }
        shape[axis] = len;
        Self::new(first.element, shape, op, parts)
    }
}
