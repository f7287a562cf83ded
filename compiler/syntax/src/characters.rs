//! Errors for characters that word processors and web pages put in pasted code.

use crate::codes::UNEXPECTED_CHARACTER;
use dreamc_diagnostics::{Diagnostic, Span};

pub(crate) const CURLY_DOUBLE_QUOTES: [char; 3] = ['\u{201c}', '\u{201d}', '\u{201e}'];
pub(crate) const CURLY_SINGLE_QUOTES: [char; 2] = ['\u{2018}', '\u{2019}'];

/// A character's name, and what was meant by it.
fn look_alike(character: char) -> Option<(&'static str, &'static str)> {
    const SPACE: &str = "replace it with an ordinary space";
    const DOUBLE: &str = "write straight quotes: `\"`";
    const SINGLE: &str = "write straight quotes: `'`";
    const MINUS: &str = "write a hyphen: `-`";
    Some(match character {
        '\u{201c}' => ("left curly double quote", DOUBLE),
        '\u{201d}' => ("right curly double quote", DOUBLE),
        '\u{201e}' => ("low curly double quote", DOUBLE),
        '\u{2018}' => ("left curly single quote", SINGLE),
        '\u{2019}' => ("right curly single quote", SINGLE),
        '\u{a0}' => ("no-break space", SPACE),
        '\u{202f}' => ("narrow no-break space", SPACE),
        '\u{3000}' => ("ideographic space", SPACE),
        '\u{200b}' | '\u{2060}' => ("zero-width space", "delete it"),
        '\u{feff}' => ("byte order mark", "delete it: one may stand only at the start of a file"),
        '\u{2212}' => ("minus sign", MINUS),
        '\u{2013}' => ("en dash", MINUS),
        '\u{2014}' => ("em dash", MINUS),
        '\u{d7}' => ("multiplication sign", "write `*`"),
        '\u{2026}' => ("ellipsis", "write a range with two dots: `..`"),
        '\u{ff1b}' | '\u{37e}' => ("look-alike of a semicolon", "write `;`"),
        '#' => ("character", "comments start with `//`"),
        _ if character.is_whitespace() => ("unusual space", SPACE),
        _ if character.is_alphanumeric() => ("letter", "names use ASCII letters, digits and `_`"),
        _ => return None,
    })
}

pub(crate) fn unexpected(character: char, span: Span) -> Diagnostic {
    let known = look_alike(character);
    let name = known.map_or("character", |(name, _)| name);
    let is_visible = character.is_ascii_graphic() || character.escape_debug().len() == 1;
    let shown =
        if is_visible && !character.is_whitespace() { format!(" `{character}`") } else { String::new() };
    let message = format!("unexpected {name}{shown} (U+{:04X})", u32::from(character));
    let error = Diagnostic::error(UNEXPECTED_CHARACTER, message).label(span, "not allowed here");
    match known {
        Some((_, help)) => error.help(help),
        None => error,
    }
}
