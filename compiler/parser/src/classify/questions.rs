//! A `?` is try-propagation unless a matching `:` follows at the same depth.
//!
//! Only a `?` before `-`, `(`, `[` and the like is in doubt. Where an expression has more `?` than
//! `:`, as in `f()? - 1 > 0 ? -a : b`, those that look most like a try are one.

use super::starts_or_continues_operand;
use crate::brackets::{is_closer, is_opener};
use dreamc_syntax::{Kind, Token};

/// The `?` and `:` of one expression, outside its brackets.
#[derive(Default)]
struct Marks {
    questions: Vec<usize>,
    colons: usize,
    last_colon: usize,
}

pub(super) fn settle(tokens: &mut [Token]) {
    let mut outer = Vec::new();
    let mut marks = Marks::default();
    for index in 0..tokens.len() {
        match tokens[index].kind {
            Kind::Question => marks.questions.push(index),
            Kind::Colon if marks.colons < marks.questions.len() => {
                marks.colons += 1;
                marks.last_colon = index;
            }
            Kind::Comma | Kind::Semicolon | Kind::Separator | Kind::ArmArrow => {
                std::mem::take(&mut marks).settle(tokens);
            }
            Kind::If | Kind::While | Kind::For | Kind::Do | Kind::Let | Kind::Return | Kind::Case => {
                std::mem::take(&mut marks).settle(tokens);
            }
            kind if is_opener(kind) => outer.push(std::mem::take(&mut marks)),
            kind if is_closer(kind) => {
                std::mem::replace(&mut marks, outer.pop().unwrap_or_default()).settle(tokens);
                if ends_statement(tokens, index) {
                    std::mem::take(&mut marks).settle(tokens);
                }
            }
            _ => {}
        }
    }
}

/// Whether the closer at `index` ends a block, so that a `:` beyond it is some label's.
fn ends_statement(tokens: &[Token], index: usize) -> bool {
    tokens[index].kind == Kind::BraceClose
        && tokens.get(index + 1).is_some_and(|next| matches!(next.kind, Kind::Name | Kind::Default))
}

impl Marks {
    fn settle(mut self, tokens: &mut [Token]) {
        let excess = self.questions.len() - self.colons;
        if excess == 0 {
            return;
        }
        self.questions.retain(|&index| {
            let next = tokens.get(index + 1).map_or(Kind::End, |next| next.kind);
            index > 0 && starts_or_continues_operand(next)
        });
        self.questions.sort_by_key(|&index| {
            let before = tokens[index - 1];
            let has_colon = index < self.last_colon;
            let is_spaced = before.span.end < tokens[index].span.start;
            (has_colon, is_spaced, !matches!(before.kind, Kind::ParenClose | Kind::Await))
        });
        self.questions.iter().take(excess).for_each(|&index| tokens[index].kind = Kind::Try);
    }
}
