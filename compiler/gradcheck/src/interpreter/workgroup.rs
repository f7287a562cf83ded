//! Runs a shader. The threads of a workgroup take each instruction in turn, so none ever waits at a barrier.

use super::races::Races;
use super::{Detached, Frame, MAX_DEPTH, Machine, Outcome, Run, arithmetic};
use crate::memory::{Datum, Table};
use dreamc_ir::{Barrier, Binary, Builtin, Constant, Function, Inst, Op, Place, Region, Scalar, SubgroupOp};
use std::rc::Rc;

const SUBGROUP: usize = 32;

/// Workgroups in a row along x.
#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub workgroup_size: [u32; 3],
    pub groups: u32,
}

impl Grid {
    pub fn threads(self) -> usize {
        (self.workgroup_size.iter().product::<u32>() * self.groups) as usize
    }
}

impl Machine<'_> {
    /// Threads go in rising order, or in falling order if it is a reverse. So of two that store to one cell, the one
    /// whose value stays is the one that takes the gradient.
    pub fn dispatch(
        &mut self,
        function: &Function,
        args: &[Datum],
        grid: Grid,
        is_reverse: bool,
        detached: Detached,
    ) -> Outcome<()> {
        // The run that differences start from is the one to judge.
        let mut races = matches!(detached, Detached::Record(_)).then(Races::default);
        let mut run = Run { machine: self, detached, globals: None, operations: 0, stores: 0, depth: 0 };
        let order = |count: usize| (0..count).map(move |k| if is_reverse { count - 1 - k } else { k });
        let outcome = order(grid.groups as usize).try_for_each(|group| {
            let threads = order(grid.threads() / grid.groups as usize).map(|thread| (thread, args.to_vec()));
            Workgroup { run: &mut run, grid, group, args, races: races.as_mut() }
                .call(function, threads.collect())
                .map(|_| ())
        });
        self.operations += run.operations;
        self.has_raced |= races.is_some_and(|races| races.is_found);
        outcome
    }
}

/// Some threads, by their numbers in the workgroup, each with its own data.
type Threads = Vec<(usize, Vec<Datum>)>;

struct Workgroup<'r, 'a, 'd> {
    run: &'r mut Run<'a, 'd>,
    grid: Grid,
    group: usize,
    args: &'r [Datum],
    races: Option<&'r mut Races>,
}

impl Workgroup<'_, '_, '_> {
    fn call(&mut self, function: &Function, threads: Threads) -> Outcome<Threads> {
        if self.run.depth == MAX_DEPTH {
            return Err(format!("its calls nest more than {MAX_DEPTH} deep"));
        }
        let count = threads.iter().map(|&(thread, _)| thread + 1).max().unwrap_or(0);
        let mut frames = Vec::from_iter((0..count).map(|_| Frame { function, values: Vec::new() }));
        self.run.depth += 1;
        let results = self.region(&mut frames, &function.body, threads);
        self.run.depth -= 1;
        results
    }

    fn region(&mut self, frames: &mut [Frame], region: &Region, threads: Threads) -> Outcome<Threads> {
        if threads.is_empty() {
            return Ok(threads);
        }
        self.run.spend((threads.len() * (1 + region.insts.len())) as u64)?;
        let active: Vec<usize> = threads.iter().map(|&(thread, _)| thread).collect();
        threads.into_iter().for_each(|(thread, args)| frames[thread].set(&region.params, args));
        let all = |frames: &[Frame], values| {
            active.iter().map(|&thread| (thread, frames[thread].all(values))).collect()
        };
        for inst in &region.insts {
            if inst.regions.is_empty()
                && !inst.op.is_call()
                && !matches!(inst.op, Op::Subgroup(_) | Op::WorkgroupArray { .. })
            {
                if let (Op::Barrier(barrier), Some(races)) = (&inst.op, &mut self.races) {
                    races.note_barrier(*barrier);
                }
                let holds = |&&thread: &&usize| frames[thread].get(inst.args[0]).as_index() != 0;
                let votes =
                    (inst.op == Op::Barrier(Barrier::Vote)).then(|| active.iter().filter(holds).count());
                for &thread in &active {
                    self.check_for_race(&frames[thread], inst, thread)?;
                    let result = match inst.op {
                        Op::Builtin(builtin) => {
                            Datum::integer(builtin.scalar(), self.builtin(builtin, thread) as i128)
                        }
                        _ if let Some(votes) = votes => Datum::integer(Scalar::I32, votes as i128),
                        _ => self.run.on_all_lanes(&frames[thread], inst)?,
                    };
                    frames[thread].set(&inst.results, std::iter::repeat_n(result, inst.results.len()));
                }
                continue;
            }
            let operands = all(frames, &inst.args);
            for (thread, results) in self.together(frames, inst, operands)? {
                frames[thread].set(&inst.results, results);
            }
        }
        Ok(all(frames, &region.yields))
    }

    fn together(&mut self, frames: &mut [Frame], inst: &Inst, mut threads: Threads) -> Outcome<Threads> {
        // Parts the threads by their first datum, which it drops.
        let parted = |mut threads: Threads| -> (Threads, Threads) {
            let (holding, others): (Vec<_>, Vec<_>) = threads
                .drain(..)
                .map(|(thread, mut data)| (data.remove(0).as_index() != 0, (thread, data)))
                .partition(|it| it.0);
            (holding.into_iter().map(|it| it.1).collect(), others.into_iter().map(|it| it.1).collect())
        };
        let (function, mut done) = (frames[threads[0].0].function, Threads::new());
        match inst.op {
            Op::If => {
                let (first, second) = parted(threads);
                done = self.region(frames, &inst.regions[0], first)?;
                done.extend(self.region(frames, &inst.regions[1], second)?);
            }
            Op::Loop => {
                while !threads.is_empty() {
                    let (staying, leaving) = parted(self.region(frames, &inst.regions[0], threads)?);
                    done.extend(leaving);
                    threads = staying;
                }
            }
            Op::Repeat => {
                threads.iter_mut().for_each(|(_, data)| _ = data.remove(0));
                for step in 0.. {
                    done.extend(
                        threads.extract_if(.., |(thread, _)| {
                            frames[*thread].get(inst.args[0]).as_index() <= step
                        }),
                    );
                    if threads.is_empty() {
                        break;
                    }
                    threads
                        .iter_mut()
                        .for_each(|(_, data)| data.insert(0, Datum::integer(Scalar::I32, step.into())));
                    threads = self.region(frames, &inst.regions[0], threads)?;
                }
            }
            Op::Call(callee) => {
                let callee =
                    self.run.machine.functions.get(&callee).ok_or("it calls an empty function value")?;
                done = self.call(callee, threads)?;
            }
            Op::WorkgroupArray { len } => {
                let element = function.ty(inst.results[0]).as_buffer().expect("an array");
                let leaves = self.run.machine.module.shape(element).leaves();
                let places = leaves.iter().map(|leaf| Place { item: leaf.scalar.into(), len: leaf.cells() });
                let array = Datum::Table(Rc::new(Table::zeros(places, len as usize)));
                done.extend(threads.into_iter().map(|(thread, _)| (thread, vec![array.clone()])));
            }
            Op::Subgroup(op) => {
                threads.sort_by_key(|&(thread, _)| thread);
                for lanes in threads.chunk_by(|first, second| first.0 / SUBGROUP == second.0 / SUBGROUP) {
                    done.extend((0..lanes.len()).map(|own| (lanes[own].0, over_subgroup(op, lanes, own))));
                }
            }
            _ => return Err("it calls a part of the library that only a running program has".to_owned()),
        }
        Ok(done)
    }

    fn check_for_race(&mut self, frame: &Frame, inst: &Inst, thread: usize) -> Outcome<()> {
        let is_access =
            inst.args.first().is_some_and(|&first| frame.function.ty(first).as_buffer().is_some());
        let Some(races) = self.races.as_mut().filter(|_| is_access) else { return Ok(()) };
        let args = frame.all(&inst.args);
        let is_buffer = self.args.iter().any(|given| given.is_same(&args[0]));
        let Some((element, other)) = races.note(inst, &args, is_buffer, [self.group, thread]) else {
            return Ok(());
        };
        let size = self.grid.threads() / self.grid.groups as usize;
        let [first, second] = [other, [self.group, thread]].map(|[group, thread]| group * size + thread);
        let name =
            frame.function.value_name(inst.args[0]).map_or("a buffer".to_owned(), |name| format!("`{name}`"));
        Err(format!(
            "threads {first} and {second} race on element {element} of {name}, and a race has no gradient"
        ))
    }

    fn builtin(&self, builtin: Builtin, thread: usize) -> usize {
        let size = self.grid.workgroup_size.map(|len| len as usize);
        let local = [thread % size[0], thread / size[0] % size[1], thread / (size[0] * size[1])];
        let (group, groups) = ([self.group, 0, 0], [self.grid.groups as usize, 1, 1]);
        match builtin {
            Builtin::GlobalId(axis) => group[axis as usize] * size[axis as usize] + local[axis as usize],
            Builtin::LocalId(axis) => local[axis as usize],
            Builtin::WorkgroupId(axis) => group[axis as usize],
            Builtin::WorkgroupCount(axis) => groups[axis as usize],
            Builtin::LocalIndex => thread,
            Builtin::SubgroupSize => SUBGROUP,
            Builtin::SubgroupInvocationId => thread % SUBGROUP,
            Builtin::SubgroupId => thread / SUBGROUP,
        }
    }
}

/// The results for one of the active `lanes`.
fn over_subgroup(op: SubgroupOp, lanes: &[(usize, Vec<Datum>)], own: usize) -> Vec<Datum> {
    let operands = &lanes[own].1;
    let zero = Datum::Scalar(Constant::zero(operands[0].constant().item));
    let reduce = |op: Binary, lanes: &[(usize, Vec<Datum>)]| {
        let combine = |x: Datum, y: Datum| {
            arithmetic(&Op::Binary(op), &[x.constant(), y.constant()]).unwrap_or_default()
        };
        lanes.iter().map(|(_, data)| data[0].clone()).reduce(combine)
    };
    let result = match op {
        SubgroupOp::Add => reduce(Binary::Add, lanes),
        SubgroupOp::Min => reduce(Binary::Min, lanes),
        SubgroupOp::Max => reduce(Binary::Max, lanes),
        SubgroupOp::All => reduce(Binary::And, lanes),
        SubgroupOp::Any => reduce(Binary::Or, lanes),
        SubgroupOp::PrefixAdd => reduce(Binary::Add, &lanes[..own]),
        SubgroupOp::BroadcastFirst => Some(lanes[0].1[0].clone()),
        SubgroupOp::Shuffle => {
            let source =
                lanes.iter().find(|(thread, _)| (thread % SUBGROUP) as i64 == operands[1].as_index());
            source.map(|(_, data)| data[0].clone())
        }
        SubgroupOp::Ballot => {
            let bits =
                lanes.iter().map(|(thread, data)| i128::from(data[0].as_index()) << (thread % SUBGROUP));
            return [bits.sum(), 0, 0, 0].map(|word| Datum::integer(Scalar::U32, word)).into();
        }
    };
    vec![result.unwrap_or(zero)]
}
