//! A kernel's entry point: its arguments, its loops over workgroups and threads, and their ids.

use super::buffers::{Buffer, ElementLayout};
use super::fast_loops::Steps;
use super::lockstep::Lockstep;
use super::{ADDRESS, Environment, MEMORY, Outcome, Translator, register_type};
use crate::abi::{Argument, Control, Launch, SUBGROUP_SIZE};
use crate::compiler::KernelSource;
use crate::kernel_analysis::{self, Guard, SumKind};
use crate::lanes::{Candidate, LanePlan};
use crate::maths::MathsFunction;
use crate::optimize::Optimized;
use crate::versioning::{FastLoop, LoopBody};
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, types};
use cranelift_frontend::FunctionBuilder;
use cranelift_module::{FuncId, Module as Backend};
use dreamc_ir::{Axis, Builtin, Inst, Op, Scalar, ShapeId, Value, walk};
use rustc_hash::{FxHashMap, FxHashSet};
use std::mem::offset_of;

/// The launch and its arguments do not change during a call.
const UNCHANGING: MemFlagsData = MEMORY.with_readonly().with_can_move();

/// The most threads in a row that spans several workgroups: if it is the only row, and if there are more,
/// which should find their neighbours' data in the cache.
const ONLY_ROW: u32 = 1 << 16;
const ONE_OF_ROWS: u32 = 128;

/// What translating a kernel adds to translating a function.
pub(super) struct Threads {
    size: [u32; 3],
    group_count: [clif::Value; 3],
    group: [clif::Value; 3],
    /// The flat index of the thread at hand.
    pub thread: clif::Value,
    /// Its position from the start of the workgroup at hand.
    local: [clif::Value; 3],
    /// The threads in a row along x, and the most that there may be.
    row: (clif::Value, u32),
    scratch: clif::Value,
    scratch_bytes: u64,
    /// The address of the flag that ends an interruptible kernel.
    pub interrupt: Option<clif::Value>,
    pub buffers: FxHashMap<Value, Buffer>,
    pub layouts: FxHashMap<ShapeId, ElementLayout>,
    /// In a checked kernel, the floats that a `Select` may discard.
    pub discardable: FxHashSet<Value>,
    pub lockstep: Lockstep,
}

impl Threads {
    pub fn threads(&self) -> u32 {
        self.size.iter().product()
    }
}

/// What each thread does in one loop over threads.
pub(super) struct ThreadWork<'a, T> {
    pub body: LoopBody<'a>,
    /// Defines the body's `others`.
    pub before: &'a dyn Fn(&mut T) -> Outcome,
    pub after: &'a dyn Fn(&mut T) -> Outcome,
    /// What `after` uses, unless it does nothing.
    pub leaving: Option<&'a [Value]>,
}

/// Returns how much scratch memory the kernel needs, and the vector maths that it calls.
pub(crate) fn kernel<'a>(
    builder: FunctionBuilder<'a>,
    backend: &'a mut dyn Backend,
    environment: Environment<'a>,
    source: KernelSource<'a>,
    optimized: &'a Optimized,
    sums: &[(usize, SumKind)],
    discardable: FxHashSet<Value>,
) -> Outcome<(u64, Vec<(MathsFunction, FuncId)>)> {
    let function = &optimized.function;
    let (mut this, params) = Translator::new(builder, backend, environment, optimized);
    let mut field = |ty, offset: usize| this.builder.ins().load(ty, UNCHANGING, params[0], offset as i32);
    let (arguments, end_x) =
        (field(ADDRESS, offset_of!(Launch, arguments)), field(types::I32, offset_of!(Launch, end_x)));
    let first_group = [0, 4, 8].map(|axis| field(types::I32, offset_of!(Launch, first_group) + axis));
    this.kernel = Some(Threads {
        size: source.workgroup_size,
        group_count: [0, 4, 8].map(|axis| field(types::I32, offset_of!(Launch, group_count) + axis)),
        group: first_group,
        thread: end_x,
        local: first_group,
        row: (end_x, 0),
        scratch: field(ADDRESS, offset_of!(Launch, scratch)),
        scratch_bytes: 0,
        interrupt: source.interruptible.then(|| field(ADDRESS, offset_of!(Launch, interrupt))),
        buffers: FxHashMap::default(),
        layouts: FxHashMap::default(),
        discardable,
        lockstep: Lockstep::new(function, environment.linker.is_some()),
    });
    for (position, &param) in function.body.params.iter().enumerate() {
        let argument = this.builder.ins().iadd_imm_u(arguments, (position * size_of::<Argument>()) as i64);
        this.take_argument(param, argument, sums.iter().any(|&(summed, _)| summed == position))?;
    }

    let mut arrays = Vec::new();
    walk(&function.body.insts, &mut |inst| {
        if let Op::WorkgroupArray { len } = inst.op {
            arrays.push((inst.results[0], len));
        }
    });
    // Where no thread can tell, a row runs on through several workgroups, as one long loop.
    let [width, height, depth] = source.workgroup_size;
    let most_groups = match environment.linker.is_some() || kernel_analysis::sees_workgroups_along_x(function)
    {
        true => 1,
        false => (if height * depth == 1 { ONLY_ROW } else { ONE_OF_ROWS } / width).max(1),
    };
    this.count_up(first_group[0], end_x, |this, x| {
        let mut groups = this.integer(types::I32, most_groups.into());
        if most_groups > 1 {
            let left = this.builder.ins().isub(end_x, x);
            groups = this.builder.ins().smin(groups, left);
        }
        this.kernel()?.row = (this.builder.ins().imul_imm_u(groups, i64::from(width)), most_groups * width);
        this.kernel()?.group[0] = x;
        arrays.iter().try_for_each(|&(array, length)| this.start_workgroup_array(array, length))?;
        this.workgroup().map(|()| groups)
    })?;
    let scratch_bytes = this.kernel()?.scratch_bytes;
    let maths = this.imports.maths.iter().map(|&(function, code, _)| (function, code)).collect();
    this.finish(&[]);
    Ok((scratch_bytes, maths))
}

impl Translator<'_> {
    pub(super) fn kernel(&mut self) -> Outcome<&mut Threads> {
        if self.kernel.is_none() {
            return Err(self.unexpected("an operation that only shaders may"));
        }
        Ok(self.kernel.as_mut().expect("it is present"))
    }

    fn take_argument(&mut self, param: Value, argument: clif::Value, summed: bool) -> Outcome {
        let ty = self.function.ty(param);
        let mut field = |ty, offset: usize| self.builder.ins().load(ty, UNCHANGING, argument, offset as i32);
        let stored = if ty == Scalar::F16.into() { types::I16 } else { register_type(ty) };
        let mut value = field(stored, offset_of!(Argument, value));
        if ty.as_buffer().is_some() {
            let length = field(types::I32, offset_of!(Argument, length));
            let sums = summed.then(|| field(ADDRESS, offset_of!(Argument, sums)));
            self.kernel()?.buffers.insert(param, Buffer::Bound { data: value, length, sums, argument });
        } else if ty == Scalar::F16.into() {
            value = self.unpack_half(value);
        }
        self.values.insert(param, value);
        self.spill(&[param]);
        Ok(())
    }

    /// Returns the offset of `bytes` more of scratch memory.
    pub(super) fn reserve_scratch(&mut self, bytes: u64) -> Outcome<u64> {
        let kernel = self.kernel()?;
        let offset = kernel.scratch_bytes;
        // A size that saturates is one that the runtime fails to allocate. No vector straddles a cache line.
        kernel.scratch_bytes = offset.saturating_add(bytes.div_ceil(16).saturating_mul(16));
        Ok(offset)
    }

    pub(super) fn scratch(&mut self, offset: u64) -> Outcome<clif::Value> {
        let start = self.kernel()?.scratch;
        Ok(self.builder.ins().iadd_imm_u(start, offset as i64))
    }

    /// The address of new memory, of which each thread of the workgroup has `bytes`.
    pub(super) fn per_thread_scratch(&mut self, bytes: u64) -> Outcome<clif::Value> {
        let (threads, thread) = (self.kernel()?.threads(), self.kernel()?.thread);
        let offset = self.reserve_scratch(bytes.saturating_mul(threads.into()))?;
        let start = self.scratch(offset)?;
        Ok(self.stepped(start, thread, bytes))
    }

    /// Runs `work` for every thread, row by row. Those beyond `guard` have nothing to do.
    pub(super) fn for_all_threads(&mut self, work: &ThreadWork<Self>, guard: Option<Guard>) -> Outcome {
        let (&mut Threads { size: [width, height, depth], row, .. }, body) = (self.kernel()?, work.body);
        let fast =
            self.versioning.and_then(|it| it.version(self.environment.module, self.function, &body, row.1));
        let gangs = self.plan_gangs(work, fast.as_ref());
        let along_row = |this: &mut Self, number| {
            let first = this.builder.ins().imul_imm_u(number, i64::from(width));
            let [y, z, _] = this.coordinates(number, [height, depth, 1]);
            let enter = |this: &mut Self, x| {
                let thread = this.builder.ins().iadd(first, x);
                this.enter_thread(thread, [x, y, z])
            };
            let mut count = row.0;
            if let Some(Guard { id, bound, is_included }) = guard {
                let (bound, [zero, all]) = (
                    this.operand(bound),
                    [0, width * height * depth].map(|n| this.integer(types::I32, n.into())),
                );
                let bound = this.builder.ins().smin(bound, all);
                let bound = this.builder.ins().iadd_imm_u(bound, i64::from(is_included));
                let bound = this.builder.ins().smax(bound, zero);
                let busy =
                    if id == Builtin::LocalIndex { this.builder.ins().isub(bound, first) } else { bound };
                count = this.builder.ins().smin(count, busy);
            }
            if let Some(plan) = &gangs {
                let is_whole = guard.is_none() && (width as usize).is_multiple_of(plan.width);
                this.run_gangs(plan, work, (count, is_whole), &enter)?;
            } else {
                let run = |this: &mut Self, insts: &[Inst]| this.run_thread(work, insts);
                this.count_steps(&Steps { body, fast: fast.as_ref(), enter: &enter, run: &run }, count, &[])?;
            }
            Ok(this.integer(types::I32, 1))
        };
        let [first, rows] = [0, height * depth].map(|number| self.integer(types::I32, number.into()));
        if height * depth == 1 {
            along_row(self, first).map(drop)
        } else {
            self.count_up(first, rows, along_row)
        }
    }

    /// `insts` are a form of the body.
    pub(super) fn run_thread(&mut self, work: &ThreadWork<Self>, insts: &[Inst]) -> Outcome {
        (work.before)(self)?;
        self.insts(insts)?;
        (work.after)(self)
    }

    /// A `fast` loop that has lanes needs neither masks nor checks, so it comes first.
    fn plan_gangs(&self, work: &ThreadWork<Self>, fast: Option<&FastLoop>) -> Option<LanePlan> {
        let (kernel, versioning) = (self.kernel.as_ref()?, self.versioning?);
        if !versioning.has_vectors || self.spills.is_large || fast.is_some_and(|fast| fast.lanes.is_some()) {
            return None;
        }
        let candidate = Candidate {
            body: work.body,
            leaving: work.leaving.unwrap_or_default(),
            group_width: kernel.size[0],
            most_threads: kernel.row.1,
            fast,
            has_maths: self.has_maths(),
        };
        LanePlan::for_gangs(self.environment.module, self.function, versioning, &candidate)
    }

    /// Runs `body` as the thread that is `distance` further along the row than the one at hand.
    pub(super) fn as_neighbour(
        &mut self,
        distance: clif::Value,
        body: &dyn Fn(&mut Self) -> Outcome,
    ) -> Outcome {
        let &mut Threads { thread, local: [x, y, z], .. } = self.kernel()?;
        let [neighbour, along] = [thread, x].map(|id| self.builder.ins().iadd(id, distance));
        self.enter_thread(neighbour, [along, y, z])?;
        body(self)?;
        self.enter_thread(thread, [x, y, z])
    }

    /// The position of the cell with this flat `index` in a box of this `size`.
    fn coordinates(&mut self, mut index: clif::Value, size: [u32; 3]) -> [clif::Value; 3] {
        size.map(|len| {
            let coordinate = self.builder.ins().urem_imm_u(index, i64::from(len));
            index = self.builder.ins().udiv_imm_u(index, i64::from(len));
            coordinate
        })
    }

    /// Makes the thread with this flat index the one at hand.
    pub(super) fn enter_thread_at(&mut self, thread: clif::Value) -> Outcome {
        let size = self.kernel()?.size;
        let local = self.coordinates(thread, size);
        self.enter_thread(thread, local)
    }

    /// A checked kernel tells the runtime, for its messages.
    fn enter_thread(&mut self, thread: clif::Value, local: [clif::Value; 3]) -> Outcome {
        let kernel = self.kernel()?;
        (kernel.thread, kernel.local) = (thread, local);
        let Some(linker) = self.environment.linker else { return Ok(()) };
        let control = self.address(linker.control());
        for axis in Axis::ALL {
            let id = self.builtin(Builtin::GlobalId(axis))?;
            self.builder.ins().store(
                MEMORY,
                id,
                control,
                offset_of!(Control, thread) as i32 + 4 * axis as i32,
            );
        }
        Ok(())
    }

    pub(super) fn builtin(&mut self, builtin: Builtin) -> Outcome<clif::Value> {
        let &mut Threads { size, group_count, group, thread, local, .. } = self.kernel()?;
        Ok(match builtin {
            Builtin::LocalIndex => thread,
            Builtin::LocalId(axis) => local[axis as usize],
            Builtin::GlobalId(axis) => {
                let first =
                    self.builder.ins().imul_imm_u(group[axis as usize], i64::from(size[axis as usize]));
                self.builder.ins().iadd(first, local[axis as usize])
            }
            Builtin::WorkgroupId(axis) => group[axis as usize],
            Builtin::WorkgroupCount(axis) => group_count[axis as usize],
            Builtin::SubgroupSize => self.integer(types::I32, SUBGROUP_SIZE.into()),
            Builtin::SubgroupInvocationId => self.builder.ins().urem_imm_u(thread, i64::from(SUBGROUP_SIZE)),
            Builtin::SubgroupId => self.builder.ins().udiv_imm_u(thread, i64::from(SUBGROUP_SIZE)),
        })
    }
}
