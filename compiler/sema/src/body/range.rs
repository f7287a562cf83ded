//! A range counts up. This finds the loops that were written to count down.
//!
//! A start may be negative, and a size may be small enough to leave a range empty, so it takes evidence to refuse one.

use crate::checker::{Checker, Context, error};
use crate::codes;
use crate::integers::{Base, Integers};
use crate::tree::{Expr, ExprKind, LocalId, Program};
use dreamc_diagnostics::{Diagnostic, Origin};
use dreamc_syntax::ast::{self, ExprKind as Written, UnaryOp};
use rustc_hash::FxHashSet;

/// A loop that skips the first few elements starts at no more than this.
const LATEST_START: i64 = 2;

/// A range in the user's code. It is judged once it is known which variables are assigned.
pub(crate) struct WrittenRange<'a> {
    pub pattern: &'a ast::Pattern,
    pub ty: Option<&'a ast::Type>,
    pub start: &'a ast::Expr,
    pub end: &'a ast::Expr,
    pub context: Context<'a>,
}

fn is_literal(written: &ast::Expr) -> bool {
    match &written.kind {
        Written::Unary { operand, .. } => is_literal(operand),
        kind => matches!(kind, Written::Literal(_)),
    }
}

/// The names in arithmetic on names and literals.
fn names(written: &ast::Expr) -> Option<FxHashSet<&str>> {
    let (mut pending, mut names) = (vec![written], FxHashSet::default());
    while let Some(part) = pending.pop() {
        match &part.kind {
            Written::Binary { left, right, .. } => pending.extend([&**left, &**right]),
            Written::Unary { operand, .. } | Written::Member { base: operand, .. } => pending.push(operand),
            Written::Name(name) => names.extend([name.text.as_str()]),
            Written::Literal(_) => {}
            _ => return None,
        }
    }
    Some(names)
}

/// Whether `body` takes an element at `counter` or below, so that it cannot be meant to be negative.
fn indexes_by<'p>(program: &Program, integers: &Integers<'p>, body: &'p Expr, counter: LocalId) -> bool {
    let mut found = false;
    body.inspect(&mut |expr| {
        let index = match &expr.kind {
            ExprKind::Index(_, index) => Some(&**index),
            ExprKind::Accessor { getter: Some(getter), arguments, .. } => {
                arguments.get(1).filter(|_| program.functions[*getter].origin == Origin::Library)
            }
            _ => None,
        };
        let index = index.map(|index| integers.of(index));
        found |= index.is_some_and(|index| index.base == Base::Variable(counter) && index.offset <= 0);
    });
    found
}

impl WrittenRange<'_> {
    fn is_generic(&self) -> bool {
        self.context.site.as_ref().is_some_and(|site| site.depth > 0)
    }

    /// Whether a range from `first` down to `last` is more than one that a small size has left empty.
    fn is_backwards(&self, first: i64, last: i64, is_end_named: bool) -> bool {
        let is_far = first > LATEST_START;
        match &self.end.kind {
            _ if is_literal(self.end) => !self.is_generic() || is_literal(self.start) || last <= 1,
            Written::Unary { op: UnaryOp::Negate, .. } => !self.is_generic() || last < 0 && first > 0,
            _ if self.is_generic() => false,
            _ if is_end_named && is_literal(self.start) => is_far && last <= 0,
            _ if is_end_named => is_far || last <= 0,
            _ => {
                is_far
                    && names(self.end)
                        .zip(names(self.start))
                        .is_some_and(|(end, start)| end.is_subset(&start))
            }
        }
    }

    fn counts_down<'p>(
        &self,
        integers: &Integers<'p>,
        bounds: &'p [Expr; 2],
        is_index: impl FnOnce() -> bool,
    ) -> bool {
        let [start, end] = bounds.each_ref().map(|bound| integers.of(bound));
        let is_end_named = matches!(self.end.kind, Written::Name(_)) && integers.is_named_number(&bounds[1]);
        let Some(last) = end.known() else {
            return matches!(start.base, Base::Variable(_))
                && start.base == end.base
                && start.offset > end.offset;
        };
        match start.base {
            Base::Zero => start.offset > last && self.is_backwards(start.offset, last, is_end_named),
            Base::Length if is_literal(self.end) => last <= 1 || start.offset == -1,
            Base::Length => is_end_named && last <= 0 && !self.is_generic(),
            _ if !is_literal(self.end) || last > 1 => false,
            _ => {
                let passed = match start.base {
                    Base::Variable(parameter) => integers.passed_to(parameter),
                    _ => Vec::new(),
                };
                let passed = || passed.iter().map(|argument| argument.plus(start.offset));
                let is_always_above = passed().all(|it| it.base == Base::Length || it.least >= Some(last))
                    && passed().any(|it| it.known() != Some(last));
                let is_last_index = start.offset == -1
                    && last <= 0
                    && !passed().any(|it| it.known().is_some_and(|first| first < -1));
                start.least >= Some(last) || is_last_index || is_always_above || is_index()
            }
        }
    }

    fn diagnostic(&self) -> Diagnostic {
        let (start, end) = (self.start.span, self.end.span);
        let label = "this has no steps unless its start is below its end";
        let diagnostic = error(codes::COUNTS_DOWN, "a range cannot count down", start.to(end), label);
        let ast::PatternKind::Name(ast::Name { text: name, .. }) = &self.pattern.kind else {
            return diagnostic.help("put the lower end first");
        };
        let edits = vec![
            (self.ty.map_or(self.pattern.span, |ty| ty.span).after().to(start.before()), " = ".into()),
            (start.after().to(end.before()), format!("; {name} > ")),
            (end.after(), format!("; {name}--")),
        ];
        diagnostic
            .fix("to count down", self.pattern.span.to(end), edits)
            .help(format!("write the loop as `for (let {name} = start; {name} > end; {name}--)`"))
    }
}

impl Checker<'_> {
    pub fn check_ranges(&mut self) {
        let (program, mut refused) = (&self.program, Vec::new());
        let integers = Integers::new(program);
        for (_, function) in program.functions.iter() {
            function.body.inspect(&mut |expr| {
                if let ExprKind::Range { variable, bounds, body, .. } = &expr.kind
                    && let Some(range) = self.ranges.get(variable)
                    && range
                        .counts_down(&integers, bounds, || indexes_by(program, &integers, body, *variable))
                {
                    refused.push((range.context.clone(), range.diagnostic()));
                }
            });
        }
        for (context, diagnostic) in refused {
            self.within(context, |this| this.report(diagnostic));
        }
    }
}
