//! Finds the inner loops of a program among the tape's commands, such as the sweeps of a solver.
//!
//! The tape puts its own commands between the program's, so the program's lists no longer run as a whole. But a loop
//! that saves nothing is the same few commands again and again, forward and in reverse, and can be one graph.

use crate::device::{BoundBuffer, Command, Device, Sequence};
use std::sync::Arc;

/// The most commands in one round of a loop.
const LONGEST_PERIOD: usize = 8;
const FEWEST_COMMANDS: usize = 16;
/// A graph takes as long to make as it saves in a few runs.
const RUNS_BEFORE_CAPTURE: usize = 2;
const MOST_LOOPS: usize = 64;

#[derive(Default)]
pub(super) struct Repeats {
    /// The latest is last.
    known: Vec<Loop>,
}

struct Loop {
    sequence: Arc<Sequence>,
    period: usize,
    runs: usize,
}

fn is_same(a: &Command, b: &Command) -> bool {
    let same_buffer = |a: &BoundBuffer, b: &BoundBuffer| {
        Arc::ptr_eq(&a.memory, &b.memory) && (a.offset, a.len) == (b.offset, b.len)
    };
    let (Command::Dispatch(a), Command::Dispatch(b)) = (a, b) else { return false };
    let fields = &a.kernel.contract.layout.fields;
    let mut arguments = fields.iter().filter(|field| !field.place.item.is_counted()).map(|field| {
        field.offset as usize..field.offset as usize + (field.place.item.bytes() * field.place.len) as usize
    });
    Arc::ptr_eq(&a.kernel, &b.kernel)
        && a.groups == b.groups
        && a.grid.is_none()
        && b.grid.is_none()
        && a.buffers.iter().zip(&b.buffers).all(|(a, b)| same_buffer(a, b))
        && arguments.all(|bytes| a.values[bytes.clone()] == b.values[bytes])
}

/// Whether the last of `commands` may be within a loop.
pub(super) fn may_go_on(commands: &[Command]) -> bool {
    let is_like = |a: &Command, b: &Command| {
        a.as_dispatch().zip(b.as_dispatch()).is_some_and(|(a, b)| Arc::ptr_eq(&a.kernel, &b.kernel))
    };
    commands
        .split_last()
        .is_some_and(|(last, rest)| rest.iter().rev().take(LONGEST_PERIOD).any(|it| is_like(it, last)))
}

/// The period and the length of the loop that `commands` start with.
fn first_loop(commands: &[Command]) -> Option<(usize, usize)> {
    (1..=LONGEST_PERIOD.min(commands.len())).find_map(|period| {
        let len =
            period + commands.iter().zip(&commands[period..]).take_while(|(a, b)| is_same(a, b)).count();
        (len >= FEWEST_COMMANDS).then_some((period, len))
    })
}

impl Repeats {
    /// The same work, with each loop as one command.
    pub fn fold(&mut self, device: &Device, commands: Vec<Command>) -> Vec<Command> {
        if commands.len() < FEWEST_COMMANDS {
            return commands;
        }
        let (mut folded, mut rest) = (Vec::new(), commands.into_iter());
        while rest.len() > 0 {
            match first_loop(rest.as_slice()) {
                Some((period, len)) => {
                    folded.push(self.repeat(device, period, rest.by_ref().take(len).collect()))
                }
                None => folded.extend(rest.next()),
            }
        }
        folded
    }

    fn repeat(&mut self, device: &Device, period: usize, commands: Vec<Command>) -> Command {
        let position = self.known.iter().rposition(|known| {
            (known.period, known.sequence.commands.len()) == (period, commands.len())
                && known.sequence.commands.iter().zip(&commands[..period]).all(|(a, b)| is_same(a, b))
        });
        let found = match position.map(|position| self.known.remove(position)) {
            Some(known) if known.runs == RUNS_BEFORE_CAPTURE => Loop {
                sequence: Arc::new(Sequence { graph: device.backend().capture(&commands), commands }),
                ..known
            },
            Some(known) => known,
            None => Loop { sequence: Arc::new(Sequence { graph: None, commands }), period, runs: 0 },
        };
        let command = Command::Repeat(found.sequence.clone());
        self.known.drain(..self.known.len().saturating_sub(MOST_LOOPS));
        self.known.push(Loop { runs: found.runs + 1, ..found });
        command
    }

    /// Lets go of the loops that would keep this allocation alive.
    pub fn forget(&mut self, allocation: u64) {
        self.known.retain(|known| {
            let round = known.sequence.commands[..known.period].iter().filter_map(Command::as_dispatch);
            !round.flat_map(|dispatch| &dispatch.buffers).any(|buffer| buffer.memory.identity() == allocation)
        });
    }
}
