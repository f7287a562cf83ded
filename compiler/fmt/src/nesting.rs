//! Pairs brackets, and says what each word would be indented from if it started a line.

use crate::words::{Brace, Entry, Role, Word};
use dreamc_syntax::Kind;

struct Frame {
    opener: Option<usize>,
    /// The word whose line its closer lines up with.
    base: Option<usize>,
    /// The start of the statement or element that the next word goes on with.
    element: usize,
}

pub fn nest(words: &mut [Word]) {
    let mut outer: Vec<Frame> = Vec::new();
    let mut frame = Frame { opener: None, base: None, element: 0 };
    for index in 0..words.len() {
        let inside = |levels| frame.base.map(|base| (base, levels));
        let is_element = starts_element(words, index, frame.opener);
        let (anchor, starts) = match words[index].role {
            _ if words[index].is_closer() => (inside(0), false),
            Role::Starts(Entry::CaseStatement { .. }) => (inside(2), true),
            Role::Starts(_) => (inside(1), true),
            _ if is_element => (inside(1), true),
            Role::Body => (Some((frame.element, 1)), true),
            Role::AfterAttribute { .. } => (Some((frame.element, 0)), true),
            Role::Continues(owner) => (Some((owner, 0)), true),
            _ if words[index].kind == Kind::BraceOpen => (Some((frame.element, 0)), false),
            _ => (Some((frame.element, 1)), false),
        };
        if starts {
            frame.element = index;
        }
        if let Some(opener) = frame.opener.filter(|_| words[index].is_closer()) {
            (words[opener].partner, words[index].partner) = (index, opener);
            frame = outer.pop().expect("an opener has a frame around it");
        }
        let word = &mut words[index];
        (word.anchor, word.parent, word.depth) = (anchor, frame.opener, outer.len());
        if word.is_opener() {
            let is_block = word.kind == Kind::BraceOpen && word.brace != Brace::Operand;
            let base = Some(if is_block { frame.element } else { index });
            outer.push(std::mem::replace(&mut frame, Frame { opener: Some(index), base, element: index }));
        }
    }
}

/// Whether the word at `index`, within `parent`, comes first in a list or after one of its separators.
pub fn starts_element(words: &[Word], index: usize, parent: Option<usize>) -> bool {
    parent.is_some_and(|opener| {
        words[opener].opens_list()
            && (index == opener + 1 || matches!(words[index - 1].kind, Kind::Comma | Kind::Separator))
    })
}

/// The words from `start` on at its depth, up to the closer around it. Inner closers are left out.
pub fn level(words: &[Word], start: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(start), |&index| words.get(index).map(|word| word.partner.max(index) + 1))
        .take_while(|&index| words.get(index).is_some_and(|word| !word.is_closer()))
}
