//! Bytes, as editors save them, to text.

use dreamc_diagnostics::{Code, Diagnostic, FileId, Span};
use dreamc_syntax::codes;

/// A loader need read no more than one byte past this.
pub const MAX_FILE_BYTES: usize = 16 << 20;

/// Why a file has no text.
pub(crate) struct Undecodable {
    /// The text before the fault, to show where it is.
    pub readable: String,
    code: Code,
    problem: String,
    help: &'static str,
}

impl Undecodable {
    pub fn diagnostic(&self, file: FileId, name: &str) -> Diagnostic {
        let error = Diagnostic::error(self.code, format!("`{name}` {}", self.problem)).help(self.help);
        let end = self.readable.len() as u32;
        match self.code {
            codes::FILE_TOO_LARGE => error,
            _ => error.label(Span::new(file, end, end), "it cannot be read from here on"),
        }
    }
}

/// Takes UTF-8, and UTF-16 with a byte order mark. Every line of the result ends in `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Undecodable> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(Undecodable {
            readable: String::new(),
            code: codes::FILE_TOO_LARGE,
            problem: format!(
                "is too large: the limit on a source file's size is {} MiB",
                MAX_FILE_BYTES >> 20
            ),
            help: "split it into modules, and read data from files as the program runs",
        });
    }
    let (text, fault) = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => utf8(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)),
    };
    let (text, fault) = match text.split_once('\0') {
        Some((before, _)) => {
            (before, Some("holds a zero byte: it is binary, or UTF-16 with no byte order mark"))
        }
        None => (text.as_str(), fault),
    };
    let readable = text.replace("\r\n", "\n").replace('\r', "\n");
    match fault {
        None => Ok(readable),
        Some(problem) => Err(Undecodable {
            readable,
            code: codes::BAD_ENCODING,
            problem: problem.to_owned(),
            help: "save it as UTF-8 text",
        }),
    }
}

/// The text up to the first fault, and the fault.
type Prefix = (String, Option<&'static str>);

fn utf8(bytes: &[u8]) -> Prefix {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    (valid.to_owned(), (valid.len() < bytes.len()).then_some("is not valid UTF-8"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Prefix {
    let units = bytes.as_chunks().0.iter().copied().map(unit);
    let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
    let is_whole = 2 * text.encode_utf16().count() == bytes.len();
    (text, (!is_whole).then_some("is not valid UTF-16"))
}
