//! The order in which the clean-up passes run.

use crate::{counted, dead_code, hoist, promote, simplify, unroll, vectorize};
use dreamc_ir::{Function, Module, count_insts};

/// Each round may expose work for the next: a loop gains a count, unrolls, and frees an array.
const MAX_ROUNDS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Whether a fault must still happen although nothing uses its result.
    pub keep_faults: bool,
    /// The most instructions that one loop may become.
    pub unrolled_size: usize,
    /// The threads of a workgroup along x, for a GPU's finished pass. Nothing will run its branches
    /// under masks any more, so the code in each may rely on its condition.
    pub launched_threads: Option<u32>,
}

impl Settings {
    /// For host code, and for code that may yet run on either side.
    pub const HOST: Self = Self { keep_faults: true, unrolled_size: 24, launched_threads: None };
    pub const SHADER: Self = Self { keep_faults: false, unrolled_size: 256, launched_threads: None };
    /// For a function that is about to be differentiated, whose short loops then need no tape.
    pub const DIFFERENTIABLE: Self = Self { keep_faults: true, ..Self::SHADER };
}

/// Optimises a shader's function.
pub fn optimize(module: &Module, function: &mut Function) {
    optimize_with(module, function, Settings::SHADER);
}

pub fn optimize_with(module: &Module, function: &mut Function, settings: Settings) {
    let verify = |function: &Function, pass: &str| {
        if cfg!(debug_assertions)
            && let Err(error) = dreamc_ir::verify_function(module, function)
        {
            panic!("{pass} left invalid IR: {}\n{}", error.message, module.print_function(function));
        }
    };
    verify(function, "an earlier stage");
    // Growth is in proportion to the function, however its loops nest.
    let mut allowance = 64 * settings.unrolled_size + 4 * count_insts(&function.body.insts);
    let mut size = usize::MAX;
    for _ in 0..MAX_ROUNDS {
        promote(function);
        verify(function, "promotion");
        simplify::simplify(function, settings);
        verify(function, "simplification");
        dead_code::remove_dead_code(function, settings);
        hoist::hoist_invariants(function, settings);
        verify(function, "removing dead and invariant code");
        let reshaped = counted::count_loops(function)
            || vectorize::vectorize_loops(function, !module.is_checked)
            || unroll::unroll_loops(function, settings, &mut allowance);
        verify(function, "counting, vectorizing or unrolling loops");
        let before = std::mem::replace(&mut size, count_insts(&function.body.insts));
        if !reshaped && size == before {
            break;
        }
    }
}
