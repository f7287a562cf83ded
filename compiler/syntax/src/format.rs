//! What follows the `:` in a hole of an interpolated string: `[[fill]align][+][0][width][.decimals][notation]`.

use crate::codes::BAD_INTERPOLATION;
use crate::literal::shortened;
use dreamc_diagnostics::{Diagnostic, Span};

/// More decimals than any `double` needs to be told from its neighbours at everyday sizes.
const MAX_DECIMALS: u32 = 100;
const MAX_WIDTH: u32 = 1000;

pub(crate) const ALIGNMENTS: [char; 3] = ['<', '^', '>'];
/// Fixed and scientific; then the bases 10, 16, 2 and 8, for integers.
const NOTATIONS: [char; 8] = ['f', 'e', 'E', 'd', 'x', 'X', 'b', 'o'];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Format {
    pub fill: Option<char>,
    pub alignment: Option<char>,
    pub shows_plus: bool,
    /// Whether zeros after the sign make up the width.
    pub has_zeros: bool,
    pub width: u32,
    pub decimals: Option<u32>,
    pub notation: Option<char>,
}

/// Takes the first character of `rest` if it is one of `wanted`.
fn take(rest: &mut &str, wanted: &[char]) -> Option<char> {
    let first = rest.chars().next().filter(|first| wanted.contains(first))?;
    *rest = &rest[1..];
    Some(first)
}

fn take_number(rest: &mut &str) -> Option<u32> {
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    *rest = after;
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(u32::MAX))
}

impl Format {
    pub fn parse(text: &str, span: Span) -> Result<Self, Box<Diagnostic>> {
        let error = |message, label: &str| Diagnostic::error(BAD_INTERPOLATION, message).label(span, label);
        let Some(format) = Self::read(text) else {
            let error = error(
                format!("unknown format `{}` in an interpolated string", shortened(text)),
                "not a format",
            );
            return Err(Box::new(error.help(match from_csharp(text) {
                Some(own) => format!("write `{own}`"),
                None => "a format is `[[fill]<^>][+][0][width][.decimals][f e E d x X b o]`, as in `{x:10.3e}` or `{n:04}`".into(),
            })));
        };
        let (message, label) = match format {
            Self { decimals: Some(count), .. } if count > MAX_DECIMALS => {
                ("too many decimals", format!("the limit is {MAX_DECIMALS}"))
            }
            Self { width, .. } if width > MAX_WIDTH => {
                ("this width is too large", format!("the limit is {MAX_WIDTH}"))
            }
            Self { decimals: Some(_), .. } if format.base().is_some() => {
                ("a format for integers has no decimals", "remove them, or end it with `f` or `e`".into())
            }
            Self { has_zeros: true, alignment: Some(_), .. } => (
                "a format has either an alignment or a leading zero",
                "to align with zeros, write `0>8`".into(),
            ),
            _ => return Ok(format),
        };
        Err(Box::new(error(message.into(), &label)))
    }

    fn read(mut rest: &str) -> Option<Self> {
        let mut characters = rest.chars();
        let fill = Some(characters.next()?).filter(|_| characters.as_str().starts_with(ALIGNMENTS));
        let rest = if fill.is_some() { &mut characters.as_str() } else { &mut rest };
        let format = Self {
            fill,
            alignment: take(rest, &ALIGNMENTS),
            shows_plus: take(rest, &['+']).is_some(),
            has_zeros: take(rest, &['0']).is_some(),
            width: take_number(rest).unwrap_or(0),
            decimals: if take(rest, &['.']).is_some() { Some(take_number(rest)?) } else { None },
            notation: take(rest, &NOTATIONS),
        };
        // Zeros with no width are a picture of the number, as C# has.
        (rest.is_empty() && !(format.has_zeros && format.width == 0)).then_some(format)
    }

    /// Set if it is for integers only.
    pub fn base(&self) -> Option<u32> {
        match self.notation? {
            'd' => Some(10),
            'x' | 'X' => Some(16),
            'b' => Some(2),
            'o' => Some(8),
            _ => None,
        }
    }

    /// Whether it says more than how to pad.
    pub fn needs_number(&self) -> bool {
        self.shows_plus || self.has_zeros || self.decimals.is_some() || self.notation.is_some()
    }
}

/// `.3` for `F3` or `0.000`, and so on.
fn from_csharp(text: &str) -> Option<String> {
    let is_zeros = |text: &str| !text.is_empty() && text.bytes().all(|it| it == b'0');
    if let Some(decimals) = text.strip_prefix("0.").filter(|it| is_zeros(it)) {
        return Some(format!(".{}", decimals.len()));
    } else if is_zeros(text) {
        return Some(format!("0{}", text.len()));
    }
    let (letter, count) = text.split_at_checked(1)?;
    let count: u32 = count.parse().ok()?;
    match letter {
        "F" | "f" | "N" | "n" => Some(format!(".{count}")),
        "E" | "e" => Some(format!(".{count}{letter}")),
        "D" | "d" => Some(format!("0{count}")),
        "X" | "x" | "b" => Some(format!("0{count}{letter}")),
        _ => None,
    }
}
