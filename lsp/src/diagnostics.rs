//! Compiles open documents in the background, and publishes what the compiler says.

use crate::transport::Output;
use crate::workspace::{Document, Workspace, identity};
use dreamc_diagnostics::{Diagnostic, FileId, Severity, Sources, Span};
use dreamc_driver::{Input, Loader, Options};
use lsp_types::notification::PublishDiagnostics;
use lsp_types::{DiagnosticRelatedInformation, DiagnosticSeverity, NumberOrString, PublishDiagnosticsParams};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

/// Typing faster than this is one change.
const PAUSE: Duration = Duration::from_millis(30);

/// The workspace after a change to the file or document with this identity.
pub struct Change {
    pub workspace: Workspace,
    pub identity: String,
}

/// Starts the thread, which ends with the sender.
pub fn start(output: Output) -> Sender<Change> {
    let (sender, changes) = mpsc::channel();
    let mut publisher = Publisher { output, changes, imports: BTreeMap::new(), stale: Vec::new() };
    std::thread::spawn(move || publisher.run());
    sender
}

struct Publisher {
    output: Output,
    changes: Receiver<Change>,
    /// For the URI of each document that has been checked, the identities of the files that it asked for.
    imports: BTreeMap<String, BTreeSet<String>>,
    /// The URIs of the documents to check, the most urgent last.
    stale: Vec<String>,
}

impl Publisher {
    fn run(&mut self) {
        while let Ok(change) = self.changes.recv() {
            let mut workspace = self.settle(change);
            while let Some(uri) = self.stale.last().cloned() {
                let Some(document) = workspace.documents.get(&uri).cloned() else {
                    self.stale.pop();
                    continue;
                };
                let (diagnostics, imports) = check(&workspace, &document);
                self.imports.insert(uri.clone(), imports);
                self.stale.pop();
                if let Ok(change) = self.changes.try_recv() {
                    workspace = self.settle(change);
                }
                if !self.stale.contains(&uri) && workspace.documents.contains_key(&uri) {
                    let params = PublishDiagnosticsParams::new(
                        document.uri.clone(),
                        diagnostics,
                        workspace.client.takes_versions.then_some(document.version),
                    );
                    self.output.notify::<PublishDiagnostics>(params);
                }
            }
        }
    }

    /// Takes changes until they pause, and gives the last workspace.
    fn settle(&mut self, mut change: Change) -> Workspace {
        loop {
            let documents = &change.workspace.documents;
            for (uri, _) in self.imports.extract_if(.., |uri, _| !documents.contains_key(uri)) {
                let cleared = uri.parse().map(|uri| PublishDiagnosticsParams::new(uri, Vec::new(), None));
                cleared.into_iter().for_each(|params| self.output.notify::<PublishDiagnostics>(params));
            }
            let importers =
                self.imports.iter().filter(|(_, imports)| imports.contains(&change.identity)).map(|it| it.0);
            let changed =
                documents.iter().filter(|(_, document)| document.identity == change.identity).map(|it| it.0);
            for uri in importers.chain(changed) {
                self.stale.retain(|other| other != uri);
                self.stale.push(uri.clone());
            }
            match self.changes.recv_timeout(PAUSE) {
                Ok(next) => change = next,
                Err(_) => return change.workspace,
            }
        }
    }
}

/// A loader that remembers what it was asked for, whether or not that exists.
struct Recorder<'a>(&'a Workspace, Mutex<BTreeSet<String>>);

impl Loader for Recorder<'_> {
    fn load(&self, importer: &str, path: &str) -> Result<Option<Input>, String> {
        if let Ok(mut asked) = self.1.lock() {
            asked.insert(identity(&Path::new(importer).with_file_name(path)));
        }
        self.0.load(importer, path)
    }
}

fn check(workspace: &Workspace, document: &Document) -> (Vec<lsp_types::Diagnostic>, BTreeSet<String>) {
    let input = document.input();
    if dreamc_driver::library_original(&input).is_some() {
        return Default::default();
    }
    let recorder = Recorder(workspace, Mutex::default());
    let compilation = dreamc_driver::compile(input, &recorder, &Options::for_shaders());
    let shown = |found| translate(found, workspace, document, &compilation);
    (compilation.diagnostics.iter().filter_map(shown).collect(), recorder.1.into_inner().unwrap_or_default())
}

/// An error that lies wholly in another file is shown on the import that leads there.
fn translate(
    found: &Diagnostic,
    workspace: &Workspace,
    document: &Document,
    compilation: &dreamc_driver::Compilation,
) -> Option<lsp_types::Diagnostic> {
    let sources: &Sources = &compilation.sources;
    let own = found.labels.iter().position(|label| label.span.file == FileId(0));
    let mut message = found.message.clone();
    let span = match (own, found.span()) {
        (Some(own), _) => {
            let label = &found.labels[own];
            message.extend((!message.contains(&label.message)).then(|| format!("\n{}", label.message)));
            label.span
        }
        (None, Some(_)) if found.severity != Severity::Error => return None,
        (None, Some(span)) => {
            let name = Path::new(&sources.file(span.file).name).file_name()?.display();
            message = format!("in {name}:{}: {message}", sources.location(span).line);
            compilation.imported_by.get(&span.file).copied().unwrap_or_default()
        }
        (None, None) => Span::default(),
    };
    message.extend(found.all_notes(sources).iter().map(|note| format!("\nnote: {note}")));
    message.extend(found.help.iter().map(|help| format!("\nhelp: {help}")));
    let others = found.labels.iter().enumerate().filter(|(index, _)| Some(*index) != own);
    let (others, in_words): (Vec<_>, Vec<_>) = others.partition(|_| workspace.client.shows_related);
    for (_, label) in in_words {
        let name = Path::new(&sources.file(label.span.file).name).file_name().unwrap_or_default().display();
        message += &format!("\n{name}:{}: {}", sources.location(label.span).line, label.message);
    }
    let related = others.into_iter().filter_map(|(_, label)| {
        let location = workspace.location(document, sources, label.span)?;
        Some(DiagnosticRelatedInformation { location, message: label.message.clone() })
    });
    Some(lsp_types::Diagnostic {
        range: document.text.range(span),
        severity: Some(match found.severity {
            Severity::Error => DiagnosticSeverity::ERROR,
            Severity::Warning => DiagnosticSeverity::WARNING,
            Severity::Note => DiagnosticSeverity::INFORMATION,
        }),
        code: Some(NumberOrString::String(found.code.to_string())),
        source: Some("dreamc".into()),
        message,
        related_information: Some(related.collect::<Vec<_>>()).filter(|related| !related.is_empty()),
        ..Default::default()
    })
}
