//! Text to tokens. logos finds each token; this adds strings, interpolation and errors.

use crate::characters::{CURLY_DOUBLE_QUOTES, CURLY_SINGLE_QUOTES, unexpected};
use crate::format::ALIGNMENTS;
use crate::{Kind, Token, codes};
use dreamc_diagnostics::{Diagnostic, FileId, Span};
use logos::Logos;
use std::collections::HashSet;
use std::ops::Range;

/// Past this many errors the text is not a program, and the rest of it is not read.
const MAX_ERRORS: usize = 100;
/// In characters. A longer one is read as code.
const LONGEST_FORMAT: usize = 32;

/// The tokens of `text`, without spaces and comments. An interpolated string is a run of tokens,
/// with those of its holes in line.
pub fn lex(file: FileId, text: &str) -> (Vec<Token>, Vec<Diagnostic>) {
    lex_parts(file, text, std::slice::from_ref(&(0..text.len())))
}

/// The tokens that start in `parts`, which are in order.
pub fn lex_parts(file: FileId, text: &str, parts: &[Range<usize>]) -> (Vec<Token>, Vec<Diagnostic>) {
    let mut lexer = Lexer {
        file,
        text,
        position: 0,
        tokens: Vec::new(),
        errors: Vec::new(),
        strings: Vec::new(),
        reported: HashSet::new(),
    };
    for part in parts {
        lexer.position = part.start;
        while lexer.position < part.end && lexer.errors.len() < MAX_ERRORS {
            match lexer.strings.last() {
                Some(OpenString { hole_depth: None, .. }) => lexer.interpolated_text(),
                _ => lexer.code(),
            }
        }
    }
    if !lexer.strings.is_empty() {
        lexer.abandon_interpolation();
    }
    (lexer.tokens, lexer.errors)
}

/// An interpolated string that has yet to end.
struct OpenString {
    first_token: usize,
    /// Within a hole: how many brackets are open there.
    hole_depth: Option<u32>,
    /// And how many conditional expressions outside of those await their `:`.
    conditionals: i32,
}

struct Lexer<'a> {
    file: FileId,
    text: &'a str,
    position: usize,
    tokens: Vec<Token>,
    errors: Vec<Diagnostic>,
    strings: Vec<OpenString>,
    /// Names that are not ASCII: each is one mistake, however often it is used.
    reported: HashSet<&'a str>,
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    fn ahead(&self, offset: usize, length: usize) -> Span {
        let start = self.position + offset;
        Span::new(self.file, start as u32, (start + length) as u32)
    }

    fn push(&mut self, kind: Kind, length: usize) {
        self.tokens.push(Token { kind, span: self.ahead(0, length) });
        self.position += length;
    }

    fn code(&mut self) {
        let rest = self.rest();
        let mut logos = Kind::lexer(rest);
        let Some(Ok(kind)) = logos.next() else { return self.stray_character() };
        let length = logos.span().end;
        let after = &rest[length..];
        let at_top_of_hole = self.strings.last().is_some_and(|string| string.hole_depth == Some(0));
        if at_top_of_hole {
            self.count_conditionals(kind);
        }
        match kind {
            Kind::Space if at_top_of_hole && rest[..length].contains('\n') => self.abandon_interpolation(),
            Kind::Space => self.position += length,
            Kind::LineComment => self.position += line_length(rest),
            Kind::BlockComment => self.block_comment(after),
            Kind::String => self.quoted(Kind::String, '"'),
            Kind::Char => self.quoted(Kind::Char, '\''),
            Kind::InterpolationOpen => {
                self.strings.push(OpenString {
                    first_token: self.tokens.len(),
                    hole_depth: None,
                    conditionals: 0,
                });
                self.push(kind, length);
            }
            Kind::BraceClose if at_top_of_hole => {
                self.set_hole_depth(|_| None);
                self.push(Kind::HoleClose, 1);
            }
            Kind::Colon if at_top_of_hole && let Some(format) = self.format_in(after) => {
                self.push(Kind::HoleFormat, 1 + format.len());
            }
            Kind::ParenOpen | Kind::BracketOpen | Kind::BraceOpen => {
                self.set_hole_depth(|depth| Some(depth + 1));
                self.push(kind, 1);
            }
            Kind::ParenClose | Kind::BracketClose | Kind::BraceClose => {
                self.set_hole_depth(|depth| Some(depth.saturating_sub(1)));
                self.push(kind, 1);
            }
            // `t.0.1` is two fields, not a field named 0.1.
            Kind::Number if self.follows_member_dot() => self.push(kind, digits(rest)),
            Kind::Greater if after.starts_with(['>', '=']) => self.push(Kind::GreaterJoined, 1),
            Kind::Name if after.starts_with(char::is_alphanumeric) => self.foreign_name(),
            _ => self.push(kind, length),
        }
    }

    /// The rest of a hole after a `:`, unless that may be the last part of `c ? a : b`.
    fn format_in(&self, after: &'a str) -> Option<&'a str> {
        let (end, _) = after.char_indices().take(LONGEST_FORMAT).find(|(_, it)| "{}\"\n".contains(*it))?;
        let text =
            Some(&after[..end]).filter(|text| after[end..].starts_with('}') && !text.contains("=>"))?;
        let aligned = text.trim_end_matches(|it: char| !ALIGNMENTS.contains(&it));
        // No expression starts with one of these, or with a sign of punctuation and an alignment.
        let is_no_expression = text.starts_with(['.', '<', '^', '>'])
            || aligned.len() == 2
                && aligned.starts_with(|it: char| it.is_ascii_punctuation() && it != '_' && it != '\'');
        (is_no_expression || self.strings.last()?.conditionals <= 0).then_some(text)
    }

    /// Counts the `?`s of the open hole that an operand follows, less their `:`s.
    fn count_conditionals(&mut self, next: Kind) {
        use Kind::*;
        let Some(string) = self.strings.last_mut() else { return };
        let starts_operand = next.is_keyword()
            || matches!(next, Name | Number | String | Char | InterpolationOpen | ParenOpen | BracketOpen)
            || matches!(next, Plus | Minus | Bang | Tilde | Increment | Decrement);
        match self.tokens.last().map(|last| last.kind) {
            Some(HoleOpen) => string.conditionals = 0,
            Some(Question) if starts_operand => string.conditionals += 1,
            Some(Colon) if !matches!(next, Space | BlockComment) => string.conditionals -= 1,
            _ => {}
        }
    }

    fn follows_member_dot(&self) -> bool {
        use Kind::*;
        matches!(
            self.tokens[..],
            [.., Token { kind: Name | Number | This | Await | Question | ParenClose | BracketClose, .. }, last]
                if last.kind == Dot
        )
    }

    fn set_hole_depth(&mut self, change: impl FnOnce(u32) -> Option<u32>) {
        if let Some(string) = self.strings.last_mut() {
            string.hole_depth = change(string.hole_depth.unwrap_or(0));
        }
    }

    fn block_comment(&mut self, inside: &str) {
        let end = inside.find("*/").map(|end| end + 2);
        if end.is_none() {
            let error = Diagnostic::error(codes::UNTERMINATED, "this comment never ends");
            self.errors.push(error.label(self.ahead(0, 2), "it starts here").help("close it with `*/`"));
        }
        self.position += 2 + end.unwrap_or(inside.len());
    }

    fn quoted(&mut self, kind: Kind, quote: char) {
        let rest = self.rest();
        let end = 1 + text_length(&rest[1..], &[quote]);
        if rest[end..].starts_with(quote) {
            return self.push(kind, end + 1);
        }
        if !self.strings.is_empty() {
            // The quote most likely ends the outer string, whose hole was left open.
            self.position += end;
            return self.abandon_interpolation();
        }
        let curly = rest[..end].char_indices().rfind(|(_, c)| CURLY_DOUBLE_QUOTES.contains(c));
        if let Some((offset, character)) = curly {
            self.errors.push(unexpected(character, self.ahead(offset, character.len_utf8())));
            return self.push(Kind::Invalid, offset + character.len_utf8());
        }
        let what = if kind == Kind::Char { "character" } else { "string" };
        let error = Diagnostic::error(codes::UNTERMINATED, format!("this {what} is not closed"))
            .label(self.ahead(0, end), "it runs to the end of the line")
            .help(format!("close it with `{quote}`, and write `\\n` for a line break"));
        self.errors.push(error);
        self.push(Kind::Invalid, end);
    }

    fn interpolated_text(&mut self) {
        let rest = self.rest();
        let length = text_length(rest, &['"', '{', '}']);
        if length > 0 {
            self.push(Kind::InterpolationText, length);
        } else if rest.starts_with("{{") || rest.starts_with("}}") {
            self.push(Kind::InterpolationText, 1);
            self.position += 1;
        } else if rest.starts_with('{') {
            self.set_hole_depth(|_| Some(0));
            self.push(Kind::HoleOpen, 1);
        } else if rest.starts_with('}') {
            let error = Diagnostic::error(codes::BAD_INTERPOLATION, "this `}` closes no hole")
                .label(self.ahead(0, 1), "it has no `{`")
                .help("write `}}` for a brace in the text");
            self.errors.push(error);
            self.position += 1;
        } else if rest.starts_with('"') {
            self.strings.pop();
            self.push(Kind::InterpolationClose, 1);
        } else {
            self.abandon_interpolation();
        }
    }

    /// Replaces the outermost open string with one `Invalid` token.
    fn abandon_interpolation(&mut self) {
        let help = match self.strings[0].hole_depth {
            Some(_) => "close the hole with `}`, or write `{{` for a brace in the text",
            None => "close it with `\"`, and write `\\n` for a line break",
        };
        let first = self.strings[0].first_token;
        let span = self.tokens[first].span.to(self.ahead(0, 0));
        let error = Diagnostic::error(codes::UNTERMINATED, "this interpolated string is not closed");
        self.errors.push(error.label(span, "it runs to the end of the line").help(help));
        self.strings.clear();
        self.tokens.truncate(first);
        self.tokens.push(Token { kind: Kind::Invalid, span });
    }

    fn foreign_name(&mut self) {
        let rest = self.rest();
        let name = &rest[..rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len())];
        if let Some((offset, letter)) = name.char_indices().find(|(_, c)| !c.is_ascii())
            && self.reported.insert(name)
        {
            self.errors.push(unexpected(letter, self.ahead(offset, letter.len_utf8())));
        }
        self.push(Kind::Name, name.len());
    }

    fn stray_character(&mut self) {
        let rest = self.rest();
        let Some(character) = rest.chars().next() else { return };
        if character.is_alphanumeric() {
            return self.foreign_name();
        }
        let width = character.len_utf8();
        if character == '$' && rest[1..].starts_with(CURLY_DOUBLE_QUOTES) {
            self.position += 1;
            return;
        }
        // A line indented with no-break spaces is one mistake.
        let repeats = self.errors.last().and_then(Diagnostic::span).is_some_and(|last| {
            let since = &self.text[last.start as usize..self.position];
            since.starts_with(character) && since.len() < 1000 && !since.contains('\n')
        });
        if !repeats {
            self.errors.push(unexpected(character, self.ahead(0, width)));
        }
        let closers: &[char] = match character {
            _ if CURLY_DOUBLE_QUOTES.contains(&character) => &['\u{201c}', '\u{201d}', '"'],
            _ if CURLY_SINGLE_QUOTES.contains(&character) => &['\u{2019}', '\''],
            '#' => return self.position += line_length(rest),
            _ => return self.position += width,
        };
        let end = width + text_length(&rest[width..], closers);
        let closer = rest[end..].chars().next().filter(|c| closers.contains(c));
        self.push(Kind::Invalid, end + closer.map_or(0, char::len_utf8));
    }
}

fn line_length(text: &str) -> usize {
    text.find('\n').unwrap_or(text.len())
}

fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

/// The length of the text up to the end of the line, or to the first of `stops` outside an escape.
fn text_length(text: &str, stops: &[char]) -> usize {
    let mut characters = text.char_indices().peekable();
    while let Some((offset, character)) = characters.next() {
        if character == '\n' || stops.contains(&character) {
            return offset;
        }
        if character == '\\'
            && let Some((_, 'u')) = characters.next_if(|&(_, next)| next != '\n')
            && characters.next_if(|&(_, next)| next == '{').is_some()
        {
            while characters.next_if(|(_, next)| next.is_ascii_hexdigit()).is_some() {}
            characters.next_if(|&(_, next)| next == '}');
        }
    }
    text.len()
}
