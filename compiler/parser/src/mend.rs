//! Guesses what half-typed code lacks, so that an editor still learns something from it.
//!
//! It adds tokens that have no text, and so moves nothing. Indentation says where a statement or a block
//! was meant to end.

use dreamc_diagnostics::Span;
use dreamc_syntax::Kind::{self, *};
use dreamc_syntax::Token;

/// How far a `?` looks for its `:`.
const HORIZON: usize = 200;

/// The statement, declaration or arm that is being read.
#[derive(Clone)]
struct Entry {
    first: Kind,
    /// Of the line where it starts.
    indentation: usize,
    /// What would close the round and square brackets that are open in it.
    closers: Vec<Kind>,
    /// The keyword whose braces have yet to come.
    heading: Option<Kind>,
    /// `;`, a label's `:`, the `=>` and then the `,` of an arm, or nothing if a block ends it.
    awaited: Option<Kind>,
}

struct Braces {
    owner: Entry,
    holds_arms: bool,
}

struct Mender {
    output: Vec<Token>,
    entry: Option<Entry>,
    braces: Vec<Braces>,
    /// How many more braces the file opens than it closes.
    unclosed: isize,
}

pub(crate) fn mend(text: &str, tokens: &[Token]) -> Vec<Token> {
    let count = |kind| tokens.iter().filter(|token| token.kind == kind).count() as isize;
    let unclosed = count(BraceOpen) - count(BraceClose);
    let mut mender = Mender { output: Vec::new(), entry: None, braces: Vec::new(), unclosed };
    let (mut indentation, mut end) = (0, 0);
    for (index, mut token) in tokens.iter().copied().enumerate() {
        let gap = &text[end..token.span.start as usize];
        end = token.span.end as usize;
        if let Some((_, margin)) = gap.rsplit_once('\n') {
            indentation = margin.len();
            mender.start_line(token.kind, indentation);
        }
        let mut rest = tokens[index..].iter().take(HORIZON).take_while(|token| token.kind != Semicolon);
        if token.kind == Question && !gap.is_empty() && !rest.any(|token| token.kind == Colon) {
            // Any operator will do to have both sides checked.
            token.kind = Or;
        }
        mender.take(token, indentation);
    }
    mender.unclosed = isize::MAX;
    mender.start_line(End, 0);
    mender.output
}

fn is_infix(kind: Kind) -> bool {
    matches!(kind, Plus | Minus | Star | Slash | Percent | Ampersand | Pipe | Caret | ShiftLeft | DotDot)
        || matches!(kind, And | Or | Less | LessEqual | Equal | NotEqual | Assign | CompoundAssign | Arrow)
}

impl Mender {
    fn last(&self) -> Kind {
        self.output.last().map_or(End, |token| token.kind)
    }

    fn textless(&self, kind: Kind) -> Option<Token> {
        self.output.last().map(|last| Token { kind, span: Span { start: last.span.end, ..last.span } })
    }

    fn add(&mut self, kinds: &[Kind]) {
        for &kind in kinds {
            self.output.extend(self.textless(kind));
        }
    }

    fn start_line(&mut self, first: Kind, margin: usize) {
        let goes_on = is_infix(first)
            || matches!(first, BraceOpen | ParenClose | BracketClose | Dot | Question | Colon | Coalesce);
        match &self.entry {
            _ if goes_on => {}
            Some(entry) if margin <= entry.indentation => self.finish_entry(),
            Some(entry) if entry.heading.is_some() && entry.closers.is_empty() && self.unclosed < 0 => {
                self.unclosed += 1;
                self.textless(BraceOpen).into_iter().for_each(|brace| self.take(brace, margin));
            }
            _ => {}
        }
        let reach = margin + usize::from(matches!(first, BraceClose | Case | Default));
        while self.unclosed > 0 && self.braces.last().is_some_and(|open| reach <= open.owner.indentation) {
            self.unclosed -= 1;
            self.textless(BraceClose).into_iter().for_each(|brace| self.take(brace, margin));
            self.finish_entry();
        }
    }

    /// Supplies the name or operand that the last token waits for.
    fn finish_operand(&mut self) {
        match self.output[..] {
            _ if self.entry.is_none() => {}
            [.., Token { kind: Dot | Colon | Ref | Let | Const, .. }] => self.add(&[Name]),
            [.., Token { kind: If | While | In | Switch | Bang | Tilde, .. }] => self.add(&[Invalid]),
            // The `>` of a type touches it.
            [.., before, Token { kind: Greater | Coalesce, span }] if before.span.end < span.start => {
                self.add(&[Invalid])
            }
            [.., last] if is_infix(last.kind) => self.add(&[Invalid]),
            _ => {}
        }
    }

    /// An operand is due: ends the one before, if that is a member which was typed in front of it.
    fn part_from_member(&mut self) {
        match (&self.output[..], &self.entry) {
            ([.., Token { kind: Dot, .. }, Token { kind: Name, .. }], Some(entry))
                if entry.first != Import =>
            {
                if !entry.closers.is_empty() {
                    self.add(&[Comma]);
                } else if entry.heading.is_none() {
                    self.finish_entry();
                }
            }
            _ => {}
        }
    }

    fn finish_entry(&mut self) {
        self.finish_operand();
        let Some(mut entry) = self.entry.take() else { return };
        entry.closers.reverse();
        self.add(&entry.closers);
        if entry.heading.is_some() {
            self.add(&[BraceOpen, BraceClose]);
        }
        match entry.awaited {
            Some(Arrow) => self.add(&[Arrow, Invalid, Comma]),
            Some(Semicolon) if self.last() == Semicolon => {}
            awaited => self.add(awaited.as_slice()),
        }
    }

    fn take(&mut self, token: Token, indentation: usize) {
        let (kind, last) = (token.kind, self.last());
        match kind {
            BraceClose => self.finish_entry(),
            BraceOpen if last != Arrow => self.finish_operand(),
            Semicolon | Comma | ParenClose | BracketClose | HoleClose | HoleFormat => self.finish_operand(),
            Name | This | Number | String => self.part_from_member(),
            _ if last == Dot && is_infix(kind) => self.finish_operand(),
            Case | Default if self.entry.is_none() => {
                self.braces.last_mut().into_iter().for_each(|it| it.holds_arms = false)
            }
            _ => {}
        }
        self.output.push(token);
        let is_arm = self.braces.last().is_some_and(|braces| braces.holds_arms);
        let awaited = match kind {
            _ if is_arm => Some(Arrow),
            Case | Default => Some(Colon),
            At => None,
            _ => Some(Semicolon),
        };
        let is_first = self.entry.is_none();
        let entry = self.entry.get_or_insert(Entry {
            first: kind,
            indentation,
            closers: Vec::new(),
            heading: None,
            awaited,
        });
        match kind {
            ParenOpen => entry.closers.push(ParenClose),
            BracketOpen => entry.closers.push(BracketClose),
            ParenClose | BracketClose => drop(entry.closers.pop()),
            // Only `for (` and `[` may hold one.
            Semicolon if entry.first != For && entry.closers.last() != Some(&BracketClose) => {
                self.entry = None
            }
            BraceOpen => {
                let holds_arms = entry.heading.take() == Some(Switch);
                // An arm whose body is a block needs no comma.
                entry.awaited = entry.awaited.filter(|_| !(is_first || is_arm && entry.closers.is_empty()));
                self.braces.extend(self.entry.take().map(|owner| Braces { owner, holds_arms }));
            }
            BraceClose => self.entry = self.braces.pop().map(|it| it.owner).filter(|it| it.awaited.is_some()),
            _ if last == Dot => {}
            Switch if !is_first || is_arm => entry.heading = Some(kind),
            _ if !entry.closers.is_empty() => {}
            Semicolon => self.entry = None,
            Comma if is_arm => self.entry = None,
            Colon if matches!(entry.first, Case | Default) => self.entry = None,
            Arrow if is_arm => entry.awaited = Some(Comma),
            _ if is_arm => {}
            Fun if matches!(last, Colon | Comma | Less | Assign) => {}
            If | While | For | Switch | Else | Fun | Struct | Class | Enum | Extend => {
                (entry.heading, entry.awaited) = (Some(kind), None);
            }
            // The body has no braces.
            Return | Break | Continue | Assign | CompoundAssign
                if entry.heading != Some(Fun) && last != GreaterJoined =>
            {
                (entry.heading, entry.awaited) = (None, Some(Semicolon));
            }
            _ => {}
        }
    }
}
