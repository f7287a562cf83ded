//! Parses the library without its functions' bodies, of which a program needs few, and each body when it is asked for.
//!
//! The bodies are found by their indentation, so the text must be laid out as `dreamc fmt` does it, and have no errors.

use crate::parse_tokens;
use crate::report::Report;
use dreamc_diagnostics::{FileId, Origin, Span};
use dreamc_syntax::ast::{self, ItemKind, MemberKind};
use dreamc_syntax::lex_parts;
use std::ops::Range;
use std::sync::OnceLock;

/// Of a member, and so of the brace that ends its body.
const MARGIN: &str = "    ";

/// The bodies that were left out of a file's tree, where they are empty. A user's file has none.
#[derive(Debug, Default)]
pub struct Deferred {
    text: String,
    /// By the position of the opening brace, in order.
    bodies: Vec<(u32, OnceLock<ast::Block>)>,
}

pub fn parse_declarations(file: FileId, text: String) -> (ast::File, Deferred) {
    let (mut parts, mut bodies) = (Vec::new(), Vec::new());
    let (mut start, mut end, mut open) = (0, 0, None);
    for line in text.split_inclusive('\n') {
        let margin = if line.starts_with(MARGIN) { MARGIN.len() } else { 0 };
        end += line.len();
        if open.is_none() && opens_body(line) {
            parts.push(start..end);
            bodies.push(((end - "{\n".len()) as u32, OnceLock::new()));
            open = Some(margin);
        } else if open == Some(margin) && line[margin..].starts_with('}') {
            (start, open) = (end - line.len(), None);
        }
    }
    parts.push(start..end);
    (parse_parts(file, &text, &parts), Deferred { text, bodies })
}

fn opens_body(line: &str) -> bool {
    let is_function = || line.starts_with(MARGIN) || line.starts_with("): ") || line.contains("fun ");
    line.ends_with(" {\n") && !line.trim_start().starts_with("//") && is_function()
}

fn parse_parts(file: FileId, text: &str, parts: &[Range<usize>]) -> ast::File {
    let (tokens, errors) = lex_parts(file, text, parts);
    let (tree, errors) =
        parse_tokens(file, text, Origin::Library, &tokens, Report::new(text, &tokens, errors));
    assert!(errors.is_empty(), "the library parses: {errors:?}");
    tree
}

fn members(item: &ast::Item) -> &[ast::Member] {
    match &item.kind {
        ItemKind::Struct(record) | ItemKind::Class(record) => &record.members,
        ItemKind::Enum(enumeration) => &enumeration.members,
        ItemKind::Extend(extension) => &extension.members,
        _ => &[],
    }
}

fn bodies(file: &ast::File) -> impl Iterator<Item = &ast::Block> {
    let functions = file.items.iter().flat_map(|item| {
        let own = if let ItemKind::Function(function) = &item.kind { Some(function) } else { None };
        own.into_iter().chain(members(item).iter().filter_map(|member| match &member.kind {
            MemberKind::Function(_, function) => Some(function),
            _ => None,
        }))
    });
    functions.filter_map(|function| function.body.as_ref())
}

impl Deferred {
    /// A function's body in full, given the one that `file` holds.
    pub fn body<'a>(&'a self, file: &ast::File, held: &'a ast::Block) -> &'a ast::Block {
        let found = self.bodies.binary_search_by_key(&held.span.start, |body| body.0).ok();
        let parse = || self.parse(file, held.span).expect("the body is in its file");
        found.map_or(held, |k| self.bodies[k].1.get_or_init(parse))
    }

    /// A member is parsed under its type's heading, which says what its generic names are.
    fn parse(&self, file: &ast::File, body: Span) -> Option<ast::Block> {
        let item = file.items.iter().find(|item| item.span.end >= body.end)?;
        let (whole, members) = (item.span.range(), members(item));
        let parts = match members.iter().find(|member| member.span.end >= body.end) {
            Some(it) => {
                vec![whole.start..members[0].span.range().start, it.span.range(), whole.end - 1..whole.end]
            }
            None => vec![whole],
        };
        bodies(&parse_parts(body.file, &self.text, &parts)).next().cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_reads_the_same_in_parts() {
        let (mut all, mut deferred) = (0, 0);
        for source in dreamc_stdlib::FILES {
            let (mut whole, errors) = crate::parse(FileId(0), source.text, Origin::Library);
            assert!(errors.is_empty(), "{}: {errors:?}", source.path);
            let (tree, rest) = parse_declarations(FileId(0), source.text.into());
            assert!(bodies(&tree).map(|held| rest.body(&tree, held)).eq(bodies(&whole)), "{}", source.path);
            (all, deferred) = (all + bodies(&whole).count(), deferred + rest.bodies.len());

            let empty = |function: &mut ast::Function| {
                let is_deferred =
                    |body: &&mut ast::Block| rest.bodies.iter().any(|it| it.0 == body.span.start);
                function.body.iter_mut().filter(is_deferred).for_each(|body| body.statements.clear());
            };
            for item in &mut whole.items {
                match &mut item.kind {
                    ItemKind::Function(function) => empty(function),
                    ItemKind::Struct(ast::Record { members, .. })
                    | ItemKind::Class(ast::Record { members, .. })
                    | ItemKind::Enum(ast::Enum { members, .. })
                    | ItemKind::Extend(ast::Extend { members, .. }) => {
                        for member in members {
                            if let MemberKind::Function(_, function) = &mut member.kind {
                                empty(function);
                            }
                        }
                    }
                    _ => {}
                }
            }
            assert!(whole == tree, "{}", source.path);
        }
        assert!(deferred > all * 3 / 4, "{deferred} of {all}");
    }
}
