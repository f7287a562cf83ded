//! The source formatter. Internal to dreamc, with no stable API.
//!
//! It changes white space and nothing else. Spacing and indentation follow from the syntax alone.
//! A line break stays wherever the style allows one, and more are added where a line is too long.
//!
//! `words` reads the text, `roles` marks what only the tree can tell, `nesting` pairs brackets and
//! anchors indentation, `spacing` and `breaks` settle each gap, `wrap` shortens lines, and `print` writes.

mod breaks;
mod nesting;
mod print;
mod roles;
mod spacing;
mod words;
mod wrap;

use dreamc_diagnostics::{Diagnostic, FileId, Origin, Severity, Span};
use dreamc_syntax::Kind;

/// The formatted text, or the syntax errors. Lines must end in `\n`, and recursion follows the depth
/// of the tree, so it needs a large stack.
pub fn format(file: FileId, text: &str) -> Result<String, Vec<Diagnostic>> {
    // The library's `extern` functions are formatted too.
    let (tree, mut errors) = dreamc_parser::parse(file, text, Origin::Library);
    errors.retain(|found| found.severity == Severity::Error);
    if !errors.is_empty() {
        return Err(errors);
    }
    let mut words = words::read(text);
    roles::mark(&mut words, &tree);
    nesting::nest(&mut words);
    spacing::space(&mut words);
    breaks::drop_stray(&mut words);
    breaks::complete(&mut words);
    while wrap::shorten_lines(&mut words) {
        breaks::complete(&mut words);
    }
    breaks::separate_declarations(&mut words);
    let formatted = print::print(&words);
    if !says_the_same(text, &formatted) {
        let start = Span::new(file, 0, 0);
        return Err(vec![Diagnostic::internal(start, "formatting would have changed more than white space")]);
    }
    Ok(formatted)
}

/// Whether the grammar is given the same tokens by both, and the comments are the same too.
fn says_the_same(before: &str, after: &str) -> bool {
    fn visible(text: &str) -> impl Iterator<Item = char> {
        text.chars().filter(|character| !character.is_whitespace())
    }
    fn tokens(text: &str) -> impl Iterator<Item = (Kind, &str)> {
        dreamc_parser::tokens(text).into_iter().map(|token| match token.kind {
            // `A<B<C> >` may close up. Any other such change is a syntax error.
            Kind::GreaterJoined => (Kind::Greater, ">"),
            Kind::Cast => (Kind::Cast, ""),
            kind => (kind, &text[token.span.range()]),
        })
    }
    visible(before).eq(visible(after)) && tokens(before).eq(tokens(after))
}
