//! Turns a checked program into IR. Internal to dreamc, with no stable API.
//!
//! - An expression becomes the values of its leaves. A leaf within a fixed array is a place, which is
//!   *borrowed* from wherever the array lives; it is copied only if that could change too early.
//! - A variable that is never written is just its values. Others are `Op::Local`s, or a box on the
//!   heap if a lambda that is kept shares them.
//! - A function takes its parameters' leaves, then a place for each leaf of its result that is one.
//!   A lambda takes its environment first.
//! - Every function of the user's is lowered, and as much of the library as they reach. One that takes a
//!   function is like a generic: it is lowered for each function that it is given.

mod alias;
mod bit_cast;
mod bundle;
mod call;
mod closure;
mod components;
mod constants;
mod control;
mod derivative;
mod export;
mod expression;
mod function;
mod intrinsic;
mod lanes;
mod location;
mod pattern;
mod program;
mod reference;
mod shader;
mod specialize;

/// It fails for a program that grows too large, and for a function value that cannot go where it is sent.
pub fn lower(program: &dreamc_sema::Program) -> Result<dreamc_ir::Module, dreamc_diagnostics::Diagnostic> {
    // Only lowering shows which lambdas are kept, and their variables must be in boxes from the start.
    let mut boxed = Default::default();
    loop {
        let mut lowering = program::ProgramLowering::new(program, boxed);
        lowering.run()?;
        if lowering.escaped.is_empty() {
            return lowering.finish();
        }
        boxed = &lowering.boxed | &lowering.escaped;
    }
}
