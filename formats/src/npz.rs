//! NumPy's `.npz` files, which are zip archives of `.npy` files.

use crate::{NamedTensors, Result, Tensor, missing, npy, quoted, signature};
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use indexmap::IndexMap;
use rawzip::path::{EntryPath, ZipFilePath};
use rawzip::{CompressionMethod, ZipArchive, ZipArchiveWriter, ZipSliceEntry};
use std::io::{Read, Write};

const SUFFIX: &str = ".npy";

/// Each file of the archive, by its path, so that one that we cannot read survives a rewrite.
#[derive(Default)]
pub struct Archive(IndexMap<String, Vec<u8>>);

impl Archive {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        if !bytes.starts_with(b"PK") {
            return Err(signature::mismatch(bytes, "a NumPy archive"));
        }
        let damaged = |error| format!("it is damaged or cut short: {error}");
        let zip = ZipArchive::from_slice(bytes).map_err(damaged)?;
        let (mut files, mut room, mut count) = (IndexMap::new(), bytes.len(), 0);
        for record in zip.entries() {
            let record = record.map_err(damaged)?;
            count += 1;
            // Finder adds a hidden file for each of the user's.
            let path = String::from_utf8_lossy(record.file_path().as_bytes());
            if record.is_dir() || path.starts_with("__MACOSX/") {
                continue;
            }
            if record.flags().is_encrypted() {
                return Err(format!("{} needs a password", quoted(&path)));
            }
            let entry = zip.get_entry(record.wayfinder()).map_err(damaged)?;
            room = room.checked_sub(entry.data().len()).ok_or("it is damaged: its files overlap")?;
            let contents = unpack(&entry, record.compression_method());
            let contents = contents.map_err(|fault| format!("{} {fault}", quoted(&path)))?;
            files.insert(path.into_owned(), contents);
        }
        // Some programs let the count wrap around.
        if count < zip.entries_hint() {
            return Err(format!("it is damaged: it lists {count} of its {} files", zip.entries_hint()));
        }
        match files.first() {
            Some((path, _)) if !files.keys().any(|path| path.ends_with(SUFFIX)) => Err(format!(
                "it is a zip archive of files such as {}, with no `.npy` among them",
                quoted(path)
            )),
            _ => Ok(Self(files)),
        }
    }

    pub fn write(&self, is_compressed: bool) -> Result<Vec<u8>> {
        self.pack(is_compressed).map_err(|error| error.to_string())
    }

    fn pack(&self, is_compressed: bool) -> std::result::Result<Vec<u8>, rawzip::Error> {
        let method = if is_compressed { CompressionMethod::DEFLATE } else { CompressionMethod::STORE };
        let mut zip = ZipArchiveWriter::new(Vec::new());
        for (path, contents) in &self.0 {
            let path =
                if path.is_ascii() { EntryPath::verbatim(path.as_bytes()) } else { EntryPath::from(path) };
            let (mut entry, config) = zip.new_file(path).compression_method(method).start()?;
            let summary = {
                let mut deflater =
                    is_compressed.then(|| DeflateEncoder::new(Vec::new(), Compression::default()));
                let sink: &mut dyn Write =
                    if let Some(deflater) = &mut deflater { deflater } else { &mut entry };
                let mut writer = config.wrap(sink);
                writer.write_all(contents)?;
                let (_, summary) = writer.finish()?;
                if let Some(deflater) = deflater {
                    entry.write_all(&deflater.finish()?)?;
                }
                summary
            };
            entry.finish(summary)?;
        }
        zip.finish()
    }
}

/// The contents grow as they are decoded, so the size that the entry claims only bounds them.
fn unpack(entry: &ZipSliceEntry, method: CompressionMethod) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = match method {
        CompressionMethod::STORE => Box::new(entry.data()),
        CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.data())),
        _ => return Err(format!("is compressed with {method}, which `numpy.savez_compressed` does not use")),
    };
    let mut contents = Vec::new();
    match entry.verifying_reader(source).read_to_end(&mut contents) {
        Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => Err("does not fit in memory".into()),
        Err(error) => Err(format!("is damaged: {error}")),
        Ok(_) => Ok(contents),
    }
}

impl NamedTensors for Archive {
    fn names(&self) -> Vec<&str> {
        self.0.keys().filter_map(|path| path.strip_suffix(SUFFIX)).collect()
    }

    fn contains(&self, name: &str) -> bool {
        self.0.contains_key(&format!("{name}{SUFFIX}"))
    }

    fn tensor(&self, name: &str) -> Result<Tensor> {
        let contents = self.0.get(&format!("{name}{SUFFIX}"));
        npy::read(contents.ok_or_else(|| missing("such tensor", self.names().into_iter()))?.clone())
    }

    fn insert(&mut self, name: String, tensor: Tensor) -> Result<()> {
        let path = name + SUFFIX;
        // `rawzip` marks a path as UTF-8 only after tidying it, and Python ends one at a NUL.
        let is_changed = !path.is_ascii() && ZipFilePath::from_str(&path).as_str() != path;
        if is_changed || path.contains('\0') || path.len() > u16::MAX.into() {
            return Err("a zip archive cannot keep that name".into());
        }
        self.0.insert(path, npy::write(&tensor)?);
        Ok(())
    }
}
