//! Offsets in bytes, and the protocol's positions, which count UTF-16 units.

use dreamc_diagnostics::Span;
use line_index::{LineIndex, WideEncoding::Utf16, WideLineCol};
use lsp_types::{Position, Range};

/// Text whose lines end in `\n`, like the compiler's.
pub struct Text {
    pub string: String,
    lines: LineIndex,
}

impl Text {
    /// No position moves: a byte order mark, which the compiler would drop, becomes a space.
    pub fn new(written: &str) -> Self {
        let mut string = written.replace("\r\n", "\n").replace('\r', "\n");
        if string.starts_with('\u{feff}') {
            string.replace_range(..'\u{feff}'.len_utf8(), " ");
        }
        Self { lines: LineIndex::new(&string), string }
    }

    /// A position past the end of its line, or of the text, means that end.
    pub fn offset(&self, position: Position) -> usize {
        let Some(line) = self.lines.line(position.line) else { return self.string.len() };
        let (start, length) = (usize::from(line.start()), self.string[line].trim_end_matches('\n').len());
        let wide = WideLineCol { line: position.line, col: position.character };
        let column = self.lines.to_utf8(Utf16, wide).map_or(length, |narrow| length.min(narrow.col as usize));
        self.string.floor_char_boundary(start + column)
    }

    pub fn position(&self, offset: usize) -> Position {
        let narrow = self.lines.line_col((self.string.floor_char_boundary(offset) as u32).into());
        Position::new(narrow.line, self.lines.to_wide(Utf16, narrow).map_or(narrow.col, |wide| wide.col))
    }

    pub fn range(&self, span: Span) -> Range {
        Range::new(self.position(span.start as usize), self.position(span.end as usize))
    }
}
