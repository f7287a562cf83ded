//! Turns the generated parser's errors into messages.

use crate::actions::Context;
use dreamc_diagnostics::{Diagnostic, Span};
use dreamc_syntax::foreign::{Place, spelling};
use dreamc_syntax::literal::shortened;
use dreamc_syntax::{Kind, Token, codes};
use std::convert::Infallible;

pub type ParseError = lalrpop_util::ParseError<u32, Kind, Infallible>;

impl Context<'_> {
    /// Reports `error`, from which the parser recovered by skipping the text up to `resumed_at`.
    pub fn syntax_error(&mut self, error: ParseError, resumed_at: u32) {
        let (start, expected) = match error {
            ParseError::UnrecognizedToken { token, expected } => (token.0, expected),
            ParseError::ExtraToken { token } => (token.0, Vec::new()),
            ParseError::UnrecognizedEof { expected, .. } => (u32::MAX, expected),
            ParseError::InvalidToken { location } => (location, Vec::new()),
        };
        let index = self.tokens.partition_point(|token| token.span.start < start);
        let previous = index.checked_sub(1).map(|index| self.tokens[index]);
        let end = previous.map_or(0, |previous| previous.span.end);
        let at_end = Token { kind: Kind::End, span: self.span(end, end) };
        // Tokens that have no text share the position of the next one that has.
        let at_start = self.tokens[index..].iter().take_while(|token| token.span.start == start);
        let found = at_start.last().copied().unwrap_or(at_end);

        let follows_recovery = std::mem::replace(&mut self.resumed_at, resumed_at) == end && index > 0;
        let is_leftover =
            matches!(found.kind, Kind::Else | Kind::ParenClose | Kind::BracketClose | Kind::Comma);
        if !(follows_recovery && is_leftover || self.report.is_damaged(found.span)) {
            let expected: Vec<&str> = expected.iter().map(|terminal| terminal.trim_matches('"')).collect();
            let error = self.describe(previous.unwrap_or(at_end), found, &expected);
            self.report.add(error);
            self.report.silence(found.span.start..=found.span.start);
            self.gave_up.set(self.report.is_full());
        }
    }

    fn describe(&self, previous: Token, found: Token, expected: &[&str]) -> Diagnostic {
        let word = self.text(found.span);
        let shown = match found.kind {
            Kind::End => "the end of the file".to_owned(),
            kind if kind.is_keyword() && expected.contains(&"name") => format!("the keyword `{word}`"),
            _ => format!("`{}`", shortened(word)),
        };
        let gap = self.text(self.span(previous.span.end.min(found.span.start), found.span.start));
        let ends_line = gap.contains('\n') || matches!(found.kind, Kind::BraceClose | Kind::End);
        if ends_line && expected.contains(&";") && !expected.contains(&"name") {
            return Diagnostic::error(codes::SYNTAX, format!("expected `;`, found {shown}"))
                .label(Span { start: previous.span.end, ..previous.span }, "add `;` here");
        }
        let wanted = summary(expected);
        let error = Diagnostic::error(codes::SYNTAX, format!("expected {wanted}, found {shown}"))
            .label(found.span, format!("expected {wanted}"));
        match self.advice(previous, found, expected) {
            Some(help) => error.help(help),
            None => error,
        }
    }

    /// Help for habits from other languages.
    fn advice(&self, previous: Token, found: Token, expected: &[&str]) -> Option<String> {
        let (before, word) = (self.text(previous.span), self.text(found.span));
        let after = &self.source[found.span.end as usize..];
        let is_function = |word| matches!(word, "fn" | "func" | "function" | "def" | "void");
        let starts_statement =
            self.source[..previous.span.start as usize].trim_end().ends_with([';', '{', '}', '(']);
        let next_word = after.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap_or_default();
        let leaders = [
            (found.kind == Kind::Name && expected.contains(&"import")).then_some(word),
            (found.kind == Kind::BracketOpen && expected.contains(&"import")).then_some(next_word),
            (found.kind == Kind::Name && previous.kind == Kind::Name).then_some(before),
            (found.kind == Kind::Dot && before == "wp").then_some(before),
        ];
        if let Some(own) = leaders.into_iter().flatten().find_map(|it| spelling(Place::Declaration, it)) {
            return Some(own.help());
        }
        let typed = |name, ty| {
            let ty = spelling(Place::Type, ty).map_or_else(|| shortened(ty).to_string(), |it| it.dream);
            format!("{}: {ty}", shortened(name))
        };
        let help = match (before, word) {
            _ if is_function(before) && found.kind == Kind::Name || is_function(word) => {
                "a function is written `fun name(x: int): int { .. }`"
            }
            ("var" | "val" | "auto", _) | (_, "var" | "val") => "declare a variable with `let`",
            ("mut", _) => "leave `mut` out: every `let` may be assigned",
            ("new", _) => "leave `new` out: call the type, as in `Point(1, 2)`",
            ("private", _) | (_, "private") => "leave `private` out: declarations are private unless marked",
            ("lambda", _) => "a lambda is written `(x: float) => x * x`",
            (_, ":") | (":", _)
                if after.starts_with(':') || previous.span.end == found.span.start && before == word =>
            {
                "a member follows a dot, as in `GpuMath.sin`"
            }
            (_, ":") if after.trim_start_matches([' ', '\r']).starts_with('\n') => {
                "a body stands between `{` and `}`"
            }
            (_, ",") if expected.contains(&"end of hole") => {
                "a width follows a colon: `{x:8}`, or `{x:<8}` to align left"
            }
            (_, "@") if expected.contains(&"*") || expected == [";"] => "a matrix multiplies with `*`",
            ("f", _) if found.kind == Kind::String => {
                "an interpolated string starts with `$`, as in `$\"x is {x}\"`"
            }
            (_, "if") if expected.contains(&"?") && expected.contains(&";") => {
                "a conditional value is written `c ? a : b`"
            }
            ("elif", _) => "write `else if`",
            ("match", _) => "write `switch (value) { pattern => result }`",
            (_, "as") => "a cast is written `(float)x`",
            (_, "-") if after.starts_with('>') => "a result type follows `:`, as in `fun f(): int`",
            ("..", "=") => "a range excludes its end: write `a..b + 1`",
            ("*", "*") => "there is no power operator: use `Math.pow` or `GpuMath.pow`",
            ("default", "=>") => "the pattern that matches anything is `_`",
            (_, ".") if after.starts_with(|c: char| c.is_ascii_digit()) => {
                "write a digit before the point: `0.5`"
            }
            (".", _)
                if self.source[..previous.span.start as usize].ends_with(|c: char| c.is_ascii_digit()) =>
            {
                "write a digit after the point: `1.0`"
            }
            (".", "*") => "`import a.b;` brings in every public name; there is no wildcard",
            (_, "@") if expected.contains(&"return") => "attributes go on functions, parameters and fields",
            (_, "fun") if expected.contains(&"return") => {
                "functions are declared at the top level; here, write a lambda: `let f = (x: int) => x;`"
            }
            (_, "{") if previous.kind == Kind::Name => {
                "build a value by calling its type, as in `Point(1, 2)`"
            }
            _ if previous.kind == Kind::Name
                && found.kind == Kind::Name
                && starts_statement
                && after.trim_start().starts_with(['=', ';', '[']) =>
            {
                return Some(format!(
                    "declare a variable with `let`, as in `let {} = ..;`",
                    typed(word, before)
                ));
            }
            _ if previous.kind == Kind::Name && found.kind == Kind::Name && expected.contains(&":") => {
                return Some(format!("a type follows its name, as in `{}`", typed(word, before)));
            }
            _ if found.kind == Kind::Name && expected.contains(&"import") && is_c_function(after) => {
                "a function is written `fun name(x: int): int { .. }`"
            }
            _ if found.kind.is_keyword() && expected.contains(&"name") && !expected.contains(&"(lambda") => {
                return Some(format!("`{word}` cannot be a name; choose another"));
            }
            _ => return None,
        };
        Some(help.to_owned())
    }
}

/// Whether a name and a parenthesis follow, as they do a result type in C.
fn is_c_function(after_type: &str) -> bool {
    let name = after_type.trim_start_matches(' ');
    let rest = name.trim_start_matches(|it: char| it.is_alphanumeric() || it == '_');
    rest.len() < name.len() && rest.starts_with('(')
}

/// Names the grammar's terminals as a person would.
fn summary(expected: &[&str]) -> String {
    let has = |terminal| expected.contains(&terminal);
    let whole = match () {
        () if has("import") => "a declaration",
        () if has("constructor") => "a field or a method",
        () if has("sealed") && has("fun") => "a declaration",
        () if has("while") && has("name") => "a statement",
        () if has("this") && has("number") => "an expression",
        () if has("true") => "a pattern",
        () if has("fun") && has("[") => "a type",
        () if has("name") => "a name",
        () => "",
    };
    if !whole.is_empty() {
        return whole.to_owned();
    }
    let continues_expression = has("*") && has("&&");
    let mut words: Vec<String> = Vec::new();
    for terminal in expected {
        let word = match *terminal {
            "then" => "{",
            "separator" => ";",
            "format" => ":",
            "arm =>" => "=>",
            "end of hole" => "}",
            "types <" => "<",
            "types >" | "joined >" => ">",
            "(for" => "(",
            other => other,
        };
        let is_ending = matches!(word, "{" | "}" | ")" | "]" | "," | ";" | ":") || *terminal == "arm =>";
        if (is_ending || !continues_expression) && !words.contains(&format!("`{word}`")) {
            words.push(format!("`{word}`"));
        }
    }
    if continues_expression {
        words.push("an operator".to_owned());
    }
    match words.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
        None => "something else".to_owned(),
    }
}
