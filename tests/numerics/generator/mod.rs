//! Seeded random programs that can also evaluate themselves, in float64.
//!
//! A variable is declared at the start of its function or with its block, so any statement can be
//! deleted and leave a valid program. That is how a failure is shrunk.

mod expressions;
mod statements;
mod tree;

pub use crate::support::Random;
pub use tree::{Program, Trace};

/// The struct that the programs use.
pub const SHARED: &str = "struct Body(mass: float, at: GpuVec2, trail: [float; 3]);\n";

/// What is in scope where code is being made.
struct Generator<'a> {
    random: &'a mut Random,
    /// The functions that may be called.
    helpers: &'a [tree::Function],
    result: Option<tree::Kind>,
    /// Those of the variables in `VARIABLES` that the function has.
    kinds: Vec<tree::Kind>,
    /// Single floats, each with its slot.
    floats: Vec<(String, usize)>,
    /// Fixed arrays, each with its first slot and its length.
    arrays: Vec<(String, usize, usize)>,
    /// Integers that are never negative, each with its slot.
    counters: Vec<(String, usize)>,
    /// The label of each enclosing loop.
    loops: Vec<usize>,
    /// Whether a plain `break` would be within a `switch`.
    in_switch: bool,
    next_slot: usize,
    /// How many more statements may be made.
    budget: usize,
}

impl Program {
    /// The functions' names start with `name`, and the last one has that name. It has about `size`
    /// statements, with those that it calls.
    pub fn generate(random: &mut Random, name: &str, size: usize) -> Self {
        let mut functions = Vec::new();
        let helpers = random.pick(&[0, 0, 1, 1, 2]);
        for k in 0..helpers {
            let helper = statements::function(random, &functions, Some(format!("{name}_{k}")), 1 + size / 4);
            functions.push(helper);
        }
        let mut main = statements::function(random, &functions, None, size);
        main.name = name.to_owned();
        functions.push(main);
        Self { functions }
    }
}
