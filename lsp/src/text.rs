//! Offsets in bytes, and the protocol's positions.

use dreamc_diagnostics::Span;
use line_index::{LineIndex, WideEncoding, WideLineCol};
use lsp_types::{Position, Range};

/// What the columns of positions count.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Utf8,
    Utf16,
    Utf32,
}

impl Encoding {
    pub const ALL: [Self; 3] = [Self::Utf8, Self::Utf16, Self::Utf32];

    pub fn name(self) -> &'static str {
        ["utf-8", "utf-16", "utf-32"][self as usize]
    }

    fn wide(self) -> Option<WideEncoding> {
        [None, Some(WideEncoding::Utf16), Some(WideEncoding::Utf32)][self as usize]
    }
}

/// Text whose lines end in `\n`, like the compiler's.
pub struct Text {
    pub string: String,
    pub encoding: Encoding,
    lines: LineIndex,
}

impl Text {
    /// No position moves: a byte order mark, which the compiler would drop, becomes white space.
    pub fn new(written: &str, encoding: Encoding) -> Self {
        let mut string = written.replace("\r\n", "\n").replace('\r', "\n");
        if string.starts_with('\u{feff}') {
            string
                .replace_range(..'\u{feff}'.len_utf8(), if encoding == Encoding::Utf8 { "   " } else { " " });
        }
        Self { lines: LineIndex::new(&string), string, encoding }
    }

    /// A position past the end of its line, or of the text, means that end.
    pub fn offset(&self, position: Position) -> usize {
        let Some(line) = self.lines.line(position.line) else { return self.string.len() };
        let (start, length) = (usize::from(line.start()), self.string[line].trim_end_matches('\n').len());
        let wide = WideLineCol { line: position.line, col: position.character };
        let column = match self.encoding.wide() {
            Some(encoding) => self.lines.to_utf8(encoding, wide).map_or(length, |narrow| narrow.col as usize),
            None => position.character as usize,
        };
        self.string.floor_char_boundary(start + length.min(column))
    }

    pub fn position(&self, offset: usize) -> Position {
        let narrow = self.lines.line_col((self.string.floor_char_boundary(offset) as u32).into());
        let wide = self.encoding.wide().and_then(|encoding| self.lines.to_wide(encoding, narrow));
        Position::new(narrow.line, wide.map_or(narrow.col, |wide| wide.col))
    }

    pub fn range(&self, span: Span) -> Range {
        Range::new(self.position(span.start as usize), self.position(span.end as usize))
    }
}
