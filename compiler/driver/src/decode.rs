//! Bytes, as editors save them, to text and back.

use dreamc_diagnostics::{Code, Diagnostic, FileId, Origin, Sources, Span};
use dreamc_syntax::codes;
use encoding_rs::UTF_8;

/// A loader need read no more than one byte past this.
pub const MAX_FILE_BYTES: usize = 16 << 20;

/// Adds one of the user's files to `sources`, with every line ending in `\n`. If it cannot be read to its
/// end, there is an error, and the text stops at the fault.
pub fn add_source(sources: &mut Sources, name: String, bytes: &[u8]) -> (FileId, Option<Diagnostic>) {
    let fault = match decode(bytes) {
        Ok(text) => return (sources.add(name, text, Origin::User), None),
        Err(fault) => fault,
    };
    let error = Diagnostic::error(fault.code, format!("`{name}` {}", fault.problem)).help(fault.help);
    let end = fault.readable.len() as u32;
    let file = sources.add(name, fault.readable, Origin::User);
    match fault.code {
        codes::FILE_TOO_LARGE => (file, Some(error)),
        _ => (file, Some(error.label(Span::new(file, end, end), "it cannot be read from here on"))),
    }
}

/// `text` with the encoding and byte order mark of `model`, and with the ending of its first line.
pub fn encode_like(model: &[u8], text: &str) -> Vec<u8> {
    let (written, ..) = UTF_8.decode(model);
    let ending = written.find(['\r', '\n']).map_or("\n", |at| match &written[at..] {
        rest if rest.starts_with("\r\n") => "\r\n",
        rest => &rest[..1],
    });
    let marked = format!("\u{feff}{}", text.replace('\n', ending));
    match model {
        [0xff, 0xfe, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ if model.starts_with(UTF8_MARK) => marked.into_bytes(),
        _ => marked.as_bytes()[UTF8_MARK.len()..].to_vec(),
    }
}

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";

/// Why a file has no text.
struct Undecodable {
    /// The text before the fault, to show where it is.
    readable: String,
    code: Code,
    problem: String,
    help: &'static str,
}

fn decode(bytes: &[u8]) -> Result<String, Undecodable> {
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
    // A byte order mark overrides the encoding.
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    let (text, fault) = match text.find(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER) {
        Some(end) if text[end..].starts_with('\0') => {
            (&text[..end], Some("holds a zero byte: it is binary, or UTF-16 with no byte order mark".into()))
        }
        Some(end) => (&text[..end], Some(format!("is not valid {}", encoding.name()))),
        None => (&*text, None),
    };
    let readable = text.replace("\r\n", "\n").replace('\r', "\n");
    match fault {
        None => Ok(readable),
        Some(problem) => {
            Err(Undecodable { readable, code: codes::BAD_ENCODING, problem, help: "save it as UTF-8 text" })
        }
    }
}
