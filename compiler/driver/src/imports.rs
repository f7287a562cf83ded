//! Finds, reads and parses every file of a program.

use crate::decode::add_source;
use crate::parallel::map_on_threads;
use dreamc_diagnostics::{Diagnostic, FileId, Origin, Sources, Span};
use dreamc_parser::{Deferred, parse_declarations};
use dreamc_syntax::{ast, codes};
use std::collections::{BTreeSet, HashMap, HashSet};

/// The library module that every program has.
const PRELUDE: &str = "system";

/// One source file.
pub struct Input {
    /// As messages should show it.
    pub name: String,
    /// The same for all paths that lead to this file.
    pub identity: String,
    pub bytes: Vec<u8>,
}

/// Where imported files come from.
pub trait Loader: Sync {
    /// Reads `path`, such as `x/y.dream`, relative to the file named `importer`. Gives `None` if
    /// there is no such file, and the reason if it cannot be read.
    fn load(&self, importer: &str, path: &str) -> Result<Option<Input>, String>;
}

/// For a program in one file.
pub struct NoImports;

impl Loader for NoImports {
    fn load(&self, _importer: &str, _path: &str) -> Result<Option<Input>, String> {
        Ok(None)
    }
}

pub(crate) type Parse = fn(FileId, &str, Origin) -> (ast::File, Vec<Diagnostic>);

pub struct Parsed {
    file: FileId,
    origin: Origin,
    /// The path in the first file's import that led here.
    route: Option<Span>,
    pub ast: ast::File,
    deferred: Deferred,
    /// The user's file that each import names.
    pub imports: Vec<Option<FileId>>,
}

impl Parsed {
    pub(crate) fn imported_by(&self) -> Option<(FileId, Span)> {
        Some((self.file, self.route?))
    }

    pub(crate) fn unit(&self) -> dreamc_sema::Unit<'_> {
        dreamc_sema::Unit {
            file: self.file,
            origin: self.origin,
            ast: &self.ast,
            imports: self.imports.clone(),
            bodies: self,
        }
    }
}

impl dreamc_sema::Bodies for Parsed {
    fn in_full<'a>(&'a self, held: &'a ast::Block) -> &'a ast::Block {
        self.deferred.body(&self.ast, held)
    }
}

/// The files in the order of their ids, with `root` first. `sources` must be empty.
pub(crate) fn load(
    root: Input,
    origin: Origin,
    loader: &dyn Loader,
    parse: Parse,
    sources: &mut Sources,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<Parsed> {
    let mut walk = Walk {
        loader,
        parse,
        sources,
        diagnostics,
        files: Vec::new(),
        known: HashMap::new(),
        chain: Vec::new(),
        modules: HashSet::new(),
    };
    walk.file(root, origin);
    walk.library_module(PRELUDE);
    walk.files
}

struct Walk<'a> {
    loader: &'a dyn Loader,
    parse: Parse,
    sources: &'a mut Sources,
    diagnostics: &'a mut Vec<Diagnostic>,
    files: Vec<Parsed>,
    /// The user's files, by identity.
    known: HashMap<String, FileId>,
    /// The imports that led to the current file.
    chain: Vec<ast::Import>,
    /// The library modules loaded so far.
    modules: HashSet<&'static str>,
}

impl Walk<'_> {
    fn file(&mut self, input: Input, origin: Origin) -> FileId {
        self.known.insert(input.identity, FileId(self.files.len() as u32));
        let (file, fault) = add_source(self.sources, input.name, &input.bytes);
        let Some(error) = fault else { return self.parse(file, origin) };
        self.diagnostics.push(error);
        self.add(file, origin, ast::File::default(), Deferred::default());
        file
    }

    fn add(&mut self, file: FileId, origin: Origin, ast: ast::File, deferred: Deferred) {
        let route = self.chain.first().map(|import| import.path.span);
        self.files.push(Parsed { file, origin, route, ast, deferred, imports: Vec::new() });
    }

    fn parse(&mut self, file: FileId, origin: Origin) -> FileId {
        let (ast, found) = (self.parse)(file, &self.sources.file(file).text, origin);
        self.diagnostics.extend(found);
        self.add(file, origin, ast, Deferred::default());
        self.follow_imports(file);
        file
    }

    fn follow_imports(&mut self, file: FileId) {
        let imports = self.files[file.0 as usize].ast.imports.clone();
        self.files[file.0 as usize].imports = imports.into_iter().map(|import| self.import(import)).collect();
    }

    /// Whether the library has such a module.
    fn library_module(&mut self, name: &str) -> bool {
        let files = || dreamc_stdlib::FILES.iter().filter(|file| file.module == name);
        let Some(first) = files().next() else { return false };
        if self.modules.insert(first.module) {
            let add = |file: &dreamc_stdlib::File| {
                self.sources.add(file.path.to_owned(), file.text.replace("\r\n", "\n"), Origin::Library)
            };
            let files: Vec<FileId> = files().map(add).collect();
            // Parsing the library is about half of the work for a small program.
            let sources = &*self.sources;
            let parsed =
                map_on_threads(&files, |&file| parse_declarations(file, sources.file(file).text.clone()));
            for (&file, (ast, deferred)) in files.iter().zip(parsed) {
                self.add(file, Origin::Library, ast, deferred);
            }
            files.into_iter().for_each(|file| self.follow_imports(file));
        }
        true
    }

    fn import(&mut self, import: ast::Import) -> Option<FileId> {
        let mut module: Vec<&str> = import.path.segments.iter().map(|name| name.text.as_str()).collect();
        if import.alias.is_some() && module.len() > 1 {
            module.pop();
        }
        if module[0] == PRELUDE {
            let name = module.join(".");
            if !self.library_module(&name) {
                let modules: BTreeSet<_> = dreamc_stdlib::FILES.iter().map(|file| file.module).collect();
                let help = format!("its modules are `{}`", Vec::from_iter(modules).join("`, `"));
                self.not_found(&import, format!("the library has no module `{name}`"), help);
            }
            return None;
        }
        let path = format!("{}.dream", module.join("/"));
        let importer = self.sources.file(import.span.file).name.clone();
        match self.loader.load(&importer, &path) {
            Ok(Some(input)) => return Some(self.imported_file(import, input)),
            // The item may be of a module that is known by its `module` line.
            Ok(None) if import.alias.is_some() => {}
            Ok(None) => {
                let help = format!("it is looked for in the folder of `{importer}`");
                self.not_found(&import, format!("cannot find `{path}`, which this imports"), help);
            }
            Err(reason) => self.not_found(&import, format!("cannot read `{path}`"), reason),
        }
        None
    }

    fn not_found(&mut self, import: &ast::Import, message: String, help: String) {
        let error = Diagnostic::error(codes::IMPORT_NOT_FOUND, message);
        self.diagnostics.push(error.label(import.path.span, "imported here").help(help));
    }

    fn imported_file(&mut self, import: ast::Import, input: Input) -> FileId {
        self.chain.push(import);
        let file = match self.known.get(&input.identity).copied() {
            Some(file) => {
                if let Some(start) = self.chain.iter().position(|link| link.span.file == file) {
                    let error = self.cycle(&self.chain[start..]);
                    self.diagnostics.push(error);
                }
                file
            }
            None => self.file(input, Origin::User),
        };
        self.chain.pop();
        file
    }

    fn cycle(&self, links: &[ast::Import]) -> Diagnostic {
        let names =
            links.iter().chain(&links[..1]).map(|link| self.sources.file(link.span.file).name.as_str());
        let mut error = Diagnostic::error(codes::IMPORT_CYCLE, "these imports form a cycle")
            .note(names.collect::<Vec<_>>().join(" imports "))
            .help("move what the files share into one that imports none of them");
        for (position, link) in links.iter().rev().enumerate() {
            error = error
                .label(link.span, if position == 0 { "this closes the cycle" } else { "part of the cycle" });
        }
        error
    }
}
