//! What the editor says that it can take. Where it is silent, it gets what the protocol's first version had.

use crate::text::Encoding;
use lsp_types::{CompletionItemKind, MarkupKind, SymbolKind};
use serde_json::{Value, from_value};

pub struct Capabilities {
    pub encoding: Encoding,
    pub hover_format: MarkupKind,
    pub completion_format: MarkupKind,
    pub nests_symbols: bool,
    pub shows_related: bool,
    pub takes_versions: bool,
    pub watches_files: bool,
    pub takes_actions: bool,
    pub applies_edits: bool,
    symbol_kinds: Vec<SymbolKind>,
    item_kinds: Vec<CompletionItemKind>,
}

impl Capabilities {
    /// From the `capabilities` of `initialize`. One that is ill formed counts as absent.
    pub fn of(declared: &Value) -> Self {
        let at = |path: &str| declared.pointer(path).cloned().unwrap_or_default();
        let has = |path: &str| at(path) == true;
        // A list has the editor's favourite first.
        let list = |path: &str| from_value::<Vec<Value>>(at(path)).unwrap_or_default().into_iter();
        let format = |path| list(path).find_map(|it| from_value(it).ok()).unwrap_or(MarkupKind::PlainText);
        Self {
            encoding: list("/general/positionEncodings")
                .find_map(|name| Encoding::ALL.into_iter().find(|known| name == known.name()))
                .unwrap_or(Encoding::Utf16),
            hover_format: format("/textDocument/hover/contentFormat"),
            completion_format: format("/textDocument/completion/completionItem/documentationFormat"),
            nests_symbols: has("/textDocument/documentSymbol/hierarchicalDocumentSymbolSupport"),
            shows_related: has("/textDocument/publishDiagnostics/relatedInformation"),
            takes_versions: has("/textDocument/publishDiagnostics/versionSupport"),
            watches_files: has("/workspace/didChangeWatchedFiles/dynamicRegistration"),
            takes_actions: at("/textDocument/codeAction/codeActionLiteralSupport").is_object(),
            applies_edits: has("/workspace/applyEdit"),
            symbol_kinds: from_value(at("/textDocument/documentSymbol/symbolKind/valueSet"))
                .unwrap_or_default(),
            item_kinds: from_value(at("/textDocument/completion/completionItemKind/valueSet"))
                .unwrap_or_default(),
        }
    }

    /// `kind`, or the nearest that every editor knows.
    pub fn symbol_kind(&self, kind: SymbolKind) -> SymbolKind {
        match kind {
            _ if self.symbol_kinds.contains(&kind) => kind,
            SymbolKind::STRUCT => SymbolKind::CLASS,
            SymbolKind::ENUM_MEMBER => SymbolKind::CONSTANT,
            SymbolKind::OPERATOR => SymbolKind::METHOD,
            _ => kind,
        }
    }

    /// `kind`, or the nearest that every editor knows.
    pub fn item_kind(&self, kind: CompletionItemKind) -> CompletionItemKind {
        match kind {
            _ if self.item_kinds.contains(&kind) => kind,
            CompletionItemKind::STRUCT | CompletionItemKind::TYPE_PARAMETER => CompletionItemKind::CLASS,
            CompletionItemKind::ENUM_MEMBER | CompletionItemKind::CONSTANT => CompletionItemKind::VALUE,
            _ => kind,
        }
    }
}
