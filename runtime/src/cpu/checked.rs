//! Running a pass under `--checked`: on the program's own thread, one workgroup after another.
#![allow(unsafe_code)]

use super::launch::Arguments;
use super::memory::Block;
use crate::device::GpuError;
use crate::host::Session;
use dreamc_plan::Pass;

/// `key` is the number of the plan and the position of the pass.
pub(super) fn run(
    shader: &str,
    key: (u64, usize),
    pass: &Pass,
    arguments: &Arguments,
) -> Result<(), GpuError> {
    let outcome = Session::with_running(|session| {
        let (entry, scratch_bytes) =
            session.checked_kernel(key, super::source(pass, false)).map_err(GpuError::Stopped)?;
        let scratch = Block::zeroed(scratch_bytes)?;
        // SAFETY: the arguments are those of this pass, and the scratch memory is of the size it needs.
        let outcome = unsafe { session.run_checked(entry, arguments.launch(&arguments.slots, &scratch)) };
        outcome.map_err(|stop| GpuError::Stopped(stop.in_thread(session.thread(), shader)))
    });
    outcome
        .unwrap_or_else(|| Err(GpuError::Validation("only a Dream program can run checked shaders".into())))
}
