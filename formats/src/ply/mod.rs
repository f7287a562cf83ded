//! PLY files of points and meshes: named elements, each of which is a table with a column for each property.

mod read;
mod write;

use crate::{Element, Result, Tensor, missing, quoted, zeros};
use indexmap::IndexMap;
use serde_ply::ScalarType;

/// The format's types, with the names that all readers know.
const TYPES: [(Element, ScalarType, &str); 8] = [
    (Element::I8, ScalarType::I8, "char"),
    (Element::U8, ScalarType::U8, "uchar"),
    (Element::I16, ScalarType::I16, "short"),
    (Element::U16, ScalarType::U16, "ushort"),
    (Element::I32, ScalarType::I32, "int"),
    (Element::U32, ScalarType::U32, "uint"),
    (Element::F32, ScalarType::F32, "float"),
    (Element::F64, ScalarType::F64, "double"),
];

#[derive(Default)]
pub struct Ply {
    comments: Vec<String>,
    /// The header's `obj_info` lines.
    notes: Vec<String>,
    tables: IndexMap<String, Table>,
}

/// What the format calls an element, such as `vertex`.
struct Table {
    rows: usize,
    columns: IndexMap<String, Column>,
}

/// What the format calls a property.
struct Column {
    element: Element,
    /// Little-endian, with those of lists end to end.
    values: Vec<u8>,
    /// Of each row's list, if the column holds lists.
    lengths: Option<Vec<i32>>,
}

impl Ply {
    pub fn comments(&self) -> &[String] {
        &self.comments
    }

    pub fn add_comment(&mut self, text: &str) {
        self.comments.extend(text.lines().flat_map(|line| line.split('\r')).map(String::from));
    }

    pub fn elements(&self) -> impl ExactSizeIterator<Item = &str> {
        self.tables.keys().map(String::as_str)
    }

    /// Zero if there is no such element.
    pub fn rows(&self, element: &str) -> usize {
        self.tables.get(element).map_or(0, |table| table.rows)
    }

    pub fn properties(&self, element: &str) -> impl Iterator<Item = &str> {
        self.tables.get(element).into_iter().flat_map(|table| table.columns.keys()).map(String::as_str)
    }

    fn column(&self, element: &str, name: &str) -> Result<&Column> {
        let table = self.tables.get(element);
        let table = table.ok_or_else(|| missing(&format!("element {}", quoted(element)), self.elements()))?;
        let property = format!("property {} of {}", quoted(name), quoted(element));
        table.columns.get(name).ok_or_else(|| missing(&property, table.columns.keys().map(String::as_str)))
    }

    /// The properties `names` of each row in turn, as values of `ty` that have the given `axes`.
    pub fn values(&self, element: &str, names: &[String], ty: Element, axes: &[usize]) -> Result<Tensor> {
        check_axes(names, axes)?;
        let columns = names.iter().map(|name| match self.column(element, name)? {
            Column { lengths: Some(_), .. } => {
                Err(format!("{} holds lists, which `lists` reads", quoted(name)))
            }
            column => Ok(column),
        });
        let (columns, rows, size) = (columns.collect::<Result<Vec<_>>>()?, self.rows(element), ty.bytes());
        let mut bytes = zeros(crate::tensor::count(&[rows, names.len()])? * size)?;
        for (index, (name, column)) in names.iter().zip(columns).enumerate() {
            let cells = bytes.chunks_exact_mut(size).skip(index).step_by(names.len());
            for (row, (source, cell)) in
                column.values.chunks_exact(column.element.bytes()).zip(cells).enumerate()
            {
                let stored = ty.store(column.element.load(source), cell);
                stored.map_err(|fault| format!("{} {fault}", place(element, row, name)))?;
            }
        }
        let leading = if axes.is_empty() { rows * names.len() } else { rows };
        Tensor::new(ty, [&[leading], axes].concat(), bytes.into())
    }

    /// The length of each row's list, and all their values.
    pub fn lists(&self, element: &str, name: &str) -> Result<(&[i32], Tensor)> {
        let Column { element, values, lengths } = self.column(element, name)?;
        let lengths = lengths
            .as_ref()
            .ok_or_else(|| format!("{} holds numbers, which `values` reads", quoted(name)))?;
        Ok((lengths, Tensor::new(*element, vec![values.len() / element.bytes()], values.clone().into())?))
    }

    /// The opposite of [`Self::values`]. It replaces properties of those names.
    pub fn add(&mut self, element: &str, names: &[String], values: &Tensor) -> Result<()> {
        check_axes(names, &values.shape[1..])?;
        let (count, values) = (values.count(), storable(values)?);
        if !count.is_multiple_of(names.len()) {
            return Err(format!("{count} values do not make rows of {} properties", names.len()));
        }
        let columns = names.iter().enumerate().map(|(index, name)| {
            let cells = values.values.chunks_exact(values.element.bytes()).skip(index).step_by(names.len());
            (
                name.clone(),
                Column { values: cells.flatten().copied().collect(), element: values.element, lengths: None },
            )
        });
        let columns = IndexMap::from_iter(columns);
        if columns.len() < names.len() {
            return Err("two of the properties have one name".into());
        }
        self.insert(element, count / names.len(), columns)
    }

    /// The opposite of [`Self::lists`].
    pub fn add_lists(&mut self, element: &str, name: &str, lengths: &[i32], values: &Tensor) -> Result<()> {
        let column = Column { lengths: Some(lengths.to_vec()), ..storable(values)? };
        self.insert(element, lengths.len(), IndexMap::from([(name.into(), column)]))
    }

    fn insert(&mut self, element: &str, rows: usize, columns: IndexMap<String, Column>) -> Result<()> {
        let is_word = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
        if let Some(name) = columns.keys().map(String::as_str).chain([element]).find(|name| !is_word(name)) {
            return Err(format!("a name in a PLY file is one word of ASCII, which {} is not", quoted(name)));
        }
        let table = self.tables.entry(element.into()).or_insert(Table { rows, columns: IndexMap::new() });
        if table.rows != rows && table.columns.keys().any(|name| !columns.contains_key(name)) {
            return Err(format!("its other properties have {} rows, not {rows}", table.rows));
        }
        table.rows = rows;
        table.columns.extend(columns);
        Ok(())
    }
}

/// A value that is a vector or an array takes a whole row.
fn check_axes(names: &[String], axes: &[usize]) -> Result<()> {
    let numbers: usize = axes.iter().product();
    match names.len() {
        0 => Err("no property is named".into()),
        count if !axes.is_empty() && count != numbers => {
            Err(format!("each value has {numbers} numbers, so it needs as many properties, not {count}"))
        }
        _ => Ok(()),
    }
}

/// The values in the nearest type that the format has.
fn storable(tensor: &Tensor) -> Result<Column> {
    let element = match tensor.element {
        Element::Bool => Element::U8,
        Element::I64 => Element::I32,
        Element::U64 => Element::U32,
        Element::F16 | Element::Bf16 => Element::F32,
        element => element,
    };
    let mut values = zeros(tensor.count() * element.bytes())?;
    tensor
        .convert(element, &mut values)
        .map_err(|fault| format!("{fault}, and PLY has no larger integers"))?;
    Ok(Column { element, values, lengths: None })
}

/// Names a value in a message.
fn place(element: &str, row: usize, property: &str) -> String {
    format!("{} of {} {row}", quoted(property), quoted(element))
}
