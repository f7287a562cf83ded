//! A kernel's entry point: its arguments, its loops over workgroups and threads, and their ids.

use super::buffers::{Buffer, ElementLayout};
use super::lockstep::Lockstep;
use super::{ADDRESS, Environment, MEMORY, Outcome, Translator, register_type};
use crate::abi::{Argument, Control, Launch, SUBGROUP_SIZE};
use crate::compiler::KernelSource;
use crate::kernel_analysis::{self, SumKind};
use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, types};
use cranelift_frontend::FunctionBuilder;
use cranelift_module::Module as Backend;
use dreamc_ir::{Axis, Builtin, Op, Scalar, ShapeId, Value, walk};
use rustc_hash::{FxHashMap, FxHashSet};
use std::mem::offset_of;

/// The launch and its arguments do not change during a call.
const UNCHANGING: MemFlagsData = MEMORY.with_readonly().with_can_move();

/// What translating a kernel adds to translating a function.
pub(super) struct Kernel {
    size: [u32; 3],
    group_count: [clif::Value; 3],
    group: [clif::Value; 3],
    /// The flat index of the thread at hand.
    pub thread: clif::Value,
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

impl Kernel {
    pub fn threads(&self) -> u32 {
        self.size.iter().product()
    }
}

/// Returns how much scratch memory the kernel needs.
pub(crate) fn kernel<'a>(
    builder: FunctionBuilder<'a>,
    backend: &'a mut dyn Backend,
    environment: Environment<'a>,
    source: KernelSource<'a>,
    sums: &[(usize, SumKind)],
) -> Outcome<u64> {
    let function = source.function;
    let (mut this, params) = Translator::new(builder, backend, environment, function);
    let mut field = |ty, offset: usize| this.builder.ins().load(ty, UNCHANGING, params[0], offset as i32);
    let (arguments, end_x) =
        (field(ADDRESS, offset_of!(Launch, arguments)), field(types::I32, offset_of!(Launch, end_x)));
    let first_group = [0, 4, 8].map(|axis| field(types::I32, offset_of!(Launch, first_group) + axis));
    this.kernel = Some(Kernel {
        size: source.workgroup_size,
        group_count: [0, 4, 8].map(|axis| field(types::I32, offset_of!(Launch, group_count) + axis)),
        group: first_group,
        thread: end_x,
        scratch: field(ADDRESS, offset_of!(Launch, scratch)),
        scratch_bytes: 0,
        interrupt: source.interruptible.then(|| field(ADDRESS, offset_of!(Launch, interrupt))),
        buffers: FxHashMap::default(),
        layouts: FxHashMap::default(),
        discardable: environment
            .linker
            .map(|_| kernel_analysis::discardable_floats(function))
            .unwrap_or_default(),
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
    this.count_up(first_group[0], end_x, |this, x| {
        this.kernel()?.group[0] = x;
        arrays.iter().try_for_each(|&(array, length)| this.start_workgroup_array(array, length))?;
        this.workgroup()
    })?;
    let scratch_bytes = this.kernel()?.scratch_bytes;
    this.finish(&[]);
    Ok(scratch_bytes)
}

impl Translator<'_> {
    pub(super) fn kernel(&mut self) -> Outcome<&mut Kernel> {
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
            self.kernel()?.buffers.insert(param, Buffer::Bound { data: value, length, sums });
        } else if ty == Scalar::F16.into() {
            value = self.unpack_half(value);
        }
        self.values.insert(param, value);
        Ok(())
    }

    /// Returns the offset of `bytes` more of scratch memory.
    pub(super) fn reserve_scratch(&mut self, bytes: u64) -> Outcome<u64> {
        let kernel = self.kernel()?;
        let offset = kernel.scratch_bytes;
        // A size that saturates is one that the runtime fails to allocate.
        kernel.scratch_bytes = offset.saturating_add(bytes.div_ceil(8).saturating_mul(8));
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

    /// Makes `thread` the one at hand. A checked kernel tells the runtime, for its messages.
    pub(super) fn enter_thread(&mut self, thread: clif::Value) -> Outcome {
        self.kernel()?.thread = thread;
        let Some(linker) = self.environment.linker else { return Ok(()) };
        let control = self.address(linker.control());
        for axis in Axis::ALL {
            let (id, _) = self.builtin_with_bound(Builtin::GlobalId(axis))?;
            self.builder.ins().store(
                MEMORY,
                id,
                control,
                offset_of!(Control, thread) as i32 + 4 * axis as i32,
            );
        }
        Ok(())
    }

    pub(super) fn builtin(&mut self, builtin: Builtin, result: Value) -> Outcome<clif::Value> {
        let (value, bound) = self.builtin_with_bound(builtin)?;
        self.bounds.extend(bound.map(|bound| (result, bound)));
        Ok(value)
    }

    fn builtin_with_bound(&mut self, builtin: Builtin) -> Outcome<(clif::Value, Option<u32>)> {
        let &mut Kernel { size, group_count, group, thread, .. } = self.kernel()?;
        let threads = self.kernel()?.threads();
        Ok(match builtin {
            Builtin::LocalIndex => (thread, Some(threads)),
            Builtin::LocalId(axis) => {
                let (stride, len): (u32, u32) = (size[..axis as usize].iter().product(), size[axis as usize]);
                let mut id = self.builder.ins().udiv_imm_u(thread, i64::from(stride));
                if len == 1 {
                    id = self.integer(types::I32, 0);
                } else if stride * len < threads {
                    id = self.builder.ins().urem_imm_u(id, i64::from(len));
                }
                (id, Some(len))
            }
            Builtin::GlobalId(axis) => {
                let (local, _) = self.builtin_with_bound(Builtin::LocalId(axis))?;
                let first =
                    self.builder.ins().imul_imm_u(group[axis as usize], i64::from(size[axis as usize]));
                (self.builder.ins().iadd(first, local), None)
            }
            Builtin::WorkgroupId(axis) => (group[axis as usize], None),
            Builtin::WorkgroupCount(axis) => (group_count[axis as usize], None),
            Builtin::SubgroupSize => (self.integer(types::I32, SUBGROUP_SIZE.into()), None),
            Builtin::SubgroupInvocationId => {
                (self.builder.ins().urem_imm_u(thread, i64::from(SUBGROUP_SIZE)), None)
            }
            Builtin::SubgroupId => (self.builder.ins().udiv_imm_u(thread, i64::from(SUBGROUP_SIZE)), None),
        })
    }
}
