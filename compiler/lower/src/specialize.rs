//! How far helpers are compiled again for the functions that they are given, and which call led to each.

use crate::function::Lowering;
use crate::program::{Instance, ProgramLowering};
use dreamc_diagnostics::{Diagnostic, Origin, Span};
use dreamc_ir as ir;
use dreamc_sema::tree::FunctionId;

/// Past these, a helper takes functions as values, which only the host can. The first is for the instances of one
/// helper that a call of it leads to, since recursion may make a new lambda each time.
const MOST_NESTED: usize = 64;
const MOST_SPECIALIZED: usize = 5000;

/// How an instance came to be lowered.
pub(crate) struct Cause {
    function: FunctionId,
    /// The first instance that called it, and where.
    caller: Option<(ir::FunctionId, Span)>,
    /// The instances of the same function that it has led to.
    nested: usize,
}

impl ProgramLowering<'_> {
    pub fn note_cause(
        &mut self,
        id: ir::FunctionId,
        instance: &Instance,
        caller: Option<(ir::FunctionId, Span)>,
    ) {
        let function = instance.function;
        if instance.takes_code() {
            self.specialized += 1;
            let outermost = self.outermost(function, caller.map(|it| it.0));
            outermost.and_then(|it| self.causes.get_mut(&it)).into_iter().for_each(|it| it.nested += 1);
        }
        self.causes.insert(id, Cause { function, caller, nested: 0 });
    }

    /// `from`, the instance that led to it, and so on.
    fn chain(&self, from: Option<ir::FunctionId>) -> impl Iterator<Item = (ir::FunctionId, &Cause)> {
        let link = |id| (id, &self.causes[&id]);
        std::iter::successors(from.map(link), move |(_, cause)| cause.caller.map(|it| link(it.0)))
    }

    fn outermost(&self, function: FunctionId, from: Option<ir::FunctionId>) -> Option<ir::FunctionId> {
        self.chain(from).filter(|(_, cause)| cause.function == function).last().map(|it| it.0)
    }
}

impl Lowering<'_, '_> {
    /// For a use of it here.
    pub fn instance(&mut self, instance: Instance) -> ir::FunctionId {
        self.whole.instance(instance, self.id.map(|id| (id, self.b.span)))
    }

    pub fn may_specialize(&self, callee: FunctionId) -> bool {
        let outermost = self.whole.outermost(callee, self.id);
        self.whole.specialized < MOST_SPECIALIZED
            && outermost.is_none_or(|it| self.whole.causes[&it].nested < MOST_NESTED)
    }

    /// Keeps the first error, with the user's call that led here. It comes first if the error is in the library.
    pub fn refuse(&mut self, mut error: Diagnostic) {
        let (whole, functions) = (&*self.whole, &self.program.functions);
        let is_users = |id| functions[whole.causes[&id].function].origin == Origin::User;
        let call = whole.chain(self.id).find_map(|(_, cause)| {
            cause.caller.filter(|&(caller, _)| is_users(caller)).map(|(_, span)| (cause.function, span))
        });
        if let Some((callee, span)) = call
            && error.labels.iter().all(|label| label.span != span)
        {
            let is_here = error.span() == Some(self.b.span);
            error = error.label(span, format!("in this use of `{}`", functions[callee].name));
            error.labels.rotate_right(usize::from(is_here && self.b.origin == Origin::Library));
        }
        self.whole.error.get_or_insert(error);
    }
}
