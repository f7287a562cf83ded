//! Evaluates a kernel without the compiler. The threads of a workgroup go through each statement
//! together, so barriers need no work, and a subgroup operation sees just the threads that reach it.

use super::memory::{Number, Pointer};
use super::tree::{Dispatch, Function, Kernel, Statement};
use super::variables::{BUFFERS, Ids, LOCALS, WORKGROUP_ARRAYS, pattern, slot};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

/// The most statements that the threads of a dispatch may run in all.
const MAX_STEPS: usize = 500_000;
pub const MAX_LOOP_DEPTH: usize = 3;

/// Why a thread skips statements. A loop is known by its depth.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Break(usize),
    Continue(usize),
    Return,
}

/// What the threads of a dispatch share.
struct Run {
    functions: Vec<Function>,
    steps: Cell<usize>,
    /// Whether a float could have been rounded.
    is_rounded: Cell<bool>,
}

/// One thread, in one call.
pub struct Thread {
    run: Rc<Run>,
    pub ids: Ids,
    /// By their `slot`.
    pub variables: Vec<Pointer>,
    pub counters: [Cell<f64>; MAX_LOOP_DEPTH],
    pub exit: Cell<Option<Exit>>,
    pub result: RefCell<Number>,
}

impl Thread {
    /// With new locals, and these buffers and workgroup arrays.
    fn new(run: &Rc<Run>, ids: Ids, arrays: &[Pointer]) -> Self {
        let locals =
            LOCALS.iter().map(|local| (local.first)(ids)).map(|(first, rest)| Pointer::to(first, rest));
        let variables = locals.chain(arrays.iter().cloned()).collect();
        let (counters, exit, result) = Default::default();
        Self { run: run.clone(), ids, variables, counters, exit, result }
    }

    pub fn variable(&self, name: &str) -> &Pointer {
        &self.variables[slot(name)]
    }

    /// The result of a `float` operation.
    pub fn float(&self, number: Number) -> Number {
        self.run.is_rounded.set(self.run.is_rounded.get() || !number.is_exact());
        number
    }

    /// An atomic addition, whose own terms are `reach` in size at most.
    pub fn add_float(&self, sum: &Pointer, term: f64, reach: f64) {
        let old = sum.get();
        sum.set(self.float(Number { value: old.value + term, reach: old.reach + reach, ..old }));
    }

    /// `arguments` point to the locals that the function takes.
    pub fn call(&self, function: usize, arguments: Vec<Pointer>) -> Number {
        let function = &self.run.functions[function];
        let mut callee = Self::new(&self.run, self.ids, &self.variables[LOCALS.len()..]);
        for ((name, _), argument) in function.role.parameters().iter().zip(arguments) {
            callee.variables[slot(name)] = argument;
        }
        run_block(&function.body, &[&callee]);
        match (&function.result, callee.exit.get()) {
            (Some(result), None) => (result.run)(&callee),
            _ => callee.result.take(),
        }
    }
}

fn run_block(statements: &[Statement], threads: &[&Thread]) {
    for statement in statements {
        let active: Vec<_> = threads.iter().copied().filter(|thread| thread.exit.get().is_none()).collect();
        let Some(steps) = active.first().map(|thread| &thread.run.steps) else { return };
        if steps.replace(steps.get() + active.len()) > MAX_STEPS {
            return;
        }
        statement.run(&active);
    }
}

impl Statement {
    /// Runs it in those threads of a workgroup that reach it.
    pub fn run(&self, threads: &[&Thread]) {
        match self {
            Self::Simple(_, action) => action(threads),
            Self::Branch { choice, arms } => {
                let choices: Vec<_> = threads.iter().map(|&thread| (thread, (choice.run)(thread))).collect();
                for (arm, (_, body)) in arms.iter().enumerate() {
                    let takers = choices.iter().filter(|(_, chosen)| *chosen == arm);
                    run_block(body, &takers.map(|&(thread, _)| thread).collect::<Vec<_>>());
                }
            }
            Self::Loop { depth, steps, body, .. } => {
                let mut left: Vec<_> =
                    threads.iter().map(|&thread| (thread, (steps.run)(thread).into_iter())).collect();
                let end = |exit| {
                    threads
                        .iter()
                        .filter(|thread| thread.exit.get() == Some(exit))
                        .for_each(|thread| thread.exit.set(None));
                };
                while !left.is_empty() {
                    left.retain_mut(|(thread, steps)| {
                        let step = steps.next().filter(|_| thread.exit.get().is_none());
                        step.inspect(|&step| thread.counters[*depth].set(step)).is_some()
                    });
                    run_block(body, &left.iter().map(|&(thread, _)| thread).collect::<Vec<_>>());
                    end(Exit::Continue(*depth));
                }
                end(Exit::Break(*depth));
            }
        }
    }
}

/// Each point of a box, with x changing fastest.
fn points([x, y, z]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..x * y * z).map(move |k| [k % x, k / x % y, k / x / y])
}

impl Kernel {
    /// The scalars of each of `BUFFERS` after a dispatch. None if they could be rounded, or take too long.
    pub fn evaluate(&self, dispatch: &Dispatch) -> Option<Vec<Vec<f64>>> {
        let run = Rc::new(Run {
            functions: self.functions.clone(),
            steps: Cell::new(0),
            is_rounded: Cell::new(false),
        });
        let buffers =
            BUFFERS.iter().zip(&dispatch.lengths).enumerate().map(|(position, (buffer, length))| {
                Pointer::to((0..length * buffer.stride()).map(|k| pattern(position, k)), 0.0)
            });
        let buffers: Vec<_> = buffers.collect();
        let [width, height, _] = [0, 1, 2].map(|axis| dispatch.groups[axis] * self.shape[axis]);
        for group in points(dispatch.groups) {
            let zeros = WORKGROUP_ARRAYS.iter().map(|array| {
                Pointer::to(
                    vec![0.0; array.needed(self.size()).expect("a known length") * array.stride()],
                    0.0,
                )
            });
            let arrays: Vec<_> = buffers.iter().cloned().chain(zeros).collect();
            let threads = points(self.shape).enumerate().map(|(l, local)| {
                let [x, y, z] = [0, 1, 2].map(|axis| group[axis] * self.shape[axis] + local[axis]);
                let [g, x, y, l, w, n] =
                    [x + width * (y + height * z), x, y, l, group[0], dispatch.n].map(|id| id as f64);
                Thread::new(&run, Ids { g, x, y, l, w, n }, &arrays)
            });
            let threads: Vec<_> = threads.collect();
            run_block(&self.shader().body, &Vec::from_iter(&threads));
            if run.is_rounded.get() || run.steps.get() > MAX_STEPS {
                return None;
            }
        }
        let values =
            |buffer: &Pointer| buffer.get_all(buffer.scalars()).iter().map(|number| number.value).collect();
        Some(buffers.iter().map(values).collect())
    }
}
