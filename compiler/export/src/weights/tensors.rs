//! Lays tensors out as a device holds the parameter that they stand for.

use super::joined;
use crate::Archive;
use dreamc_formats::{Element, NamedTensors, Result};
use dreamc_ir::{Constant, LayerShape, Module, Scalar, ShaderParam, ShaderParamKind, Shape, TextureKind};

/// The numbers of `GpuTextureFormat` for `float`s, by the channels of a texel.
const FORMATS: [usize; 4] = [9, 10, 11, 11];

pub(super) struct Stored {
    /// The names of those that it was made from.
    pub tensors: Vec<String>,
    pub bytes: Vec<u8>,
    /// In elements.
    pub len: u32,
}

/// The part of a type that one tensor holds.
struct Field {
    name: String,
    scalar: Scalar,
    offset: u64,
    /// The length of each of the tensor's last axes, and its stride in bytes.
    axes: Vec<(usize, u64)>,
}

pub(super) struct Reader<'a> {
    pub module: &'a Module,
    pub file: &'a Archive,
}

impl Reader<'_> {
    pub fn parameter(&self, param: &ShaderParam, name: &str) -> Result<Stored> {
        match (param.kind, param.layer) {
            (ShaderParamKind::Value(shape), _) => self.elements(self.module.shape(shape), name, false),
            (ShaderParamKind::Buffer { element, .. }, None) => {
                self.elements(self.module.shape(element), name, true)
            }
            (ShaderParamKind::Buffer { element, .. }, Some(layer)) => {
                self.layer(layer, self.module.shape(element).leaves()[0].scalar, name)
            }
        }
    }

    /// Its buffer and its plain data, from rows of texels.
    pub fn texture(&self, kind: TextureKind, param: &ShaderParam, name: &str) -> Result<[Stored; 2]> {
        let texels = self.parameter(param, name)?;
        let shape = self.file.tensor(name)?.shape().to_vec();
        let sizes = match (kind, &shape[..]) {
            (TextureKind::Sampled, &[height @ (1..), width @ (1..)]) => {
                vec![width, height, 1, 1, 1, FORMATS[0]]
            }
            (TextureKind::Sampled, &[height @ (1..), width @ (1..), channels @ 1..=4]) => {
                vec![width, height, 1, 1, channels, FORMATS[channels - 1]]
            }
            (TextureKind::Storage, &[height, width, ..]) if height * width == texels.len as usize => {
                vec![width, height]
            }
            _ => {
                return Err(format!(
                    "`{name}` has the shape {shape:?}, but a texture's is [height, width, channels]"
                ));
            }
        };
        let bytes = sizes.into_iter().flat_map(|size| (size as i32).to_le_bytes()).collect();
        Ok([texels, Stored { tensors: vec![name.into()], bytes, len: 1 }])
    }

    /// Its shape, and its values as `scalar`s. A `Bool` takes one byte.
    fn numbers(&self, name: &str, scalar: Scalar) -> Result<(Vec<usize>, Vec<u8>)> {
        let element = Element::from(scalar);
        let read = self.file.tensor(name).and_then(|tensor| {
            let mut bytes = vec![0; tensor.count() * element.bytes()];
            tensor.convert(element, &mut bytes).map(|()| (tensor.shape().to_vec(), bytes))
        });
        read.map_err(|reason| format!("cannot read `{name}` from the weights: {reason}"))
    }

    fn layer(&self, layer: LayerShape, scalar: Scalar, name: &str) -> Result<Stored> {
        let (size, [inputs, outputs]) =
            (scalar.bytes() as usize, [layer.inputs, layer.outputs].map(|it| it as usize));
        let tensors = vec![joined(name, "weight"), joined(name, "bias")];
        let mut bytes = vec![0; layer.packed_len() as usize * size];
        for (name, (wanted, first_column)) in
            tensors.iter().zip([(vec![outputs, inputs], 0), (vec![outputs], inputs)])
        {
            let (shape, numbers) = self.numbers(name, scalar)?;
            if shape != wanted {
                return Err(format!("`{name}` has the shape {shape:?}, but the layer needs {wanted:?}"));
            }
            let is_nan = |number: &[u8]| {
                let mut bits = [0; 8];
                bits[..size].copy_from_slice(number);
                Constant { item: scalar.into(), bits: u64::from_le_bytes(bits) }
                    .as_float()
                    .is_some_and(f64::is_nan)
            };
            if numbers.chunks(size).any(is_nan) {
                return Err(format!("`{name}` holds a NaN, which the layer would spread to its outputs"));
            }
            let columns = shape.get(1).copied().unwrap_or(1);
            for (k, number) in numbers.chunks(size).enumerate() {
                let index = layer.index((k / columns) as u32, (first_column + k % columns) as u32);
                bytes[index as usize * size..][..size].copy_from_slice(number);
            }
        }
        Ok(Stored { tensors, bytes, len: layer.packed_len() })
    }

    /// One value of `shape`, or a buffer of them, whose tensors may have any further axes in front.
    fn elements(&self, shape: &Shape, name: &str, is_buffer: bool) -> Result<Stored> {
        let (mut fields, stride) = (Vec::new(), shape.packing().stride() as usize);
        collect_fields(
            shape,
            Field { name: name.into(), scalar: Scalar::Bool, offset: 0, axes: Vec::new() },
            &mut fields,
        );
        let mut stored = Stored { tensors: Vec::new(), bytes: Vec::new(), len: 0 };
        for Field { name, scalar, offset, axes } in
            fields.into_iter().filter(|it| it.axes.iter().all(|axis| axis.0 > 0))
        {
            let (found, numbers) = self.numbers(&name, scalar)?;
            let wanted: Vec<usize> = axes.iter().map(|&(len, _)| len).collect();
            // A single number is often saved with an axis of one.
            let outer = found
                .strip_suffix(&wanted[..])
                .filter(|outer| is_buffer || outer.iter().all(|&len| len == 1));
            let Some(len) = outer.map(|outer| outer.iter().product::<usize>()) else {
                let needs = if is_buffer { "it must end in" } else { "the parameter needs" };
                return Err(format!("`{name}` has the shape {found:?}, but {needs} {wanted:?}"));
            };
            match stored.tensors.first() {
                Some(first) if len != stored.len as usize => {
                    return Err(format!("`{name}` has {len} elements, but `{first}` has {}", stored.len));
                }
                Some(_) => {}
                None if len * stride > super::MOST_PACKED_BYTES => {
                    return Err(format!("`{name}` is past the limit of 2 GiB"));
                }
                None => (stored.len, stored.bytes) = (len as u32, vec![0; len * stride]),
            }
            for (k, number) in numbers.chunks(scalar.bytes() as usize).enumerate() {
                let (element, at) =
                    axes.iter().rev().fold((k, offset as usize), |(rest, at), &(len, stride)| {
                        (rest / len, at + rest % len * stride as usize)
                    });
                stored.bytes[element * stride + at..][..number.len()].copy_from_slice(number);
            }
            stored.tensors.push(name);
        }
        Ok(stored)
    }
}

/// A matrix is saved row by row, and each field of a struct is a tensor of its own.
fn collect_fields(shape: &Shape, whole: Field, fields: &mut Vec<Field>) {
    let with = |axes: &[(u32, u64)]| {
        let axes = whole.axes.iter().copied().chain(axes.iter().map(|&(len, stride)| (len as usize, stride)));
        Field { name: whole.name.clone(), axes: axes.collect(), ..whole }
    };
    let size = |scalar| Shape::Scalar(scalar).packing().size;
    match (shape.lanes(), shape.as_matrix()) {
        (_, Some((scalar, rows, columns))) => {
            let column = Shape::Vector(scalar, rows).packing().stride();
            fields.push(Field { scalar, ..with(&[(rows, size(scalar)), (columns, column)]) });
        }
        (&Shape::Scalar(scalar), _) => fields.push(Field { scalar, ..with(&[]) }),
        (&Shape::Vector(scalar, len), _) => fields.push(Field { scalar, ..with(&[(len, size(scalar))]) }),
        (Shape::Array(element, len), _) => {
            collect_fields(element, with(&[(*len, element.packing().stride())]), fields)
        }
        (Shape::Struct { fields: own, .. }, _) => {
            for ((name, field), offset) in own.iter().zip(Shape::pack_fields(own).0) {
                let part =
                    Field { name: joined(&whole.name, name), offset: whole.offset + offset, ..with(&[]) };
                collect_fields(field, part, fields);
            }
        }
    }
}
