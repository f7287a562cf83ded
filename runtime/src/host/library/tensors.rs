//! `.npy`, `.npz` and safetensors files. A `ty` is the `shape_id` of the values.

use super::allocated;
use super::arrays::{ValueType, strings};
use super::files::{Fault, attempt, handle, load, opened, save};
use crate::host::{Host, Object, Registry};
use dreamc_formats::{NamedTensors, npy};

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
    register_safetensors(registry);
    register_npz(registry);
}

fn register_safetensors(registry: &mut Registry) {
    use dreamc_formats::safetensors::Archive;
    register_named::<Archive>(
        registry,
        [
            "safetensors_new",
            "safetensors_names",
            "safetensors_contains",
            "safetensors_tensor",
            "safetensors_add",
        ],
    );
    registry.add("safetensors_read", |_: &Host, path: String| {
        load(&path, |bytes| Ok(handle(Archive::read(bytes)?)))
    });
    registry.add("safetensors_write", |_: &Host, file: Object, path: String| {
        save(&path, opened::<Archive>(&file).borrow().write().map_err(Fault::misuse))
    });
    registry.add("safetensors_metadata", |_: &Host, file: Object, key: String| {
        let value = opened::<Archive>(&file).borrow().metadata.get(&key).cloned();
        (value.is_some(), value.unwrap_or_default())
    });
    registry.add("safetensors_set_metadata", |_: &Host, file: Object, key: String, value: String| {
        opened::<Archive>(&file).borrow_mut().metadata.insert(key, value);
    });
}

fn register_npz(registry: &mut Registry) {
    use dreamc_formats::npz::Archive;
    register_named::<Archive>(registry, ["npz_new", "npz_names", "npz_contains", "npz_tensor", "npz_add"]);
    registry
        .add("npz_read", |_: &Host, path: String| load(&path, |bytes| Ok(handle(Archive::read(&bytes)?))));
    registry.add("npz_write", |_: &Host, file: Object, path: String, is_compressed: bool| {
        save(&path, opened::<Archive>(&file).borrow().write(is_compressed).map_err(Fault::misuse))
    });
}

/// What all files of named tensors can do, under the names that the library gives it for `A`.
fn register_named<A: NamedTensors + Default + 'static>(
    registry: &mut Registry,
    [new, names, contains, tensor, add]: [&'static str; 5],
) {
    registry.add(new, |_: &Host| handle(A::default()));
    registry.add(names, |_: &Host, file: Object| {
        allocated(strings(opened::<A>(&file).borrow().names().into_iter()))
    });
    registry
        .add(contains, |_: &Host, file: Object, name: String| opened::<A>(&file).borrow().contains(&name));
    registry.add(tensor, |host: &Host, file: Object, name: String, action: String, ty: i32| {
        let (failure, reason, (shape, values)) = attempt(&action, || {
            let tensor = opened::<A>(&file).borrow().tensor(&name)?;
            ValueType::of(host, ty).arrays_of(&tensor)
        });
        (failure, reason, shape, values)
    });
    registry.add(add, |host: &Host, file: Object, name: String, shape: Object, values: Object, ty: i32| {
        let (failure, reason, ()) = attempt(&format!("add `{name}`"), || {
            let tensor = ValueType::of(host, ty).tensor_of(&shape, &values)?;
            opened::<A>(&file).borrow_mut().insert(name, tensor).map_err(Fault::misuse)
        });
        (failure, reason)
    });
}
