//! The editor's open documents, which hide the files on disk.

use crate::capabilities::Capabilities;
use crate::library;
use crate::text::{Encoding, Text};
use dreamc_diagnostics::{Origin, Sources, Span};
use dreamc_driver::{Input, Loader};
use lsp_types::{Location, TextDocumentContentChangeEvent};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use url::Url;

pub struct Document {
    pub uri: Url,
    pub version: i32,
    pub text: Text,
    /// What the editor ends its lines with.
    pub line_ending: &'static str,
    /// Absent for a buffer that is no file.
    path: Option<PathBuf>,
    pub identity: String,
}

impl Document {
    pub fn new(uri: Url, version: i32, written: &str, encoding: Encoding) -> Self {
        let path = uri.to_file_path().ok().filter(|_| uri.scheme() == "file");
        let identity = path.as_deref().map_or_else(|| uri.to_string(), identity);
        let line_ending = if written.contains("\r\n") { "\r\n" } else { "\n" };
        Self { uri, version, text: Text::new(written, encoding), line_ending, path, identity }
    }

    pub fn changed(&self, version: i32, change: &TextDocumentContentChangeEvent) -> Self {
        let holding = |written: &str| Self::new(self.uri.clone(), version, written, self.text.encoding);
        let Some(range) = change.range else { return holding(&change.text) };
        let (start, end, old) =
            (self.text.offset(range.start), self.text.offset(range.end), &self.text.string);
        let written = [&old[..start.min(end)], &change.text, &old[start.max(end)..]].concat();
        Self { line_ending: self.line_ending, ..holding(&written) }
    }

    pub fn input(&self) -> Input {
        let name = self.path.as_ref().map_or_else(|| self.uri.to_string(), |path| path.display().to_string());
        Input { name, identity: self.identity.clone(), bytes: self.text.string.clone().into() }
    }
}

/// The same for all paths to a file, also to one that has never been saved.
pub fn identity(path: &Path) -> String {
    let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).as_deref().unwrap_or(path).display().to_string()
}

/// A copy is cheap, and does not see later changes.
#[derive(Clone)]
pub struct Workspace {
    /// By the text of their URIs.
    pub documents: BTreeMap<String, Arc<Document>>,
    pub disk: &'static dyn Loader,
    pub client: Arc<Capabilities>,
}

impl Workspace {
    pub fn document(&self, uri: &Url) -> Option<&Arc<Document>> {
        self.documents.get(uri.as_str())
    }

    fn open_at(&self, path: &Path) -> Option<&Arc<Document>> {
        let wanted = identity(path);
        self.documents.values().find(|document| document.identity == wanted)
    }

    /// Where the editor finds `span`, in a program whose first file is `root`.
    pub fn location(&self, root: &Document, sources: &Sources, span: Span) -> Option<Location> {
        let file = sources.file(span.file);
        let uri = match file.origin {
            Origin::User if span.file.0 == 0 => {
                return Some(Location::new(root.uri.clone(), root.text.range(span)));
            }
            Origin::User => match self.open_at(Path::new(&file.name)) {
                Some(document) => document.uri.clone(),
                None => Url::from_file_path(&file.name).ok()?,
            },
            Origin::Library => Url::from_file_path(library::copy_of(file)?).ok()?,
        };
        Some(Location::new(uri, Text::new(&file.text, self.client.encoding).range(span)))
    }
}

impl Loader for Workspace {
    fn load(&self, importer: &str, path: &str) -> Result<Option<Input>, String> {
        let full = Path::new(importer).with_file_name(path);
        match self.open_at(&full) {
            // A buffer that is no file has no folder to import from.
            _ if !full.is_absolute() => Ok(None),
            Some(document) => Ok(Some(Input { name: full.display().to_string(), ..document.input() })),
            None => self.disk.load(importer, path),
        }
    }
}
