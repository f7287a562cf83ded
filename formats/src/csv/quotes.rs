//! Where a cell ends, and which of its quotes are its text.
//!
//! Quotes are marks only around a whole cell. The `csv` crate's reader cannot say which it met: it drops those of
//! `"Heroes" live`, keeps those that follow a space, and lets one that is never closed swallow the next rows.

use super::separator::BLANKS;
use std::borrow::Cow;

pub(super) struct Cell<'a> {
    /// Without the blanks around it, unless they are inside its quotes.
    pub text: Cow<'a, str>,
    pub is_quoted: bool,
    /// What follows, from the separator or the line break on.
    pub rest: &'a str,
}

/// The cell that `text` starts with, or `None` if it opens a quote that is never closed.
pub(super) fn first_cell(text: &str, separator: Option<u8>) -> Option<Cell<'_>> {
    let ends_cell = |c: char| c == '\n' || is_separator(c, separator);
    let is_padding = |c: char| c.is_whitespace() && !ends_cell(c);
    let start = text.trim_start_matches(is_padding);
    let mut least = 0;
    if let Some(inner) = start.strip_prefix('"') {
        // After a blank, a lone quote may be a ditto mark.
        let is_padded = start.len() < text.len();
        match closing_quote(inner, !is_padded) {
            Some(end) => {
                let (quoted, rest) = (&inner[..end], inner[end + 1..].trim_start_matches(is_padding));
                if rest.chars().next().is_none_or(ends_cell) {
                    let text = if quoted.contains('"') {
                        quoted.replace("\"\"", "\"").into()
                    } else {
                        quoted.into()
                    };
                    return Some(Cell { text, is_quoted: true, rest });
                } else if quoted.contains('\n') {
                    return None;
                }
                least = end + 2;
            }
            None if is_padded => {}
            None => return None,
        }
    }
    let (text, rest) = start.split_at(start[least..].find(ends_cell).map_or(start.len(), |end| least + end));
    Some(Cell { text: text.trim_end().into(), is_quoted: false, rest })
}

pub(super) fn is_separator(c: char, separator: Option<u8>) -> bool {
    separator.map(char::from) == Some(c) || separator == Some(BLANKS) && c == '\t'
}

/// The first quote that is not doubled.
fn closing_quote(text: &str, may_span_lines: bool) -> Option<usize> {
    let mut from = 0;
    loop {
        let at = from + text[from..].find(|c| c == '"' || c == '\n' && !may_span_lines)?;
        match text.as_bytes()[at..] {
            [b'"', b'"', ..] => from = at + 2,
            [b'"', ..] => return Some(at),
            _ => return None,
        }
    }
}
