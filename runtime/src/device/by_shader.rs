//! What a device keeps for each shader, for as long as its module lasts.

use super::{GpuError, lock};
use dreamc_ir::Module;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, Weak};

/// The address of a module, and a shader's position in it.
type Key = (usize, usize);
/// The weak reference also keeps another module from taking that address.
type Entry<T> = (Weak<Module>, Arc<T>);

pub(crate) struct ByShader<T>(Mutex<FxHashMap<Key, Entry<T>>>);

impl<T> Default for ByShader<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> ByShader<T> {
    /// What `make` gives must not hold `module`. Each new entry clears out those of modules that have been dropped.
    pub fn get_or_make(
        &self,
        module: &Arc<Module>,
        shader: usize,
        make: impl FnOnce() -> Result<T, GpuError>,
    ) -> Result<Arc<T>, GpuError> {
        let key = (Arc::as_ptr(module).addr(), shader);
        if let Some((_, known)) = lock(&self.0).get(&key) {
            return Ok(known.clone());
        }
        // Freeing a kernel may wait for the device, so the lock is not held for that.
        let unused = Vec::from_iter(lock(&self.0).extract_if(|_, (module, _)| module.strong_count() == 0));
        drop(unused);
        let made = (Arc::downgrade(module), Arc::new(make()?));
        Ok(lock(&self.0).entry(key).or_insert(made).1.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_lasts_as_long_as_its_module() {
        let (all, [kept, dropped]) = (ByShader::default(), [(); 2].map(|()| Arc::new(Module::default())));
        let entries = [(&kept, 1), (&dropped, 2)]
            .map(|(module, number)| Arc::downgrade(&all.get_or_make(module, 0, || Ok(number)).unwrap()));
        drop(dropped);
        assert_eq!(*all.get_or_make(&Arc::default(), 0, || Ok(3)).unwrap(), 3);
        assert_eq!(*all.get_or_make(&kept, 0, || Ok(4)).unwrap(), 1);
        assert_eq!(entries.map(|entry| entry.strong_count()), [1, 0]);
    }
}
