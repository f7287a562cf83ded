//! Dream's arrays, as the formats take and give them.

use super::files::{Fault, fitting};
use crate::host::{Host, Object};
use dreamc_formats::{Element, Tensor};
use dreamc_ir::{HeapLayout, Scalar, Shape, ShapeId};

const _: () = assert!(cfg!(target_endian = "little"), "a tensor's bytes are copied into arrays");

/// The type of an array's values. Vectors, matrices and fixed arrays are a tensor's last axes.
pub(super) struct ValueType {
    pub element: Element,
    pub axes: Vec<usize>,
    layout: HeapLayout,
    /// The byte at which a value holds each of its numbers, in a tensor's order.
    offsets: Vec<usize>,
}

impl ValueType {
    /// `shape` is the `shape_id` of a type that meets the bound `Shaped`.
    pub fn of(host: &Host, shape: i32) -> Self {
        let shape = host.module.shape(ShapeId(shape as u32));
        let (layout, element) = (shape.heap_layout(), Element::from(shape.leaves()[0].scalar));
        let (axes, cells) = arrange(shape);
        let offset =
            |(leaf, cell): (usize, usize)| layout.fields[leaf].offset as usize + cell * element.bytes();
        Self { element, axes, offsets: cells.into_iter().map(offset).collect(), layout }
    }

    /// A copy of `values`, of which there are `shape`.
    pub fn tensor_of(&self, shape: &Object, values: &Object) -> Result<Tensor, Fault> {
        let shape: &[i32] = bytemuck::cast_slice(shape.bytes());
        let sizes: Option<Vec<_>> = shape.iter().map(|&size| usize::try_from(size).ok()).collect();
        let sizes = sizes.ok_or_else(|| Fault::misuse(format!("the shape {shape:?} has a negative size")))?;
        let (mut bytes, size) = (values.bytes().to_vec(), self.element.bytes());
        self.reorder(&mut bytes, |value, old| {
            for (number, &offset) in value.chunks_exact_mut(size).zip(&self.offsets) {
                number.copy_from_slice(&old[offset..][..size]);
            }
        });
        Tensor::new(self.element, [&sizes[..], &self.axes].concat(), bytes.into()).map_err(Fault::misuse)
    }

    /// The shape and the values of `tensor`, as arrays.
    pub fn arrays_of(&self, tensor: &Tensor) -> Result<(Object, Object), Fault> {
        let Some(shape) = tensor.shape().strip_suffix(&self.axes[..]) else {
            let (found, axes) = (tensor.shape(), &self.axes);
            return Err(format!(
                "its shape {found:?} does not end in {axes:?}, as the type of the values needs"
            )
            .into());
        };
        let (mut converted, size) = (Ok(()), self.element.bytes());
        let values = Object::array(&self.layout, shape.iter().product(), |bytes| {
            converted = tensor.convert(self.element, bytes);
            self.reorder(bytes, |value, old| {
                for (number, &offset) in old.chunks_exact(size).zip(&self.offsets) {
                    value[offset..][..size].copy_from_slice(number);
                }
            });
        });
        converted?;
        let sizes = Vec::from_iter(shape.iter().map(|&size| size as i32));
        Ok((fitting(int_array(&sizes))?, fitting(values)?))
    }

    /// Has `rewrite` fill each value from a copy of itself, unless the two orders are the same.
    fn reorder(&self, bytes: &mut [u8], rewrite: impl Fn(&mut [u8], &[u8])) {
        if self.offsets.is_sorted() {
            return;
        }
        let mut old = vec![0; self.layout.stride as usize];
        for value in bytes.chunks_exact_mut(old.len()) {
            old.copy_from_slice(value);
            rewrite(value, &old);
        }
    }
}

/// The axes of a shape, and the leaf and the cell of each of its numbers.
fn arrange(shape: &Shape) -> (Vec<usize>, Vec<(usize, usize)>) {
    match shape {
        Shape::Scalar(_) => (Vec::new(), vec![(0, 0)]),
        Shape::Vector(_, len) => (vec![*len as usize], (0..*len as usize).map(|leaf| (leaf, 0)).collect()),
        Shape::Array(element, len) => {
            let ((axes, inner), cells) = (arrange(element), element.leaves()[0].cells() as usize);
            let nth = |index| inner.iter().map(move |&(leaf, cell)| (leaf, index * cells + cell));
            ([&[*len as usize], &axes[..]].concat(), (0..*len as usize).flat_map(nth).collect())
        }
        // A cooperative vector.
        Shape::Struct { fields, .. } if fields.len() == 1 => arrange(&fields[0].1),
        // A matrix holds its columns, and a tensor its rows.
        Shape::Struct { fields, .. } => {
            let (rows, columns) = (fields[0].1.leaves().len(), fields.len());
            (
                vec![rows, columns],
                (0..rows * columns).map(|at| (at % columns * rows + at / columns, 0)).collect(),
            )
        }
    }
}

pub fn int_array(values: &[i32]) -> Option<Object> {
    let layout = Shape::Scalar(Scalar::I32).heap_layout();
    Object::array(&layout, values.len(), |cells| cells.copy_from_slice(bytemuck::cast_slice(values)))
}

pub fn strings<'a>(texts: impl Iterator<Item = &'a str>) -> Option<Object> {
    texts.map(Object::text).collect::<Option<_>>().and_then(Object::object_array)
}

/// The elements of a `string[]`.
pub(super) fn texts_of(array: &Object) -> Vec<String> {
    (0..array.length()).map(|index| array.field_object(index, 0).to_text()).collect()
}
