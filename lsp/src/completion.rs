//! What could be written at the cursor.

use crate::describe::Describer;
use crate::workspace::{Document, Workspace};
use dreamc_diagnostics::FileId;
use dreamc_driver::Input;
use dreamc_syntax::{Kind, Token};
use lsp_types::{
    CompletionItem, CompletionItemKind, Documentation, MarkupContent, MarkupKind, Position, SymbolKind,
};
use std::collections::{BTreeSet, HashSet};

/// Put at the cursor, it makes a name of whatever is there: nothing, or what looks like a keyword so far.
const MARK: &str = "_x";

pub fn complete(workspace: &Workspace, document: &Document, position: Position) -> Vec<CompletionItem> {
    let (text, cursor) = (&document.text.string, document.text.offset(position));
    // An interpolated string may have yet to be closed.
    for ending in ["", "}\""] {
        let marked = [&text[..cursor], MARK, ending, &text[cursor..]].concat();
        let tokens = dreamc_syntax::lex(FileId(0), &marked).0;
        let upto = &tokens[..tokens.partition_point(|token| token.span.start as usize <= cursor)];
        let [before @ .., Token { kind: Kind::Name, span }] = upto else { continue };
        if span.end as usize <= cursor {
            continue;
        }
        let path =
            before.iter().rev().take_while(|token| matches!(token.kind, Kind::Name | Kind::Dot)).count();
        let (head, path) = before.split_at(before.len() - path);
        return match (head.last().map(|token| token.kind), path, before.last().map(|token| token.kind)) {
            (Some(Kind::Import), ..) => {
                modules(&String::from_iter(path.iter().map(|token| &marked[token.span.range()])))
            }
            (Some(Kind::At), [], _) => plain(dreamc_sema::attribute_names(), CompletionItemKind::KEYWORD),
            // A new name is due, or `1.` has no digits yet.
            (.., Some(Kind::Let | Kind::Const | Kind::Fun | Kind::Struct | Kind::Class | Kind::Enum)) => {
                Vec::new()
            }
            (Some(Kind::Number), [_], Some(Kind::Dot)) if !is_field(head) => Vec::new(),
            (.., last) => {
                let input = Input { bytes: marked.into(), ..document.input() };
                names(workspace, input, cursor, last == Some(Kind::Dot))
            }
        };
    }
    Vec::new()
}

/// Whether the number that ends `tokens` names a part of a tuple.
fn is_field(tokens: &[Token]) -> bool {
    matches!(tokens, [.., Token { kind: Kind::Dot, .. }, _])
}

fn plain<'a>(labels: impl Iterator<Item = &'a str>, kind: CompletionItemKind) -> Vec<CompletionItem> {
    labels
        .map(|label| CompletionItem { label: label.into(), kind: Some(kind), ..Default::default() })
        .collect()
}

/// The next parts of the library's modules that start with `written`.
fn modules(written: &str) -> Vec<CompletionItem> {
    let parts =
        dreamc_stdlib::FILES.iter().filter_map(|file| file.module.strip_prefix(written)?.split('.').next());
    plain(BTreeSet::from_iter(parts).into_iter(), CompletionItemKind::MODULE)
}

fn names(workspace: &Workspace, input: Input, cursor: usize, follows_dot: bool) -> Vec<CompletionItem> {
    let surveyed = dreamc_driver::survey(input, workspace, Some(cursor as u32));
    let describer = Describer::new(&surveyed);
    let offers = if follows_dot { &surveyed.survey.members } else { &surveyed.survey.names };
    let mut seen = HashSet::new();
    let offers = offers.iter().filter(|offer| !offer.name.is_empty() && seen.insert(&offer.name));
    let mut items = Vec::new();
    for offer in offers {
        let description = describer.describe(&offer.name, &offer.mention);
        let origin = offer.mention.declarations.first().map(|span| surveyed.sources.file(span.file).origin);
        // Variables come first, then the user's own declarations.
        let rank = match origin {
            _ if description.kind == SymbolKind::VARIABLE || description.kind == SymbolKind::FIELD => 0,
            Some(dreamc_diagnostics::Origin::User) => 1,
            _ => 2,
        };
        items.push(CompletionItem {
            label: offer.name.clone(),
            kind: Some(workspace.client.item_kind(item_kind(description.kind))),
            detail: description.headings.first().cloned(),
            documentation: Some(match description.text(workspace.client.completion_format.clone()) {
                MarkupContent { kind: MarkupKind::PlainText, value } => Documentation::String(value),
                marked => Documentation::MarkupContent(marked),
            }),
            sort_text: Some(format!("{rank}{}", offer.name)),
            ..Default::default()
        });
    }
    items.sort_by(|first, second| first.sort_text.cmp(&second.sort_text));
    if !follows_dot {
        let keywords =
            dreamc_syntax::KEYWORDS.iter().copied().filter(|&word| !matches!(word, "extern" | "this"));
        items.extend(plain(keywords, CompletionItemKind::KEYWORD));
    }
    items
}

fn item_kind(kind: SymbolKind) -> CompletionItemKind {
    match kind {
        SymbolKind::FUNCTION => CompletionItemKind::FUNCTION,
        SymbolKind::METHOD => CompletionItemKind::METHOD,
        SymbolKind::FIELD => CompletionItemKind::FIELD,
        SymbolKind::PROPERTY => CompletionItemKind::PROPERTY,
        SymbolKind::CONSTANT => CompletionItemKind::CONSTANT,
        SymbolKind::STRUCT => CompletionItemKind::STRUCT,
        SymbolKind::CLASS => CompletionItemKind::CLASS,
        SymbolKind::ENUM => CompletionItemKind::ENUM,
        SymbolKind::ENUM_MEMBER => CompletionItemKind::ENUM_MEMBER,
        SymbolKind::TYPE_PARAMETER => CompletionItemKind::TYPE_PARAMETER,
        _ => CompletionItemKind::VARIABLE,
    }
}
