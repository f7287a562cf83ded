//! What `system.onnx` calls.

use crate::element::OnnxElement;
use crate::{Error, Model, Session, Value};
use dreamc_formats::{missing, quoted};
use dreamc_ir::{Shape, ShapeId};
use dreamc_runtime::device::GpuError;
use dreamc_runtime::host::{self, Host, Object, Registry, Stop, native, outcome};
use std::cell::RefCell;
use std::path::Path;

/// An input that is wrong is reported by the run that takes it.
type Values = RefCell<Vec<(String, Result<Value, GpuError>)>>;

fn session(handle: &Object) -> Result<&Session, GpuError> {
    native(handle, "model")
}

fn values(handle: &Object) -> &Values {
    handle.as_native().expect("the library passes its values")
}

fn find(handle: &Object, name: &str) -> Result<Value, GpuError> {
    let all = values(handle).borrow();
    let unknown = || missing(&format!("value {}", quoted(name)), all.iter().map(|it| &*it.0));
    all.iter()
        .find(|it| it.0 == name)
        .map_or_else(|| Err(GpuError::InvalidResource(unknown())), |it| it.1.clone())
}

fn typed(host: &Host, name: &str, value: Value, shape: i32) -> Result<Object, GpuError> {
    match *host.module.shape(ShapeId(shape as u32)) == Shape::Scalar(value.element.scalar()) {
        true => Ok(host::buffer_object(value.buffer)),
        false => Err(GpuError::InvalidResource(format!(
            "{} is a buffer of `{}`",
            quoted(name),
            value.element.in_dream()
        ))),
    }
}

fn set(handle: &Object, name: String, value: Result<Value, GpuError>) {
    let mut all = values(handle).borrow_mut();
    all.retain(|known| known.0 != name);
    all.push((name, value));
}

fn shape_array(shape: &[usize]) -> Result<Object, GpuError> {
    host::int_array(&Vec::from_iter(shape.iter().map(|&len| len as i32)))
        .ok_or(GpuError::Stopped(Stop::out_of_memory()))
}

pub fn register(registry: &mut Registry) {
    registry.impure("reads a model's file", |registry| {
        registry.add("onnx_load", |host: &Host, device: Object, path: String| {
            let load = |device: &dreamc_runtime::device::Device| {
                let model = Model::load(Path::new(&path), Some(&device.info().profile))?;
                Ok(Object::native(Session::new(model.into(), device), 0))
            };
            outcome(host, host::device(&device).and_then(load))
        });
    });
    registry.add("onnx_names", |_: &Host, model: Object, kind: i32| {
        let names = session(&model).map_or(Vec::new(), |Session { model, .. }| match kind {
            0 => model.inputs.iter().map(|port| &*port.name).collect(),
            1 => model.outputs.iter().map(|port| &*port.name).collect(),
            _ => model.weights().map(|weight| &*weight.name).collect(),
        });
        host::strings(names.into_iter()).ok_or_else(Stop::out_of_memory)
    });
    registry.add("onnx_weight", |host: &Host, model: Object, name: String, shape: i32| {
        outcome(host, session(&model).and_then(|it| typed(host, &name, it.weight(&name)?, shape)))
    });
    registry.add("onnx_run", |host: &Host, model: Object, inputs: Object| {
        let run = |session: &Session| {
            let named =
                |(name, value): &(String, Result<Value, GpuError>)| Ok((name.clone(), value.clone()?));
            let inputs = values(&inputs).borrow().iter().map(named).collect::<Result<Vec<_>, GpuError>>()?;
            let device = &session.device;
            let outputs = host::waiting(host, device, || {
                let outputs = session.run(&inputs);
                device.wait().and(outputs.map_err(GpuError::from))
            })?;
            let names = session.model.outputs.iter().map(|port| port.name.clone());
            Ok(Object::native(Values::new(names.zip(outputs.into_iter().map(Ok)).collect()), 0))
        };
        outcome(host, session(&model).and_then(run))
    });
    registry.add("onnx_values", |_: &Host| Object::native(Values::default(), 0));
    registry.add("onnx_set", |_: &Host, handle: Object, name: String, buffer: Object, shape: Object| {
        let sizes =
            shape.bytes().as_chunks().0.iter().map(|&bytes| usize::try_from(i32::from_ne_bytes(bytes)));
        let value =
            sizes.collect::<Result<Vec<_>, _>>().map_err(|_| Error::Input("a size is negative".into()));
        let value = value.and_then(|shape| Value::of_buffer(host::buffer(&buffer)?.clone(), shape));
        let value =
            value.map_err(|error| GpuError::InvalidResource(format!("for {}, {error}", quoted(&name))));
        set(&handle, name, value);
    });
    registry.add("onnx_buffer", |host: &Host, handle: Object, name: String, shape: i32| {
        outcome(host, find(&handle, &name).and_then(|value| typed(host, &name, value, shape)))
    });
    registry.add("onnx_shape", |host: &Host, handle: Object, name: String| {
        outcome(host, find(&handle, &name).and_then(|value| shape_array(&value.shape)))
    });
}
