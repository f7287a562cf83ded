//! Names and types: from syntax trees to one typed [`Program`]. Internal to dreamc, with no stable API.
//!
//! - Generics are templates. Each use with new arguments is checked as a function of its own, so a
//!   program holds concrete types only.
//! - All of the user's non-generic code is checked; library code only where it is reached.
//! - Sugar ends here: `?`, `for..in`, interpolation, futures, overloads, and default and named
//!   arguments become the few forms of [`tree`].
//! - An expression of the error type has been reported already, and fits everywhere.

mod body;
mod checker;
pub mod codes;
mod flow;
mod integers;
mod items;
pub mod limits;
mod mutation;
mod order;
mod shader_characters;
mod survey;
pub mod tree;
pub mod types;
mod unions;

pub use items::attribute_names;
pub use survey::{Mention, Offer, SHADER_OWNER, Survey, survey};
pub use tree::Program;

use dreamc_diagnostics::{Diagnostic, FileId, Origin, Span};
use dreamc_syntax::ast;
use rustc_hash::FxHashMap;

/// One parsed file, with its imports resolved.
#[derive(Clone)]
pub struct Unit<'a> {
    pub file: FileId,
    pub origin: Origin,
    pub ast: &'a ast::File,
    /// For each of `ast.imports`, the user's file that it names: `x/y.dream` for `import x.y;` and
    /// for `import x.y.item as alias;`. `None` for the library, and for an aliased item of a module
    /// that is known only by its `module` line.
    pub imports: Vec<Option<FileId>>,
    pub bodies: &'a dyn Bodies,
}

/// The bodies of a file's functions, which may not have been parsed yet.
pub trait Bodies {
    /// `held` is what the file's tree has.
    fn in_full<'a>(&'a self, held: &'a ast::Block) -> &'a ast::Block;
}

pub struct Checked {
    /// Present if and only if no diagnostic is an error.
    pub program: Option<Program>,
    pub diagnostics: Vec<Diagnostic>,
    /// For each member that one of the library's types lacks, that type's name without its arguments.
    pub lacking_types: FxHashMap<Span, String>,
}

/// Checks `units`, of which `root` holds `main` or the tests. Recursion follows the depth of the
/// trees, so it needs a large stack.
pub fn check(units: &[Unit<'_>], root: FileId) -> Checked {
    checker::Checker::new(units).run(root)
}

/// The name of the function through which another language calls a *routine*: a public function that takes a device.
/// It has the routine's span and parameters, and returns 1 after it has reported an `Err`, or else 0.
pub const ROUTINE_START: &str = "start of a routine";

/// The name of each function that gives another language the default value of a public function's parameter. It has that value's span.
pub const DEFAULT_VALUE: &str = "default value";

/// [`check`], which also makes each [`DEFAULT_VALUE`], and gives each routine its [`ROUTINE_START`] and all that a tape around it needs.
pub fn check_with_routines(units: &[Unit<'_>], root: FileId) -> Checked {
    let mut checker = checker::Checker::new(units);
    checker.wraps_routines = true;
    checker.run(root)
}
