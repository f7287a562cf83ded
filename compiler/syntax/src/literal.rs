//! The values of literals.

use crate::ast::{FloatSuffix, IntegerSuffix, Literal};
use crate::codes;
use dreamc_diagnostics::{Diagnostic, Span};

type Outcome<T> = Result<T, Box<Diagnostic>>;

/// The value of a `Number` token.
pub fn number(written: &str, span: Span) -> Outcome<Literal> {
    let text = written.to_ascii_lowercase().replace('_', "");
    let (radix, body) = match text.split_at_checked(2) {
        Some(("0x", body)) => (16, body),
        Some(("0o", body)) => (8, body),
        Some(("0b", body)) if !body.is_empty() => (2, body),
        _ => (10, text.as_str()),
    };
    let fail = |label: &str, help: &str| {
        let error = Diagnostic::error(codes::BAD_NUMBER, format!("`{}` is not a number", shortened(written)));
        Box::new(error.label(span, label).help(help))
    };
    let end = match radix {
        10 => body.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1),
        _ => body.find(|c: char| !c.is_digit(radix.max(10))).unwrap_or(body.len()),
    };
    let (digits, suffix) = body.split_at(end);
    let is_whole = radix != 10 || digits.bytes().all(|byte| byte.is_ascii_digit());
    let float = |suffix| match (digits.parse(), digits.parse()) {
        (Ok(double), Ok(single)) => Ok(Literal::Float { double, single, suffix }),
        _ => Err(fail("it has letters among its digits", "a name cannot start with a digit")),
    };
    let integer = |suffix| match u64::from_str_radix(digits, radix) {
        Ok(value) => Ok(Literal::Integer { value, suffix, is_decimal: radix == 10 }),
        Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Err(Box::new(
            Diagnostic::error(codes::BAD_NUMBER, "this integer is too large")
                .label(span, "it does not fit in 64 bits")
                .help("for a `double`, add the suffix `d`"),
        )),
        Err(_) => {
            Err(fail(&format!("expected digits in base {radix}"), "the prefixes are `0x`, `0o` and `0b`"))
        }
    };
    match suffix {
        "" if is_whole => integer(None),
        "b" if is_whole => integer(Some(IntegerSuffix::Byte)),
        "u" if is_whole => integer(Some(IntegerSuffix::Uint)),
        "l" if is_whole => integer(Some(IntegerSuffix::Long)),
        "ul" | "lu" if is_whole => integer(Some(IntegerSuffix::Ulong)),
        "" => float(None),
        "h" if radix == 10 => float(Some(FloatSuffix::Half)),
        "f" if radix == 10 => float(Some(FloatSuffix::Float)),
        "d" if radix == 10 => float(Some(FloatSuffix::Double)),
        _ => Err(fail(
            "its suffix does not fit it",
            "integers take `b`, `u`, `L` or `uL`, and decimal numbers `h`, `f` or `d`",
        )),
    }
}

/// `text`, cut to a length that suits a message.
pub fn shortened(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// The value of the text between a character's quotes.
pub fn character(inside: &str, span: Span) -> Outcome<char> {
    let text = unescape(inside, span)?;
    let mut characters = text.chars();
    match (characters.next(), characters.next()) {
        (Some(only), None) => Ok(only),
        _ => Err(Box::new(
            Diagnostic::error(codes::BAD_CHAR, "single quotes hold exactly one character")
                .label(span, format!("this is {} characters", text.chars().count()))
                .help("write a string in double quotes"),
        )),
    }
}

/// The value of the text between a string's quotes, which lies at `span`.
pub fn unescape(inside: &str, span: Span) -> Outcome<String> {
    let mut value = String::with_capacity(inside.len());
    let mut rest = inside;
    while let Some(backslash) = rest.find('\\') {
        value.push_str(&rest[..backslash]);
        let after = &rest[backslash + 1..];
        let Some((character, length)) = escape(after) else {
            let start = span.start + (inside.len() - after.len() - 1) as u32;
            let end = start + 1 + after.chars().next().map_or(0, char::len_utf8) as u32;
            let error = Diagnostic::error(codes::BAD_ESCAPE, "this is not an escape sequence")
                .label(Span::new(span.file, start, end), "unknown or incomplete")
                .help(
                    r#"write `\\` for a backslash; the others are \n \r \t \0 \" \' \x41 \u00e9 \u{1f600}"#,
                );
            return Err(Box::new(error));
        };
        value.push(character);
        rest = &after[length..];
    }
    value.push_str(rest);
    Ok(value)
}

/// The character that `text`, after a backslash, starts with, and the length of its spelling.
fn escape(text: &str) -> Option<(char, usize)> {
    let hex = |digits: &str| {
        digits.bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| u32::from_str_radix(digits, 16).ok())?
    };
    let simple = match text.chars().next()? {
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        '0' => '\0',
        'a' => '\x07',
        'b' => '\x08',
        'v' => '\x0b',
        'f' => '\x0c',
        'e' => '\x1b',
        same @ ('\\' | '"' | '\'' | '{' | '}' | '$') => same,
        'x' => return Some((char::from_u32(hex(text.get(1..3)?)?)?, 3)),
        'u' if text.starts_with("u{") => {
            let end = text.find('}')?;
            return Some((char::from_u32(hex(&text[2..end])?)?, end + 1));
        }
        'u' => {
            let first = hex(text.get(1..5)?)?;
            if let Some(character) = char::from_u32(first) {
                return Some((character, 5));
            }
            let second = hex(text.get(5..11)?.strip_prefix("\\u")?)?;
            return Some((char::decode_utf16([first as u16, second as u16]).next()?.ok()?, 11));
        }
        _ => return None,
    };
    Some((simple, 1))
}
