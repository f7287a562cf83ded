//! `.npy` and safetensors files. A `sample` is an array that only stands for the type of its elements.

use super::allocated;
use super::arrays::{shape_of, strings, to_tensor, values_like};
use super::files::{Fault, attempt, load, save};
use crate::host::{Host, Object, Registry};
use dreamc_formats::npy;
use dreamc_formats::safetensors::Archive;
use std::cell::RefCell;

pub(super) fn register(registry: &mut Registry) {
    registry.add("npy_read", |_: &Host, path: String, sample: Object| {
        let (failure, reason, (shape, values)) = load(&path, |bytes| {
            let tensor = npy::read(bytes)?;
            Ok((shape_of(&tensor)?, values_like(&sample, &tensor)?))
        });
        (failure, reason, shape, values)
    });
    registry.add("npy_write", |_: &Host, path: String, shape: Object, values: Object, sample: Object| {
        save(&path, to_tensor(&shape, &values, &sample).and_then(|tensor| Ok(npy::write(&tensor)?)))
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
    registry.add(
        "safetensors_tensor",
        |_: &Host, file: Object, name: String, action: String, sample: Object| {
            let (failure, reason, (shape, values)) = attempt(&action, || {
                let tensor = archive(&file).borrow().tensor(&name)?;
                Ok((shape_of(&tensor)?, values_like(&sample, &tensor)?))
            });
            (failure, reason, shape, values)
        },
    );
    registry.add(
        "safetensors_add",
        |_: &Host, file: Object, name: String, shape: Object, values: Object, sample: Object| {
            let (failure, reason, ()) = attempt(&format!("add `{name}`"), || {
                archive(&file)
                    .borrow_mut()
                    .insert(name, to_tensor(&shape, &values, &sample)?)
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
