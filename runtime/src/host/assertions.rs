//! Stops the program at an assertion that a device has found false. `dreamc_ir::Assertion` describes the report.

use super::{Host, Registry, Session, Stop};
use crate::device::{Buffer, Device, GpuError, Launch, Work};
use dreamc_ir::{Assertion, Scalar, ShaderParamKind, Shape};
use std::cell::RefCell;

/// The report whose message is being made.
#[derive(Default)]
struct Words(RefCell<Vec<i32>>);

pub(super) fn register(registry: &mut Registry) {
    registry.add("reported_word", |host: &Host, position: i32| {
        host.state::<Words>().0.borrow()[position as usize]
    });
}

/// `work` as a launch, if it has assertions and no report yet.
pub(super) fn lacking_report(work: &mut Work) -> Option<&mut Launch> {
    let Work::Launch(launch) = work else { return None };
    let shader = &launch.module.shaders[launch.shader];
    let buffers = shader.params.iter().filter(|param| matches!(param.kind, ShaderParamKind::Buffer { .. }));
    (launch.module.has_report(shader) && launch.buffers.len() < buffers.count()).then_some(launch)
}

pub(super) fn new_report(device: &Device) -> Result<Buffer, GpuError> {
    device.allocate(&Shape::Scalar(Scalar::I32), Assertion::WORDS as usize)
}

pub(super) fn attach(launch: &mut Launch, report: &Buffer) -> Result<(), GpuError> {
    let stride = report.device().contract(&launch.module, launch.shader)?.layout.stride;
    launch.buffers.push(report.clone());
    launch.values.resize(stride as usize, 0);
    Ok(())
}

/// The assertion that `report` tells of, if any. The report is then blank again.
pub(super) fn take_failure(host: &Host, report: &Buffer) -> Result<Option<Stop>, GpuError> {
    let mut words = vec![0i32; report.len()];
    report.read(0, words.len(), bytemuck::cast_slice_mut(&mut words))?;
    let [1, number, x, y, z, ..] = words[..] else { return Ok(None) };
    report.write(0, words.len(), &vec![0; size_of_val(&words[..])])?;
    let assertion = &host.module.assertions[number as usize];
    host.state::<Words>().0.replace(words);
    let stop =
        assertion.message.and_then(|message| Session::with_running(|session| session.call(message).err())?);
    let stop = stop.unwrap_or_else(|| {
        Stop::panic("assertion failed")
            .note("its values could not be brought from the device; `--checked` shows them")
    });
    let shader = host.module.shaders.iter().find(|shader| shader.function == assertion.shader);
    Ok(Some(stop.placed_at(assertion.span).in_thread([x, y, z], &shader.expect("its shader").name)))
}
