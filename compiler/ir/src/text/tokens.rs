//! Cuts the text into tokens, and walks over them.

use dreamc_diagnostics::{FileId, Span};
use std::fmt;

#[derive(Clone, Debug)]
pub struct ParseError {
    /// Counted from 1.
    pub line: usize,
    pub message: String,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.message)
    }
}

pub(super) type Parsed<T> = Result<T, ParseError>;

/// A token is a word, a JSON string, or any other one character but a space or a comma.
pub(super) struct Tokens<'a> {
    text: &'a str,
    /// Where the next one starts.
    pub offset: usize,
    /// Where the previous one starts.
    previous: usize,
}

fn is_in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_.-#".contains(letter)
}

/// `name` as one token.
pub(super) fn quoted(name: &str) -> String {
    if !name.is_empty() && name.chars().all(is_in_word) {
        return name.into();
    }
    serde_json::Value::from(name).to_string()
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut tokens = Self { text, offset: 0, previous: 0 };
        tokens.skip_blanks();
        tokens
    }

    fn skip_blanks(&mut self) {
        let mut rest = self.text[self.offset..].trim_start_matches([' ', '\t', '\r', ',']);
        if rest.starts_with("//") {
            rest = rest.trim_start_matches(|letter| letter != '\n');
        }
        self.offset = self.text.len() - rest.len();
    }

    /// Empty at the end of the text.
    pub fn peek(&self) -> &'a str {
        let rest = &self.text[self.offset..];
        let len = match rest.chars().next() {
            Some('"') => {
                let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
                strings.next().and_then(Result::ok).map_or(1, |_| strings.byte_offset())
            }
            Some(first) if !is_in_word(first) => first.len_utf8(),
            _ => rest.find(|letter| !is_in_word(letter)).unwrap_or(rest.len()),
        };
        &rest[..len]
    }

    pub fn advance(&mut self) -> &'a str {
        let token = self.peek();
        (self.previous, self.offset) = (self.offset, self.offset + token.len());
        self.skip_blanks();
        token
    }

    /// Passes over `wanted` if it comes next, and says whether it did.
    pub fn eat(&mut self, wanted: &str) -> bool {
        let is_next = self.peek() == wanted;
        if is_next {
            self.advance();
        }
        is_next
    }

    /// The same for `name=`.
    pub fn eat_key(&mut self, name: &str) -> bool {
        let is_next = self.text[self.offset..].strip_prefix(name).is_some_and(|rest| rest.starts_with('='));
        is_next && self.eat(name) && self.eat("=")
    }

    pub fn expect(&mut self, wanted: &str) -> Parsed<()> {
        if self.eat(wanted) { Ok(()) } else { Err(self.expected(&format!("`{wanted}`"))) }
    }

    /// Passes over the end of a line, and any empty lines after it.
    pub fn end_line(&mut self) -> Parsed<()> {
        if !matches!(self.peek(), "\n" | "") {
            return Err(self.expected("the end of the line"));
        }
        while self.eat("\n") {}
        Ok(())
    }

    /// What `convert` makes of the next token.
    pub fn take<T>(&mut self, what: &str, convert: impl FnOnce(&str) -> Option<T>) -> Parsed<T> {
        let value = convert(self.peek()).ok_or_else(|| self.expected(what))?;
        self.advance();
        Ok(value)
    }

    /// What [`quoted`] wrote.
    pub fn name(&mut self) -> Parsed<String> {
        self.take("a name", |token| match token.starts_with(is_in_word) {
            true => Some(token.into()),
            false => serde_json::from_str(token).ok(),
        })
    }

    /// The place of the next token, as in a first file.
    pub fn span(&self) -> Span {
        Span::new(FileId(0), self.offset as u32, (self.offset + self.peek().len()) as u32)
    }

    pub fn expected(&self, what: &str) -> ParseError {
        let found = match self.peek() {
            "" => "the end of the text".into(),
            "\n" => "the end of the line".into(),
            token => format!("`{token}`"),
        };
        self.error_at(self.offset, format!("expected {what}, found {found}"))
    }

    /// An error about the previous token.
    pub fn error(&self, message: String) -> ParseError {
        self.error_at(self.previous, message)
    }

    fn error_at(&self, offset: usize, message: String) -> ParseError {
        ParseError { line: 1 + self.text[..offset].matches('\n').count(), message }
    }
}
