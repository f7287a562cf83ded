//! Commands as a CUDA graph, which one call of the driver runs.
#![allow(unsafe_code)]

use super::CudaDevice;
use super::context::{Context, Stream};
use super::submit::{Kept, put};
use crate::device::{Command, GpuError, lock};
use cudarc::driver::{result, sys};
use dreamc_plan::ArgumentSpace;
use std::sync::Arc;

/// Fewer are launched as quickly one by one.
const FEWEST_COMMANDS: usize = 3;

pub(super) struct Graph {
    context: Arc<Context>,
    executable: sys::CUgraphExec,
    /// Its kernels have these addresses.
    _scratch: Kept,
}

// SAFETY: the handle may be used from any thread, and only the holder of the device's queue launches it.
unsafe impl Send for Graph {}
// SAFETY: as above.
unsafe impl Sync for Graph {}

impl CudaDevice {
    /// Without a graph the commands run all the same, and any fault shows then.
    pub(super) fn graph(&self, commands: &[Command]) -> Option<Graph> {
        let mut passes =
            commands.iter().filter_map(Command::as_dispatch).flat_map(|it| &it.kernel.plan.passes);
        // A graph would read such arguments from the host's memory at each launch, and refresh no image.
        if commands.len() < FEWEST_COMMANDS
            || passes.any(|pass| pass.arguments.space != ArgumentSpace::Immediate || !pass.images.is_empty())
        {
            return None;
        }
        let mut state = lock(&self.state);
        commands.iter().try_for_each(|command| self.reserve(&mut state, command)).ok()?;
        let scratch = state.kept.clone();
        drop(state);
        let executable = capture(&self.context, |stream| {
            commands.iter().try_for_each(|command| put(stream, &scratch, command))
        });
        Some(Graph { context: self.context.clone(), executable: executable.ok()?, _scratch: scratch })
    }
}

/// On a stream of its own, since other threads go on using the context's.
fn capture(
    context: &Context,
    record: impl FnOnce(Stream) -> Result<(), GpuError>,
) -> Result<sys::CUgraphExec, GpuError> {
    let stream = context.call(|_| result::stream::create(result::stream::StreamKind::NonBlocking))?;
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: the stream is destroyed only below.
    let began = context.call(|_| unsafe { result::stream::begin_capture(stream, mode) });
    let recorded = began.and_then(|()| record(stream));
    // SAFETY: nothing else has the stream or the graph, and an executable graph needs neither.
    let executable = context.call(|_| unsafe {
        let (graph, mut executable) = (result::stream::end_capture(stream), std::ptr::null_mut());
        _ = result::stream::destroy(stream);
        let graph = graph?;
        let made =
            recorded.is_ok().then(|| sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0).result());
        _ = result::graph::destroy(graph);
        made.transpose().map(|_| executable)
    });
    recorded.and(executable)
}

impl Graph {
    pub fn launch(&self) -> Result<(), GpuError> {
        // SAFETY: its sequence keeps the memory and the kernels of its commands, and it keeps their scratch.
        self.context.call(|stream| unsafe { result::graph::launch(self.executable, stream) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this is its only owner. The driver lets a launch that has begun finish.
        _ = self.context.current(|_| unsafe { result::graph::exec_destroy(self.executable) });
    }
}
