//! A compiled program, with the files that it was made from.

use crate::devices::Named;
use crate::operation::Operation;
use crate::{exception, lock};
use dreamc_arrays::{Error, Tree};
use dreamc_driver::{Input, Loader};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// The descriptions of its parameters and its result, and what runs it.
type Entry = (Vec<Py<PyAny>>, Option<Py<PyAny>>, Operation);
/// Its name, its identity and its bytes.
type File = (String, String, Vec<u8>);
/// By the importer's name, and the path that it asks for.
type Imports = BTreeMap<(String, String), File>;
/// Its name, its type and its default value.
type Parameter = (String, String, Option<String>);

struct Files {
    known: Mutex<Imports>,
    reads_disk: bool,
}

fn input((name, identity, bytes): File) -> Input {
    Input { name, identity, bytes }
}

impl Loader for Files {
    fn load(&self, importer: &str, path: &str) -> Result<Option<Input>, String> {
        let (key, mut known) = ((importer.to_owned(), path.to_owned()), lock(&self.known));
        if self.reads_disk
            && let Some(Input { name, identity, bytes }) = dreamc::cli::Disk.load(importer, path)?
        {
            known.insert(key.clone(), (name, identity, bytes));
        }
        Ok(known.get(&key).cloned().map(input))
    }
}

#[pyclass(frozen, module = "dreamc._core")]
pub struct Library {
    library: Arc<dreamc_arrays::Library>,
    device: Option<&'static Named>,
    #[pyo3(get)]
    imports: Imports,
    #[pyo3(get)]
    warnings: Vec<String>,
}

#[pymethods]
impl Library {
    /// Without `imports`, it reads them from the disk.
    #[new]
    fn new(py: Python, root: File, imports: Option<Imports>, device: Option<&str>) -> PyResult<Self> {
        let compile = || -> Result<Self, Error> {
            let files = Files { reads_disk: imports.is_none(), known: imports.unwrap_or_default().into() };
            let library = dreamc_arrays::Library::compile(input(root), &files)?;
            let mut warnings = Vec::from_iter(Some(library.warnings.clone()).filter(|text| !text.is_empty()));
            let device =
                device.map(|name| Named::open(name, &mut |notice| warnings.push(notice))).transpose()?;
            let imports = std::mem::take(&mut *lock(&files.known));
            Ok(Self { library, device, imports, warnings })
        };
        py.detach(compile).map_err(exception)
    }

    /// For each public function: its name, its heading, its comment and its parameters.
    fn public(&self) -> Vec<(&str, &str, &str, Vec<Parameter>)> {
        let each = self.library.public.iter().map(|function| {
            let parameters = function.signature.iter().flat_map(|signature| &signature.parameters);
            let parameters = parameters.map(|it| (it.name.clone(), it.ty.clone(), it.default.clone()));
            (&*function.name, &*function.heading, &*function.documentation, parameters.collect())
        });
        each.collect()
    }

    fn entry(&self, py: Python, position: usize) -> PyResult<Entry> {
        let entry = py
            .detach(|| dreamc_driver::with_large_stack(|| self.library.entry(position)))
            .map_err(exception)?;
        describe_entry(py, entry, self.device)
    }

    /// What gives a parameter's default value. It runs on the CPU.
    fn default_value(&self, py: Python, position: usize, parameter: usize) -> PyResult<Option<Entry>> {
        let entry = self.library.default_value(position, parameter).map_err(exception)?;
        entry.map(|entry| describe_entry(py, entry, None)).transpose()
    }
}

fn describe_entry(
    py: Python,
    entry: dreamc_arrays::Entry,
    device: Option<&'static Named>,
) -> PyResult<Entry> {
    Ok((
        entry.parameters.iter().map(|tree| describe(py, tree)).collect::<PyResult<_>>()?,
        entry.result.as_ref().map(|tree| describe(py, tree)).transpose()?,
        Operation::new(entry.operation, device),
    ))
}

fn describe(py: Python, tree: &Tree) -> PyResult<Py<PyAny>> {
    match tree {
        Tree::Port(port) => ("port", port).into_py_any(py),
        Tree::Layer(ports) => ("layer", ports).into_py_any(py),
        Tree::Texture(ports) => ("texture", ports).into_py_any(py),
        Tree::Sequence(parts) => {
            let parts = parts.iter().map(|part| describe(py, part));
            ("sequence", parts.collect::<PyResult<Vec<_>>>()?).into_py_any(py)
        }
        Tree::Struct { fields, .. } => {
            let fields = fields.iter().map(|(name, part)| Ok((name, describe(py, part)?)));
            ("struct", fields.collect::<PyResult<Vec<_>>>()?).into_py_any(py)
        }
    }
}
