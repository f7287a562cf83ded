//! Where a space stands between two words on one line.

use crate::words::{Role, Word};
use dreamc_syntax::Kind::{self, *};

/// What a word leaves the expression at.
#[derive(Clone, Copy, PartialEq)]
enum After {
    /// Something that may be called or indexed.
    Operand,
    /// Something that holds on to the next word, such as `(` or a unary `-`.
    Prefix,
    Other,
}

pub fn space(words: &mut [Word]) {
    let mut after = After::Other;
    for index in 0..words.len() {
        if !matches!(words[index].role, Role::Plain | Role::Infix | Role::Joined) {
            after = After::Other;
        }
        words[index].is_spaced = index > 0 && is_spaced(&words[index - 1], after, &words[index]);
        let before = index.checked_sub(1).map_or(End, |before| words[before].kind);
        after = match words[index].kind {
            _ if words[index].role == Role::Infix => After::Other,
            ParenClose if before == Cast => After::Prefix,
            Await if before == Dot => After::Operand,
            Name | Number | String | Char | This | True | False | Try => After::Operand,
            ParenClose | BracketClose | BraceClose | TypesClose | Fun => After::Operand,
            Increment | Decrement if after == After::Operand => After::Operand,
            Plus | Minus if after == After::Operand || matches!(before, Struct | Class) => After::Other,
            Plus | Minus | Increment | Decrement | Bang | Tilde => After::Prefix,
            ParenOpen | BracketOpen | TypesOpen | At | Dot | DotDot => After::Prefix,
            _ => After::Other,
        };
    }
}

fn is_spaced(before: &Word, after: After, word: &Word) -> bool {
    match (before.kind, word.kind) {
        _ if word.role == Role::Joined => false,
        _ if word.role == Role::Infix => true,
        // `1 .0` is no float.
        (Number, Dot) => word.is_spaced,
        (BraceOpen, kind) => kind != BraceClose,
        _ if would_merge(before, word.kind) => true,
        _ if after == After::Prefix => false,
        (_, Comma | Semicolon | Separator | Colon | Dot | DotDot | Try) => false,
        (_, ParenClose | BracketClose | TypesOpen | TypesClose) => false,
        (_, ParenOpen | BracketOpen | Increment | Decrement) => after != After::Operand,
        _ => true,
    }
}

fn would_merge(before: &Word, next: Kind) -> bool {
    matches!((before.kind, next), (Minus, Minus | Decrement) | (Plus, Plus | Increment) | (Try, Try))
}
