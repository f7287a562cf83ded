//! PLY files. An `action` says in a message what failed.

use super::allocated;
use super::arrays::{ValueType, int_array, strings, texts_of};
use super::files::{Fault, attempt, fitting, handle, load, opened, save};
use crate::host::{Host, Object, Registry};
use dreamc_formats::ply::Ply;

pub(super) fn register(registry: &mut Registry) {
    registry.add("ply_new", |_: &Host| handle(Ply::default()));
    registry.add("ply_read", |_: &Host, path: String| load(&path, |bytes| Ok(handle(Ply::read(&bytes)?))));
    registry.add("ply_write", |_: &Host, file: Object, path: String, is_text: bool| {
        save(&path, Ok(opened::<Ply>(&file).borrow().write(is_text)))
    });
    registry.add("ply_comments", |_: &Host, file: Object| {
        allocated(strings(opened::<Ply>(&file).borrow().comments().iter().map(String::as_str)))
    });
    registry.add("ply_add_comment", |_: &Host, file: Object, text: String| {
        opened::<Ply>(&file).borrow_mut().add_comment(&text);
    });
    registry.add("ply_elements", |_: &Host, file: Object| {
        allocated(strings(opened::<Ply>(&file).borrow().elements()))
    });
    registry.add("ply_rows", |_: &Host, file: Object, element: String| {
        opened::<Ply>(&file).borrow().rows(&element) as i32
    });
    registry.add("ply_properties", |_: &Host, file: Object, element: String| {
        allocated(strings(opened::<Ply>(&file).borrow().properties(&element)))
    });
    registry.add(
        "ply_values",
        |host: &Host, file: Object, element: String, names: Object, action: String, ty: i32| {
            attempt(&action, || {
                let ty = ValueType::of(host, ty);
                let values = opened::<Ply>(&file).borrow().values(
                    &element,
                    &texts_of(&names),
                    ty.element,
                    &ty.axes,
                )?;
                Ok(ty.arrays_of(&values)?.1)
            })
        },
    );
    registry.add(
        "ply_lists",
        |host: &Host, file: Object, element: String, name: String, action: String, ty: i32| {
            let (failure, reason, (lengths, values)) = attempt(&action, || {
                let ply = opened::<Ply>(&file).borrow();
                let (lengths, values) = ply.lists(&element, &name)?;
                Ok((fitting(int_array(lengths))?, ValueType::of(host, ty).arrays_of(&values)?.1))
            });
            (failure, reason, lengths, values)
        },
    );
    registry.add(
        "ply_add",
        |host: &Host,
         file: Object,
         element: String,
         names: Object,
         shape: Object,
         values: Object,
         ty: i32| {
            let (failure, reason, ()) = attempt(&format!("add to `{element}`"), || {
                let values = ValueType::of(host, ty).tensor_of(&shape, &values)?;
                opened::<Ply>(&file)
                    .borrow_mut()
                    .add(&element, &texts_of(&names), &values)
                    .map_err(Fault::misuse)
            });
            (failure, reason)
        },
    );
    registry.add(
        "ply_add_lists",
        |host: &Host,
         file: Object,
         element: String,
         name: String,
         lengths: Object,
         shape: Object,
         values: Object,
         ty: i32| {
            let (failure, reason, ()) = attempt(&format!("add to `{element}`"), || {
                let values = ValueType::of(host, ty).tensor_of(&shape, &values)?;
                let lengths = bytemuck::cast_slice(lengths.bytes());
                opened::<Ply>(&file)
                    .borrow_mut()
                    .add_lists(&element, &name, lengths, &values)
                    .map_err(Fault::misuse)
            });
            (failure, reason)
        },
    );
}
