//! Dream's arrays, as the formats take and give them.

use super::files::{Fault, fitting};
use crate::host::Object;
use dreamc_formats::{Element, Tensor};
use dreamc_ir::{HeapLayout, Item, Place, Scalar};

const _: () = assert!(cfg!(target_endian = "little"), "a tensor's bytes are copied into arrays");

/// The type of the elements of `array`.
pub(super) fn element_of(array: &Object) -> Result<Element, Fault> {
    let scalar = match array.layout().fields[..] {
        [field] if field.place.len == 1 => Some(field.place.item),
        _ => None,
    };
    Ok(match scalar {
        Some(Item::Scalar(Scalar::Bool)) => Element::Bool,
        Some(Item::Scalar(Scalar::I8)) => Element::I8,
        Some(Item::Scalar(Scalar::U8)) => Element::U8,
        Some(Item::Scalar(Scalar::I32)) => Element::I32,
        Some(Item::Scalar(Scalar::U32)) => Element::U32,
        Some(Item::Scalar(Scalar::I64)) => Element::I64,
        Some(Item::Scalar(Scalar::U64)) => Element::U64,
        Some(Item::Scalar(Scalar::F16)) => Element::F16,
        Some(Item::Scalar(Scalar::F32)) => Element::F32,
        Some(Item::Scalar(Scalar::F64)) => Element::F64,
        _ => return Err(Fault::misuse("the type of the values must be a number or `bool`")),
    })
}

/// A copy of `values`, whose type `sample` has too: an array that was never set has none.
pub(super) fn to_tensor(shape: &Object, values: &Object, sample: &Object) -> Result<Tensor, Fault> {
    let shape: &[i32] = bytemuck::cast_slice(shape.bytes());
    let sizes = shape.iter().map(|&size| usize::try_from(size).ok()).collect::<Option<_>>();
    let sizes = sizes.ok_or_else(|| Fault::misuse(format!("the shape {shape:?} has a negative size")))?;
    Tensor::new(element_of(sample)?, sizes, values.bytes().to_vec().into()).map_err(Fault::misuse)
}

/// The values of `tensor`, in an array of the same type as `sample`.
pub(super) fn values_like(sample: &Object, tensor: &Tensor) -> Result<Object, Fault> {
    let (element, mut converted) = (element_of(sample)?, Ok(()));
    let array =
        Object::array(sample.layout(), tensor.count(), |cells| converted = tensor.convert(element, cells));
    converted?;
    fitting(array)
}

pub(super) fn shape_of(tensor: &Tensor) -> Result<Object, Fault> {
    let sizes = Vec::from_iter(tensor.shape().iter().map(|&size| size as i32));
    let layout = HeapLayout::new([Place { item: Scalar::I32.into(), len: 1 }]);
    fitting(Object::array(&layout, sizes.len(), |cells| cells.copy_from_slice(bytemuck::cast_slice(&sizes))))
}

pub(super) fn strings<'a>(texts: impl Iterator<Item = &'a str>) -> Option<Object> {
    texts.map(Object::text).collect::<Option<_>>().and_then(Object::object_array)
}
