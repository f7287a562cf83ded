//! Runs a long batch of small commands through graphs that are made once, and rewritten for each use.
//!
//! To launch a kernel costs the host more than to set a node of a graph, and a small kernel runs for less
//! time than either. Any run of kernels has the same shape, so a few graphs serve them all.
#![allow(unsafe_code)]

use super::context::Context;
use super::kernel::{Launch, LoadedPass};
use super::submit::{Kept, launch_of, passes_of};
use super::{CudaDevice, allocation};
use crate::device::{Command, CompiledPlan, GpuError};
use cudarc::driver::{result, sys};
use dreamc_plan::ArgumentSpace;
use std::collections::VecDeque;
use std::sync::Arc;

/// The kernels of one graph.
pub(super) const LENGTH: usize = 32;
/// They take turns, so that one is rewritten while the others run.
const GRAPHS: usize = 4;
/// The driver's own copies and clears are better past this size.
const SMALL_BYTES: u64 = 4 << 20;
const THREADS: u32 = 256;

/// Copies words, or clears them if there is no source.
const MOVE: &str = "\
    extern \"C\" __global__ void move_kernel(unsigned *to, const unsigned *from, unsigned long long words) {
        unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < words) to[i] = from ? from[i] : 0u;
    }";

pub(super) struct Chains {
    /// The one that has rested longest is first. They are dropped before the kernel that they were made with.
    graphs: VecDeque<Chain>,
    mover: LoadedPass,
}

struct Chain {
    context: Arc<Context>,
    graph: sys::CUgraph,
    executable: sys::CUgraphExec,
    nodes: Vec<sys::CUgraphNode>,
    /// The owners of the kernels that its nodes name.
    kernels: Vec<Arc<CompiledPlan>>,
}

// SAFETY: the handles may be used from any thread, and only the holder of the device's state does.
unsafe impl Send for Chain {}

/// Whether `command` is one kernel, which needs no memory but its own.
pub(super) fn is_link(command: &Command) -> bool {
    let is_small =
        |size: u64, offsets: u64| (1..=SMALL_BYTES).contains(&size) && (size | offsets).is_multiple_of(4);
    match *command {
        Command::Dispatch(ref dispatch) => {
            let plan = &dispatch.kernel.plan;
            plan.scratch.is_empty()
                && !dispatch.has_images()
                && matches!(&plan.passes[..], [pass] if pass.arguments.space == ArgumentSpace::Immediate)
        }
        Command::Copy { source_offset, destination_offset, size, .. } => {
            is_small(size, source_offset | destination_offset)
        }
        Command::Clear { offset, size, .. } => is_small(size, offset),
        Command::Write { .. } | Command::Repeat(_) => false,
    }
}

impl CudaDevice {
    pub(super) fn chains(&self) -> Result<Chains, GpuError> {
        let mover = self.load(MOVE, "move_kernel", 0)?;
        let graphs = (0..GRAPHS).map(|_| Chain::new(&self.context, &moving(&mover, 0, 0, 0)));
        Ok(Chains { graphs: graphs.collect::<Result<_, _>>()?, mover })
    }
}

fn moving(mover: &LoadedPass, to: sys::CUdeviceptr, from: sys::CUdeviceptr, size: u64) -> Launch<'_> {
    let words = size / 4;
    Launch {
        kernel: mover,
        grid: [(words as u32).div_ceil(THREADS).max(1), 1, 1],
        block: [THREADS, 1, 1],
        addresses: vec![to, from],
        last: words.to_ne_bytes().into(),
    }
}

impl Chains {
    /// Starts `LENGTH` links. If it fails, none has started.
    pub fn start(&mut self, links: &[&Command]) -> Result<(), GpuError> {
        self.graphs.rotate_left(1);
        let chain = self.graphs.back_mut().expect("there are several");
        let earlier = chain.kernels.len();
        chain.kernels.extend(links.iter().filter_map(|it| it.as_dispatch()).map(|it| it.kernel.clone()));
        for (&node, &link) in chain.nodes.iter().zip(links) {
            let launch = match *link {
                Command::Dispatch(ref dispatch) => {
                    let (pass, kernel) = passes_of(dispatch).next().expect("a link has one pass");
                    launch_of(&Kept::default(), dispatch, pass, kernel)
                }
                Command::Copy { ref source, source_offset, ref destination, destination_offset, size } => {
                    let to = allocation(destination).range(destination_offset, size);
                    moving(&self.mover, to, allocation(source).range(source_offset, size), size)
                }
                Command::Clear { ref memory, offset, size, .. } => {
                    moving(&self.mover, allocation(memory).range(offset, size), 0, size)
                }
                Command::Write { .. } | Command::Repeat(_) => unreachable!("it is no link"),
            };
            // SAFETY: the driver copies the parameters, and leaves alone the launches that are under way.
            chain.context.call(|_| unsafe {
                launch
                    .as_node(|it| sys::cuGraphExecKernelNodeSetParams_v2(chain.executable, node, it))
                    .result()
            })?;
        }
        // SAFETY: each node has just been set from a command, whose memory is freed only after the stream's work.
        chain.context.call(|stream| unsafe { result::graph::launch(chain.executable, stream) })?;
        chain.kernels.drain(..earlier);
        Ok(())
    }
}

impl Chain {
    fn new(context: &Arc<Context>, idle: &Launch) -> Result<Self, GpuError> {
        let mut graph = std::ptr::null_mut();
        // SAFETY: it writes one handle.
        context.call(|_| unsafe { sys::cuGraphCreate(&mut graph, 0) }.result())?;
        let (executable, nodes, kernels) = (std::ptr::null_mut(), Vec::new(), Vec::new());
        let mut chain = Self { context: context.clone(), graph, executable, nodes, kernels };
        // SAFETY: each node depends on at most one other of this graph, and each call writes one handle.
        context.call(|_| unsafe {
            for _ in 0..LENGTH {
                let (mut node, before) = (std::ptr::null_mut(), chain.nodes.last().copied());
                let (count, before) =
                    (before.iter().len(), before.as_ref().map_or(std::ptr::null(), std::ptr::from_ref));
                idle.as_node(|it| sys::cuGraphAddKernelNode_v2(&mut node, graph, before, count, it))
                    .result()?;
                chain.nodes.push(node);
            }
            sys::cuGraphInstantiateWithFlags(&mut chain.executable, graph, 0).result()
        })?;
        Ok(chain)
    }
}

impl Drop for Chain {
    fn drop(&mut self) {
        // SAFETY: this is their only owner.
        self.context.release(|| unsafe {
            if !self.executable.is_null() {
                result::graph::exec_destroy(self.executable)?;
            }
            result::graph::destroy(self.graph)
        });
    }
}
