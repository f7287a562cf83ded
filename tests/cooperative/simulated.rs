//! An NVIDIA GPU, as far as layers need one, so that the code for its warps runs on any machine.
//!
//! It interprets a plan with a workgroup's threads in step. It stops at what real hardware would get wrong only
//! now and then: an access out of range, a race between warps, or half a warp at an operation that needs all of it.

use dreamc_ir::{
    AtomicOp, Barrier, Binary, Builtin, Constant, Function, Inst, Module, Op, Order, PairOp, Region, Scalar,
    TileOp, TileRole, Value, WarpOp,
};
use dreamc_plan::{Input, Pass, Plan, Profile};
use dreamc_runtime::device::{
    Allocated, Backend, BackendKind, BindingRules, Block, Command, Compiled, Device, DeviceInfo, DeviceKind,
    Dispatch, Fault, GpuError, Memory, Then,
};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const WARP: usize = 32;
/// So few that each takes several turns.
const MOST_GROUPS: u32 = 2;
/// What memory holds before it is written: NaN at any width.
const POISON: u8 = 0xff;

pub fn device(mut profile: Profile, exact: bool) -> Device {
    profile.limits.groups_per_axis = MOST_GROUPS;
    let (name, driver) = ("simulated".into(), String::new());
    Device::new(
        Box::new(Gpu(DeviceInfo {
            name,
            backend: BackendKind::Cuda,
            kind: DeviceKind::Other,
            driver,
            profile,
        })),
        exact,
    )
}

struct Gpu(DeviceInfo);

fn bytes(memory: &Memory) -> std::sync::MutexGuard<'_, Vec<u8>> {
    memory.downcast_ref::<Mutex<Vec<u8>>>().unwrap().lock().unwrap()
}

fn filled(size: u64, byte: u8) -> Memory {
    Block::foreign(Box::new(Mutex::new(vec![byte; size as usize])), size)
}

impl Backend for Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn binding_rules(&self) -> BindingRules {
        BindingRules { alignment: u64::MAX, mixes_uses: true }
    }

    fn allocate(&self, size: u64) -> Result<Allocated, GpuError> {
        Ok(Box::new(Mutex::new(vec![0u8; size as usize])))
    }

    fn write(&self, memory: &Memory, offset: u64, given: &[u8]) -> Result<(), GpuError> {
        bytes(memory)[offset as usize..][..given.len()].copy_from_slice(given);
        Ok(())
    }

    fn compile(&self, _: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError> {
        assert!(plan.limits.workgroup_bytes <= self.0.profile.limits.workgroup_bytes);
        Ok(Box::new(()))
    }

    fn run(&self, commands: &[&Command], then: &mut Then) -> Result<(), Fault> {
        for command in commands {
            let dispatch = match command {
                Command::Dispatch(dispatch) => dispatch,
                Command::Write { memory, offset, bytes } => {
                    self.write(memory, *offset, bytes).unwrap();
                    continue;
                }
                Command::Clear { memory, offset, size, .. } => {
                    bytes(memory)[*offset as usize..][..*size as usize].fill(0);
                    continue;
                }
                _ => panic!("copies"),
            };
            let plan = &dispatch.kernel.plan;
            let scratch: Vec<Memory> =
                plan.scratch.iter().map(|it| filled(dispatch.scratch_bytes(it), POISON)).collect();
            for pass in &plan.passes {
                let [count, 1, 1] = dispatch.launched(pass) else { panic!("tall grids") };
                (0..count).for_each(|group| Group::run(dispatch, pass, &scratch, [group, count]));
            }
        }
        if let Then::Read { memory, offset, bytes: wanted } = then {
            let len = wanted.len();
            wanted.copy_from_slice(&bytes(memory)[*offset as usize..][..len]);
        }
        Ok(())
    }

    fn time(&self, _: &Command) -> Result<Duration, GpuError> {
        panic!("timing")
    }

    fn check(&self) -> Result<(), GpuError> {
        Ok(())
    }
}

/// The bits of a scalar in each thread; or of a tile's 256 cells, as F32s row by row, in each warp.
type Bits = Rc<Vec<u64>>;

struct Group<'a> {
    plan: &'a Plan,
    function: &'a Function,
    threads: usize,
    /// Its number, and how many there are.
    place: [u32; 2],
    values: HashMap<Value, Bits, std::hash::BuildHasherDefault<rustc_hash::FxHasher>>,
    locals: HashMap<Value, Vec<u64>>,
    buffers: HashMap<Value, Memory>,
    /// For each word of the plan's own memory: the warps that have read it and that have written it since a barrier.
    touched: HashMap<Value, rustc_hash::FxHashMap<usize, [u64; 2]>>,
}

fn float(scalar: Scalar, bits: u64) -> f64 {
    Constant { item: scalar.into(), bits }.as_float().unwrap()
}

fn halves(word: u64) -> [f64; 2] {
    [word & 0xffff, word >> 16].map(|bits| float(Scalar::F16, bits))
}

fn word([low, high]: [f64; 2]) -> u64 {
    Constant::float(Scalar::F16, low).bits | Constant::float(Scalar::F16, high).bits << 16
}

/// Which of a tile's cells a lane holds as its number `k`, by the PTX manual's figures for `mma.m16n8k16`.
fn cell(role: Option<TileRole>, lane: usize, k: usize) -> usize {
    let (group, along, pair) = (lane / 4, 2 * (lane % 4) + k % 2, k / 2);
    let (row, column) = if role == Some(TileRole::Right) { (along, group) } else { (group, along) };
    16 * (8 * (pair % 2) + row) + 8 * (pair / 2) + column
}

fn multiply_add(left: &[u64], right: &[f32], sum: &[u64]) -> Vec<u64> {
    let mut sums: Vec<f32> = sum.iter().map(|&bits| f32::from_bits(bits as u32)).collect();
    for (k, &factor) in left.iter().enumerate() {
        let (factor, row, terms, mut column) =
            (f32::from_bits(factor as u32), &mut sums[k / 16 * 16..], &right[k % 16 * 16..], 0);
        while column < 16 {
            row[column] += factor * terms[column];
            column += 1;
        }
    }
    sums.into_iter().map(|sum| sum.to_bits().into()).collect()
}

impl<'a> Group<'a> {
    fn run(dispatch: &'a Dispatch, pass: &'a Pass, scratch: &[Memory], place: [u32; 2]) {
        let (function, threads) = (&pass.function, pass.workgroup_size[0] as usize);
        let (values, locals, buffers, touched) = Default::default();
        let mut group =
            Self { plan: &dispatch.kernel.plan, function, threads, place, values, locals, buffers, touched };
        for (&param, &input) in function.body.params.iter().zip(&pass.inputs) {
            match input {
                Input::Parameter(k) => {
                    _ = group.buffers.insert(param, dispatch.buffer(k).unwrap().memory.clone())
                }
                Input::Scratch(k) => group.own_memory(param, scratch[k].clone()),
                Input::Length(k) => group.set(param, |_| dispatch.length(k).into()),
                Input::Groups(axis) => group.set(param, |_| dispatch.groups[axis as usize].into()),
                other => panic!("{other:?}"),
            }
        }
        group.region(&function.body, &Vec::from_iter(0..threads));
    }

    fn own_memory(&mut self, buffer: Value, memory: Memory) {
        self.buffers.insert(buffer, memory);
        self.touched.insert(buffer, Default::default());
    }

    fn set(&mut self, value: Value, of_thread: impl FnMut(usize) -> u64) {
        self.values.insert(value, Rc::new((0..self.threads).map(of_thread).collect()));
    }

    /// How many numbers of `value` each thread accounts for.
    fn width(&self, value: Value) -> usize {
        if self.function.ty(value).as_tile().is_some() { 256 / WARP } else { 1 }
    }

    fn get(&self, value: Value) -> Bits {
        match self.function.constant(value) {
            Some(constant) => Rc::new(vec![constant.bits; self.threads * self.width(value)]),
            None => self.values[&value].clone(),
        }
    }

    /// Gives each of `to` the value beside it, in the `active` threads.
    fn assign(&mut self, to: &[Value], from: &[Value], active: &[usize]) {
        let given: Vec<Bits> = from.iter().map(|&value| self.get(value)).collect();
        for (&value, bits) in to.iter().zip(given) {
            let width = self.width(value);
            let known = Rc::make_mut(self.values.entry(value).or_insert_with(|| bits.clone()));
            active.iter().for_each(|thread| {
                known[thread * width..][..width].copy_from_slice(&bits[thread * width..][..width])
            });
        }
    }

    fn region(&mut self, region: &Region, active: &[usize]) {
        region.insts.iter().for_each(|inst| self.inst(inst, active));
    }

    fn inst(&mut self, inst: &Inst, active: &[usize]) {
        let among = |active: &[usize], holds: &dyn Fn(usize) -> bool| {
            Vec::from_iter(active.iter().copied().filter(|&it| holds(it)))
        };
        match inst.op {
            Op::If => {
                let condition = self.get(inst.args[0]);
                for (region, side) in inst.regions.iter().zip([1, 0]) {
                    let taking = among(active, &|thread| condition[thread] == side);
                    if !taking.is_empty() {
                        self.region(region, &taking);
                        self.assign(&inst.results, &region.yields, &taking);
                    }
                }
            }
            Op::Loop | Op::Repeat => {
                let (body, first) = (&inst.regions[0], usize::from(inst.op == Op::Repeat));
                let (count, mut running) = ((first == 1).then(|| self.get(inst.args[0])), active.to_vec());
                self.assign(&body.params[first..], &inst.args[first..], active);
                for step in 0.. {
                    if let Some(count) = &count {
                        running = among(&running, &|thread| step < count[thread] as i32);
                        self.set(body.params[0], |_| step as u64);
                    }
                    if running.is_empty() {
                        break;
                    }
                    self.region(body, &running);
                    let again = count.is_none().then(|| self.get(body.yields[0]));
                    self.assign(&body.params[first..], &body.yields[1 - first..], &running);
                    running =
                        among(&running, &|thread| again.as_ref().is_none_or(|again| again[thread] == 1));
                }
                self.assign(&inst.results, &body.params[first..], active);
            }
            Op::Barrier(kind) => {
                assert_eq!(active.len(), self.threads, "some threads miss a barrier");
                let is_ordered =
                    |buffer: &Value| kind == Barrier::Storage || !self.function.body.params.contains(buffer);
                self.touched
                    .iter_mut()
                    .filter(|(buffer, _)| is_ordered(buffer))
                    .for_each(|(_, words)| words.clear());
            }
            Op::Local => {
                let len = self.function.ty(inst.results[0]).as_place().unwrap().len as usize;
                self.locals.insert(inst.results[0], vec![u32::MAX.into(); len * self.threads]);
            }
            Op::WorkgroupArray { len } => {
                let shape = self.plan.shapes.shape(self.function.ty(inst.results[0]).as_buffer().unwrap());
                self.own_memory(inst.results[0], filled(u64::from(len) * shape.packing().stride(), POISON));
            }
            Op::Load | Op::Store => {
                let (cells, stored) =
                    (self.get(inst.args[1]), inst.args.get(2).map(|&value| self.get(value)));
                let (local, mut found) = (self.locals.get_mut(&inst.args[0]).unwrap(), vec![0; self.threads]);
                for &thread in active {
                    let cell = &mut local[cells[thread] as usize * self.threads + thread];
                    found[thread] =
                        std::mem::replace(cell, stored.as_ref().map_or(*cell, |stored| stored[thread]));
                }
                self.values.extend(inst.results.first().map(|&result| (result, Rc::new(found))));
            }
            Op::BufferLoad { leaf, .. } | Op::BufferStore { leaf, .. } | Op::Atomic { leaf, .. } => {
                self.access(inst, leaf, active)
            }
            Op::Builtin(builtin) => {
                let ([group, count], x) = (self.place, dreamc_ir::Axis::X);
                self.set(inst.results[0], |thread| match builtin {
                    Builtin::LocalIndex => thread as u64,
                    Builtin::SubgroupId => (thread / WARP) as u64,
                    Builtin::SubgroupInvocationId => (thread % WARP) as u64,
                    Builtin::WorkgroupId(axis) => {
                        if axis == x {
                            group.into()
                        } else {
                            0
                        }
                    }
                    Builtin::WorkgroupCount(axis) => {
                        if axis == x {
                            count.into()
                        } else {
                            1
                        }
                    }
                    other => panic!("{other:?}"),
                });
            }
            Op::Warp(_) | Op::Tile(_) => {
                let is_whole = |warp: &[usize]| warp.len() == WARP;
                assert!(
                    active.chunk_by(|a, b| a / WARP == b / WARP).all(is_whole),
                    "a warp has parted at {:?}",
                    inst.op
                );
                self.together(inst);
            }
            _ => self.arithmetic(inst, active),
        }
    }

    fn arithmetic(&mut self, inst: &Inst, active: &[usize]) {
        let args: Vec<Bits> = inst.args.iter().map(|&arg| self.get(arg)).collect();
        let mut operands: Vec<Constant> =
            inst.args.iter().map(|&arg| Constant::zero(self.function.ty(arg).item())).collect();
        let mut results = vec![0; self.threads];
        for &thread in active {
            let mut k = 0;
            while k < args.len() {
                operands[k].bits = args[k][thread];
                k += 1;
            }
            results[thread] = match inst.op {
                Op::Pair(PairOp::Narrow) => word([0, 1].map(|k| float(Scalar::F32, operands[k].bits))),
                Op::Pair(PairOp::Each(op)) => {
                    let [x, y] = [0, 1].map(|k| halves(operands[k].bits));
                    word([0, 1].map(|half| op.of_floats(x[half], y[half]).unwrap()))
                }
                _ => {
                    inst.op
                        .evaluate(&operands)
                        .unwrap_or_else(|| panic!("{:?} of {operands:?}", inst.op))
                        .bits
                }
            };
        }
        self.values.insert(inst.results[0], Rc::new(results));
    }

    fn access(&mut self, inst: &Inst, leaf: u32, active: &[usize]) {
        let shape = self.plan.shapes.shape(self.function.ty(inst.args[0]).as_buffer().unwrap());
        let (leaf, stride) = (&shape.leaves()[leaf as usize], shape.packing().stride());
        let (args, size) =
            (Vec::from_iter(inst.args[1..].iter().map(|&arg| self.get(arg))), leaf.scalar.bytes() as usize);
        let (mut memory, mut found) = (bytes(&self.buffers[&inst.args[0]]), vec![0; self.threads]);
        let mut touched = self.touched.get_mut(&inst.args[0]);
        for &thread in active {
            let at = (args[0][thread] * stride + leaf.cell_offset(args[1][thread] as u32)) as usize;
            let mut old = [0; 8];
            old[..size].copy_from_slice(&memory[at..at + size]);
            found[thread] = u64::from_le_bytes(old);
            let new = args.get(2).map(|given| match inst.op {
                Op::Atomic { op: AtomicOp::Add, .. } => {
                    let terms = [found[thread], given[thread]]
                        .map(|bits| Constant { item: leaf.scalar.into(), bits });
                    Op::Binary(Binary::Add).evaluate(&terms).unwrap().bits
                }
                Op::Atomic { op, .. } => panic!("{op:?}"),
                _ => given[thread],
            });
            new.into_iter().for_each(|new| memory[at..at + size].copy_from_slice(&new.to_le_bytes()[..size]));
            if let Some(touched) = &mut touched {
                let ([readers, writers], warp) = (touched.entry(at).or_default(), 1 << (thread / WARP));
                let rivals = if new.is_some() { *readers } else { *writers }
                    | if new.is_some_and(|new| new != found[thread]) { *writers } else { 0 };
                assert!(
                    rivals & !warp == 0,
                    "warps race for byte {at} of {:?}",
                    self.function.value_name(inst.args[0])
                );
                *(if new.is_some() { writers } else { readers }) |= warp;
            }
        }
        drop(memory);
        self.values.extend(inst.results.first().map(|&result| (result, Rc::new(found))));
    }

    fn together(&mut self, inst: &Inst) {
        let numbers = inst.args.iter().filter(|&&arg| self.function.ty(arg).as_buffer().is_none());
        let args: Vec<Bits> = numbers.map(|&arg| self.get(arg)).collect();
        let (first, warps) = (|thread: usize| thread / WARP * WARP, self.threads / WARP);
        let of_warp = |bits: &'_ Bits, warp: usize| bits[256 * warp..][..256].to_vec();
        match inst.op {
            Op::Warp(WarpOp::Shuffle) => {
                self.set(inst.results[0], |thread| args[0][first(thread) + args[1][thread] as usize % WARP])
            }
            Op::Warp(WarpOp::Any) => {
                self.set(inst.results[0], |thread| args[0][first(thread)..][..WARP].contains(&1).into())
            }
            Op::Warp(WarpOp::Pack) => {
                let (tile, mut cells) =
                    (self.function.ty(inst.results[0]).as_tile().unwrap(), vec![0; 256 * warps]);
                for (thread, k) in (0..self.threads).flat_map(|thread| (0..8).map(move |k| (thread, k))) {
                    cells[thread / WARP * 256 + cell(tile.role, thread % WARP, k)] = match tile.scalar {
                        Scalar::F16 => (halves(args[k / 2][thread])[k % 2] as f32).to_bits().into(),
                        _ => args[k][thread],
                    };
                }
                self.values.insert(inst.results[0], Rc::new(cells));
            }
            Op::Warp(WarpOp::Unpack) => {
                for (k, &result) in inst.results.iter().enumerate() {
                    self.set(result, |thread| args[0][thread / WARP * 256 + cell(None, thread % WARP, k)]);
                }
            }
            Op::Tile(TileOp::MultiplyAdd) => {
                let product = |warp| {
                    let right = Vec::from_iter(
                        of_warp(&args[1], warp).into_iter().map(|bits| f32::from_bits(bits as u32)),
                    );
                    multiply_add(&of_warp(&args[0], warp), &right, &of_warp(&args[2], warp))
                };
                self.values.insert(inst.results[0], Rc::new((0..warps).flat_map(product).collect()));
            }
            Op::Warp(WarpOp::GroupProduct { order: Order::ColumnMajor, bands, pitch }) => {
                let (lefts, sums) = args[1..].split_at(args.len() - 1 - inst.results.len());
                let [terms, across] = [lefts.len(), sums.len()].map(|tiles| tiles / bands as usize);
                let memory = bytes(&self.buffers[&inst.args[0]]).clone();
                let weight = |term: usize, line: usize| {
                    let at =
                        4 * args[0][0] as usize + 16 * (term / 8 * pitch as usize + line) + 2 * (term % 8);
                    float(Scalar::F16, u16::from_le_bytes([memory[at], memory[at + 1]]).into()) as f32
                };
                for (k, &result) in inst.results.iter().enumerate() {
                    let right = |term| {
                        Vec::from_iter(
                            (0..256).map(|cell| weight(16 * term + cell / 16, 16 * (k % across) + cell % 16)),
                        )
                    };
                    let rights = Vec::from_iter((0..terms).map(right));
                    let product = |warp| {
                        let pairs = lefts[k / across * terms..].iter().zip(&rights);
                        pairs.fold(of_warp(&sums[k], warp), |sum, (left, right)| {
                            multiply_add(&of_warp(left, warp), right, &sum)
                        })
                    };
                    self.values.insert(result, Rc::new((0..warps).flat_map(product).collect()));
                }
            }
            ref other => panic!("{other:?}"),
        }
    }
}
