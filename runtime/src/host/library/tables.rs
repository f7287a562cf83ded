//! CSV files.

use super::allocated;
use super::arrays::{ValueType, strings, texts_of};
use super::files::{Fault, attempt, fitting, load, save};
use crate::host::{Host, Object, Registry};
use dreamc_formats::csv::{self, Decimal, Encoding, Options, Table};

/// A table, with the path that its errors name.
struct Opened(Table, String);

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        "csv_read",
        |_: &Host,
         path: String,
         separator: String,
         decimal: String,
         header: i32,
         skip_first: i32,
         skip_last: i32,
         fills: bool,
         missing: f64,
         comments: i32,
         empty_rows: i32,
         encoding: String| {
            let choice = |number: i32| (number >= 0).then_some(number > 0);
            load(&path, |bytes| {
                let options = Options {
                    separator: separator_of(&separator)?,
                    decimal: decimal_of(&decimal)?,
                    header: choice(header),
                    skip_first: skip_first
                        .try_into()
                        .map_err(|_| Fault::misuse("`skip_first` is negative"))?,
                    skip_last: skip_last.try_into().ok(),
                    missing: fills.then_some(missing),
                    comments: choice(comments),
                    empty_rows: choice(empty_rows),
                    encoding: encoding_of(&encoding)?,
                };
                Ok(Object::native(Opened(Table::read(&bytes, options)?, path.clone()), 0))
            })
        },
    );
    registry.add("csv_size", |_: &Host, handle: Object| {
        let Opened(table, _) = opened(&handle);
        (table.rows() as i32, table.columns() as i32)
    });
    registry.add("csv_names", |_: &Host, handle: Object| {
        let Opened(table, _) = opened(&handle);
        allocated(strings((0..table.columns()).map(|column| table.name(column))))
    });
    registry.add("csv_find", |_: &Host, handle: Object, name: String| {
        query(&handle, |table| Ok(table.find(&name)? as i32))
    });
    registry.add("csv_texts", |_: &Host, handle: Object, index: i32| {
        query(&handle, |table| fitting(strings(table.texts(table.at(index)?))))
    });
    registry.add("csv_numbers", |host: &Host, handle: Object, indices: Object, ty: i32| {
        query(&handle, |table| {
            let indices: &[i32] = bytemuck::cast_slice(indices.bytes());
            let columns = indices.iter().map(|&index| table.at(index)).collect::<Result<Vec<_>, _>>()?;
            let ty = ValueType::of(host, ty);
            Ok(ty.arrays_of(&table.numbers(&columns, ty.element)?)?.1)
        })
    });
    registry.add(
        "csv_write",
        |host: &Host, path: String, names: Object, shape: Object, values: Object, ty: i32| {
            let names = texts_of(&names);
            let tensor = ValueType::of(host, ty).tensor_of(&shape, &values);
            save(&path, tensor.and_then(|tensor| csv::write(&names, &tensor).map_err(Fault::misuse)))
        },
    );
}

fn opened(handle: &Object) -> &Opened {
    handle.as_native().expect("the library passes a table")
}

fn query<T: Default>(handle: &Object, work: impl FnOnce(&Table) -> Result<T, Fault>) -> (i32, String, T) {
    let Opened(table, path) = opened(handle);
    attempt(&format!("read `{path}`"), || work(table))
}

fn separator_of(text: &str) -> Result<Option<u8>, Fault> {
    match text.as_bytes() {
        [] => Ok(None),
        &[mark] if !b"\"\r\n".contains(&mark) => Ok(Some(mark)),
        _ => Err(Fault::misuse(format!(
            "a separator is one ASCII character, other than a quote or a line end, not {text:?}"
        ))),
    }
}

fn decimal_of(text: &str) -> Result<Option<Decimal>, Fault> {
    match text {
        "" => Ok(None),
        "." => Ok(Some(Decimal::Point)),
        "," => Ok(Some(Decimal::Comma)),
        _ => Err(Fault::misuse(format!("a decimal mark is \".\" or \",\", not {text:?}"))),
    }
}

fn encoding_of(label: &str) -> Result<Option<&'static Encoding>, Fault> {
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        None if !label.is_empty() => Err(Fault::misuse(format!(
            "an encoding has a name such as \"utf-8\" or \"shift_jis\", not {label:?}"
        ))),
        found => Ok(found),
    }
}
