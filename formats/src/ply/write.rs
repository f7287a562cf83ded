//! Writing a PLY file.

use super::{Column, Ply, TYPES, Table};
use crate::Element;

impl Ply {
    /// A binary file is little-endian.
    pub fn write(&self, is_text: bool) -> Vec<u8> {
        let mut bytes = self.header(is_text).into_bytes();
        for table in self.tables.values().filter(|table| !table.columns.is_empty()) {
            table.write(&mut bytes, is_text);
        }
        bytes
    }

    fn header(&self, is_text: bool) -> String {
        let name_of = |element| TYPES.iter().find(|known| known.0 == element).expect("only these are kept").2;
        let format = if is_text { "ascii" } else { "binary_little_endian" };
        let mut lines = vec!["ply".into(), format!("format {format} 1.0")];
        lines.extend(self.comments.iter().map(|comment| format!("comment {comment}")));
        lines.extend(self.notes.iter().map(|note| format!("obj_info {note}")));
        for (name, table) in &self.tables {
            lines.push(format!("element {name} {}", table.rows));
            lines.extend(table.columns.iter().map(|(name, column)| match column.counter() {
                Some(counter) => {
                    format!("property list {} {} {name}", name_of(counter), name_of(column.element))
                }
                None => format!("property {} {name}", name_of(column.element)),
            }));
        }
        lines.join("\n") + "\nend_header\n"
    }
}

impl Table {
    fn write(&self, bytes: &mut Vec<u8>, is_text: bool) {
        let put = |bytes: &mut Vec<u8>, element: Element, cell: &[u8]| match is_text {
            true => bytes.extend(element.text(cell).bytes().chain([b' '])),
            false => bytes.extend_from_slice(cell),
        };
        let mut sources = Vec::from_iter(self.columns.values().map(|column| {
            let lists = column.counter().zip(column.lengths.as_ref());
            (column.element, lists, column.values.chunks_exact(column.element.bytes()))
        }));
        for row in 0..self.rows {
            for (element, lists, cells) in &mut sources {
                let length = lists.map_or(1, |(counter, lengths)| {
                    put(bytes, counter, &lengths[row].to_le_bytes()[..counter.bytes()]);
                    lengths[row] as usize
                });
                cells.take(length).for_each(|cell| put(bytes, *element, cell));
            }
            if is_text {
                bytes.pop();
                bytes.push(b'\n');
            }
        }
    }
}

impl Column {
    /// The type of a list's length. Some readers of meshes take only a byte.
    fn counter(&self) -> Option<Element> {
        let are_short = self.lengths.as_ref()?.iter().all(|&length| length <= u8::MAX.into());
        Some(if are_short { Element::U8 } else { Element::I32 })
    }
}
