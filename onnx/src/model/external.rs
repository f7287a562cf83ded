//! Reads the files that hold a model's larger weights.

use super::proto::StringStringEntryProto;
use dreamc_formats::quoted;
use prost::bytes::Bytes;
use rustc_hash::FxHashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

pub(super) fn read_file(path: &Path, most_bytes: u64) -> Result<Vec<u8>, String> {
    match fs::metadata(path).map_err(|error| error.to_string())? {
        about if !about.is_file() => Err("it is not a file".into()),
        about if about.len() > most_bytes => Err(format!("it is larger than {} GiB", most_bytes >> 30)),
        _ => fs::read(path).map_err(|error| error.to_string()),
    }
}

pub(super) struct ExternalFiles<'a> {
    model: Option<&'a Path>,
    read: FxHashMap<PathBuf, Bytes>,
}

impl<'a> ExternalFiles<'a> {
    pub fn beside(model: Option<&'a Path>) -> Self {
        Self { model, read: FxHashMap::default() }
    }

    /// `wanted` is the size of the tensor.
    pub fn bytes(&mut self, entries: &[StringStringEntryProto], wanted: usize) -> Result<Bytes, String> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
        let number = |key: &str, default: usize| {
            entry(key).map_or(Ok(default), |text| {
                text.parse().map_err(|_| format!("its {key} is {}", quoted(text)))
            })
        };
        let location = entry("location").ok_or("it names no file for its data")?;
        let (offset, length) = (number("offset", 0)?, number("length", wanted)?);
        let file = self
            .file(Path::new(location))
            .map_err(|reason| format!("its data are in {}, but {reason}", quoted(location)))?;
        match offset.checked_add(length).filter(|&end| end <= file.len()) {
            Some(end) => Ok(file.slice(offset..end)),
            None => Err(format!("its data reach past the end of {}", quoted(location))),
        }
    }

    fn file(&mut self, location: &Path) -> Result<&Bytes, String> {
        let model = std::path::absolute(self.model.ok_or("the model has no folder")?)
            .map_err(|error| error.to_string())?;
        let outside = "weights must lie in the model's folder";
        if !location.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside.into());
        }
        let real = |path: &Path| path.canonicalize().map_err(|error| format!("that cannot be read: {error}"));
        let file = real(&model.with_file_name("").join(location))?;
        // A hub's cache links both the model and its weights to one other folder.
        let folders = [real(&model.with_file_name(""))?, real(&model)?.with_file_name("")];
        if !folders.iter().any(|folder| file.starts_with(folder)) {
            return Err(format!("that is a link to another place, and {outside}"));
        }
        if !self.read.contains_key(&file) {
            self.read.insert(file.clone(), read_file(&file, u64::MAX)?.into());
        }
        Ok(&self.read[&file])
    }
}
