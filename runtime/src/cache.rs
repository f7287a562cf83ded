//! Compiled kernels on disk, for CUDA and the CPU device. The cache only ever saves time: whatever goes wrong with it is a miss.

use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};
use std::fs;
use std::io;
use std::path::PathBuf;

/// Past this for one kind of device, the oldest entries go.
const MOST_BYTES: u64 = 256 << 20;
/// The least that a file takes of a disk.
const BLOCK_BYTES: u64 = 4096;
/// Listing a full folder takes longer than compiling, so it is trimmed only about this often while it turns over once.
const TRIMS: u64 = 64;
const EXTENSION: &str = "kernel";

/// A hash of everything that an entry was made from.
pub(crate) struct Key([u8; 32]);

impl Key {
    pub fn of(parts: &[&[u8]]) -> Self {
        let add = |hash: Sha256, part: &&[u8]| {
            hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part)
        };
        Self(parts.iter().fold(Sha256::new(), add).finalize().into())
    }

    /// What an entry starts with. It covers the key too, so one entry cannot pass for another.
    fn checksum(&self, contents: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(self.0).chain_update(contents).finalize().into()
    }
}

pub(crate) struct Cache {
    folder: PathBuf,
    most_bytes: u64,
}

impl Cache {
    /// Under `DREAM_CACHE_DIR`, or else the user's folder for caches. An empty variable turns it off.
    pub fn of_user(device: &str) -> Option<Self> {
        let root = match std::env::var_os("DREAM_CACHE_DIR") {
            Some(named) => (!named.is_empty()).then(|| PathBuf::from(named))?,
            None => etcetera::choose_base_strategy().ok()?.cache_dir().join("dreamc"),
        };
        Some(Self { folder: root.join(device), most_bytes: MOST_BYTES })
    }

    fn path(&self, key: &Key) -> PathBuf {
        let name: String = key.0.iter().map(|byte| format!("{byte:02x}")).collect();
        self.folder.join(name).with_extension(EXTENSION)
    }

    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let path = self.path(key);
        fs::metadata(&path).ok().filter(|about| about.is_file() && about.len() <= self.most_bytes)?;
        let entry = fs::read(path).ok()?;
        let (checksum, contents) = entry.split_first_chunk()?;
        (*checksum == key.checksum(contents)).then(|| contents.to_vec())
    }

    pub fn put(&self, key: &Key, contents: &[u8]) {
        // The key serves as a random number, so processes need share no count.
        let draw = bytemuck::pod_read_unaligned::<u64>(&key.0[..8]) % (self.most_bytes / TRIMS);
        if self.write(key, contents).is_ok() && draw < on_disk(contents.len() as u64) {
            _ = self.trim();
        }
    }

    /// Another process sees the whole entry or none.
    fn write(&self, key: &Key, contents: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        let path = self.path(key);
        // Whatever is there is no entry, and may be a link or a pipe.
        _ = fs::remove_file(&path);
        dreamc_writes::replace(&path, &[&key.checksum(contents), contents].concat())
    }

    fn trim(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.flatten().filter_map(|entry| {
            let (path, about) = (entry.path(), entry.metadata().ok()?);
            (path.extension()? == EXTENSION).then_some((about.modified().ok()?, about.len(), path))
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort();
        let mut bytes = 0;
        for (_, len, path) in entries.into_iter().rev() {
            bytes += on_disk(len);
            if bytes > self.most_bytes {
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn on_disk(len: u64) -> u64 {
    len.next_multiple_of(BLOCK_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::{Duration, SystemTime};

    fn scratch() -> (tempfile::TempDir, Cache) {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache { folder: root.path().join("cuda"), most_bytes: 2 * BLOCK_BYTES };
        (root, cache)
    }

    #[test]
    fn an_entry_serves_only_its_own_key() {
        let (_root, cache) = scratch();
        let key = Key::of(&[b"ab", b"c"]);
        assert_eq!(cache.get(&key), None);
        cache.put(&key, b"code");
        assert_eq!(cache.get(&key).unwrap(), b"code");
        for other in [Key::of(&[b"a", b"bc"]), Key::of(&[b"ab", b"d"])] {
            assert_eq!(cache.get(&other), None);
            fs::copy(cache.path(&key), cache.path(&other)).unwrap();
            assert_eq!(cache.get(&other), None);
        }
    }

    #[test]
    fn a_damaged_entry_is_a_miss_and_is_replaced() {
        let (_root, cache) = scratch();
        let key = Key::of(&[b"source"]);
        cache.put(&key, b"code");
        let whole = fs::read(cache.path(&key)).unwrap();
        for k in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[k] ^= 1;
            for damaged in [&flipped, &whole[..k], &[&whole, &whole[k..]].concat()] {
                fs::write(cache.path(&key), damaged).unwrap();
                assert_eq!(cache.get(&key), None);
            }
        }
        cache.put(&key, b"code");
        assert_eq!(cache.get(&key).unwrap(), b"code");
    }

    #[test]
    fn a_folder_that_cannot_be_made_only_costs_time() {
        let (_root, cache) = scratch();
        fs::write(&cache.folder, "a file is in the way").unwrap();
        cache.put(&Key::of(&[]), b"code");
        assert_eq!(cache.get(&Key::of(&[])), None);
    }

    #[test]
    fn the_oldest_entries_make_room_and_other_files_stay() {
        let (_root, cache) = scratch();
        let keys = ["first", "second", "third"].map(|part| Key::of(&[part.as_bytes()]));
        for (seconds, key) in (1..).zip(&keys) {
            cache.put(key, b"code");
            let entry = fs::File::options().write(true).open(cache.path(key)).unwrap();
            entry.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
            fs::write(cache.folder.join("notes.txt"), [0; 200]).unwrap();
        }
        assert_eq!(keys.map(|key| cache.get(&key).is_some()), [false, true, true]);
        assert_eq!(fs::read_dir(&cache.folder).unwrap().count(), 3);
    }
}
