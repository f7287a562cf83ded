//! Pairs brackets. A missing one is reported and supplied, and a stray one reported and dropped, so
//! that later steps may rely on the pairs.

use crate::limits::MAX_NESTING;
use crate::report::Report;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_syntax::{Kind, Token, codes};

fn closer_of(kind: Kind) -> Option<(Kind, char)> {
    match kind {
        Kind::ParenOpen | Kind::LambdaOpen | Kind::ForOpen => Some((Kind::ParenClose, ')')),
        Kind::BracketOpen => Some((Kind::BracketClose, ']')),
        Kind::BraceOpen => Some((Kind::BraceClose, '}')),
        Kind::HoleOpen => Some((Kind::HoleClose, '}')),
        Kind::TypesOpen => Some((Kind::TypesClose, '>')),
        _ => None,
    }
}

pub(crate) fn is_opener(kind: Kind) -> bool {
    closer_of(kind).is_some()
}

pub(crate) fn is_closer(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, ParenClose | BracketClose | BraceClose | HoleClose | TypesClose)
}

/// For each opening bracket, the index of its closer.
pub(crate) fn closers(tokens: &[Token]) -> Vec<usize> {
    let mut closers = vec![tokens.len(); tokens.len()];
    let mut open = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        if is_opener(token.kind) {
            open.push(index);
        } else if is_closer(token.kind)
            && let Some(opener) = open.pop()
        {
            closers[opener] = index;
        }
    }
    closers
}

struct Open {
    token: Token,
    /// Of the line where its statement starts.
    indentation: usize,
    /// How many more semicolons it may hold, if it is no brace.
    semicolons: u8,
    /// How many switches in it have yet to open their braces.
    switches: u32,
}

struct Repair<'a, 'r> {
    text: &'a str,
    report: &'a mut Report<'r>,
    output: Vec<Token>,
    open: Vec<Open>,
    /// The first pair of braces whose `}` is indented less than its `{`, and the last where it is
    /// indented more: the likely places of a missing `}` and a missing `{`.
    outdented: Option<Token>,
    indented: Option<Token>,
}

pub(crate) fn repair(text: &str, tokens: &[Token], report: &mut Report) -> Vec<Token> {
    let output = Vec::with_capacity(tokens.len());
    let mut repair = Repair { text, report, output, open: Vec::new(), outdented: None, indented: None };
    let (mut indentation, mut previous_end) = (0, 0);
    for &token in tokens {
        if let Some((_, margin)) = text[previous_end..token.span.start as usize].rsplit_once('\n')
            && repair.open.last().is_none_or(|open| open.token.kind == Kind::BraceOpen)
        {
            indentation = margin.len();
        }
        previous_end = token.span.end as usize;
        repair.take(token, indentation);
        if repair.open.len() > MAX_NESTING {
            return repair.output;
        }
    }
    if let Some(last) = tokens.last() {
        let end = Span { start: last.span.end, ..last.span };
        while !repair.open.is_empty() {
            repair.close_unclosed(end);
        }
    }
    repair.output
}

impl Repair<'_, '_> {
    fn take(&mut self, mut token: Token, indentation: usize) {
        let previous = self.output.last().map(|previous| previous.kind);
        match token.kind {
            Kind::Switch => self.open.last_mut().into_iter().for_each(|open| open.switches += 1),
            Kind::Semicolon => {
                while let Some(open) = self.innermost_round_or_square() {
                    if open.semicolons > 0 {
                        open.semicolons -= 1;
                        token.kind = Kind::Separator;
                        break;
                    }
                    self.close_unclosed(token.span);
                }
            }
            Kind::BraceOpen if previous != Some(Kind::Arrow) => {
                // `if (a > b {` lacks its `)`, where `f({1, 2})` is some other mistake.
                let follows_operand = !matches!(previous, Some(Kind::ParenOpen | Kind::Comma | Kind::Colon));
                while let Some(open) = self.innermost_round_or_square().filter(|_| follows_operand) {
                    if open.switches > 0 {
                        open.switches -= 1;
                        break;
                    }
                    self.close_unclosed(token.span);
                }
            }
            kind if is_closer(kind) => return self.close(token, indentation),
            _ => {}
        }
        if is_opener(token.kind) {
            let semicolons = match token.kind {
                Kind::BracketOpen => 1,
                // One too many is a mistake for the grammar to report.
                _ if previous == Some(Kind::For) => 3,
                _ => 0,
            };
            self.open.push(Open { token, indentation, semicolons, switches: 0 });
        }
        self.output.push(token);
    }

    fn innermost_round_or_square(&mut self) -> Option<&mut Open> {
        self.open.last_mut().filter(|open| matches!(open.token.kind, Kind::ParenOpen | Kind::BracketOpen))
    }

    fn close(&mut self, token: Token, indentation: usize) {
        let is_brace = matches!(token.kind, Kind::BraceClose | Kind::HoleClose);
        let fits = |open: &Open| closer_of(open.token.kind).is_some_and(|(kind, _)| kind == token.kind);
        let within_reach =
            |open: &&Open| is_brace || !matches!(open.token.kind, Kind::BraceOpen | Kind::HoleOpen);
        match self.open.iter().rev().take_while(within_reach).position(fits) {
            Some(unclosed) => (0..unclosed).for_each(|_| self.close_unclosed(token.span)),
            None if !is_brace && self.innermost_round_or_square().is_some() => {
                return self.close_unclosed(token.span);
            }
            None => return self.stray(token),
        }
        if let Some(open) = self.open.pop()
            && token.kind == Kind::BraceClose
        {
            if indentation < open.indentation {
                self.outdented.get_or_insert(open.token);
            } else if indentation > open.indentation {
                self.indented = Some(token);
            }
        }
        self.output.push(token);
    }

    /// Closes the innermost bracket, which should have been closed before `here`.
    fn close_unclosed(&mut self, here: Span) {
        let Some(Open { token: opener, .. }) = self.open.pop() else { return };
        let Some((kind, closer)) = closer_of(opener.kind) else { return };
        let message = format!("this `{}` is never closed", &self.text[opener.span.range()]);
        let error = Diagnostic::error(codes::UNBALANCED, message);
        if kind == Kind::BraceClose {
            let span = self.outdented.unwrap_or(opener).span;
            if !self.report.lost_text && !self.report.is_damaged(here) {
                self.report.add(error.label(span, "opened here").help("add the missing `}`"));
            }
            self.report.silence(span.start..=u32::MAX);
        } else if !self.report.is_damaged(opener.span) {
            let expected = format!("expected `{closer}` before this");
            self.report.damage(error.label(opener.span, "opened here").label(here, expected));
            self.report.silence(opener.span.start..=here.end);
        }
        self.output.push(Token { kind, span: Span { end: here.start, ..here } });
    }

    fn stray(&mut self, token: Token) {
        let is_brace = token.kind == Kind::BraceClose;
        if self.report.is_damaged(token.span) && !is_brace || self.report.is_full() {
            return;
        }
        if !(is_brace && self.report.lost_text) {
            let message = format!("this `{}` closes nothing", &self.text[token.span.range()]);
            let mut error =
                Diagnostic::error(codes::UNBALANCED, message).label(token.span, "nothing is open here");
            if let Some(suspect) = self.indented.take().filter(|_| is_brace) {
                error = error.label(suspect.span, "by its indentation, this one may lack its `{`");
            }
            self.report.damage(error);
        }
        if is_brace {
            // Its declaration ended early, and what followed was read in the wrong place.
            let before = &self.text[..token.span.start as usize];
            let mut line_starts = before.rmatch_indices('\n').take(1000).map(|(newline, _)| newline + 1);
            let start = line_starts.find(|&start| before[start..].starts_with(char::is_alphabetic));
            self.report.silence(start.unwrap_or(0) as u32..=token.span.end);
        }
    }
}
