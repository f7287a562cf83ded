//! The front end for an editor: it goes on after every error, and reports none.

use crate::imports::{self, Input, Loader, Parsed};
use crate::with_large_stack;
use dreamc_diagnostics::{FileId, Origin, Sources};
use dreamc_sema::Survey;

pub struct Surveyed {
    pub sources: Sources,
    /// The file that was surveyed.
    pub focus: FileId,
    /// In the order of their ids.
    pub files: Vec<Parsed>,
    pub survey: Survey,
}

/// The library's file of which `input` is a copy, by its path and its text.
pub fn library_original(input: &Input) -> Option<&'static dreamc_stdlib::File> {
    let name = input.name.replace('\\', "/");
    let is_same = |text: &str| text.replace("\r\n", "\n").as_bytes() == input.bytes;
    dreamc_stdlib::FILES.iter().find(|file| name.ends_with(file.path) && is_same(file.text))
}

/// Surveys `root`, with the cursor at that offset in its text.
pub fn survey(mut root: Input, loader: &dyn Loader, cursor: Option<u32>) -> Surveyed {
    let original = library_original(&root);
    if let Some(file) = original {
        root.bytes = format!("import {};", file.module).into();
    }
    with_large_stack(|| {
        let mut sources = Sources::default();
        let parse =
            |file, text: &str, origin| (dreamc_parser::parse_leniently(file, text, origin), Vec::new());
        let files = imports::load(root, Origin::User, loader, parse, &mut sources, &mut Vec::new());
        let mut library = sources.files().filter(|(_, file)| file.origin == Origin::Library);
        let focus = original.and_then(|original| library.find(|(_, file)| file.name == original.path));
        let focus = focus.map_or(FileId(0), |(id, _)| id);
        drop(library);
        let survey = dreamc_sema::survey(&Vec::from_iter(files.iter().map(Parsed::unit)), focus, cursor);
        Surveyed { sources, focus, files, survey }
    })
}
