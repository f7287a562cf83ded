//! Running one pass: its arguments, and spreading its workgroups over the cores.
#![allow(unsafe_code)]

use super::Queue;
use super::memory::Block;
use super::sums::Sums;
use super::threads::Threads;
use crate::device::{BoundBuffer, Dispatch, GpuError, lock};
use crate::host::Stop;
use dreamc_cranelift::KernelCode;
use dreamc_cranelift::abi::{Argument, Launch};
use dreamc_ir::{Function, Module, Shape};
use dreamc_plan::{Input, Pass};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// Less work than this is done sooner than other cores can be woken for it.
const WORTH_SHARING: Duration = Duration::from_micros(100);

/// How many runs of workgroups each core takes, so that uneven ones even out.
const RUNS_PER_WORKER: u64 = 32;

/// Stands for the size of the program's workgroups, which a coarsened pass no longer shows.
const USUAL_WORKGROUP: u64 = 64;

/// What a pass is given. It holds the device's queue, so the pass has the buffers to itself.
pub(super) struct Arguments<'a> {
    pub slots: Vec<Argument>,
    /// For each slot that is a buffer.
    pub buffers: Vec<Option<&'a BoundBuffer>>,
    /// The workgroups to launch.
    pub groups: [u32; 3],
    /// About how many threads the program asked for.
    pub threads: u64,
    shapes: &'a Module,
    function: &'a Function,
    queue: &'a mut Queue,
}

fn product(counts: [u32; 3]) -> u64 {
    counts.iter().fold(1, |total, &count| total.saturating_mul(count.into()))
}

fn address(pointer: *const u8) -> u64 {
    pointer.expose_provenance() as u64
}

impl<'a> Arguments<'a> {
    pub fn new(queue: &'a mut Queue, dispatch: &'a Dispatch, pass: &'a Pass) -> Self {
        let contract = &dispatch.kernel.contract;
        let number = |value: u32| Argument { value: value.into(), ..Argument::default() };
        let (mut slots, mut buffers) =
            (Vec::with_capacity(pass.inputs.len()), Vec::with_capacity(pass.inputs.len()));
        for (&input, ty) in pass.inputs.iter().zip(pass.function.param_types()) {
            let mut memory = None;
            slots.push(match input {
                Input::Groups(axis) => number(dispatch.groups[axis as usize]),
                Input::Length(parameter) => number(dispatch.length(parameter)),
                Input::Parameter(parameter) => match dispatch.buffer(parameter) {
                    Some(buffer) => {
                        memory = Some(buffer);
                        Argument {
                            value: address(Block::start_of(buffer)),
                            sums: 0,
                            length: buffer.len as i32,
                        }
                    }
                    None => {
                        let field = contract.layout.fields[parameter];
                        let size = field.place.len as usize * field.place.item.bytes() as usize;
                        let bytes = &dispatch.values[field.offset as usize..][..size];
                        let mut value = address(bytes.as_ptr()).to_ne_bytes();
                        if ty.as_place().is_none() {
                            value[..size].copy_from_slice(bytes);
                        }
                        Argument { value: u64::from_ne_bytes(value), ..Argument::default() }
                    }
                },
                Input::Grid | Input::Scratch(_) | Input::Arranged | Input::Tables(_) => {
                    unreachable!("a plan for the CPU has no buffers of its own")
                }
            });
            buffers.push(memory);
        }
        let threads =
            product(dispatch.groups).saturating_mul(product(pass.workgroup_size).max(USUAL_WORKGROUP));
        let (shapes, function) = (&dispatch.kernel.plan.shapes, &pass.function);
        Self { slots, buffers, groups: dispatch.launched(pass), threads, shapes, function, queue }
    }

    /// What the buffer in `slot` holds.
    pub fn element(&self, slot: usize) -> &Shape {
        self.shapes.shape(self.function.ty(self.function.body.params[slot]).as_buffer().expect("a buffer"))
    }

    fn interrupt(&self) -> &AtomicBool {
        static NEVER: AtomicBool = AtomicBool::new(false);
        self.queue.interrupt.as_deref().unwrap_or(&NEVER)
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt().load(Ordering::Relaxed)
    }

    fn finish(&self, sums: Sums) -> Result<(), GpuError> {
        sums.add_to_buffers(self);
        self.outcome()
    }

    pub fn outcome(&self) -> Result<(), GpuError> {
        if self.is_interrupted() { Err(GpuError::Stopped(Stop::Interrupted)) } else { Ok(()) }
    }

    /// For no workgroups yet.
    pub fn launch(&self, slots: &[Argument], scratch: &Block) -> Launch {
        Launch {
            arguments: slots.as_ptr(),
            scratch: scratch.start(),
            interrupt: self.interrupt().as_ptr(),
            group_count: self.groups.map(|count| count as i32),
            first_group: [0; 3],
            end_x: 0,
        }
    }
}

pub(super) struct CompiledPass {
    entry: unsafe extern "C" fn(&Launch),
    code: KernelCode,
    /// How long a workgroup took in the last dispatch, in nanoseconds.
    group_time: AtomicU64,
}

/// What one core needs to run workgroups.
struct Worker {
    slots: Vec<Argument>,
    scratch: Block,
    sums: Sums,
}

impl CompiledPass {
    /// The code at `entry` must outlive this.
    pub fn new(entry: *const u8, code: KernelCode) -> Self {
        // SAFETY: a kernel is a C function of this type.
        let entry = unsafe { std::mem::transmute::<*const u8, unsafe extern "C" fn(&Launch)>(entry) };
        Self { entry, code, group_time: AtomicU64::new(u64::MAX) }
    }

    fn worker(&self, arguments: &Arguments, exact: bool) -> Result<Worker, GpuError> {
        let mut slots = arguments.slots.clone();
        let sums = Sums::new(&self.code.sums, arguments, exact, &mut slots);
        Ok(Worker { slots, scratch: Block::zeroed(self.code.scratch_bytes)?, sums })
    }

    /// Runs some workgroups, numbered with x running fastest.
    fn run_groups(&self, arguments: &Arguments, worker: &mut Worker, mut groups: Range<u64>) {
        let mut launch = arguments.launch(&worker.slots, &worker.scratch);
        let [width, height, _] = arguments.groups.map(u64::from);
        while !groups.is_empty() && !arguments.is_interrupted() {
            let (x, row) = (groups.start % width, groups.start / width);
            let count = (width - x).min(groups.end - groups.start);
            launch.first_group = [x, row % height, row / height].map(|id| id as i32);
            launch.end_x = (x + count) as i32;
            // SAFETY: the arguments are those of this pass, the scratch memory and sums are this
            // worker's own, and the kernel checks each access against its buffer's length.
            unsafe { (self.entry)(&launch) };
            groups.start += count;
        }
    }

    pub fn run(&self, arguments: &Arguments) -> Result<(), GpuError> {
        let total = product(arguments.groups);
        let threads = Threads::of_process();
        let cores = total.min(threads.count() as u64);
        let run_length = total.div_ceil(cores * RUNS_PER_WORKER);
        let next = AtomicU64::new(0);
        let take = || {
            let first = next.fetch_add(run_length, Ordering::Relaxed);
            (first < total && !arguments.is_interrupted())
                .then(|| first..total.min(first.saturating_add(run_length)))
        };

        // A pass that was brief last time starts alone, and calls for help only if it drags on.
        let (start, mut own) = (Instant::now(), self.worker(arguments, false)?);
        let expected = Duration::from_nanos(self.group_time.load(Ordering::Relaxed).saturating_mul(total));
        while (cores == 1 || expected.max(start.elapsed()) < WORTH_SHARING)
            && let Some(groups) = take()
        {
            self.run_groups(arguments, &mut own, groups);
        }
        let (mut busy, helpers) = (start.elapsed(), Mutex::new(Vec::new()));
        if next.load(Ordering::Relaxed) < total {
            let work = |worker: &mut Worker| {
                let start = Instant::now();
                std::iter::from_fn(take).for_each(|groups| self.run_groups(arguments, worker, groups));
                start.elapsed()
            };
            // A helper that comes late, or finds no memory, leaves the work to the others.
            let help = || {
                if next.load(Ordering::Relaxed) < total
                    && let Ok(mut helper) = self.worker(arguments, false)
                {
                    let time = work(&mut helper);
                    lock(&helpers).push((helper.sums, time));
                }
            };
            threads.share(cores as usize - 1, help, || busy += work(&mut own));
        }
        for (sums, time) in lock(&helpers).drain(..) {
            own.sums.absorb(&sums);
            busy += time;
        }
        self.group_time.store(busy.as_nanos() as u64 / total, Ordering::Relaxed);
        arguments.finish(own.sums)
    }

    /// Cuts the workgroups into parts that do not depend on the cores, and adds their sums in order.
    /// There is one part if they would meet at a float in the buffer itself, as those of a reverse shader may.
    pub fn run_repeatably(&self, arguments: &Arguments) -> Result<(), GpuError> {
        let one_part = self.code.shares_floats.then_some(1);
        let Some(parts) = one_part.or_else(|| Sums::repeatable_parts(&self.code.sums, arguments)) else {
            return self.run(arguments);
        };
        let total = product(arguments.groups);
        let length = total.div_ceil(parts);
        let parts = (0..total.div_ceil(length)).into_par_iter().map(|part| {
            let mut worker = self.worker(arguments, true)?;
            self.run_groups(
                arguments,
                &mut worker,
                part * length..total.min((part + 1).saturating_mul(length)),
            );
            Ok(worker.sums)
        });
        let mut parts = parts.collect::<Result<Vec<_>, GpuError>>()?;
        let mut sums = parts.remove(0);
        parts.iter().for_each(|part| sums.absorb(part));
        arguments.finish(sums)
    }
}
