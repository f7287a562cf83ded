//! Looks ahead from a `(` or a `<` to see what it opens.

use super::names::Meaning;
use super::{Classifier, Holds, Input, starts_only_operand, starts_or_continues_operand};
use crate::brackets::is_opener;
use dreamc_syntax::Kind;

/// No type is this many tokens long. The bound keeps `a < a < a < ...` linear.
const LONGEST_TYPE: usize = 200;

impl Input<'_> {
    /// The indices from `start` on, with each bracketed group reduced to its opener.
    pub(super) fn level_from(&self, start: usize) -> impl Iterator<Item = usize> {
        let next = |&index: &usize| {
            Some(if is_opener(self.kind(index)) { self.closers[index] + 1 } else { index + 1 })
        };
        std::iter::successors(Some(start), next).take_while(|&index| index < self.tokens.len())
    }

    /// The index of the first token from `start` on that is no part of a list of types.
    pub(super) fn end_of_types(&self, start: usize) -> usize {
        use Kind::*;
        let mut angles = 0;
        let mut is_part = |index: usize| match self.kind(index) {
            Less => {
                angles += 1;
                true
            }
            Greater | GreaterJoined => {
                angles -= 1;
                angles >= 0
            }
            Name | Number | Fun | Const | Struct | Class | Comma | Colon => true,
            ParenOpen | BracketOpen | Plus | Minus | Star | Slash => true,
            _ => false,
        };
        self.level_from(start).take(LONGEST_TYPE).find(|&index| !is_part(index)).unwrap_or(self.tokens.len())
    }
}

impl Classifier<'_, '_> {
    /// Whether the brackets that open at `opener` hold `kind`, outside any inner ones.
    pub(super) fn holds_directly(&self, opener: usize, kind: Kind) -> bool {
        let inside = self.input.level_from(opener + 1);
        inside
            .take_while(|&index| index < self.input.closers[opener])
            .any(|index| self.input.kind(index) == kind)
    }

    pub(super) fn is_cast(&self, open: usize) -> bool {
        let input = &self.input;
        if self.ends_operand || input.kind(open + 1) != Kind::Name || input.kind(open + 2) != Kind::ParenClose
        {
            return false;
        }
        let is_type = self.names.meaning(input.word(open + 1)) == Meaning::Type;
        let next = input.kind(open + 3);
        match self.previous() {
            Kind::SizeOf | Kind::AlignOf | Kind::NameOf | Kind::TypeOf | Kind::Fun => false,
            // `if (done) finish();`
            Kind::If | Kind::While if !is_type => false,
            _ => starts_only_operand(next) || is_type && starts_or_continues_operand(next),
        }
    }

    pub(super) fn is_lambda(&self, open: usize) -> bool {
        let input = &self.input;
        if self.ends_operand || self.frame.holds == Holds::Pattern || self.previous() == Kind::Fun {
            return false;
        }
        let after = input.closers[open] + 1;
        match input.kind(after) {
            Kind::Arrow => true,
            // A result type follows typed parameters only, unlike in `c ? (a) : b => b`.
            Kind::Colon if after == open + 2 || self.holds_directly(open, Kind::Colon) => {
                input.kind(input.end_of_types(after + 1)) == Kind::Arrow
            }
            _ => false,
        }
    }

    /// If the `<` at `open` starts the type arguments of a call or a member: the index of its `>`.
    pub(super) fn type_arguments_end(&self, open: usize) -> Option<usize> {
        use Kind::*;
        let input = &self.input;
        let end = input.end_of_types(open + 1);
        if !matches!(input.kind(end), Greater | GreaterJoined)
            || !matches!(input.kind(end + 1), ParenOpen | Dot | ParenClose | Comma | Semicolon)
        {
            return None;
        }
        // `a < b > (c)` would compare a `bool`, so only `f(a < b, c > (d))` can be comparisons.
        let inside = || input.level_from(open + 1).take_while(|&index| index < end);
        let is_variable = |index: usize| {
            input.kind(index) == Name && self.names.meaning(input.word(index)) == Meaning::Variable
        };
        let head_is_variable = input.before(open - 1) != Dot && self.names.is_variable(input.word(open - 1));
        let is_comparison = self.frame.holds != Holds::Statements
            && input.kind(end + 1) == ParenOpen
            && inside().any(|index| matches!(input.kind(index), Comma | Colon))
            && (head_is_variable || (open + 1..end).any(is_variable));
        let is_branch = inside().any(|index| input.kind(index) == Colon)
            && !inside().any(|index| input.kind(index) == Fun);
        (!is_comparison && !is_branch).then_some(end)
    }
}
