//! Stops the program at an assertion that a device has found false. `dreamc_ir::Assertion` describes the report.

use super::{Host, Registry, Session, Stop};
use crate::device::{Buffer, Device, GpuError, Launch, Work};
use dreamc_ir::{Assertion, Scalar, Shape};
use std::cell::RefCell;

/// The report whose message is being made.
#[derive(Default)]
struct Words(RefCell<Vec<i32>>);

pub(super) fn register(registry: &mut Registry) {
    registry.add("reported_word", |host: &Host, position: i32| {
        host.state::<Words>().0.borrow()[position as usize]
    });
}

fn asserts(launch: &Launch) -> bool {
    launch.module.has_report(&launch.module.shaders[launch.shader])
}

/// Calls `submit` with `work`, whose shaders share one report if any has assertions.
pub(super) fn checking<T>(
    host: &Host,
    device: &Device,
    work: &[Work],
    submit: impl FnOnce(&[Work]) -> Result<T, GpuError>,
) -> Result<T, GpuError> {
    if host.module.assertions.is_empty()
        || !work.iter().any(|work| matches!(work, Work::Launch(launch) if asserts(launch)))
    {
        return submit(work);
    }
    let report = device.allocate(&Shape::Scalar(Scalar::I32), Assertion::WORDS as usize)?;
    let mut work = work.to_vec();
    for work in &mut work {
        if let Work::Launch(launch) = work
            && asserts(launch)
        {
            launch.buffers.push(report.clone());
            launch.values.resize(device.contract(&launch.module, launch.shader)?.layout.stride as usize, 0);
        }
    }
    let outcome = submit(&work)?;
    failure(host, &report)?.map_or(Ok(outcome), |stop| Err(GpuError::Stopped(stop)))
}

fn failure(host: &Host, report: &Buffer) -> Result<Option<Stop>, GpuError> {
    let mut words = vec![0i32; report.len()];
    report.read(0, words.len(), bytemuck::cast_slice_mut(&mut words))?;
    let [1, number, x, y, z, ..] = words[..] else { return Ok(None) };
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
