//! Trained networks from ONNX files.

use super::{Buffer, Device, GpuError};
use crate::Element;
use dreamc_ir::Shape;
use dreamc_onnx::{Error, Model, OnnxElement, Session, Value};
use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

fn fault(error: Error) -> GpuError {
    GpuError::new(error.into())
}

/// A model on one device. Clones share its weights and its shaders, and their runs take turns.
#[derive(Clone)]
pub struct OnnxModel(Arc<Session>);

impl OnnxModel {
    /// Reads and checks the file. The error lists all that it uses and dreamc lacks.
    pub fn load(device: &Device, path: impl AsRef<Path>) -> Result<Self, GpuError> {
        let model = Model::load(path.as_ref(), Some(&device.inner.info().profile)).map_err(fault)?;
        Ok(Self(Session::new(model.into(), &device.inner).into()))
    }

    /// In the order of the file.
    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.0.model.inputs.iter().map(|port| &*port.name)
    }

    /// In the order of the file.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.0.model.outputs.iter().map(|port| &*port.name)
    }

    /// In the order of the file.
    pub fn weight_names(&self) -> impl Iterator<Item = &str> {
        self.0.model.weights().map(|weight| &*weight.name)
    }

    /// The buffer from which later runs read that weight. A tape may watch it, and anything may change it.
    pub fn weight(&self, name: &str) -> Result<OnnxValue, GpuError> {
        self.0.weight(name).map(OnnxValue).map_err(fault)
    }

    /// Starts a run, and gives the outputs in new buffers. It waits only if a shape depends on data, or if the model has
    /// indices to check.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, OnnxValue)>,
    ) -> Result<HashMap<String, OnnxValue>, GpuError> {
        let inputs = Vec::from_iter(inputs.into_iter().map(|(name, value)| (name.into(), value.0)));
        let outputs = self.0.run(&inputs).map_err(fault)?.into_iter().map(OnnxValue);
        Ok(self.output_names().map(String::from).zip(outputs).collect())
    }
}

impl fmt::Debug for OnnxModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (inputs, outputs) = (Vec::from_iter(self.input_names()), Vec::from_iter(self.output_names()));
        f.debug_struct("OnnxModel").field("inputs", &inputs).field("outputs", &outputs).finish()
    }
}

/// A buffer with a shape, which a model takes or gives. Integers of 8 and 16 bits are held as `i32`.
#[derive(Clone)]
pub struct OnnxValue(Value);

impl OnnxValue {
    /// It shares the memory of `buffer`. The last index changes fastest.
    pub fn new<T>(buffer: &Buffer<T>, shape: &[usize]) -> Result<Self, GpuError> {
        Value::of_buffer(buffer.inner.clone(), shape.into()).map(Self).map_err(fault)
    }

    /// Its size along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// Its memory, if that holds `T`s.
    pub fn buffer<T: Element>(&self) -> Result<Buffer<T>, GpuError> {
        if T::shape().0 != Shape::Scalar(self.0.element.scalar()) {
            return Err(GpuError::invalid(format!(
                "{} is no buffer of `{}`",
                self.0.described(),
                std::any::type_name::<T>()
            )));
        }
        Buffer::wrap(Ok(self.0.buffer.clone()))
    }
}

impl fmt::Debug for OnnxValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OnnxValue").field(&self.0.described()).finish()
    }
}
