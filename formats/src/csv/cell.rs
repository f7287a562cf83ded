//! What the text of one cell can mean.

use crate::element::Number;

/// How spreadsheets and programs write that there is no value.
const MISSING: [&str; 8] = ["", "na", "n/a", "#n/a", "null", "none", "-", "?"];

/// Besides the mark that is not the decimal one, these may stand between thousands.
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '\u{2019}'];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Point => "a decimal point",
            Self::Comma => "a decimal comma",
        }
    }

    /// The value of `text`, if this is the decimal mark.
    pub(super) fn parse(self, text: &str) -> Option<Number> {
        let (mark, other) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let plain = match self {
            Self::Point => Number::parse(text),
            Self::Comma if text.contains(other) => None,
            Self::Comma => Number::parse(&text.replace(mark, ".")),
        };
        if plain.is_some() {
            return plain;
        }
        // Fortran writes exponents with a D.
        let text = text.replace('\u{2212}', "-").replace(['D', 'd'], "e");
        let (sign, digits) = text.split_at(usize::from(text.starts_with(['-', '+'])));
        let (whole, rest) = digits.split_at(digits.find([mark, 'e', 'E']).unwrap_or(digits.len()));
        let groups = Vec::from_iter(whole.split(|c| c == other || GROUP_MARKS.contains(&c)));
        let is_grouped = matches!(&groups[..], [first, others @ ..]
            if (1..=3).contains(&first.len()) && !first.starts_with('0') && others.iter().all(|group| group.len() == 3));
        let are_digits = groups.iter().all(|group| group.bytes().all(|byte| byte.is_ascii_digit()));
        if groups.len() > 1 && !is_grouped || !are_digits || rest.contains(other) {
            return None;
        }
        Number::parse(&format!("{sign}{}{}", groups.concat(), rest.replace(mark, ".")))
    }
}

/// Spreadsheets write `#DIV/0!`, `#NAME?` or `Err:502`, in any language, and old C libraries `1.#INF`. A number
/// too wide for its column becomes `####` or `****`.
fn is_fault(text: &str) -> bool {
    let is_filled_with = |mark: char| text.len() > 2 && text.chars().all(|c| c == mark);
    text.starts_with('#') && text.ends_with(['!', '?'])
        || text.strip_prefix("Err:").is_some_and(|code| code.parse::<u16>().is_ok())
        || text.trim_start_matches('-').starts_with("1.#")
        || is_filled_with('#')
        || is_filled_with('*')
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Missing,
    Word,
    /// What a program wrote when it had no number to give. It is never a name.
    Fault,
    /// The same number, whichever the decimal mark.
    Plain,
    /// A number with this decimal mark only.
    Marked(Decimal),
    /// Like `1.234`: a decimal, or a count of thousands. It holds this mark.
    Either(Decimal),
}

impl Kind {
    pub fn of(text: &str) -> Self {
        if MISSING.iter().any(|missing| text.eq_ignore_ascii_case(missing)) {
            return Self::Missing;
        }
        if is_fault(text) {
            return Self::Fault;
        }
        let Some(last) = text.rfind(['.', ',']) else {
            return Decimal::Point.parse(text).map_or(Self::Word, |_| Self::Plain);
        };
        let (own, other) = match text.as_bytes()[last] {
            b'.' => (Decimal::Point, Decimal::Comma),
            _ => (Decimal::Comma, Decimal::Point),
        };
        // Only three digits after the mark can be a group of thousands, which few cells have.
        let may_be_group = text[last + 1..].bytes().take_while(u8::is_ascii_digit).count() == 3;
        match (own.parse(text).is_some(), may_be_group && other.parse(text).is_some()) {
            (true, true) => Self::Either(own),
            (true, false) => Self::Marked(own),
            (false, true) => Self::Marked(other),
            (false, false) => Self::Word,
        }
    }

    pub fn is_number(self) -> bool {
        !matches!(self, Self::Missing | Self::Word | Self::Fault)
    }
}

#[cfg(test)]
mod tests {
    use super::Decimal::{Comma, Point};
    use super::*;

    #[test]
    fn each_spelling_has_its_value() {
        for (text, kind, decimal, value) in [
            ("1,234.5", Kind::Marked(Point), Point, "1234.5"),
            ("-1.234,5", Kind::Marked(Comma), Comma, "-1234.5"),
            ("1.234.567", Kind::Marked(Comma), Comma, "1234567"),
            ("1\u{a0}234,5", Kind::Marked(Comma), Comma, "1234.5"),
            ("1'234", Kind::Plain, Point, "1234"),
            ("0,123", Kind::Marked(Comma), Comma, "0.123"),
            ("1,234", Kind::Either(Comma), Point, "1234"),
            ("1,234", Kind::Either(Comma), Comma, "1.234"),
            ("\u{2212}2,5E-1", Kind::Marked(Comma), Comma, "-0.25"),
            ("1.5D+02", Kind::Marked(Point), Point, "150.0"),
            ("-inf", Kind::Plain, Comma, "-inf"),
            ("9007199254740993", Kind::Plain, Point, "9007199254740993"),
        ] {
            assert_eq!(
                (Kind::of(text), decimal.parse(text).unwrap().to_string()),
                (kind, value.into()),
                "{text}"
            );
        }
        for text in
            ["1.2.3", "12,34,5", "1 2", "5%", "(2)", "2-", "1.5 m", "d", ",", "1,2.5", "01.02.2024", "é.123"]
        {
            assert_eq!(Kind::of(text), Kind::Word, "{text}");
        }
    }
}
