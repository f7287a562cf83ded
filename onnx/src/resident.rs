//! What a model keeps on a device from one run to the next.

use crate::shaders::Kernels;
use crate::tensor::{Op, Tensor};
use crate::value::Value;
use crate::{Element, Model, Result, execute};
use dreamc_runtime::device::{Buffer, Device};
use rustc_hash::FxHashMap;
use std::sync::Arc;

pub struct Resident {
    pub device: Device,
    pub model: Arc<Model>,
    pub kernels: Kernels,
    /// Weights, and what has been folded from them, by [`Tensor::constant_key`].
    pub constants: FxHashMap<u128, Buffer>,
}

impl Resident {
    /// That of a tensor which needs no computing, and is no input.
    pub fn buffer(&mut self, tensor: &Tensor) -> Result<Buffer> {
        let key = tensor.constant_key();
        if let Some(buffer) = tensor.stored().or_else(|| self.constants.get(&key?)) {
            return Ok(buffer.clone());
        }
        let buffer = match tensor.op {
            Op::Weight(position) if tensor.is_packed() => {
                let mut bytes = self.model.weights[position].bytes.to_vec();
                bytes.resize(bytes.len().next_multiple_of(4), 0);
                Value::upload(&self.device, Element::I32, vec![bytes.len() / 4], &bytes)?.buffer
            }
            Op::Weight(position) => {
                let weight = &self.model.weights[position];
                Value::upload(&self.device, weight.element, weight.shape.clone(), &weight.bytes)?.buffer
            }
            _ => {
                let buffer =
                    execute::allocate(&self.device, tensor.element, tensor.count().value() as usize)?;
                buffer.write_raw(0, buffer.len(), &tensor.bytes().expect("the host has any other leaf"))?;
                buffer
            }
        };
        self.constants.extend(key.map(|key| (key, buffer.clone())));
        Ok(buffer)
    }
}
