//! A file as a run of words, each with the comments and line breaks before it.

use dreamc_diagnostics::FileId;
use dreamc_syntax::{Kind, Token};

/// What stands between two things, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gap {
    Inline,
    Break,
    /// A break and an empty line.
    Blank,
}

pub struct Comment<'a> {
    pub gap: Gap,
    pub text: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// It starts one of the things that a file or a pair of braces holds.
    Starts(Entry),
    /// It starts a statement that stands in the place of a block.
    Body,
    /// It follows an attribute of a declaration. A field may share the attribute's line.
    AfterAttribute {
        needs_line: bool,
    },
    /// An `else`, or the `while` of a `do`, in the statement that starts at this word.
    Continues(usize),
    /// A binary operator, an assignment, or either half of `? :`.
    Infix,
    /// The rest of an operator such as `>>=`.
    Joined,
    /// It starts the type after `extend`, or the `if` after `else`.
    Spaced,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// An `import` or the `module` line.
    Heading,
    Declaration,
    Statement,
    /// A variant or an arm.
    Listed,
    CaseLabel,
    /// A statement under a label. One that is alone may share the label's line.
    CaseStatement {
        is_alone: bool,
    },
}

/// What an opening brace belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Brace {
    Statement,
    /// A lambda or a pattern switch, which is indented from the line that it opens on.
    Operand,
    /// The `if` that starts at this word. Its branches are all on one line, or none is.
    Branch(usize),
}

/// A token, or a whole interpolated string.
pub struct Word<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: u32,
    pub comments: Vec<Comment<'a>>,
    /// Between the last comment, or else the word before, and this.
    pub gap: Gap,
    pub role: Role,
    pub brace: Brace,
    /// For a bracket, the other of its pair. Any other word is its own.
    pub partner: usize,
    /// The opener of the brackets that hold it.
    pub parent: Option<usize>,
    pub depth: usize,
    /// If it starts a line: the word whose line it is indented from, and by how many levels.
    pub anchor: Option<(usize, usize)>,
    /// Whether a space comes before it, unless it starts a line.
    pub is_spaced: bool,
}

impl Word<'_> {
    /// Whether a line ends between the word before and this.
    pub fn is_broken(&self) -> bool {
        self.gap != Gap::Inline || self.comments.iter().any(|comment| comment.gap != Gap::Inline)
    }

    pub fn break_line(&mut self) {
        if !self.is_broken() {
            self.gap = Gap::Break;
        }
    }

    pub fn is_opener(&self) -> bool {
        matches!(self.kind, Kind::ParenOpen | Kind::BracketOpen | Kind::BraceOpen | Kind::TypesOpen)
    }

    pub fn is_closer(&self) -> bool {
        matches!(self.kind, Kind::ParenClose | Kind::BracketClose | Kind::BraceClose | Kind::TypesClose)
    }

    pub fn opens_list(&self) -> bool {
        matches!(self.kind, Kind::ParenOpen | Kind::BracketOpen)
    }
}

/// The last word is `Kind::End`, and has the comments that end the file. `text` must have no errors.
pub fn read(text: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    let classified = dreamc_parser::tokens(text);
    let mut tokens = dreamc_syntax::lex(FileId::default(), text).0.into_iter();
    let (mut position, mut cast_end) = (0, 0);
    loop {
        let token = tokens.next();
        let (start, mut end) =
            token.map_or((text.len() as u32, text.len() as u32), |it| (it.span.start, it.span.end));
        let here = &classified[classified.partition_point(|other| other.span.start < start)..];
        let here = here.iter().take_while(|other| other.span.start == start);
        let mut kind = token.map_or(Kind::End, |token| token.kind);
        if kind == Kind::InterpolationOpen {
            (kind, end) = (Kind::String, interpolation_end(&mut tokens));
        }
        for other in here {
            match other.kind {
                Kind::Name | Kind::Try | Kind::Separator | Kind::ArmArrow => kind = other.kind,
                Kind::Cast => cast_end = other.span.end,
                _ => {}
            }
        }
        let (comments, gap) = between(&text[position as usize..start as usize]);
        words.push(Word {
            kind,
            text: &text[start as usize..end as usize],
            start,
            comments,
            gap,
            role: if kind == Kind::End { Role::Starts(Entry::Declaration) } else { Role::Plain },
            brace: Brace::Statement,
            partner: words.len(),
            parent: None,
            depth: 0,
            anchor: None,
            is_spaced: position < start,
        });
        if end == cast_end && kind == Kind::ParenClose {
            let last = words.len() - 1;
            words[last - 1].kind = Kind::Cast;
        }
        if kind == Kind::End {
            return words;
        }
        position = end;
    }
}

fn interpolation_end(tokens: &mut impl Iterator<Item = Token>) -> u32 {
    let mut open = 1;
    let last = tokens.find(|token| {
        open += i32::from(token.kind == Kind::InterpolationOpen)
            - i32::from(token.kind == Kind::InterpolationClose);
        open == 0
    });
    last.expect("a string without errors ends").span.end
}

/// The comments in text that holds no token, and the gap after them.
fn between(mut text: &str) -> (Vec<Comment<'_>>, Gap) {
    let mut comments = Vec::new();
    loop {
        let (space, rest) = text.split_at(text.len() - text.trim_start().len());
        let gap = match space.matches('\n').count() {
            0 => Gap::Inline,
            1 => Gap::Break,
            _ => Gap::Blank,
        };
        let length = match rest.strip_prefix("/*") {
            _ if rest.is_empty() => return (comments, gap),
            Some(inside) => inside.find("*/").map(|end| end + 4),
            None => rest.find('\n'),
        };
        let (comment, after) = rest.split_at(length.unwrap_or(rest.len()));
        comments.push(Comment { gap, text: comment.trim_end() });
        text = after;
    }
}
