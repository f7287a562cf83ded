//! Which line breaks the style allows, and which it demands.

use crate::nesting::{level, starts_element};
use crate::words::{Brace, Entry, Gap, Role, Word};
use dreamc_syntax::Kind;
use std::collections::HashSet;

/// Removes the line breaks and blank lines that stand where the style has none.
pub fn drop_stray(words: &mut [Word]) {
    for index in 1..words.len() {
        let (before, word) = (&words[index - 1], &words[index]);
        let is_in_types = word.parent.is_some_and(|parent| words[parent].kind == Kind::TypesOpen);
        let most = match word.role {
            _ if before.is_opener() && word.is_closer() || is_in_types => Gap::Inline,
            Role::Starts(_) if before.is_opener() => Gap::Break,
            Role::Starts(_) => Gap::Blank,
            Role::Continues(_) if before.kind == Kind::BraceClose => Gap::Inline,
            Role::Continues(_) | Role::Body | Role::AfterAttribute { .. } | Role::Infix => Gap::Break,
            _ if matches!(word.kind, Kind::BraceOpen | Kind::TypesClose | Kind::Comma) => Gap::Inline,
            _ if word.is_closer() || word.kind == Kind::Dot || before.opens_list() => Gap::Break,
            _ if starts_element(words, index, word.parent) => Gap::Blank,
            _ if matches!(before.role, Role::Infix | Role::Joined) && before.kind != Kind::Name => Gap::Break,
            _ if matches!(before.kind, Kind::Comma | Kind::Assign | Kind::Arrow | Kind::ArmArrow) => {
                Gap::Break
            }
            _ if word.kind == Kind::Pipe || before.kind == Kind::Pipe => Gap::Break,
            _ => Gap::Inline,
        };
        if word.comments.is_empty() {
            // An `else` on a line of its own asks for a line for each branch.
            let follows_block = before.kind == Kind::BraceClose && before.partner + 2 < index;
            if matches!(word.role, Role::Continues(_)) && word.is_broken() && follows_block {
                words[index - 1].break_line();
            }
            words[index].gap = words[index].gap.min(most);
            continue;
        }
        let (follows_opener, is_closer) = (before.is_opener(), word.is_closer());
        let word = &mut words[index];
        if follows_opener {
            let gap = first_break(word);
            *gap = Gap::Break.min(*gap);
        }
        if is_closer {
            word.gap = word.gap.min(Gap::Break);
        }
    }
}

/// The first gap before `word` that ends a line, or else the last.
fn first_break<'w>(word: &'w mut Word) -> &'w mut Gap {
    let mut gaps = word.comments.iter_mut().map(|comment| &mut comment.gap);
    gaps.find(|gap| **gap != Gap::Inline).unwrap_or(&mut word.gap)
}

/// Adds the line breaks that those already there call for.
pub fn complete(words: &mut [Word]) {
    for word in &mut words[1..] {
        match word.role {
            Role::Starts(_) if word.parent.is_none() => word.break_line(),
            Role::AfterAttribute { needs_line: true } => word.break_line(),
            _ => {}
        }
    }
    // Going backwards, inner brackets come before those around them.
    let mut next_break = words.len();
    let mut branches = HashSet::new();
    for index in (0..words.len()).rev() {
        let word = &words[index];
        let spans_lines = word.text.contains('\n') || word.comments.iter().any(|it| it.text.contains('\n'));
        let holds_break = next_break <= word.partner;
        if word.kind == Kind::BraceOpen && (holds_break || is_crowded(words, index)) {
            if let Brace::Branch(first) = word.brace {
                branches.insert(first);
            }
            expand(words, index);
            next_break = index + 1;
        } else if words[index].opens_list() && holds_break && is_multiline(words, index) {
            expand(words, index);
        }
        if spans_lines || words[index].is_broken() {
            next_break = index;
        }
    }
    for index in 0..words.len() {
        if matches!(words[index].brace, Brace::Branch(first) if branches.contains(&first)) {
            expand(words, index);
        }
    }
}

/// Whether braces hold more than one line may: a label, or a statement or member that is not alone.
fn is_crowded(words: &[Word], opener: usize) -> bool {
    let entries = || {
        level(words, opener + 1).filter_map(|index| match words[index].role {
            Role::Starts(entry) => Some(entry),
            _ => None,
        })
    };
    entries().any(|entry| entry == Entry::CaseLabel)
        || entries().nth(1).is_some() && entries().any(|entry| entry != Entry::Listed)
}

/// Whether a line starts at one of a list's elements, or at its closer.
fn is_multiline(words: &[Word], opener: usize) -> bool {
    let elements = level(words, opener + 1).filter(|&index| starts_element(words, index, Some(opener)));
    elements.chain([words[opener].partner]).any(|index| words[index].is_broken())
}

/// Puts what brackets hold on lines of its own. In braces, each entry starts one.
pub fn expand(words: &mut [Word], opener: usize) {
    let closer = words[opener].partner;
    if closer == opener + 1 && words[closer].comments.is_empty() {
        return;
    }
    let needs_line = |&index: &usize| match words[index].role {
        Role::Starts(entry) => entry != Entry::CaseStatement { is_alone: true },
        _ => index == opener + 1,
    };
    for index in level(words, opener + 1).filter(needs_line).collect::<Vec<_>>() {
        words[index].break_line();
    }
    words[closer].gap = Gap::Break;
}

/// Puts a blank line after the imports, and around each declaration whose braces span lines.
pub fn separate_declarations(words: &mut [Word]) {
    for index in 1..words.len() - 1 {
        if words[index].role != Role::Starts(Entry::Declaration) || words[index - 1].is_opener() {
            continue;
        }
        let is_entry = |&other: &usize| matches!(words[other].role, Role::Starts(_));
        let is_tall = |closer: &Word| closer.kind == Kind::BraceClose && closer.is_broken();
        let last = level(words, index).skip(1).take_while(|other| !is_entry(other)).last().unwrap_or(index);
        let previous = std::iter::successors(Some(index - 1), |&at| words[at].partner.min(at).checked_sub(1));
        let follows_heading = previous
            .take_while(|&at| words[at].depth == words[index].depth)
            .find(is_entry)
            .is_some_and(|entry| words[entry].role == Role::Starts(Entry::Heading));
        if follows_heading || is_tall(&words[index - 1]) || is_tall(&words[words[last].partner]) {
            let word = &mut words[index];
            if word.gap != Gap::Blank && word.comments.iter().all(|it| it.gap != Gap::Blank) {
                *first_break(word) = Gap::Blank;
            }
        }
    }
}
