//! Settles what one token of lookahead cannot, by giving tokens more exact kinds.
//!
//! | Trap | Rule |
//! |---|---|
//! | `(T)-e` or `(n) - 1` | a cast if the name is a type's; see `names` |
//! | `f<T>(x)` or comparisons | type arguments if they scan as types and a call or member follows |
//! | conditions without parentheses | `Then` is inserted where the expression cannot go on |
//! | lambda or tuple | a lambda if `=>` follows, except in a switch's pattern or guard |
//! | `?` as try or conditional | see `questions` |
//! | `get`, `type`, `shared` and the like | keywords only where no name could stand; see `words` |
//!
//! The lexer settles `t.0.1` and `{x:.3}`, and leaves `>>` as two tokens for the grammar to join.

mod lookahead;
mod names;
mod questions;
mod words;

use crate::brackets::{closers, is_closer, is_opener};
use crate::report::Report;
use dreamc_diagnostics::Span;
use dreamc_syntax::unsupported::Feature;
use dreamc_syntax::{Kind, Token};
use names::Names;
use std::collections::HashSet;

/// The brackets of `tokens` must be paired.
pub(crate) fn classify(text: &str, tokens: &[Token], report: &mut Report) -> Vec<Token> {
    let input = Input { text, tokens, closers: closers(tokens) };
    let mut classifier = Classifier {
        names: Names::new(&input),
        logical_names: words::logical_names(&input),
        input,
        report,
        output: Vec::with_capacity(tokens.len() + tokens.len() / 16),
        frame: Frame::new(Holds::Statements),
        outer: Vec::new(),
        ends_operand: false,
        starts_statement: true,
        types_end: None,
    };
    let mut index = 0;
    while index < tokens.len() {
        index = classifier.step(index);
    }
    questions::settle(&mut classifier.output);
    classifier.output
}

struct Input<'a> {
    text: &'a str,
    tokens: &'a [Token],
    closers: Vec<usize>,
}

impl<'a> Input<'a> {
    /// `End` outside the file, on either side.
    fn kind(&self, index: usize) -> Kind {
        self.tokens.get(index).map_or(Kind::End, |token| token.kind)
    }

    fn before(&self, index: usize) -> Kind {
        self.kind(index.wrapping_sub(1))
    }

    fn word(&self, index: usize) -> &'a str {
        self.tokens.get(index).map_or("", |token| &self.text[token.span.range()])
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holds {
    /// Or declarations.
    Statements,
    Expressions,
    /// The parentheses of `for (x in xs)`, which are dropped.
    LoopHeader,
    /// A pattern switch, at a pattern or guard.
    Pattern,
    /// A pattern switch, after `=>`.
    ArmBody,
}

/// The state between one pair of brackets.
struct Frame {
    holds: Holds,
    /// The keywords whose conditions have not ended, innermost last.
    conditions: Vec<Kind>,
    /// Whether its closer ends an operand.
    is_operand: bool,
    /// Whether it is the braces of an arm's whole body, which needs no comma.
    ends_arm: bool,
    in_case_label: bool,
}

impl Frame {
    fn new(holds: Holds) -> Self {
        let is_operand = holds == Holds::Expressions;
        Self { holds, conditions: Vec::new(), is_operand, ends_arm: false, in_case_label: false }
    }
}

struct Classifier<'a, 'r> {
    input: Input<'a>,
    names: Names<'a>,
    logical_names: HashSet<&'a str>,
    report: &'a mut Report<'r>,
    output: Vec<Token>,
    frame: Frame,
    outer: Vec<Frame>,
    /// What the last token leaves us at.
    ends_operand: bool,
    starts_statement: bool,
    /// Within type arguments in an expression: the index of their `>`.
    types_end: Option<usize>,
}

impl Classifier<'_, '_> {
    fn previous(&self) -> Kind {
        self.output.last().map_or(Kind::End, |token| token.kind)
    }

    fn emit(&mut self, kind: Kind, span: Span) {
        use Kind::*;
        self.output.push(Token { kind, span });
        self.ends_operand = match kind {
            Name | Number | String | Char | Invalid | InterpolationClose | This | True | False | Try => true,
            TypesClose => true,
            Await => self.output.iter().rev().nth(1).is_some_and(|before| before.kind == Dot),
            Increment | Decrement => self.ends_operand,
            _ => false,
        };
        self.starts_statement = matches!(kind, Semicolon | BraceOpen | Cases | Then | Else | Do | Skipped);
    }

    /// Classifies the token at `index`, and gives the index of the next one to look at.
    fn step(&mut self, index: usize) -> usize {
        let Token { mut kind, span } = self.input.tokens[index];
        self.names.observe(&self.input, index, self.outer.is_empty());
        if let Some(end) = self.types_end {
            self.types_end = self.types_end.filter(|_| index < end);
            self.emit(if index == end { Kind::TypesClose } else { kind }, span);
            return index + 1;
        }
        if kind.is_keyword() && kind != Kind::Await && matches!(self.previous(), Kind::Dot | Kind::At) {
            kind = Kind::Name;
        }
        let ended = self.end_condition(index);
        match kind {
            Kind::Name => return self.word(index),
            Kind::Ellipsis => {
                self.report.damage(Feature::Variadics.error(span));
                return index + 1;
            }
            Kind::ParenOpen if self.is_cast(index) => {
                self.emit(Kind::Cast, span.to(self.input.tokens[index + 2].span));
                return index + 3;
            }
            _ if is_opener(kind) => self.open(index, ended),
            _ if is_closer(kind) => self.close(index),
            Kind::Less if self.previous() == Kind::Name => {
                self.types_end = self.type_arguments_end(index);
                self.emit(if self.types_end.is_some() { Kind::TypesOpen } else { kind }, span);
            }
            Kind::Question | Kind::Coalesce if !can_start_operand(self.input.kind(index + 1)) => {
                (span.start..span.end).for_each(|at| self.emit(Kind::Try, Span::new(span.file, at, at + 1)));
            }
            _ => self.other(kind, span),
        }
        index + 1
    }

    fn other(&mut self, mut kind: Kind, span: Span) {
        match kind {
            Kind::Switch if self.previous() == Kind::ArmArrow => self.frame.conditions.push(Kind::ArmArrow),
            Kind::Switch if self.starts_statement => {
                kind = Kind::SwitchStatement;
                self.frame.conditions.push(kind);
            }
            // A guard ends at its `=>`.
            Kind::If if self.frame.holds == Holds::Pattern => {}
            Kind::If | Kind::While | Kind::For | Kind::Switch => self.frame.conditions.push(kind),
            Kind::Arrow if self.frame.holds == Holds::Pattern => {
                kind = Kind::ArmArrow;
                self.frame.holds = Holds::ArmBody;
            }
            Kind::Comma | Kind::Semicolon if self.frame.holds == Holds::ArmBody => {
                self.frame.holds = Holds::Pattern
            }
            Kind::Semicolon => self.frame.conditions.clear(),
            Kind::Case | Kind::Default => self.frame.in_case_label = true,
            _ => {}
        }
        self.emit(kind, span);
        if kind == Kind::Colon {
            self.starts_statement = std::mem::take(&mut self.frame.in_case_label);
        }
    }

    /// Inserts `Then` if a condition ends before `index`, and gives the keyword that began it.
    fn end_condition(&mut self, index: usize) -> Option<Kind> {
        let Token { kind, span } = self.input.tokens[index];
        let starts_body = match kind {
            Kind::BraceOpen => true,
            _ if !self.ends_operand || self.frame.conditions.is_empty() => false,
            Kind::Name => !self.is_operator_is(index) && self.logical_word(index).is_none(),
            Kind::Increment | Kind::Decrement => {
                matches!(self.input.kind(index + 1), Kind::Name | Kind::This)
            }
            _ => kind.is_keyword() && kind != Kind::In,
        };
        if !starts_body {
            return None;
        }
        let keyword = self.frame.conditions.pop()?;
        self.emit(Kind::Then, span);
        Some(keyword)
    }

    fn open(&mut self, index: usize, after_condition_of: Option<Kind>) {
        let Token { mut kind, span } = self.input.tokens[index];
        let mut frame = Frame::new(Holds::Expressions);
        let has_cases = matches!(self.input.kind(index + 1), Kind::Case | Kind::Default);
        let mut is_switch = false;
        if kind == Kind::BraceOpen {
            is_switch =
                matches!(after_condition_of, Some(Kind::Switch | Kind::SwitchStatement | Kind::ArmArrow));
            frame = Frame::new(if is_switch && !has_cases { Holds::Pattern } else { Holds::Statements });
            frame.is_operand = after_condition_of == Some(Kind::Switch);
            frame.ends_arm = after_condition_of == Some(Kind::ArmArrow)
                || self.frame.holds == Holds::ArmBody && !is_switch;
        } else if kind == Kind::ParenOpen && self.previous() == Kind::For {
            if self.holds_directly(index, Kind::In) {
                self.outer.push(std::mem::replace(&mut self.frame, Frame::new(Holds::LoopHeader)));
                return;
            } else if self.holds_directly(index, Kind::Separator) {
                kind = Kind::ForOpen;
            }
        } else if kind == Kind::ParenOpen && self.is_lambda(index) {
            kind = Kind::LambdaOpen;
        }
        self.outer.push(std::mem::replace(&mut self.frame, frame));
        self.emit(kind, span);
        if is_switch && has_cases {
            self.emit(Kind::Cases, span);
        }
    }

    fn close(&mut self, index: usize) {
        let Token { kind, span } = self.input.tokens[index];
        let Some(outer) = self.outer.pop() else { return };
        let closed = std::mem::replace(&mut self.frame, outer);
        match closed.holds {
            Holds::LoopHeader => {
                self.frame.conditions.pop();
                return self.emit(Kind::Then, span);
            }
            Holds::ArmBody => self.emit(Kind::Comma, span),
            _ => {}
        }
        self.emit(kind, span);
        self.ends_operand = closed.is_operand;
        self.starts_statement = kind == Kind::BraceClose && self.frame.holds == Holds::Statements;
        // A switch that is an arm's body may go on as an expression, as in `switch (x) { .. }.length`.
        let next = self.input.kind(index + 1);
        if closed.ends_arm && (can_start_operand(next) || next == Kind::Default) {
            self.other(Kind::Comma, span);
        }
    }
}

fn can_start_operand(kind: Kind) -> bool {
    starts_only_operand(kind) || starts_or_continues_operand(kind)
}

fn starts_only_operand(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, Name | Number | String | Char | Invalid | InterpolationOpen | This | True | False)
        || matches!(kind, Bang | Tilde | Switch | Await | Async)
}

fn starts_or_continues_operand(kind: Kind) -> bool {
    use Kind::*;
    matches!(kind, ParenOpen | BracketOpen | Plus | Minus | Increment | Decrement)
}
