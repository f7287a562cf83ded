//! The diagnostics of one file, kept to one for each mistake.

use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_syntax::{Kind, Token, codes};
use std::ops::RangeInclusive;

/// Keeps a file that is all mistakes from costing time.
const MAX_MISTAKES: usize = 100;

pub(crate) struct Report<'a> {
    text: &'a str,
    tokens: &'a [Token],
    diagnostics: Vec<Diagnostic>,
    /// Stretches of text where an error would only repeat one that has been reported.
    damaged: Vec<RangeInclusive<u32>>,
    /// Whether an unclosed string or comment may have swallowed a brace.
    pub lost_text: bool,
}

impl<'a> Report<'a> {
    pub fn new(text: &'a str, tokens: &'a [Token], lexical_errors: Vec<Diagnostic>) -> Self {
        let lost_text = lexical_errors.iter().any(|error| error.code == codes::UNTERMINATED);
        let mut report = Self { text, tokens, diagnostics: Vec::new(), damaged: Vec::new(), lost_text };
        lexical_errors.into_iter().for_each(|error| report.damage(error));
        report
    }

    /// Reports something that leaves the rest of its statement readable.
    pub fn add(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic);
    }

    /// Reports a mistake that may make nonsense of its statement.
    pub fn damage(&mut self, error: Diagnostic) {
        if self.is_full() {
            return;
        }
        if let Some(span) = error.span() {
            let start = self.text[..span.start as usize].rfind('\n').map_or(0, |newline| newline + 1);
            let later = &self.tokens[self.tokens.partition_point(|token| token.span.start < span.start)..];
            let end = later.iter().find(|token| matches!(token.kind, Kind::Semicolon | Kind::BraceOpen));
            self.silence(start as u32..=end.map_or(u32::MAX, |token| token.span.start));
        }
        self.add(error);
    }

    pub fn silence(&mut self, range: RangeInclusive<u32>) {
        if !self.is_full() {
            self.damaged.push(range);
        }
    }

    pub fn is_full(&self) -> bool {
        self.damaged.len() >= MAX_MISTAKES
    }

    pub fn is_damaged(&self, span: Span) -> bool {
        self.is_full() || self.damaged.iter().any(|range| range.contains(&span.start))
    }

    pub fn finish(mut self) -> Vec<Diagnostic> {
        self.diagnostics.sort_by_key(Diagnostic::span);
        self.diagnostics
    }
}
