//! Atomic additions whose results go unused, into buffers that the shader does not otherwise touch.
//! Nothing can see when they happen, so they are gathered on chip and added to memory late:
//!
//! 1. An address that is the same for all threads gets a private sum ([`private`]).
//! 2. Other addresses get sums in workgroup memory, for as much of the buffer as fits ([`window`]).
//! 3. What is left is summed over the subgroup whenever its threads agree on the address.

mod align;
mod private;
mod sites;
mod window;

use crate::emit::{Address, Emit, aside, removed, rewrite};
use crate::kernel::{Context, Kernel};
use dreamc_ir::{AtomicOp, Builder, Builtin, Inst, Op, Scalar, SubgroupOp, Substitution, Unary, Value};
use private::PrivateSums;
pub(crate) use sites::Sites;
use window::Windows;

/// The most workgroup memory that sums take, in all and for each thread, in words. More would leave
/// room for too few workgroups at a time.
const MOST_WORDS: u64 = 4096;
const MOST_WORDS_PER_THREAD: u64 = 32;

/// The workgroup memory in which sums meet, as U32s.
#[derive(Clone, Copy)]
struct Shared {
    array: Value,
    words: u32,
    lane: Value,
    threads: u32,
}

impl Shared {
    fn load(self, b: &mut Builder, word: Value, scalar: Scalar) -> Value {
        let at = b.word(self.array, word);
        let bits = b.read(at, Scalar::U32);
        b.bitcast(bits, scalar)
    }

    fn store(self, b: &mut Builder, word: Value, value: Value) {
        let (at, bits) = (b.word(self.array, word), b.bitcast(value, Scalar::U32));
        b.write(at, bits);
    }
}

/// The sums of one shader, between its start and its end.
pub(crate) struct Sums {
    sites: Sites,
    private: PrivateSums,
    windows: Windows,
    shared: Option<Shared>,
}

impl Sums {
    /// Appends the code that each launched thread starts with, and returns `body` with its additions
    /// redirected. `threads` is the size of a launched workgroup.
    pub fn begin(
        kernel: &mut Kernel,
        context: &mut Context,
        sites: Sites,
        threads: u32,
        body: Vec<Inst>,
    ) -> (Self, Vec<Inst>) {
        let on_cpu = context.profile.is_cpu();
        let free = context
            .profile
            .limits
            .workgroup_bytes
            .saturating_sub(context.workgroup_bytes(&kernel.b, &body) + context.reserved_workgroup_bytes);
        let room = ((free & !15) / 4).min(MOST_WORDS).min(MOST_WORDS_PER_THREAD * u64::from(threads)) as u32;
        let private = PrivateSums::begin(&mut kernel.b, &sites.shared, on_cpu);
        let (windows, words) = match on_cpu {
            true => (Windows::default(), 0),
            false => Windows::begin(kernel, context, &sites.scattered, (room, threads)),
        };
        let words = words.max(if on_cpu { 0 } else { private.words_wanted(threads, room) });
        let shared = (words > 0).then(|| {
            let array =
                kernel.b.value(Op::WorkgroupArray { len: words }, &[], context.buffer_of(Scalar::U32));
            kernel.b.suggest_name(array, "partial_sums");
            kernel.trusted.insert(array);
            Shared { array, words, lane: kernel.b.builtin(Builtin::LocalIndex), threads }
        });
        let sums = Self { sites, private, windows, shared };
        let by_subgroup = context.profile.subgroup_sums;
        let may_align = by_subgroup && !crate::regroup::is_cooperative(&body);
        let (body, ()) = aside(&mut kernel.b, |b| {
            rewrite(b, body, &mut Substitution::default(), &mut |b, inst| {
                sums.redirect(b, inst, by_subgroup).then(removed).flatten()
            });
        });
        let body = if may_align { align::reversed_loops(&mut kernel.b, body) } else { body };
        if let Some(shared) = shared {
            sums.windows.clear(&mut kernel.b, shared);
        }
        (sums, body)
    }

    /// Whether each launched workgroup ends with many additions to memory.
    pub fn has_windows(&self) -> bool {
        !self.windows.is_empty()
    }

    fn redirect(&self, b: &mut Builder, inst: &Inst, by_subgroup: bool) -> bool {
        let Op::Atomic { op, .. } = inst.op else { return false };
        let at = Address::of(inst).expect("an atomic operation has an address");
        let is_private = self.private.holds(at);
        if !is_private && !self.sites.is_scattered(inst) {
            return false;
        }
        let value =
            if op == AtomicOp::Subtract { b.unary(Unary::Negate, inst.args[3]) } else { inst.args[3] };
        if is_private {
            self.private.add(b, at, value);
            return true;
        }
        let window = self.shared.zip(self.windows.of(at.buffer));
        let add = |b: &mut Builder, value| match window {
            Some((shared, window)) => window.add(b, shared, at, value),
            None => b.atomic_add(at, value),
        };
        if !by_subgroup {
            add(b, value);
            return true;
        }
        let contended = window.map_or_else(|| b.bool(true), |(_, window)| window.is_contended);
        let alone = vec![b.bool(true), value];
        let gathered = b.if_else(contended, |b| gather_in_subgroup(b, at, value), |_| alone);
        b.when(gathered[0], |b| add(b, gathered[1]));
        true
    }

    /// Appends the code that each launched thread ends with.
    pub fn end(self, b: &mut Builder) {
        if let Some(shared) = self.shared {
            self.windows.flush(b, shared);
        }
        let mut addresses = Substitution::default();
        for inst in &self.sites.uniform {
            let mut copy = b.copy_inst(None, &mut addresses, inst);
            // No thread may have come by this load, and then nothing has shown it to be in range.
            if let Some(at) = Address::of(&copy) {
                let length = b.value(Op::BufferLength, &[at.buffer], Scalar::I32);
                let exists = b.below(at.element, length);
                let (element, cell) = (b.keep_if(exists, at.element, 0), b.keep_if(exists, at.cell, -1));
                copy.args[1..3].copy_from_slice(&[element, cell]);
            }
            b.push(copy);
        }
        self.private.flush(b, self.shared, &addresses);
    }
}

/// Whether the threads that got here together all name one address.
pub(crate) fn agree_in_subgroup(b: &mut Builder, at: Address) -> Value {
    let mut same = None;
    for part in [at.element, at.cell] {
        if b.constant(part).is_none() {
            let first = b.subgroup(SubgroupOp::BroadcastFirst, part);
            let equal = b.equal(part, first);
            same = Some(b.also(same, equal));
        }
    }
    match same {
        Some(same) => b.subgroup(SubgroupOp::All, same),
        None => b.bool(true),
    }
}

/// Returns whether this thread still has something to add at `at`, and what. If the threads that got
/// here together all name one address, the first of them takes their sum.
fn gather_in_subgroup(b: &mut Builder, at: Address, value: Value) -> Vec<Value> {
    let agreed = agree_in_subgroup(b, at);
    let alone = vec![b.bool(true), value];
    let sum = |b: &mut Builder| {
        let lane = b.builtin(Builtin::SubgroupInvocationId);
        let first = b.subgroup(SubgroupOp::BroadcastFirst, lane);
        vec![b.equal(lane, first), b.subgroup(SubgroupOp::Add, value)]
    };
    b.if_else(agreed, sum, |_| alone).into_vec()
}

/// Adds to memory, unless there is nothing to add.
fn add_unless_zero(b: &mut Builder, at: Address, value: Value) {
    let changes = b.unequal(value, 0);
    b.when(changes, |b| b.atomic_add(at, value));
}
