//! Words that are keywords in one place and names everywhere else, the unsupported ones among them.

use super::{Classifier, Input, can_start_operand, starts_only_operand};
use dreamc_diagnostics::Diagnostic;
use dreamc_syntax::unsupported::Feature;
use dreamc_syntax::{Kind, codes};
use std::collections::HashSet;

/// What becomes of a word.
enum Reading {
    Keep(Kind),
    /// It changes nothing about the program.
    Drop,
    /// It is reported. A token of this kind, if any, replaces it and those up to this index.
    Refuse(Feature, Option<Kind>, usize),
}

/// Python's words for the logical operators, with Dream's signs.
const LOGICAL_WORDS: [(&str, &str, Kind); 3] =
    [("and", "&&", Kind::And), ("or", "||", Kind::Or), ("not", "!", Kind::Bang)];

/// Those of the logical words that the file may declare, and so use as names.
pub(super) fn logical_names<'a>(input: &Input<'a>) -> HashSet<&'a str> {
    use Kind::*;
    let is_declared = |&index: &usize| {
        LOGICAL_WORDS.iter().any(|it| it.0 == input.word(index))
            && (matches!(input.before(index), Let | Const | Fun)
                || matches!(input.kind(index + 1), Colon | Comma | ParenClose | Semicolon | Arrow | In))
    };
    (0..input.tokens.len()).filter(is_declared).map(|index| input.word(index)).collect()
}

impl Classifier<'_, '_> {
    /// The operator that the word at `index` must have been meant as, with its sign.
    pub(super) fn logical_word(&self, index: usize) -> Option<(&'static str, Kind)> {
        let &(word, sign, kind) = LOGICAL_WORDS.iter().find(|it| it.0 == self.input.word(index))?;
        let next = self.input.kind(index + 1);
        // `if done or(x);` may call a function of another file.
        let is_call = next == Kind::ParenOpen
            && (kind == Kind::Bang
                || self.input.kind(self.input.closers[index + 1] + 1) == Kind::Semicolon
                    && !self.frame.conditions.is_empty());
        let fits = self.ends_operand == (kind != Kind::Bang) && can_start_operand(next) && !is_call;
        (fits && self.previous() != Kind::Dot && !self.logical_names.contains(word)).then_some((sign, kind))
    }

    /// Classifies the name at `index`, and gives the index of the next token to look at.
    pub(super) fn word(&mut self, index: usize) -> usize {
        let span = self.input.tokens[index].span;
        if let Some((sign, kind)) = self.logical_word(index) {
            let error =
                Diagnostic::error(codes::SYNTAX, format!("`{}` is not an operator", self.input.word(index)));
            self.report.add(error.label(span, "Dream has a sign for this").help(format!("write `{sign}`")));
            self.emit(kind, span);
            return index + 1;
        }
        match self.reading(index) {
            Reading::Keep(kind) => self.emit(kind, span),
            Reading::Drop => {}
            Reading::Refuse(feature, replacement, last) => {
                self.report.damage(feature.error(span));
                replacement.into_iter().for_each(|kind| self.emit(kind, span));
                return last + 1;
            }
        }
        index + 1
    }

    pub(super) fn is_operator_is(&self, index: usize) -> bool {
        self.ends_operand && self.input.word(index) == "is" && self.input.kind(index + 1) == Kind::Name
    }

    fn reading(&self, index: usize) -> Reading {
        use Kind::*;
        let input = &self.input;
        let (previous, next) = (self.previous(), input.kind(index + 1));
        // Two words in a row are never an expression.
        let before_word = next == Name || next.is_keyword() && !matches!(next, In | If);
        let starts_declaration = self.starts_statement
            || matches!(previous, Public | Internal | Static | Async | Extern | Override | Sealed | Ref)
            || matches!(previous, ParenOpen | LambdaOpen | Comma | ParenClose | Name);
        let leads = starts_declaration && before_word;
        let after_parentheses = if next == ParenOpen { input.closers[index + 1] + 1 } else { index };
        let heads_block = starts_declaration && input.kind(after_parentheses) == BraceOpen;
        let refuse = |feature| Reading::Refuse(feature, None, index);
        Reading::Keep(match input.word(index) {
            word if previous == At => match Feature::of_attribute(word) {
                Some(feature) => return Reading::Refuse(feature, Some(Name), index),
                None => Name,
            },
            _ if previous == Dot => Name,
            "as" if self.ends_operand && next == Name => As,
            "module" if leads => Module,
            "type" if leads => Type,
            "get" if leads => Get,
            "set" if leads => Set,
            "override" if leads => Override,
            "sealed" if leads => Sealed,
            "constructor" if starts_declaration && next == ParenOpen => match input.kind(after_parentheses) {
                BraceOpen | Colon => Constructor,
                _ => Name,
            },
            "operator" if previous == Fun && next != ParenOpen && input.kind(index + 2) != Name => Operator,
            "sizeof" if next == ParenOpen && previous != Fun => SizeOf,
            "alignof" if next == ParenOpen && previous != Fun => AlignOf,
            "nameof" if next == ParenOpen && previous != Fun => NameOf,
            "typeof" if next == ParenOpen && previous != Fun => TypeOf,
            "borrow" if leads => return Reading::Drop,
            "unmanaged" if leads => return Reading::Drop,
            "unchecked" if self.starts_statement && next == BraceOpen => return Reading::Drop,
            "checked" if self.starts_statement && next == BraceOpen => return refuse(Feature::Checked),
            "weak" | "unowned" if before_word && (starts_declaration || previous == Colon) => {
                return refuse(Feature::WeakReferences);
            }
            "shared" if leads => return refuse(Feature::Threads),
            "defer" if self.starts_statement && (before_word || matches!(next, BraceOpen | If)) => {
                return refuse(Feature::Defer);
            }
            "defer" if heads_block => return Reading::Refuse(Feature::Defer, None, after_parentheses - 1),
            "lock" if heads_block || leads => {
                return Reading::Refuse(Feature::Threads, Some(Skipped), self.end(index));
            }
            "yield" if self.starts_statement && (before_word || starts_only_operand(next)) => {
                return refuse(Feature::Generators);
            }
            "del" if starts_declaration && (heads_block || next == BraceOpen) => {
                return Reading::Refuse(Feature::Destructors, Some(Skipped), self.end(index));
            }
            "interface" if leads => {
                return Reading::Refuse(Feature::Interfaces, Some(Skipped), self.end(index));
            }
            "is" if self.is_operator_is(index) => {
                let binds = input.kind(index + 2) == Name && input.kind(index + 3) != Dot;
                return Reading::Refuse(Feature::Is, None, index + 1 + usize::from(binds));
            }
            _ => Name,
        })
    }

    /// The index of the last token of the declaration or statement that starts at `start`.
    fn end(&self, start: usize) -> usize {
        let input = &self.input;
        let stop = |&index: &usize| {
            matches!(input.kind(index), Kind::BraceOpen | Kind::Semicolon)
                || crate::brackets::is_closer(input.kind(index))
        };
        match input.level_from(start).find(stop) {
            Some(index) if input.kind(index) == Kind::BraceOpen => input.closers[index],
            Some(index) if input.kind(index) == Kind::Semicolon => index,
            Some(closer) => closer - 1,
            None => input.tokens.len(),
        }
    }
}
