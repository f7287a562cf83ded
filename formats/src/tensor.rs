//! An array of numbers with a shape.

use crate::{Element, Result, zeros};
use std::ops::{Deref, Range};
use std::rc::Rc;

/// What an `int` can count.
pub(crate) const MOST_VALUES: usize = i32::MAX as usize;

/// NumPy's limit.
pub(crate) const MOST_AXES: usize = 64;

/// Bytes that may be part of a whole file's, which are then not copied.
#[derive(Clone)]
pub struct Values {
    owner: Rc<Vec<u8>>,
    range: Range<usize>,
}

impl Values {
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let start = self.range.start;
        Self { owner: self.owner.clone(), range: start + range.start..start + range.end }
    }
}

impl From<Vec<u8>> for Values {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), owner: Rc::new(bytes) }
    }
}

impl Deref for Values {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.owner[self.range.clone()]
    }
}

/// Its values are little-endian, with the last index changing fastest.
#[derive(Clone)]
pub struct Tensor {
    pub(crate) element: Element,
    pub(crate) shape: Vec<usize>,
    pub(crate) values: Values,
}

/// A file of several tensors.
pub trait NamedTensors {
    fn names(&self) -> Vec<&str>;

    fn contains(&self, name: &str) -> bool;

    fn tensor(&self, name: &str) -> Result<Tensor>;

    /// Replaces any tensor of that name.
    fn insert(&mut self, name: String, tensor: Tensor) -> Result<()>;
}

/// The number of values in a shape.
pub(crate) fn count(shape: &[usize]) -> Result<usize> {
    if shape.len() > MOST_AXES {
        return Err(format!("a shape has {} axes, and the limit is {MOST_AXES}", shape.len()));
    }
    // An empty axis does not excuse the others: every size, and every stride, is an `int`.
    let extent = shape.iter().fold(1_usize, |extent, &size| extent.saturating_mul(size.max(1)));
    if extent > MOST_VALUES {
        return Err(format!("the shape {shape:?} is past the limit of {MOST_VALUES} values"));
    }
    Ok(shape.iter().product())
}

impl Tensor {
    pub fn new(element: Element, shape: Vec<usize>, values: Values) -> Result<Self> {
        let (needed, found) = (count(&shape)?, values.len() / element.bytes());
        if needed != found {
            return Err(format!("the shape {shape:?} needs {needed} values, but there are {found}"));
        }
        Ok(Self { element, shape, values })
    }

    pub fn element(&self) -> Element {
        self.element
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn count(&self) -> usize {
        self.values.len() / self.element.bytes()
    }

    /// Fills `cells`, which has room for [`Self::count`] of `element`.
    pub fn convert(&self, element: Element, cells: &mut [u8]) -> Result<()> {
        // A file's `true` may be any byte but zero.
        if element == self.element && element != Element::Bool {
            cells.copy_from_slice(&self.values);
            return Ok(());
        }
        let sources = self.values.chunks_exact(self.element.bytes());
        for (position, (source, cell)) in sources.zip(cells.chunks_exact_mut(element.bytes())).enumerate() {
            let stored = element.store(self.element.load(source), cell);
            stored.map_err(|fault| format!("the value at {:?} {fault}", self.index_of(position)))?;
        }
        Ok(())
    }

    fn index_of(&self, mut position: usize) -> Vec<usize> {
        let mut index = self.shape.clone();
        for size in index.iter_mut().rev() {
            (position, *size) = (position / *size, position % *size);
        }
        index
    }

    /// The same tensor, from values that were stored with the first index changing fastest.
    pub(crate) fn reorder_from_columns(self) -> Result<Self> {
        let (size, mut reordered) = (self.element.bytes(), zeros(self.values.len())?);
        let mut strides = vec![size; self.shape.len()];
        for axis in (1..strides.len()).rev() {
            strides[axis - 1] = strides[axis] * self.shape[axis];
        }
        let (mut index, mut offset) = (vec![0; self.shape.len()], 0);
        for cell in self.values.chunks_exact(size) {
            reordered[offset..][..size].copy_from_slice(cell);
            for axis in 0..index.len() {
                index[axis] += 1;
                offset += strides[axis];
                if index[axis] < self.shape[axis] {
                    break;
                }
                offset -= index[axis] * strides[axis];
                index[axis] = 0;
            }
        }
        Ok(Self { values: reordered.into(), ..self })
    }
}
