//! What the compiler has to say, as data that stands on its own.

use dreamc_diagnostics::Sources;
use std::fmt;

/// How much a [`Diagnostic`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// Something worth knowing.
    Note,
    /// A likely mistake.
    Warning,
    /// There is no program.
    Error,
}

/// A position as editors show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// From 1.
    pub line: usize,
    /// From 1, in characters.
    pub column: usize,
}

/// A piece of source text that a [`Diagnostic`] points at.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Label {
    /// The file's name, as it was given or imported.
    pub file: String,
    /// The first character.
    pub start: Location,
    /// Just after the last character.
    pub end: Location,
    /// What is said about that text.
    pub message: String,
}

/// One error, warning or note. It displays as the command shows it, with its source lines.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// Only an error stops a compilation.
    pub severity: Severity,
    /// Stable across versions, such as `D0701`.
    pub code: String,
    /// One line that says what is wrong.
    pub message: String,
    /// The first is the primary one.
    pub labels: Vec<Label>,
    /// More about the cause.
    pub notes: Vec<String>,
    /// A fix, where one is known.
    pub help: Option<String>,
    rendered: String,
}

impl Diagnostic {
    pub(crate) fn new(found: &dreamc_diagnostics::Diagnostic, sources: &Sources) -> Self {
        let labels = found.labels.iter().map(|label| {
            let file = sources.file(label.span.file);
            let [start, end] = [label.span.start, label.span.end].map(|offset| {
                let found = file.location(offset);
                Location { line: found.line, column: found.column }
            });
            Label { file: file.name.clone(), start, end, message: label.message.clone() }
        });
        Self {
            severity: match found.severity {
                dreamc_diagnostics::Severity::Note => Severity::Note,
                dreamc_diagnostics::Severity::Warning => Severity::Warning,
                dreamc_diagnostics::Severity::Error => Severity::Error,
            },
            code: found.code.to_string(),
            message: found.message.clone(),
            labels: labels.collect(),
            notes: found.all_notes(sources),
            help: found.help.clone(),
            rendered: found.render(sources, false),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rendered)
    }
}

/// Why there is no program, or no code for a shader.
///
/// ```
/// let source = "fun f(): int { return missing; }";
/// let error = dreamc::Program::from_source("f.dream", source).unwrap_err();
/// let place = error.diagnostics()[0].labels[0].start;
/// assert_eq!((place.line, place.column), (1, 23));
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct CompileError {
    text: String,
    diagnostics: Vec<Diagnostic>,
}

impl CompileError {
    /// For a fault that is in no source. `sentence` names it.
    pub(crate) fn plain(sentence: String) -> Self {
        Self { text: sentence, diagnostics: Vec::new() }
    }

    pub(crate) fn invalid(diagnostics: Vec<Diagnostic>) -> Self {
        Self { text: diagnostics.iter().map(Diagnostic::to_string).collect(), diagnostics }
    }

    /// At least one is an error. There are none if the file could not be read, or a feature is wrong.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// As it displays, since that is what `unwrap` and `main` show.
impl fmt::Debug for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for CompileError {}
