//! `.npy` and safetensors files. A `ty` is the `shape_id` of the values.

use super::allocated;
use super::arrays::{ValueType, strings};
use super::files::{Fault, attempt, load, save};
use crate::host::{Host, Object, Registry};
use dreamc_formats::npy;
use dreamc_formats::safetensors::Archive;
use std::cell::RefCell;

pub(super) fn register(registry: &mut Registry) {
    registry.add("npy_read", |host: &Host, path: String, ty: i32| {
        let (failure, reason, (shape, values)) = load(&path, |bytes| {
            let tensor = npy::read(bytes)?;
            ValueType::of(host, ty).arrays_of(&tensor)
        });
        (failure, reason, shape, values)
    });
    registry.add("npy_write", |host: &Host, path: String, shape: Object, values: Object, ty: i32| {
        save(
            &path,
            ValueType::of(host, ty).tensor_of(&shape, &values).and_then(|tensor| Ok(npy::write(&tensor)?)),
        )
    });
    register_archives(registry);
}

fn register_archives(registry: &mut Registry) {
    let handle = |archive: Archive| Object::native(RefCell::new(archive), 0);
    registry.add("safetensors_new", move |_: &Host| handle(Archive::default()));
    registry.add("safetensors_read", move |_: &Host, path: String| {
        load(&path, |bytes| Ok(handle(Archive::read(bytes)?)))
    });
    registry.add("safetensors_write", |_: &Host, file: Object, path: String| {
        save(&path, archive(&file).borrow().write().map_err(Fault::misuse))
    });
    registry.add("safetensors_names", |_: &Host, file: Object| {
        allocated(strings(archive(&file).borrow().names()))
    });
    registry.add("safetensors_contains", |_: &Host, file: Object, name: String| {
        archive(&file).borrow().contains(&name)
    });
    registry.add("safetensors_tensor", |host: &Host, file: Object, name: String, action: String, ty: i32| {
        let (failure, reason, (shape, values)) = attempt(&action, || {
            let tensor = archive(&file).borrow().tensor(&name)?;
            ValueType::of(host, ty).arrays_of(&tensor)
        });
        (failure, reason, shape, values)
    });
    registry.add(
        "safetensors_add",
        |host: &Host, file: Object, name: String, shape: Object, values: Object, ty: i32| {
            let (failure, reason, ()) = attempt(&format!("add `{name}`"), || {
                archive(&file)
                    .borrow_mut()
                    .insert(name, ValueType::of(host, ty).tensor_of(&shape, &values)?)
                    .map_err(Fault::misuse)
            });
            (failure, reason)
        },
    );
    registry.add("safetensors_metadata", |_: &Host, file: Object, key: String| {
        let value = archive(&file).borrow().metadata.get(&key).cloned();
        (value.is_some(), value.unwrap_or_default())
    });
    registry.add("safetensors_set_metadata", |_: &Host, file: Object, key: String, value: String| {
        archive(&file).borrow_mut().metadata.insert(key, value);
    });
}

fn archive(handle: &Object) -> &RefCell<Archive> {
    handle.as_native().expect("the library passes an archive")
}
