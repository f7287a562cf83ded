//! The tensors that a model takes and gives.

use crate::element::OnnxElement;
use crate::tensor::{MOST_AXES, MOST_CELLS, Number};
use crate::{Element, Error, Result};
use dreamc_ir::Shape;
use dreamc_runtime::device::{Buffer, Device, Work};

/// A dense tensor on a device.
#[derive(Clone)]
pub struct Value {
    /// It holds [`OnnxElement::scalar`]s.
    pub buffer: Buffer,
    pub element: Element,
    pub shape: Vec<usize>,
}

/// The cells of a shape that is within the limits.
fn cells(shape: &[usize]) -> Result<usize> {
    let extent = shape.iter().fold(1, |all: usize, &size| all.saturating_mul(size.max(1)));
    match shape.len() <= MOST_AXES && extent <= MOST_CELLS as usize {
        true => Ok(shape.iter().product()),
        false => {
            Err(Error::Input(format!("the shape {shape:?} is past {MOST_AXES} axes or {MOST_CELLS} numbers")))
        }
    }
}

impl Value {
    /// The type is that of the buffer's elements. For a model's narrower integers, those are `int`s.
    pub fn of_buffer(buffer: Buffer, shape: Vec<usize>) -> Result<Self> {
        let &Shape::Scalar(scalar) = buffer.element() else {
            return Err(Error::Input("a model takes only buffers of plain numbers".into()));
        };
        match cells(&shape)? {
            count if count == buffer.len() => Ok(Self { buffer, element: scalar.into(), shape }),
            count => Err(Error::Input(format!(
                "the shape {shape:?} needs {count} numbers, but the buffer has {}",
                buffer.len()
            ))),
        }
    }

    /// It may hold anything.
    pub fn allocate(device: &Device, element: Element, shape: Vec<usize>) -> Result<Self> {
        Ok(Self { buffer: crate::execute::allocate(device, element, cells(&shape)?)?, element, shape })
    }

    pub fn clear(&self) -> Result<()> {
        let (buffer, count) = (self.buffer.clone(), self.buffer.len() as i64);
        Ok(self.buffer.device().enqueue(&[Work::Clear { buffer, offset: 0, count }])?)
    }

    /// `bytes` are those of a file, or of NumPy.
    pub fn upload(device: &Device, element: Element, shape: Vec<usize>, bytes: &[u8]) -> Result<Self> {
        let Self { buffer, shape, .. } = Self::allocate(device, element, shape)?;
        if element.is_narrow() || element == Element::Bool {
            let words =
                bytes.chunks(element.bytes()).map(|cell| Number::read(element, cell).size().value() as i32);
            buffer.write_raw(0, buffer.len(), bytemuck::cast_slice(&Vec::from_iter(words)))?;
        } else {
            buffer.write_raw(0, buffer.len(), bytes)?;
        }
        Ok(Self { buffer, element, shape })
    }

    /// Its type and its shape.
    pub fn described(&self) -> String {
        format!("{} {:?}", self.element.dtype(), self.shape)
    }

    /// The size of what [`Self::read`] fills.
    pub fn byte_len(&self) -> usize {
        self.buffer.len() * self.element.bytes()
    }

    /// The inverse of [`Self::upload`]. It waits for the device.
    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        let (size, len) = (self.element.bytes(), self.buffer.len());
        if !self.element.is_narrow() && self.element != Element::Bool {
            return Ok(self.buffer.read_raw(0, len, bytes)?);
        }
        let mut words = vec![[0; 4]; len];
        self.buffer.read_raw(0, len, words.as_flattened_mut())?;
        bytes.chunks_mut(size).zip(&words).for_each(|(cell, word)| cell.copy_from_slice(&word[..size]));
        Ok(())
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.byte_len()];
        self.read(&mut bytes).map(|()| bytes)
    }
}
