//! The grammar. Internal to dreamc, with no stable API.
//!
//! Parsing never fails: it gives a tree and a list of diagnostics. The lexer's tokens pass through
//! three steps. `brackets` pairs and repairs brackets and enforces the limits on nesting; `classify`
//! settles what one token of lookahead cannot; and the lalrpop grammar builds the tree.

mod actions;
mod brackets;
mod classify;
mod declarations;
mod errors;
mod lazy;
mod limits;
mod mend;
mod precedence;
mod report;
#[cfg(test)]
mod tests;

lalrpop_util::lalrpop_mod!(
    #[allow(clippy::all)]
    grammar
);

pub use lazy::{Deferred, parse_declarations};
pub use limits::{MAX_CHAIN, MAX_NESTING};

use dreamc_diagnostics::{Diagnostic, FileId, Origin, has_errors};
use dreamc_syntax::{Token, ast, lex};
use report::Report;
use std::cell::Cell;

/// Parses one file. Only the library may declare `extern` functions.
pub fn parse(file: FileId, text: &str, origin: Origin) -> (ast::File, Vec<Diagnostic>) {
    let (tokens, lexical_errors) = lex(file, text);
    parse_tokens(file, text, origin, &tokens, Report::new(text, &tokens, lexical_errors))
}

/// The tree of what half-typed text was likely meant to be. A name that it lacks is empty.
pub fn parse_leniently(file: FileId, text: &str, origin: Origin) -> ast::File {
    let (tree, found) = parse(file, text, origin);
    if !has_errors(&found) {
        return tree;
    }
    let tokens = mend::mend(text, &lex(file, text).0);
    parse_tokens(file, text, origin, &tokens, Report::new(text, &tokens, Vec::new())).0
}

fn parse_tokens<'a>(
    file: FileId,
    text: &'a str,
    origin: Origin,
    tokens: &[Token],
    mut report: Report<'a>,
) -> (ast::File, Vec<Diagnostic>) {
    let paired = brackets::repair(text, tokens, &mut report);
    if let Some(error) = limits::exceeded(&paired) {
        return (ast::File::default(), vec![error]);
    }
    let classified = classify::classify(text, &paired, &mut report);
    let gave_up = Cell::new(report.is_full());
    let mut context = actions::Context::new(file, text, origin, &classified, report, &gave_up);
    let input = classified
        .iter()
        .take_while(|_| !gave_up.get())
        .map(|token| (token.span.start, token.kind, token.span.end));
    let tree = grammar::FileParser::new().parse(&mut context, input).unwrap_or_else(|error| {
        context.syntax_error(error, 0);
        ast::File::default()
    });
    (tree, context.report.finish())
}

/// What the grammar is given for `text`, which must have no errors. Texts with the same tokens have
/// the same tree.
pub fn tokens(text: &str) -> Vec<Token> {
    let (tokens, lexical_errors) = lex(FileId::default(), text);
    let mut report = Report::new(text, &tokens, lexical_errors);
    let paired = brackets::repair(text, &tokens, &mut report);
    classify::classify(text, &paired, &mut report)
}
