//! A model's constant tensors.

use super::external::ExternalFiles;
use super::proto::TensorProto;
use crate::Element;
use crate::tensor::{MOST_AXES, MOST_CELLS};
use prost::bytes::Bytes;

pub struct Weight {
    pub name: String,
    pub element: Element,
    pub shape: Vec<usize>,
    /// Little-endian, and as many as the shape needs.
    pub bytes: Bytes,
}

impl Weight {
    pub(super) fn of(element: Element, shape: Vec<usize>, bytes: &[u8]) -> Self {
        Self { name: String::new(), element, shape, bytes: Bytes::copy_from_slice(bytes) }
    }

    pub(super) fn read(
        proto: TensorProto,
        element: Element,
        files: &mut ExternalFiles,
    ) -> Result<Self, String> {
        let TensorProto { dims, name, .. } = &proto;
        let extent =
            dims.iter().try_fold(1, |all: i64, &len| all.checked_mul(len.max(1)).filter(|_| len >= 0));
        if dims.len() > MOST_AXES || extent.is_none_or(|extent| extent > MOST_CELLS) {
            let shape = format!("{:?}", &dims[..dims.len().min(MOST_AXES + 1)]);
            return Err(format!(
                "its shape {shape} is negative, or past {MOST_AXES} axes or {MOST_CELLS} numbers"
            ));
        }
        let shape = Vec::from_iter(dims.iter().map(|&len| len as usize));
        let (count, size) = (shape.iter().product::<usize>(), element.bytes());
        let bytes = match element {
            _ if proto.data_location == 1 => files.bytes(&proto.external_data, count * size)?,
            _ if !proto.raw_data.is_empty() => proto.raw_data.clone(),
            Element::F32 => Bytes::copy_from_slice(bytemuck::cast_slice(&proto.float_data)),
            Element::F64 => Bytes::copy_from_slice(bytemuck::cast_slice(&proto.double_data)),
            Element::I64 => Bytes::copy_from_slice(bytemuck::cast_slice(&proto.int64_data)),
            Element::U32 | Element::U64 => {
                proto.uint64_data.iter().flat_map(|it| it.to_le_bytes().into_iter().take(size)).collect()
            }
            _ => proto.int32_data.iter().flat_map(|it| it.to_le_bytes().into_iter().take(size)).collect(),
        };
        if bytes.len() != count * size {
            return Err(format!(
                "its shape {shape:?} needs {} bytes, but it has {}",
                count * size,
                bytes.len()
            ));
        }
        Ok(Self { name: name.clone(), element, shape, bytes })
    }
}
