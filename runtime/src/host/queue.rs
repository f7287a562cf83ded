//! Gives a program's work to its devices, and sees to it that no fault of that work goes unnoticed.

use super::skips::Watch;
use super::{Host, Stop, assertions};
use crate::device::{Buffer, Device, GpuError, List, Work};
use std::cell::RefCell;
use std::rc::Rc;

/// A device with work that the program has not waited for.
struct Unsettled {
    device: Device,
    /// Where that work tells of a false assertion.
    reports: Vec<Buffer>,
    /// Of the optimizers that take a step in it.
    watches: Vec<Rc<Watch>>,
}

#[derive(Default)]
struct State(RefCell<Vec<Unsettled>>);

/// What a recording has been submitted as.
#[derive(Default)]
pub(super) struct Commands {
    pub list: List,
    /// How much of the list has been given the report, which is there if any of that needs it.
    reported: usize,
    report: Option<Buffer>,
    /// For each step of an optimizer, its watch.
    pub steps: Vec<Rc<Watch>>,
}

fn note_unsettled(host: &Host, device: &Device, report: Option<&Buffer>, steps: &[Rc<Watch>]) {
    let state = host.state::<State>();
    let mut all = state.0.borrow_mut();
    let position = all.iter().position(|known| known.device == *device).unwrap_or_else(|| {
        all.push(Unsettled { device: device.clone(), reports: Vec::new(), watches: Vec::new() });
        all.len() - 1
    });
    let Unsettled { reports, watches, .. } = &mut all[position];
    for watch in steps {
        watches.extend((!watches.iter().any(|known| Rc::ptr_eq(known, watch))).then(|| watch.clone()));
    }
    if let Some(report) = report.filter(|report| !reports.iter().any(|known| known.is_same_view(report))) {
        reports.push(report.clone());
    }
}

/// Gives the shaders of `work` that have assertions their `report`. Work shares one until the next wait.
fn add_report(
    host: &Host,
    device: &Device,
    work: &mut [Work],
    report: &mut Option<Buffer>,
) -> Result<(), GpuError> {
    for launch in work.iter_mut().filter_map(assertions::lacking_report) {
        let in_use = || {
            let state = host.state::<State>();
            let all = state.0.borrow();
            all.iter().find(|known| known.device == *device)?.reports.first().cloned()
        };
        let buffer = report.take().or_else(in_use).map_or_else(|| assertions::new_report(device), Ok)?;
        assertions::attach(launch, report.insert(buffer))?;
    }
    Ok(())
}

pub(super) fn run_one(host: &Host, device: &Device, work: Work, waits: bool) -> Result<(), GpuError> {
    let (mut work, mut report) = ([work], None);
    host.caller.borrow().permit(device, &work)?;
    add_report(host, device, &mut work, &mut report)?;
    note_unsettled(host, device, report.as_ref(), &[]);
    if waits { waiting(host, device, || device.submit(&work)) } else { device.enqueue(&work) }
}

pub(super) fn run_all(
    host: &Host,
    device: &Device,
    commands: &mut Commands,
    waits: bool,
) -> Result<(), GpuError> {
    let Commands { list, reported, report, steps } = commands;
    host.caller.borrow().permit(device, list.work())?;
    if *reported < list.work().len() {
        add_report(host, device, list.work_mut(), report)?;
        *reported = list.work().len();
    }
    note_unsettled(host, device, report.as_ref(), steps);
    let count_steps = |()| steps.iter().for_each(|watch| watch.note_step());
    match waits {
        true => waiting(host, device, || device.submit_list(list).map(count_steps)),
        false => device.enqueue_list(list).map(count_steps),
    }
}

pub(super) fn wait(host: &Host, device: &Device) -> Result<(), GpuError> {
    waiting(host, device, || device.wait())
}

/// Calls something that waits for `device` unless it is refused, and then looks for a false assertion, and
/// for training that has gone wrong.
pub fn waiting<T>(
    host: &Host,
    device: &Device,
    call: impl FnOnce() -> Result<T, GpuError>,
) -> Result<T, GpuError> {
    let outcome = call();
    if outcome.is_err() && device.is_busy() {
        return outcome;
    }
    let state = host.state::<State>();
    let Some(position) = state.0.borrow().iter().position(|known| known.device == *device) else {
        return outcome;
    };
    let Unsettled { reports, watches, .. } = state.0.borrow_mut().remove(position);
    // Each is looked at, so that none keeps a failure for later. Work that ran before a fault comes first.
    let failures: Vec<_> = reports.iter().map(|report| assertions::take_failure(host, report)).collect();
    match failures.into_iter().find_map(Result::transpose) {
        Some(Ok(stop)) => Err(GpuError::Stopped(stop)),
        Some(Err(error)) => outcome.and(Err(error)),
        None => outcome.and_then(|value| watches.iter().try_for_each(|watch| watch.check()).map(|()| value)),
    }
}

pub(super) fn is_settled(host: &Host) -> bool {
    host.state::<State>().0.borrow().is_empty()
}

/// Whether a shader that has not been waited for may have found an assertion false.
pub(super) fn has_reports(host: &Host) -> bool {
    host.state::<State>().0.borrow().iter().any(|known| !known.reports.is_empty())
}

/// Waits for the work that the program never waited for, and gives its first fault.
pub(super) fn settle(host: &Host) -> Result<(), Stop> {
    let devices: Vec<_> = host.state::<State>().0.borrow().iter().map(|known| known.device.clone()).collect();
    let outcomes: Vec<_> = devices.iter().map(|device| wait(host, device)).collect();
    outcomes.into_iter().collect::<Result<(), _>>().map_err(|error| match error {
        GpuError::Stopped(stop) => stop,
        error => Stop::panic(format!("work that was enqueued failed: {error}"))
            .note("the program never waited for it; `device.wait().await` gives such a fault as an error"),
    })
}
