//! Hover, go to definition, and the list of a document's symbols.

use crate::capabilities::Capabilities;
use crate::describe::Describer;
use crate::outline::{Declaration, outline};
use crate::text::Text;
use crate::workspace::{Document, Workspace};
use dreamc_diagnostics::Span;
use dreamc_driver::Surveyed;
use dreamc_sema::Mention;
use dreamc_syntax::Kind;
use lsp_types::{
    DocumentSymbol, DocumentSymbolResponse, Hover, HoverContents, Location, Position, SymbolInformation,
};

/// The name at `position`, or just before it, and what it stands for.
fn mention_at(
    describer: &Describer,
    surveyed: &Surveyed,
    text: &Text,
    position: Position,
) -> Option<(Span, Mention)> {
    let offset = text.offset(position) as u32;
    let tokens = dreamc_syntax::lex(surveyed.focus, &text.string).0;
    let mut touched = tokens.iter().filter(|token| token.span.start <= offset && offset <= token.span.end);
    let span = touched.rfind(|token| token.kind == Kind::Name || token.kind.is_keyword())?.span;
    let name = &text.string[span.range()];
    let mut mention = surveyed.survey.mention(span, name).unwrap_or_default();
    if mention.declarations.is_empty() && mention.owner.is_none() {
        mention.declarations.extend(describer.generic(span, name));
    }
    let is_known = !mention.declarations.is_empty() || !mention.types.is_empty() || mention.owner.is_some();
    is_known.then_some((span, mention))
}

pub fn hover(client: &Capabilities, surveyed: &Surveyed, text: &Text, position: Position) -> Option<Hover> {
    let describer = Describer::new(surveyed);
    let (span, mut mention) = mention_at(&describer, surveyed, text, position)?;
    if mention.owner.as_deref() == Some(dreamc_sema::SHADER_OWNER) {
        mention.declarations.clear();
    }
    let name = &text.string[span.range()];
    let description = describer.describe(name, &mention);
    // A member that does not exist has an owner, and nothing else.
    let says_something = !mention.declarations.is_empty() || description.headings != [name];
    says_something.then(|| Hover {
        contents: HoverContents::Markup(description.text(client.hover_format.clone())),
        range: Some(text.range(span)),
    })
}

pub fn definitions(
    workspace: &Workspace,
    document: &Document,
    surveyed: &Surveyed,
    position: Position,
) -> Vec<Location> {
    let offset = document.text.offset(position) as u32;
    let file = &surveyed.files[surveyed.focus.0 as usize];
    let mut imports = file.ast.imports.iter().zip(&file.imports);
    let import =
        imports.find(|(import, _)| (import.path.span.start..=import.path.span.end).contains(&offset));
    let spans = match (mention_at(&Describer::new(surveyed), surveyed, &document.text, position), import) {
        (Some((_, mention)), _) => mention.declarations,
        (None, Some((_, &Some(imported)))) => vec![Span::new(imported, 0, 0)],
        (None, _) => Vec::new(),
    };
    let location = |span: Span| match span.file == surveyed.focus {
        true => Some(Location::new(document.uri.clone(), document.text.range(span))),
        false => workspace.location(document, &surveyed.sources, span),
    };
    spans.into_iter().filter_map(location).collect()
}

#[expect(deprecated, reason = "the field `deprecated` must be given")]
pub fn symbols(client: &Capabilities, surveyed: &Surveyed, document: &Document) -> DocumentSymbolResponse {
    fn convert(client: &Capabilities, declarations: &[Declaration], text: &Text) -> Vec<DocumentSymbol> {
        let symbol = |declaration: &Declaration| DocumentSymbol {
            name: declaration.name.text.clone(),
            detail: None,
            kind: client.symbol_kind(declaration.kind),
            tags: None,
            deprecated: None,
            range: text.range(declaration.whole.to(declaration.name.span)),
            selection_range: text.range(declaration.name.span),
            children: Some(convert(client, &declaration.members, text)),
        };
        declarations.iter().filter(|declaration| !declaration.name.text.is_empty()).map(symbol).collect()
    }
    let nested = convert(client, &outline(&surveyed.files[surveyed.focus.0 as usize].ast), &document.text);
    if client.nests_symbols {
        return nested.into();
    }
    let flat = |symbol: &DocumentSymbol, container: Option<&DocumentSymbol>| SymbolInformation {
        name: symbol.name.clone(),
        kind: symbol.kind,
        tags: None,
        deprecated: None,
        location: Location::new(document.uri.clone(), symbol.range),
        container_name: container.map(|it| it.name.clone()),
    };
    let mut all = Vec::new();
    for symbol in &nested {
        all.push(flat(symbol, None));
        all.extend(symbol.children.iter().flatten().map(|member| flat(member, Some(symbol))));
    }
    all.into()
}
