//! Atomic additions whose results go unused, into buffers that the shader does not otherwise touch.
//! Nothing can see when they happen, so they are gathered on chip and added to memory late:
//!
//! 1. An address that is the same for all threads gets a private sum ([`private`]).
//! 2. Other addresses get sums in workgroup memory, for as much of the buffer as fits ([`window`]).
//! 3. On the way there, or to memory, neighbouring additions wait for each other ([`runs`]), and a
//!    subgroup makes them together ([`subgroup`]).
//!
//! Additions of floats to a workgroup array take the third step too. The reverse of a shader in which all threads read one
//! element has them all add to it.

mod align;
mod private;
mod runs;
mod sites;
mod subgroup;
mod window;
mod words;

use crate::Optimizer;
use crate::emit::{Address, Emit, aside, halves, joined};
use crate::pass_builder::{Context, PassBuilder};
use dreamc_ir::{Builder, Builtin, Inst, Op, Scalar, Substitution, Value};
use private::PrivateSums;
use runs::{Collector, Run};
pub(crate) use sites::Sites;
pub(crate) use subgroup::agree_in_subgroup;
use window::Windows;
pub(crate) use words::address_by_words;

/// The most workgroup memory that sums take, in all and for each thread, in words. More would leave
/// room for too few workgroups at a time.
const MOST_WORDS: u64 = 4096;
const MOST_WORDS_PER_THREAD: u64 = 32;
/// The most lanes that exchange terms with each other.
const MOST_SUBGROUP_WIDTH: u32 = 32;

/// Whether a buffer is so large, beside a window and beside the grid, that few threads add to any one element, as on a
/// simulation's grid.
pub fn is_uncrowded(bytes: u64, elements: u64, threads: u64) -> bool {
    bytes >= 4 * (4 * MOST_WORDS) && elements.saturating_mul(4) >= threads
}

/// Gives `body` with the threads of a subgroup kept together in its loops, and its sites.
pub(crate) fn align(
    kernel: &mut PassBuilder,
    context: &Context,
    sites: Sites,
    body: Vec<Inst>,
) -> (Sites, Vec<Inst>) {
    // A graphics driver is trusted to reduce only floats.
    let scalar = if context.profile.optimizer == Optimizer::Faithful { Scalar::I32 } else { Scalar::F32 };
    let aligned =
        context.profile.subgroup_sums.then(|| align::reversed_loops(&mut kernel.b, &sites, &body, scalar));
    let Some((aligned, turns)) = aligned.flatten() else { return (sites, body) };
    let body = optimized(kernel, context, aligned);
    let mut sites = Sites::find(kernel, context, &body);
    sites.turns = turns;
    (sites, body)
}

/// `kernel` must hold no code of its own yet.
fn optimized(kernel: &mut PassBuilder, context: &Context, body: Vec<Inst>) -> Vec<Inst> {
    kernel.b.body.insts = body;
    dreamc_passes::optimize(&context.shapes, &mut kernel.b);
    std::mem::take(&mut kernel.b.body.insts)
}

/// The workgroup memory in which sums meet.
#[derive(Clone, Copy)]
struct Shared {
    array: Value,
    /// What its words are: U32, or F32 if they take atomic additions of floats.
    word: Scalar,
    words: u32,
    lane: Value,
    threads: u32,
}

/// A `position` counts numbers of the type at hand, of which one of 64 bits takes two words.
impl Shared {
    fn load(self, b: &mut Builder, position: Value, scalar: Scalar) -> Value {
        if scalar.bytes() == 8 {
            let halves = halves_at(b, position).map(|word| self.load(b, word, Scalar::U32));
            return joined(b, halves, scalar);
        }
        let at = b.word(self.array, position);
        let bits = b.read(at, self.word);
        b.bitcast(bits, scalar)
    }

    fn store(self, b: &mut Builder, position: Value, value: Value) {
        if b.scalar_of(value).bytes() == 8 {
            let words = halves_at(b, position);
            return words
                .into_iter()
                .zip(halves(b, value))
                .for_each(|(word, half)| self.store(b, word, half));
        }
        let (at, bits) = (b.word(self.array, position), b.bitcast(value, self.word));
        b.write(at, bits);
    }
}

fn halves_at(b: &mut Builder, position: Value) -> [Value; 2] {
    let low = b.mul(position, 2);
    [low, b.add(low, 1)]
}

/// The sums of one shader, between its start and its end.
pub(crate) struct Sums {
    sites: Sites,
    private: PrivateSums,
    windows: Windows,
    shared: Option<Shared>,
    /// The lanes that exchange terms, if subgroups may be used.
    subgroup_width: Option<u32>,
}

impl Sums {
    /// Appends the code that each launched thread starts with, and returns `body` with its additions
    /// redirected. `threads` is the size of a launched workgroup.
    pub fn begin(
        kernel: &mut PassBuilder,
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
            false => Windows::begin(kernel, context, &sites.windowed, (room, threads)),
        };
        let words = words.max(if on_cpu { 0 } else { private.words_wanted(threads, room) });
        let shared = (words > 0).then(|| {
            // A subgroup whose lanes leave a retry loop at different times may stay apart for long.
            let adds_floats = context.profile.dialect().workgroup_float_atomics && windows.hold_only_floats();
            let word = if adds_floats { Scalar::F32 } else { Scalar::U32 };
            let array = kernel.b.value(Op::WorkgroupArray { len: words }, &[], context.buffer_of(word));
            kernel.b.suggest_name(array, "partial_sums");
            kernel.trusted.insert(array);
            Shared { array, word, words, lane: kernel.b.builtin(Builtin::LocalIndex), threads }
        });
        let subgroup_width = context.profile.subgroup_sums.then(|| match context.profile.subgroup_sizes {
            // Where the device is not known, most have the widest.
            (..8, _) => MOST_SUBGROUP_WIDTH.min(context.profile.subgroup_sizes.1),
            (least, _) => MOST_SUBGROUP_WIDTH.min(least),
        });
        let sums = Self { sites, private, windows, shared, subgroup_width };
        let (body, ()) = aside(&mut kernel.b, |b| Collector::redirect(&sums, b, body));
        if let Some(shared) = shared {
            sums.windows.clear(&mut kernel.b, shared);
        }
        (sums, body)
    }

    /// Whether each launched workgroup ends with many additions to memory.
    pub fn has_windows(&self) -> bool {
        !self.windows.is_empty()
    }

    fn add_run(&self, b: &mut Builder, run: Run) {
        let window = self.shared.zip(self.windows.of(run.base.buffer));
        let add = |b: &mut Builder, at: Address, value: Value| match window {
            Some((shared, window)) => window.add(b, shared, at, value),
            None if run.is_on_chip => add_unless_zero(b, at, value),
            None => b.atomic_add(at, value),
        };
        match self.subgroup_width {
            Some(width) => {
                // With a copy of the window for each thread, a lone term is best added at once.
                let may_pay = match (window, &run.terms[..]) {
                    (Some((_, window)), [_]) => window.is_contended,
                    _ => b.bool(true),
                };
                subgroup::add_run(b, &run, (width, may_pay), &add);
            }
            None => run.terms.iter().for_each(|&(offset, value)| {
                let element = b.add(run.base.element, offset);
                add(b, Address { element, ..run.base }, value);
            }),
        }
    }

    /// Appends the code that each launched thread ends with.
    pub fn end(self, b: &mut Builder) {
        if let Some(shared) = self.shared {
            self.windows.flush(b, shared);
        }
        let mut addresses = Substitution::default();
        for inst in &self.sites.invariant {
            let mut copy = b.copy_inst(None, &mut addresses, inst);
            // No thread may have come by this load, and then nothing has shown it to be in range.
            copy.op.set_in_range(false);
            b.push(copy);
        }
        self.private.flush(b, self.shared, &addresses);
    }
}

/// Adds to memory, unless there is nothing to add.
fn add_unless_zero(b: &mut Builder, at: Address, value: Value) {
    let changes = b.unequal(value, 0);
    b.when(changes, |b| b.atomic_add(at, value));
}
