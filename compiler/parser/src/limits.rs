//! Limits on the depth of a tree, which later stages walk by recursion.

use crate::brackets::{is_closer, is_opener};
use dreamc_diagnostics::Diagnostic;
use dreamc_syntax::{Kind, Token, codes};

/// How deeply brackets of all kinds may nest.
pub const MAX_NESTING: usize = 256;
/// How many operators and keywords one statement may chain, as a long sum or `else if` does.
pub const MAX_CHAIN: usize = 50_000;

/// What has been seen between one pair of brackets. The counts bound the depth of its tree.
#[derive(Default)]
struct Level {
    /// Operators and keywords in the current statement or list element.
    chain: usize,
    /// The depth of the deepest brackets within it.
    inner: usize,
    /// Each `<` that may have opened a list, whose commas then end nothing.
    angles: usize,
    deepest: usize,
}

/// The error for the first limit that `tokens`, whose brackets are paired, go past.
pub(crate) fn exceeded(tokens: &[Token]) -> Option<Diagnostic> {
    let mut outer = Vec::new();
    let mut level = Level::default();
    for (index, token) in tokens.iter().enumerate() {
        let next = tokens.get(index + 1).map_or(Kind::End, |next| next.kind);
        match token.kind {
            kind if is_opener(kind) => {
                level.chain += 1;
                outer.push(std::mem::take(&mut level));
            }
            kind if is_closer(kind) => {
                let closed = std::mem::replace(&mut level, outer.pop().unwrap_or_default());
                level.inner = level.inner.max(closed.deepest);
            }
            Kind::Name | Kind::Number | Kind::String | Kind::InterpolationText => {}
            Kind::Comma => level = Level { chain: level.angles, inner: 0, ..level },
            kind => {
                level.chain += 1;
                match kind {
                    Kind::Less => level.angles += 1,
                    Kind::Greater | Kind::GreaterJoined => level.angles = level.angles.saturating_sub(1),
                    _ => {}
                }
            }
        }
        level.deepest = level.deepest.max(level.chain + level.inner);
        if outer.len() > MAX_NESTING {
            let message = format!("brackets are nested too deeply: the limit is {MAX_NESTING} levels");
            let error =
                Diagnostic::error(codes::TOO_DEEP, message).label(token.span, "past the nesting limit");
            return Some(error.help("move the inner part to a variable or a function"));
        }
        if level.deepest > MAX_CHAIN {
            let message = format!("this statement nests too deeply: the limit is {MAX_CHAIN} operators");
            let error =
                Diagnostic::error(codes::TOO_LONG, message).label(token.span, "past the nesting limit");
            return Some(error.help("split it into several statements"));
        }
        let starts_statement = next.is_keyword() || matches!(next, Kind::Name | Kind::At | Kind::BraceOpen);
        if next != Kind::Else
            && (token.kind == Kind::Semicolon || token.kind == Kind::BraceClose && starts_statement)
        {
            level = Level { deepest: level.deepest, ..Level::default() };
        }
    }
    None
}
