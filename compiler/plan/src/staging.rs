//! Stages through workgroup memory what all threads of a loop read alike, as in a sum over all pairs of bodies.
//!
//! The loop runs in rounds of as many steps as the workgroup has threads. Each thread first does the loads of one of
//! those steps, so they overlap, and are checked once. Threads that a branch keeps out of the loop come along to help.

use crate::coarsen::is_cooperative;
use crate::emit::{Address, Emit, any_inst, aside, is_arithmetic, one, rewrite};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{
    Barrier, Builder, Builtin, Function, Inst, Item, Op, Region, Scalar, Shape, Substitution, Value, Values,
    count_insts,
};
use dreamc_passes::{Uniformity, repair_scopes};
use rustc_hash::{FxHashMap, FxHashSet};

/// A shorter loop would spend more on barriers than it saves. It also bounds the threads from below.
const LEAST_STEPS: u32 = 64;
/// A longer step hides its loads by itself.
const MOST_INSTS: usize = 160;
const MOST_BYTES: u32 = 8 << 10;
/// In an element of the array, which is read at once.
const WORDS: u32 = 4;

pub(crate) fn common_loads(kernel: &mut PassBuilder, context: &mut Context, size: [u32; 3]) {
    let (threads, insts) = (size.iter().product(), kernel.b.insts().clone());
    let has_types = any_inst(&insts, |inst| {
        matches!(inst.op, Op::Layer(..) | Op::Tile(_) | Op::Vector(_) | Op::Lanes(_))
    });
    if !context.profile.dialect().free_barriers
        || context.exact
        || threads < LEAST_STEPS
        || has_types
        || is_cooperative(&insts)
    {
        return;
    }
    let b = &mut kernel.b;
    let readonly = context.readonly_buffers(b);
    let mut harmless_loads = FxHashSet::default();
    dreamc_ir::walk(&insts, &mut |inst| {
        // An index within an element may have lost its check, to a proof that holds only where it stands.
        let at = Address::of(inst).filter(|at| readonly.contains(&at.buffer) && b.integer(at.cell).is_some());
        harmless_loads.extend(at.and(inst.results.first().copied()));
    });
    let mut survey = Survey {
        uniformity: Uniformity::within(dreamc_passes::Scope::Workgroup(size), b, &insts),
        harmless_loads,
        most_words: MOST_BYTES / 4 / threads / WORDS * WORDS,
        ..Survey::default()
    };
    survey.insts(b, &insts, false);
    let Some(words) = survey.staged.values().map(Vec::len).max() else { return };

    b.insts().clear();
    let element = Item::Buffer(context.shapes.intern_shape(Shape::Vector(Scalar::U32, WORDS)));
    let array = b.value(Op::WorkgroupArray { len: threads * (words as u32).div_ceil(WORDS) }, &[], element);
    b.suggest_name(array, "staged");
    kernel.trusted.insert(array);
    Stager { survey, array, threads }.insts(b, insts, None);
    let insts = std::mem::take(b.insts());
    b.body.insts = repair_scopes(b, Region { insts, ..Region::default() }).insts;
    dreamc_passes::optimize(&context.shapes, b);
    *b.insts() = std::mem::take(&mut b.body.insts);
}

#[derive(Default)]
struct Survey {
    uniformity: Uniformity,
    harmless_loads: FxHashSet<Value>,
    most_words: u32,
    /// What is defined under a branch that parts the threads, or in a staged loop, and cannot be computed by them all.
    private: FxHashSet<Value>,
    /// By the step of each loop that is to be staged, the results of its loads.
    staged: FxHashMap<Value, Vec<Value>>,
}

impl Survey {
    fn is_common(&self, value: Value) -> bool {
        self.uniformity.is_uniform(value) && !self.private.contains(&value)
    }

    /// Whether any thread may run it, and all get the same.
    fn can_share(&self, inst: &Inst) -> bool {
        let is_harmless = match inst.op {
            Op::BufferLoad { .. } => self.harmless_loads.contains(&inst.results[0]),
            _ => is_arithmetic(&inst.op) || matches!(inst.op, Op::BufferLength | Op::Builtin(_)),
        };
        is_harmless
            && self.uniformity.is_uniform(inst.results[0])
            && inst.args.iter().all(|&arg| self.is_common(arg))
    }

    fn insts(&mut self, function: &Function, insts: &[Inst], is_masked: bool) {
        for inst in insts {
            let is_common = !inst.regions.is_empty() && self.is_common(inst.decider());
            if inst.op == Op::If {
                inst.regions
                    .iter()
                    .for_each(|side| self.insts(function, &side.insts, is_masked || !is_common));
            } else if is_common && !self.stages(function, inst) && !is_masked {
                self.insts(function, &inst.regions[0].insts, false);
            }
            if is_masked && !self.can_share(inst) {
                self.private.extend(inst.results.iter().copied());
            }
        }
    }

    fn stages(&mut self, function: &Function, looping: &Inst) -> bool {
        let body = &looping.regions[0];
        let is_long = |count| function.integer(count).is_none_or(|count| count >= (2 * LEAST_STEPS).into());
        if looping.op != Op::Repeat
            || !is_long(looping.args[0])
            || count_insts(&body.insts) > MOST_INSTS
            || any_inst(&body.insts, Inst::is_loop)
        {
            return false;
        }
        self.private.extend(&body.params[1..]);
        let (mut moving, mut loads) = (FxHashSet::from_iter([body.params[0]]), Vec::new());
        dreamc_ir::walk(&body.insts, &mut |inst| {
            if !self.can_share(inst) {
                self.private.extend(inst.results.iter().copied());
            } else if inst.args.iter().any(|arg| moving.contains(arg)) {
                moving.insert(inst.results[0]);
                let is_word = function
                    .ty(inst.results[0])
                    .as_scalar()
                    .is_some_and(|it| it.bytes() == 4 && it != Scalar::Bool);
                loads
                    .extend((matches!(inst.op, Op::BufferLoad { .. }) && is_word).then_some(inst.results[0]));
            }
        });
        loads.truncate(self.most_words as usize);
        !loads.is_empty() && self.staged.insert(body.params[0], loads).is_none()
    }

    fn is_staged(&self, inst: &Inst) -> bool {
        inst.op == Op::Repeat && self.staged.contains_key(&inst.regions[0].params[0])
    }
}

struct Stager {
    survey: Survey,
    array: Value,
    threads: u32,
}

impl Stager {
    /// Appends `insts` where all threads are together. `mask` says which of them really run those, unless all do.
    fn insts(&self, b: &mut Builder, insts: Vec<Inst>, mask: Option<Value>) {
        let mut waiting = Vec::new();
        let flush = |b: &mut Builder, waiting: &mut Vec<Inst>| match mask {
            Some(mask) => b.when(mask, |b| b.insts().append(waiting)),
            None => b.insts().append(waiting),
        };
        for mut inst in insts {
            if !any_inst(std::slice::from_ref(&inst), |inner| self.survey.is_staged(inner)) {
                if mask.is_some() && self.survey.can_share(&inst) {
                    inst.op.set_in_range(false);
                    b.push(inst);
                } else {
                    waiting.push(inst);
                }
                continue;
            }
            flush(b, &mut waiting);
            b.span = inst.span;
            if self.survey.is_staged(&inst) {
                self.looping(b, inst, mask);
            } else if mask.is_none() && self.survey.is_common(inst.decider()) {
                for region in &mut inst.regions {
                    (region.insts, ()) = aside(b, |b| self.insts(b, std::mem::take(&mut region.insts), None));
                }
                b.push(inst);
            } else {
                for (region, side) in inst.regions.iter_mut().zip([inst.args[0], b.invert(inst.args[0])]) {
                    let mask = b.also(mask, side);
                    self.insts(b, std::mem::take(&mut region.insts), Some(mask));
                }
                waiting.push(inst);
            }
        }
        flush(b, &mut waiting);
    }

    fn looping(&self, b: &mut Builder, looping: Inst, mask: Option<Value>) {
        let (count, initial, body) = (looping.args[0], &looping.args[1..], &looping.regions[0]);
        let masked = |b: &mut Builder, carried: &[Value], run: &dyn Fn(&mut Builder) -> Values| match mask {
            Some(mask) => b.if_else(mask, |b| run(b).into_vec(), |_| carried.to_vec()).into_vec(),
            None => run(b).into_vec(),
        };
        let in_rounds = |b: &mut Builder| {
            let last = b.sub(count, 1);
            let (further, _) = b.split(last, self.threads);
            let mut rounds = b.add(further, 1);
            if let Some(mask) = mask {
                let wanting = b.value(Op::Barrier(Barrier::Vote), &[mask], Scalar::I32);
                let is_wanted = b.greater(wanting, 0);
                rounds = b.keep_if(is_wanted, rounds, 0);
            }
            let results = b.repeat(rounds, initial, |b, round, carried| {
                let first = b.mul(round, self.threads);
                self.stage(b, body, first);
                let left = b.sub(count, first);
                let steps = b.least(left, self.threads);
                masked(b, carried, &|b| {
                    b.repeat(steps, carried, |b, offset, carried| {
                        self.step(b, body, [first, offset], carried)
                    })
                })
            });
            results.into_vec()
        };
        let plainly = |b: &mut Builder| {
            masked(b, initial, &|b| {
                b.repeat(count, initial, |b, step, carried| {
                    b.splice(None, body, &[&[step], carried].concat())
                })
            })
        };
        let (is_long, regions) =
            (b.at_least(count, LEAST_STEPS), vec![b.region(in_rounds), b.region(plainly)]);
        b.push(Inst { op: Op::If, args: [is_long][..].into(), regions, ..looping });
    }

    /// Where load number `k` of a loop's step lies, for the step at this `offset` in its round.
    fn place(&self, b: &mut Builder, body: &Region, offset: Value, k: u32) -> Address {
        let first = b.mul(offset, (self.survey.staged[&body.params[0]].len() as u32).div_ceil(WORDS));
        let element = b.add(first, k / WORDS);
        Address { leaf: k % WORDS, in_range: true, ..b.word(self.array, element) }
    }

    fn stage(&self, b: &mut Builder, body: &Region, first: Value) {
        let lane = b.builtin(Builtin::LocalIndex);
        let mut map = Substitution::from_iter([(body.params[0], b.add(first, lane))]);
        dreamc_ir::walk(&body.insts, &mut |inst| {
            if self.survey.can_share(inst) {
                let mut copy = b.copy_inst(None, &mut map, inst);
                copy.op.set_in_range(false);
                b.push(copy);
            }
        });
        b.barrier();
        for (k, load) in (0..).zip(&self.survey.staged[&body.params[0]]) {
            let (at, word) = (self.place(b, body, lane, k), b.bitcast(map[load], Scalar::U32));
            b.write(at, word);
        }
        b.barrier();
    }

    fn step(
        &self,
        b: &mut Builder,
        body: &Region,
        [first, offset]: [Value; 2],
        carried: &[Value],
    ) -> Vec<Value> {
        let args = [&[b.add(first, offset)], carried].concat();
        let mut map = Substitution::from_iter(body.params.iter().copied().zip(args));
        let copy = body.insts.iter().map(|inst| b.copy_inst(None, &mut map, inst)).collect();
        let loads = Vec::from_iter(self.survey.staged[&body.params[0]].iter().map(|load| map[load]));
        let mut replaced = Substitution::default();
        rewrite(b, copy, &mut replaced, &mut |b, inst| {
            let k = loads.iter().position(|load| inst.results.first() == Some(load))?;
            let (at, scalar) = (self.place(b, body, offset, k as u32), b.scalar_of(loads[k]));
            let word = b.read(at, Scalar::U32);
            one(b.bitcast(word, scalar))
        });
        let yields = Vec::from_iter(body.yields.iter().map(|&value| b.mapped(None, &map, value)));
        yields.into_iter().map(|value| replaced.get(&value).copied().unwrap_or(value)).collect()
    }
}
