//! What a model declares of its inputs and outputs.

use super::proto::{DimensionProto, TypeProto, ValueInfoProto};
use crate::element::{OnnxElement, numbered};
use crate::{Element, Error, Result};
use dreamc_formats::quoted;
use std::fmt;

pub struct Port {
    pub name: String,
    pub element: Element,
    /// `None` if any will do.
    pub shape: Option<Vec<Dimension>>,
}

pub enum Dimension {
    Fixed(usize),
    /// The name may be empty.
    Symbol(String),
}

impl Port {
    /// The error names a type that is not supported. An output that declares none counts as `float`.
    pub(super) fn read(proto: &ValueInfoProto) -> Result<Self, String> {
        let tensor = match &proto.r#type {
            Some(TypeProto { sequence_type: Some(_), .. }) => return Err("sequence".into()),
            Some(TypeProto { map_type: Some(_), .. }) => return Err("map".into()),
            Some(TypeProto { optional_type: Some(_), .. }) => return Err("optional".into()),
            Some(TypeProto { sparse_tensor_type: Some(_), .. }) => return Err("sparse tensor".into()),
            other => other.as_ref().and_then(|it| it.tensor_type.as_ref()).filter(|it| it.elem_type != 0),
        };
        // Some exporters write -1 for a size that varies.
        let dimension = |it: &DimensionProto| match it.dim_value.map(usize::try_from) {
            Some(Ok(size)) => Dimension::Fixed(size),
            _ => Dimension::Symbol(it.dim_param.clone()),
        };
        Ok(Self {
            name: proto.name.clone(),
            element: tensor.map_or(Ok(Element::F32), |it| numbered(it.elem_type.into()))?,
            shape: tensor.and_then(|it| it.shape.as_ref()).map(|it| it.dim.iter().map(dimension).collect()),
        })
    }

    pub(crate) fn check_shape(&self, shape: &[usize]) -> Result<()> {
        let fits =
            |(wanted, &size): (&Dimension, &usize)| !matches!(wanted, &Dimension::Fixed(it) if it != size);
        match &self.shape {
            Some(wanted) if wanted.len() != shape.len() || !wanted.iter().zip(shape).all(fits) => Err(
                Error::Input(format!("{} should be {self}, but has the shape {shape:?}", quoted(&self.name))),
            ),
            _ => Ok(()),
        }
    }
}

/// Its type and its shape.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(shape) = &self.shape else { return write!(f, "{} of any shape", self.element.dtype()) };
        let sizes = shape.iter().map(|dimension| match dimension {
            Dimension::Fixed(size) => size.to_string(),
            Dimension::Symbol(name) if name.is_empty() => "?".into(),
            Dimension::Symbol(name) => name.escape_debug().to_string(),
        });
        write!(f, "{} of the shape [{}]", self.element.dtype(), Vec::from_iter(sizes).join(", "))
    }
}
