//! What to show for a name: its declaration, its type and its documentation.

use crate::outline::{Declaration, flattened, outline};
use dreamc_diagnostics::{FileId, Origin, SourceFile, Span};
use dreamc_driver::Surveyed;
use dreamc_sema::Mention;
use dreamc_syntax::Kind;
use lsp_types::{MarkupContent, MarkupKind, SymbolKind};
use std::collections::HashMap;

/// A longer heading, such as that of a table of constants, is cut.
const LONGEST_HEADING: usize = 500;
const MOST_OVERLOADS: usize = 8;

/// The members that the compiler supplies: each name, how it is used, and what it does.
const BUILT_IN: &[(&str, &str, &str)] = &[
    (
        "GpuDiff.backward",
        "GpuDiff.backward(function, ref pairs.., seed)",
        "Calls `function` and returns its result. Each pair's derivative becomes `seed` times the result's slope along it.",
    ),
    (
        "GpuDiff.forward",
        "GpuDiff.forward(function, pairs..)",
        "Calls `function`, and returns its result paired with its change along the pairs' derivatives.",
    ),
    ("GpuDiff.detach", "GpuDiff.detach(value)", "`value` without its derivative."),
    (
        "GpuShaders.backends",
        "GpuShaders.backends(): List<GpuBackend>",
        "The back ends that the shaders are built for.",
    ),
    (
        "shader.dispatch",
        "async dispatch(device: GpuDevice, grid: GpuDispatch, arguments..): Result<Unit, GpuError>",
        "Runs the shader, and waits for it.",
    ),
    (
        "shader.enqueue",
        "enqueue(device: GpuDevice, grid: GpuDispatch, arguments..): Result<Unit, GpuError>",
        "Starts the shader after all earlier work, without waiting.",
    ),
    (
        "shader.encode",
        "encode(device: GpuDevice, pass: GpuComputePass, grid: GpuDispatch, arguments..): void",
        "Records a run of the shader in `pass`.",
    ),
];

pub struct Description {
    pub kind: SymbolKind,
    /// Dream code: a line for each overload.
    pub headings: Vec<String>,
    pub documentation: String,
}

impl Description {
    pub fn text(&self, kind: MarkupKind) -> MarkupContent {
        let mut code = self.headings.join("\n");
        if kind == MarkupKind::Markdown {
            // The fence must be longer than any run of backticks in a string.
            let fence = "`".repeat(3.max(1 + code.split(|c| c != '`').map(str::len).max().unwrap_or(0)));
            code = format!("{fence}dream\n{code}\n{fence}");
        }
        MarkupContent { kind, value: format!("{code}\n\n{}", self.documentation).trim_end().to_owned() }
    }
}

pub struct Describer<'a> {
    surveyed: &'a Surveyed,
    outlines: Vec<Vec<Declaration<'a>>>,
    /// For the span of each name, its position in its file's outline, and then among the members there.
    places: HashMap<Span, (usize, Option<usize>)>,
}

impl<'a> Describer<'a> {
    pub fn new(surveyed: &'a Surveyed) -> Self {
        let outlines: Vec<_> = surveyed.files.iter().map(|file| outline(&file.ast)).collect();
        let mut places = HashMap::new();
        for (item, declaration) in outlines.iter().flat_map(|outline| outline.iter().enumerate()) {
            places.insert(declaration.name.span, (item, None));
            places.extend(
                declaration.members.iter().enumerate().map(|(at, it)| (it.name.span, (item, Some(at)))),
            );
        }
        Self { surveyed, outlines, places }
    }

    fn declaration(&self, name: Span) -> Option<&Declaration<'a>> {
        let &(item, member) = self.places.get(&name)?;
        let item = &self.outlines[name.file.0 as usize][item];
        Some(member.map_or(item, |member| &item.members[member]))
    }

    /// The generic parameter called `name` of the declarations around `span`.
    pub fn generic(&self, span: Span, name: &str) -> Option<Span> {
        let around = flattened(&self.outlines[span.file.0 as usize])
            .filter(|it| it.whole.range().contains(&(span.start as usize)));
        around
            .flat_map(|it| it.generics)
            .map(|generic| &generic.name)
            .filter(|it| it.text == name)
            .last()
            .map(|it| it.span)
    }

    pub fn describe(&self, name: &str, mention: &Mention) -> Description {
        let typed = match mention.types.is_empty() {
            true => name.to_owned(),
            false => format!("{name}: {}", mention.types.join(" or ")),
        };
        let declarations: Vec<_> =
            mention.declarations.iter().filter_map(|&span| self.declaration(span)).collect();
        let Some(first) = declarations.first() else {
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            let qualified = mention.owner.as_ref().map(|owner| format!("{owner}.{stem}"));
            let (kind, heading, documentation) =
                match BUILT_IN.iter().find(|it| Some(it.0) == qualified.as_deref()) {
                    Some(&(_, usage, documentation)) => (SymbolKind::METHOD, usage.to_owned(), documentation),
                    None if mention.owner.is_some() => (SymbolKind::PROPERTY, typed, ""),
                    None if mention.declarations.is_empty() && mention.types.is_empty() => {
                        (SymbolKind::TYPE_PARAMETER, typed, "")
                    }
                    None => (SymbolKind::VARIABLE, typed, ""),
                };
            return Description { kind, headings: vec![heading], documentation: documentation.to_owned() };
        };
        let file = |declaration: &Declaration| self.surveyed.sources.file(declaration.whole.file);
        let mut headings: Vec<_> =
            declarations.iter().take(MOST_OVERLOADS).map(|it| heading(file(it), it)).collect();
        if mention.types.iter().any(|ty| !headings[0].contains(&format!(": {ty}")))
            && first.kind != SymbolKind::ENUM_MEMBER
        {
            headings.push(format!("// {typed}"));
        }
        headings.extend(mention.owner.iter().map(|owner| format!("// of {owner}")));
        let documentation =
            declarations.iter().map(|it| documentation(file(it), it)).find(|text| !text.is_empty());
        Description { kind: first.kind, headings, documentation: documentation.unwrap_or_default() }
    }
}

/// On one line, without comments, and without what only the library may write.
fn heading(file: &SourceFile, declaration: &Declaration) -> String {
    let is_public = |name: &str| dreamc_sema::attribute_names().any(|known| known == name);
    let attributes = declaration.attributes.iter().filter(|attribute| is_public(&attribute.name.text));
    let mut shown = String::new();
    for span in attributes.map(|attribute| attribute.span).chain([declaration.heading]) {
        let text = file.text.get(span.range()).unwrap_or_default();
        let text = &text[..text.floor_char_boundary(8 * LONGEST_HEADING)];
        let mut end = None;
        for token in
            dreamc_syntax::lex(FileId(0), text).0.into_iter().filter(|token| token.kind != Kind::Extern)
        {
            if token.kind == Kind::BraceOpen {
                break;
            }
            let is_tight =
                end == Some(token.span.start) || token.kind == Kind::ParenClose || shown.ends_with('(');
            shown.extend((!is_tight && !shown.is_empty()).then_some(' '));
            shown += &text[token.span.range()];
            end = Some(token.span.end);
        }
    }
    match shown.char_indices().nth(LONGEST_HEADING) {
        Some((cut, _)) => format!("{} ..", &shown[..cut]),
        None => shown.trim_end_matches(';').to_owned(),
    }
}

/// The `///` lines just above it. In the user's code, plain comments serve if there are none.
fn documentation(file: &SourceFile, declaration: &Declaration) -> String {
    let before = file.text.get(..declaration.whole.start as usize).unwrap_or_default();
    let Some(above) = before.trim_end_matches([' ', '\t']).strip_suffix('\n') else { return String::new() };
    let comments: Vec<_> =
        above.rsplit('\n').map(str::trim).take_while(|line| line.starts_with("//")).collect();
    let is_marked = file.origin == Origin::Library || comments.iter().any(|line| line.starts_with("///"));
    let lines =
        comments.iter().rev().filter_map(|line| line.strip_prefix(if is_marked { "///" } else { "//" }));
    lines.map(|line| line.strip_prefix(' ').unwrap_or(line)).collect::<Vec<_>>().join("\n")
}
