//! Breaks lines that are too long, at the outermost place that they offer.

use crate::breaks::expand;
use crate::nesting::{level, starts_element};
use crate::print::{INDENT, indentation};
use crate::words::{Entry, Role, Word};
use dreamc_syntax::Kind;
use std::cmp::Reverse;

const WIDTH: usize = 120;

/// Code that is indented further gains nothing from more lines.
const DEEPEST: usize = WIDTH / 2 / INDENT.len();

/// How much of a line is searched for a place to break. It keeps the time linear.
const HORIZON: usize = 400;

/// Brackets that hold less than this are not worth three lines.
const NARROWEST: usize = 16;

/// The ways to break a line, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Braces,
    /// Before the statement after a condition or a label.
    Body,
    Elements,
    /// Before each operator that binds this tightly.
    Operators(u8),
    /// Before each call of a chain.
    Calls,
    List(Reverse<usize>),
}

/// Whether it added a break.
pub fn shorten_lines(words: &mut [Word]) -> bool {
    let mut levels = vec![0; words.len()];
    let mut changed = false;
    for index in 0..words.len() {
        levels[index] = indentation(words, &levels, index);
        while (index == 0 || words[index].is_broken()) && shorten(words, index, levels[index]) {
            changed = true;
        }
    }
    changed
}

/// The words of the line that starts at `first`, each with the width up to its end.
fn columns(words: &[Word], first: usize) -> impl Iterator<Item = (usize, usize)> {
    let line = (first..words.len()).take_while(move |&index| index == first || !words[index].is_broken());
    line.scan(0, move |column, index| {
        *column += usize::from(index > first && words[index].is_spaced) + words[index].text.chars().count();
        Some((index, *column))
    })
}

fn shorten(words: &mut [Word], first: usize, levels: usize) -> bool {
    if levels > DEEPEST {
        return false;
    }
    let room = WIDTH - levels * INDENT.len();
    let line: Vec<_> = columns(words, first).take(HORIZON).collect();
    let (last, width) = line[line.len() - 1];
    if width <= room {
        return false;
    }
    let offer = |&(index, column): &(usize, usize)| {
        let word = &words[index];
        let inside = line[word.partner.clamp(index, last) - first].1 - column;
        let is_flat = index < last && word.partner > index + 1;
        let way = match word.role {
            Role::Body | Role::Starts(Entry::CaseStatement { .. })
                if index > first && word.kind != Kind::BraceOpen =>
            {
                Way::Body
            }
            _ if word.kind == Kind::BraceOpen && is_flat => {
                // A lambda that ends a call stays on the call's line.
                let is_last = words[word.partner + 1].kind == Kind::ParenClose && column <= room;
                return Some((word.depth - usize::from(is_last), Way::Braces, index));
            }
            _ if index > first && is_in_tall_list(words, index) => Way::Elements,
            _ if word.opens_list() && is_flat && column <= room && inside >= NARROWEST => {
                Way::List(Reverse(inside))
            }
            _ if index == first => return None,
            _ if is_chained_call(words, index)
                && rest_of_line(words, index)
                    .take(HORIZON)
                    .filter(|&at| is_chained_call(words, at))
                    .nth(1)
                    .is_some() =>
            {
                Way::Calls
            }
            _ => Way::Operators(tightness(word)?),
        };
        Some((word.depth, way, index))
    };
    let Some((_, way, index)) = line.iter().filter_map(offer).min() else { return false };
    let chosen: Vec<usize> = match way {
        Way::Braces | Way::List(_) => {
            expand(words, index);
            // Parameters and named arguments get a line each. Other elements share one if they fit.
            let is_named = level(words, index + 1).any(|at| words[at].kind == Kind::Colon);
            level(words, index + 1).filter(|&at| is_named && starts_element(words, at, Some(index))).collect()
        }
        Way::Body => vec![index],
        Way::Elements if words[index].parent.is_some_and(|list| is_table(words, list)) => {
            // An element starts where the comma before it ends.
            let fits = |&(comma, column): &(usize, usize)| {
                column <= room && comma < last && is_in_tall_list(words, comma + 1)
            };
            vec![line.iter().rfind(|place| fits(place)).map_or(index, |&(comma, _)| comma + 1)]
        }
        Way::Elements => rest_of_line(words, index).filter(|&at| is_in_tall_list(words, at)).collect(),
        Way::Operators(rank) => {
            rest_of_line(words, index).filter(|&at| tightness(&words[at]) == Some(rank)).collect()
        }
        Way::Calls => rest_of_line(words, index).filter(|&at| is_chained_call(words, at)).collect(),
    };
    chosen.into_iter().for_each(|index| words[index].break_line());
    true
}

/// The words from `start` on at its depth, up to one that starts a line.
fn rest_of_line(words: &[Word], start: usize) -> impl Iterator<Item = usize> {
    level(words, start).take_while(|&index| !words[index].is_broken())
}

/// Whether it starts an element of a list that spans lines already.
fn is_in_tall_list(words: &[Word], index: usize) -> bool {
    let word = &words[index];
    !word.is_closer()
        && starts_element(words, index, word.parent)
        && word.parent.is_some_and(|list| words[list + 1].is_broken())
}

/// Whether a list is an array of literals, which fill its lines.
fn is_table(words: &[Word], opener: usize) -> bool {
    use Kind::*;
    let mut inside = words[opener + 1..words[opener].partner].iter().take(HORIZON);
    words[opener].kind == BracketOpen && inside.all(|word| matches!(word.kind, Number | Char | Minus | Comma))
}

/// Whether it is the dot of a method that is called on the result of a call.
fn is_chained_call(words: &[Word], index: usize) -> bool {
    words[index].kind == Kind::Dot
        && matches!(words[index - 1].kind, Kind::ParenClose | Kind::Try)
        && words.get(index + 2).is_some_and(|word| word.kind == Kind::ParenOpen)
}

/// For an operator that a line may start with: the higher, the tighter it binds.
fn tightness(word: &Word) -> Option<u8> {
    Some(match word.kind {
        _ if word.role != Role::Infix => return None,
        Kind::Question | Kind::Colon => 0,
        Kind::Coalesce => 1,
        Kind::Or => 2,
        Kind::And => 3,
        Kind::Plus | Kind::Minus => 4,
        Kind::Star | Kind::Slash => 5,
        Kind::Pipe => 6,
        _ => return None,
    })
}
