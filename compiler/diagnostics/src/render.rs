//! Diagnostics as text for people and as JSON for tools.

use crate::{Diagnostic, FileId, Fix, Location, Severity, Sources};
use codespan_reporting::term::termcolor::Buffer;
use codespan_reporting::{diagnostic as report, files, term};
use serde_json::json;
use std::ops::Range;

/// A longer line is not shown: its labels become notes that give their positions.
const LONGEST_LINE: usize = 1000;

impl Fix {
    /// Its title, and the changed text on one line.
    pub fn describe(&self, sources: &Sources) -> String {
        let (text, mut changed, mut at) =
            (&sources.file(self.span.file).text, String::new(), self.span.start);
        for (part, new) in &self.edits {
            changed.extend([text.get(at as usize..part.start as usize).unwrap_or_default(), new]);
            at = part.end;
        }
        changed += text.get(at as usize..self.span.end as usize).unwrap_or_default();
        if changed.len() > LONGEST_LINE {
            return self.title.clone();
        }
        format!("{}: `{}`", self.title, changed.lines().map(str::trim).collect::<Vec<_>>().join(" "))
    }
}

impl Diagnostic {
    /// Its notes, and then one for each fix.
    pub fn all_notes(&self, sources: &Sources) -> Vec<String> {
        self.notes.iter().cloned().chain(self.fixes.iter().map(|fix| fix.describe(sources))).collect()
    }

    pub fn render(&self, sources: &Sources, colour: bool) -> String {
        let severity = match self.severity {
            Severity::Note => report::Severity::Note,
            Severity::Warning => report::Severity::Warning,
            Severity::Error => report::Severity::Error,
        };
        let (shown, hidden): (Vec<_>, Vec<_>) = self.labels.iter().enumerate().partition(|(_, label)| {
            let file = sources.file(label.span.file);
            [label.span.start, label.span.end]
                .iter()
                .all(|&offset| file.line_range(file.line_index(offset as usize)).len() <= LONGEST_LINE)
        });
        let positions = hidden.into_iter().map(|(_, label)| {
            let Location { line, column } = sources.location(label.span);
            format!("{}:{line}:{column}: {}", sources.file(label.span.file).name, label.message)
        });
        let labels = shown.into_iter().map(|(position, label)| {
            let style = match position {
                0 => report::LabelStyle::Primary,
                _ => report::LabelStyle::Secondary,
            };
            report::Label::new(style, label.span.file, label.span.range()).with_message(&label.message)
        });
        let notes = self.all_notes(sources).into_iter().map(|note| format!("note: {note}"));
        let help = self.help.iter().map(|help| format!("help: {help}"));
        let report = report::Diagnostic::new(severity)
            .with_code(self.code)
            .with_message(&self.message)
            .with_labels(labels.collect())
            .with_notes(positions.chain(notes).chain(help).collect());
        let mut buffer = if colour { Buffer::ansi() } else { Buffer::no_color() };
        match term::emit_to_write_style(&mut buffer, &term::Config::default(), sources, &report) {
            Ok(()) => String::from_utf8_lossy(buffer.as_slice()).into_owned(),
            Err(_) => format!("{}[{}]: {}\n", self.severity.word(), self.code, self.message),
        }
    }

    pub fn to_json(&self, sources: &Sources) -> serde_json::Value {
        let labels = self.labels.iter().enumerate().map(|(position, label)| {
            let file = sources.file(label.span.file);
            let [start, end] = [label.span.start, label.span.end].map(|offset| {
                let location = file.location(offset);
                json!({ "line": location.line, "column": location.column })
            });
            json!({
                "primary": position == 0,
                "file": file.name,
                "start": start,
                "end": end,
                "message": label.message,
            })
        });
        json!({
            "severity": self.severity.word(),
            "code": self.code.to_string(),
            "message": self.message,
            "labels": labels.collect::<Vec<_>>(),
            "notes": self.all_notes(sources),
            "help": self.help,
        })
    }
}

impl Severity {
    fn word(self) -> &'static str {
        match self {
            Severity::Note => "note",
            Severity::Warning => "warning",
            Severity::Error => "error",
        }
    }
}

impl<'a> files::Files<'a> for Sources {
    type FileId = FileId;
    type Name = &'a str;
    type Source = &'a str;

    fn name(&'a self, id: FileId) -> Result<&'a str, files::Error> {
        Ok(&self.file(id).name)
    }

    fn source(&'a self, id: FileId) -> Result<&'a str, files::Error> {
        Ok(&self.file(id).text)
    }

    fn line_index(&'a self, id: FileId, offset: usize) -> Result<usize, files::Error> {
        Ok(self.file(id).line_index(offset))
    }

    fn line_range(&'a self, id: FileId, line: usize) -> Result<Range<usize>, files::Error> {
        Ok(self.file(id).line_range(line))
    }
}
