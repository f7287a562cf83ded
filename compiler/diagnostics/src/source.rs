//! The files of one compilation, and positions in them.

use std::ops::Range;

/// One file of a [`Sources`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId(pub u32);

/// A range of bytes in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub file: FileId,
    pub start: u32,
    pub end: u32,
    /// On an instruction: it computes the derivative of what is written there, and not its value.
    pub is_derivative: bool,
}

impl Span {
    pub fn new(file: FileId, start: u32, end: u32) -> Self {
        Self { file, start, end, is_derivative: false }
    }

    pub fn derivative(self) -> Self {
        Self { is_derivative: true, ..self }
    }

    /// From the start of `self` to the end of `last`.
    pub fn to(self, last: Span) -> Self {
        Self { end: last.end.max(self.end), ..self }
    }

    /// The empty span at its start.
    pub fn before(self) -> Self {
        Self { end: self.start, ..self }
    }

    /// The empty span at its end.
    pub fn after(self) -> Self {
        Self { start: self.end, ..self }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Who wrote a file or function. Messages point at the user's code wherever they can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    User,
    Library,
}

/// A position as editors show it: both counts start at 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Debug)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
    pub origin: Origin,
    line_starts: Vec<usize>,
}

impl SourceFile {
    pub(crate) fn line_index(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset) - 1
    }

    pub(crate) fn line_range(&self, line: usize) -> Range<usize> {
        let start_of = |line: usize| self.line_starts.get(line).copied().unwrap_or(self.text.len());
        start_of(line)..start_of(line + 1)
    }

    pub fn location(&self, offset: u32) -> Location {
        let offset = self.text.floor_char_boundary(offset as usize);
        let line = self.line_index(offset);
        let column = self.text[self.line_starts[line]..offset].chars().count();
        Location { line: line + 1, column: column + 1 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sources {
    files: Vec<SourceFile>,
}

impl Sources {
    pub fn add(&mut self, name: String, text: String, origin: Origin) -> FileId {
        let line_starts = codespan_reporting::files::line_starts(&text).collect();
        self.files.push(SourceFile { name, text, origin, line_starts });
        FileId(self.files.len() as u32 - 1)
    }

    pub fn file(&self, id: FileId) -> &SourceFile {
        &self.files[id.0 as usize]
    }

    pub fn files(&self) -> impl Iterator<Item = (FileId, &SourceFile)> {
        (0..).map(FileId).zip(&self.files)
    }

    pub fn text(&self, span: Span) -> &str {
        self.file(span.file).text.get(span.range()).unwrap_or_default()
    }

    /// The `///` lines above the declaration that starts at `start`.
    pub fn documentation(&self, start: Span) -> String {
        let above = self
            .text(Span { start: 0, end: start.start, ..start })
            .trim_end_matches([' ', '\t'])
            .lines()
            .rev();
        let comments = above.map_while(|line| line.trim().strip_prefix("///"));
        let mut lines: Vec<&str> = comments.map(|line| line.strip_prefix(' ').unwrap_or(line)).collect();
        lines.reverse();
        lines.join("\n")
    }

    pub fn location(&self, span: Span) -> Location {
        self.file(span.file).location(span.start)
    }
}
