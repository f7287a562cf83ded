//! The fixes that diagnostics carry, as code actions.

use crate::capabilities::Capabilities;
use crate::workspace::Document;
use dreamc_diagnostics::Fix;
use dreamc_driver::Surveyed;
use lsp_types::{
    CodeAction, CodeActionKind, CodeActionOrCommand, CodeActionParams, Command, NumberOrString, TextEdit,
    WorkspaceEdit,
};

/// For editors that take only commands: it asks the editor to make the edit that is its argument.
pub const APPLY: &str = "dreamc.applyFix";

pub fn actions(
    client: &Capabilities,
    document: &Document,
    surveyed: &Surveyed,
    CodeActionParams { range: asked, context, .. }: &CodeActionParams,
) -> Vec<CodeActionOrCommand> {
    let is_wanted =
        |kinds: &Vec<_>| kinds.contains(&CodeActionKind::QUICKFIX) || kinds.contains(&CodeActionKind::EMPTY);
    if !context.only.as_ref().is_none_or(is_wanted) || !client.takes_actions && !client.applies_edits {
        return Vec::new();
    }
    let mut actions = Vec::new();
    for found in &surveyed.survey.fixable {
        let Some(range) = found.span().map(|span| document.text.range(span)) else { continue };
        if range.end < asked.start || asked.end < range.start {
            continue;
        }
        let code = Some(NumberOrString::String(found.code.to_string()));
        let shown = context.diagnostics.iter().filter(|shown| shown.range == range && shown.code == code);
        for fix in &found.fixes {
            let (title, edit) =
                (format!("Rewrite {}", fix.describe(&surveyed.sources)), edit_of(fix, document));
            actions.push(match client.takes_actions {
                true => CodeActionOrCommand::CodeAction(CodeAction {
                    title,
                    kind: Some(CodeActionKind::QUICKFIX),
                    diagnostics: Some(shown.clone().cloned().collect()),
                    edit: Some(edit),
                    ..Default::default()
                }),
                false => Command::new(title, APPLY.into(), Some(vec![serde_json::json!(edit)])).into(),
            });
        }
    }
    actions
}

fn edit_of(fix: &Fix, document: &Document) -> WorkspaceEdit {
    let edits = fix.edits.iter().map(|(span, new)| TextEdit::new(document.text.range(*span), new.clone()));
    WorkspaceEdit::new([(document.uri.clone(), edits.collect())].into())
}
