//! What `GpuTape` calls.

use super::gpu::{buffer, device, native, status, writable};
use super::{Host, Object, Registry, Session, queue};
use crate::device::GpuError;
use crate::tape::Tape;
use dreamc_diagnostics::{Location, Span};
use dreamc_ir::LayerShape;

pub(super) fn register(registry: &mut Registry) {
    // One that could not be started is the error that each use of it gives.
    registry.add("gpu_tape", |_: &Host, handle: Object, memory: i64| {
        match device(&handle).and_then(|device| device.tape(memory.try_into().ok())) {
            Ok(tape) => Object::native(tape, 0),
            Err(error) => Object::native(error, 0),
        }
    });
    registry.add("gpu_tape_watch", |host: &Host, handle: Object, values: Object, gradients: Object| {
        status(host, tape(&handle).and_then(|tape| tape.watch(buffer(&values)?, writable(host, &gradients)?)))
    });
    registry.add(
        "gpu_tape_watch_layer",
        |host: &Host,
         handle: Object,
         layer: Object,
         inputs: i32,
         outputs: i32,
         weights: Object,
         biases: Object| {
            let shape = LayerShape { inputs: inputs as u32, outputs: outputs as u32, packed: true };
            let watch = |tape: &Tape| {
                tape.watch_layer(
                    buffer(&layer)?,
                    shape,
                    [writable(host, &weights)?, writable(host, &biases)?],
                )
            };
            status(host, tape(&handle).and_then(watch))
        },
    );
    registry.add("gpu_tape_detach", |host: &Host, handle: Object, values: Object| {
        status(host, tape(&handle).and_then(|tape| tape.detach(buffer(&values)?)))
    });
    registry.add("gpu_tape_backward", |host: &Host, handle: Object, output: Object| {
        status(host, ending(host, &handle, |tape| tape.backward(buffer(&output)?, None)))
    });
    registry.add("gpu_tape_backward_from", |host: &Host, handle: Object, output: Object, seeds: Object| {
        status(host, ending(host, &handle, |tape| tape.backward(buffer(&output)?, Some(buffer(&seeds)?))))
    });
    registry.add("gpu_tape_check", |host: &Host, handle: Object, output: Object| {
        status(host, ending(host, &handle, |tape| tape.check(buffer(&output)?)))
    });
    registry.add("gpu_tape_peak_bytes", |_: &Host, handle: Object| {
        tape(&handle).map_or(0, |tape| tape.peak_bytes() as i64)
    });
}

fn tape(handle: &Object) -> Result<&Tape, GpuError> {
    native(handle, "tape")
}

fn ending(
    host: &Host,
    handle: &Object,
    end: impl FnOnce(&Tape) -> Result<(), GpuError>,
) -> Result<(), GpuError> {
    let tape = tape(handle)?;
    queue::waiting(host, tape.device(), || end(tape))
}

/// Where the running program last called the library.
pub(crate) fn call_site() -> Option<Span> {
    Session::with_running(Session::users_call).flatten()
}

pub(crate) fn describe_site(span: Span) -> Option<String> {
    Session::with_running(|session| {
        let (sources, Location { line, .. }) = (&session.host.sources, session.host.sources.location(span));
        format!("line {line} of {}", sources.file(span.file).name)
    })
}
