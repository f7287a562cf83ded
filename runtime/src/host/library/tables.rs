//! CSV files.

use super::allocated;
use super::arrays::{element_of, strings, to_tensor, values_like};
use super::files::{Fault, attempt, fitting, load, save};
use crate::host::{Host, Object, Registry};
use dreamc_formats::csv::{self, Decimal, Options, Table};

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
         missing: f64| {
            load(&path, |bytes| {
                let options = Options {
                    separator: separator_of(&separator)?,
                    decimal: decimal_of(&decimal)?,
                    header: (header >= 0).then_some(header > 0),
                    skip_first: skip_first
                        .try_into()
                        .map_err(|_| Fault::misuse("`skip_first` is negative"))?,
                    skip_last: skip_last.try_into().ok(),
                    missing: fills.then_some(missing),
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
    registry.add("csv_numbers", |_: &Host, handle: Object, indices: Object, sample: Object| {
        query(&handle, |table| {
            let indices: &[i32] = bytemuck::cast_slice(indices.bytes());
            let columns = indices.iter().map(|&index| table.at(index)).collect::<Result<Vec<_>, _>>()?;
            values_like(&sample, &table.numbers(&columns, element_of(&sample)?)?)
        })
    });
    registry.add(
        "csv_write",
        |_: &Host, path: String, names: Object, shape: Object, values: Object, sample: Object| {
            let names =
                Vec::from_iter((0..names.length()).map(|index| names.field_object(index, 0).to_text()));
            let tensor = to_tensor(&shape, &values, &sample);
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
