//! Notices training that keeps skipping its steps.
//!
//! The device keeps the tally, which is read back only now and then, and once more at the end.

use super::{Host, Session};
use crate::device::{Buffer, GpuError};
use dreamc_ir::{Op, any_inst};
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

const STEPS_BETWEEN_LOOKS: u32 = 32;

/// The debt of four skipped steps in a row, on which training may not end.
const LAST_DEBT: i32 = 16;

/// Skips recur if they are more than one step in this many, as from a bad sample in one of a hundred batches.
const STEPS_FOR_A_RARE_SKIP: i64 = 200;

/// So many skips that recur fail a program at its end, and so many stop it on the way.
const SKIPS_THAT_FAIL: i32 = 3;
const SKIPS_THAT_STOP: i32 = 32;

/// The service through which `skipped()` says what the program has read.
pub(super) const NOTE_COUNTED: &str = "optimizer_note_counted";

/// The first fields of the library's `Tally`, which says what they mean.
#[derive(Clone, Copy)]
struct Tally {
    steps: i32,
    skipped: i32,
    debt: i32,
    alarms: i32,
    culprit: i32,
}

impl Tally {
    fn tried(self) -> i64 {
        i64::from(self.steps) + i64::from(self.skipped)
    }

    fn skips_recur(self) -> bool {
        self.skipped >= SKIPS_THAT_FAIL && i64::from(self.skipped) * STEPS_FOR_A_RARE_SKIP > self.tried()
    }
}

/// Follows one optimizer.
pub(super) struct Watch {
    tallies: Buffer,
    /// What a message calls each group's gradients.
    groups: RefCell<Vec<String>>,
    has_stepped: Cell<bool>,
    steps_since_look: Cell<u32>,
    alarms_told: Cell<i32>,
    /// The skipped steps that the program knows of: from `skipped()`, and from an error.
    counted: Cell<i32>,
    told: Cell<i32>,
    endings: Rc<Endings>,
}

/// The watches of one run, and what those that have ended found.
#[derive(Default)]
struct Endings {
    is_hooked: Cell<bool>,
    /// Whether the program has a call of `skipped()`, and so may yet judge for itself.
    may_count: Cell<bool>,
    watches: RefCell<Vec<Weak<Watch>>>,
    first_fault: RefCell<Option<String>>,
}

impl Watch {
    pub fn start(host: &Host, tallies: Buffer) -> Rc<Self> {
        let endings = host.state::<Endings>();
        if !endings.is_hooked.replace(true) {
            let counts = |op: &Op| matches!(op, Op::Host(name) if **name == *NOTE_COUNTED);
            let mut bodies = host.module.functions.values().map(|function| &function.body.insts);
            endings.may_count.set(bodies.any(|insts| any_inst(insts, |inst| counts(&inst.op))));
            host.at_exit(|host| {
                let endings = host.state::<Endings>();
                endings.watches.take().iter().filter_map(Weak::upgrade).for_each(|watch| watch.end());
                endings.first_fault.take().map_or(Ok(()), Err)
            });
        }
        let watch = Rc::new(Self {
            tallies,
            groups: RefCell::default(),
            has_stepped: Cell::default(),
            steps_since_look: Cell::default(),
            alarms_told: Cell::default(),
            counted: Cell::default(),
            told: Cell::default(),
            endings: endings.clone(),
        });
        let mut watches = endings.watches.borrow_mut();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Rc::downgrade(&watch));
        watch
    }

    /// A buffer has no name of its own, so it goes by the call that is adding it.
    pub fn add_group(&self, host: &Host, part: &str) {
        let call = Session::with_running(Session::users_call).flatten().map_or("`add`".into(), |span| {
            let text = Vec::from_iter(host.sources.text(span).split_whitespace()).join(" ");
            format!("`{text}` at {}:{}", host.sources.file(span.file).name, host.sources.location(span).line)
        });
        self.groups.borrow_mut().push(format!("the gradient of the {part} in {call}"));
    }

    /// Counts a step that has run.
    pub fn note_step(&self) {
        self.has_stepped.set(true);
        self.steps_since_look.update(|steps| steps.saturating_add(1));
    }

    /// An error if it is time to look, and since the last time the device has raised the alarm or skips have piled up.
    pub fn check(&self) -> Result<(), GpuError> {
        if self.steps_since_look.get() < STEPS_BETWEEN_LOOKS {
            return Ok(());
        }
        self.steps_since_look.set(0);
        let tally = self.read()?;
        let has_piled_up = !self.endings.may_count.get()
            && tally.skips_recur()
            && tally.skipped - self.told.get() >= SKIPS_THAT_STOP;
        if self.alarms_told.replace(tally.alarms) == tally.alarms && !has_piled_up {
            return Ok(());
        }
        self.told.set(tally.skipped);
        Err(GpuError::Validation(self.describe(tally)))
    }

    pub fn note_counted(&self, skipped: i32) {
        self.counted.set(skipped);
    }

    /// Judges training as a whole, which may have been too short for an alarm.
    fn end(&self) {
        if !self.has_stepped.take() {
            return;
        }
        let (device, was_busy) = (self.tallies.device(), self.tallies.device().is_busy());
        let tally = match self.read() {
            Ok(tally) => tally,
            Err(error) if was_busy => return device.keep_fault(error),
            // A device that was lost has given its own error.
            Err(_) => return,
        };
        let is_known = tally.skipped == self.counted.get() && (tally.steps > 0 || tally.skipped == 1);
        let ends_badly = !is_known && (tally.skipped > tally.steps || tally.debt >= LAST_DEBT)
            || tally.skips_recur() && self.counted.get() == 0;
        if tally.skipped > self.told.get() && (ends_badly || tally.alarms > self.alarms_told.get()) {
            self.endings.first_fault.borrow_mut().get_or_insert_with(|| self.describe(tally));
        }
    }

    fn read(&self) -> Result<Tally, GpuError> {
        let mut words = vec![0_i32; self.tallies.element().packing().stride() as usize / 4];
        self.tallies.read_raw(0, 1, bytemuck::cast_slice_mut(&mut words))?;
        Ok(Tally { steps: words[0], skipped: words[1], debt: words[2], alarms: words[3], culprit: words[4] })
    }

    fn describe(&self, tally: Tally) -> String {
        let Tally { steps, skipped, culprit, .. } = tally;
        let found = match culprit & 3 {
            1 => "a number too large for Adam to square",
            2 => "an infinity",
            _ => "a NaN",
        };
        let cause = match (steps, culprit & 3) {
            (0, 3) => "a NaN in the data or the first values, or a function outside its domain",
            (0, _) => "data or first values that are infinite or far too large, or a division by zero",
            _ => "a sample that is not finite, or a rate so high that training diverged",
        };
        let (gradient, all) = (&self.groups.borrow()[culprit as usize >> 2], tally.tried());
        format!(
            "an optimizer skipped {skipped} of its {all} steps, the last because {gradient} held {found}; the \
             likely cause is {cause}; `--checked` shows where such a number arises"
        )
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.end();
    }
}
