//! Reading a PLY file. Its columns grow as values are found, so the counts that it claims allocate nothing.

use super::{Column, Ply, TYPES, Table, place};
use crate::element::Number;
use crate::tensor::MOST_VALUES;
use crate::{Element, Result, quoted, signature};
use indexmap::IndexMap;
use serde_ply::{ElementDef, PlyFormat, PlyHeader, PlyReader, PropertyType, ScalarType};
use std::str::SplitWhitespace;

impl Ply {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        // Only a text file, as an editor saved it, has a byte order mark.
        let decoded = encoding_rs::Encoding::for_bom(bytes).map(|(encoding, _)| encoding.decode(bytes).0);
        let bytes = decoded.as_ref().map_or(bytes, |text| text.as_bytes());
        if !bytes.trim_ascii_start().starts_with(b"ply") {
            return Err(signature::mismatch(bytes, "a PLY file"));
        }
        let first_end =
            bytes.iter().position(|byte| b"\r\n".contains(byte)).map_or(&[][..], |at| &bytes[at..]);
        let line_end =
            if matches!(first_end, [b'\r', next, ..] if !b"\r\n".contains(next)) { b'\r' } else { b'\n' };
        let (header, header_lines, body) = split_header(bytes, line_end)?;
        let tables = match header.format {
            PlyFormat::Ascii => {
                let text = String::from_utf8_lossy(body);
                // DOS ended a file with this character.
                let lines =
                    (header_lines + 1..).zip(text.trim_end_matches('\x1a').split(char::from(line_end)));
                let lines = lines.filter(|(_, line)| !line.trim().is_empty());
                read_tables(&header, &mut Text { lines, line: header_lines, words: "".split_whitespace() })
            }
            format => {
                let is_big_endian = format == PlyFormat::BinaryBigEndian;
                read_tables(&header, &mut Binary { rest: body, file_bytes: bytes.len(), is_big_endian })
            }
        };
        Ok(Self { tables: tables?, comments: header.comments, notes: header.obj_info })
    }
}

/// The header, its number of lines, and what follows it.
fn split_header(bytes: &[u8], line_end: u8) -> Result<(PlyHeader, usize, &[u8])> {
    let (mut text, mut length) = (String::new(), 0);
    for (number, line) in (1..).zip(bytes.split_inclusive(|&byte| byte == line_end)) {
        length += line.len();
        // Comments come in any encoding, and the parser takes only UTF-8.
        text.extend([String::from_utf8_lossy(line).trim(), "\n"]);
        if line.trim_ascii() == b"end_header" {
            let reader = PlyReader::from_reader(text.trim_start().as_bytes());
            let reader =
                reader.map_err(|error| format!("its header is damaged: {}", quoted(&error.0.to_string())))?;
            return Ok((reader.header().clone(), number, &bytes[length..]));
        }
    }
    Err(format!("it ends at byte {}, with no `end_header`", bytes.len()))
}

fn read_tables(header: &PlyHeader, body: &mut impl Body) -> Result<IndexMap<String, Table>> {
    let mut tables = IndexMap::new();
    for definition in &header.elem_defs {
        if tables.insert(definition.name.clone(), read_table(definition, body)?).is_some() {
            return Err(format!("it has two elements called {}", quoted(&definition.name)));
        }
    }
    // A count that is too small would lose rows.
    if body.has_more() {
        return Err(format!("{} is past the last row that its header counts", body.position()));
    }
    Ok(tables)
}

fn read_table(
    ElementDef { name, count: rows, properties }: &ElementDef,
    body: &mut impl Body,
) -> Result<Table> {
    if *rows > MOST_VALUES {
        return Err(format!("its header claims {rows} of {}, and the limit is {MOST_VALUES}", quoted(name)));
    }
    let element_of = |ty: ScalarType| TYPES.iter().find(|known| known.1 == ty).expect("each is listed").0;
    let (mut columns, mut counters) = (IndexMap::new(), Vec::new());
    for property in properties {
        let (counter, element) = match property.property_type {
            PropertyType::Scalar(ty) => (None, element_of(ty)),
            PropertyType::List { count_type, data_type } => {
                (Some(element_of(count_type)), element_of(data_type))
            }
        };
        let column = Column { element, values: Vec::new(), lengths: counter.map(|_| Vec::new()) };
        if columns.insert(property.name.clone(), column).is_some() {
            return Err(format!("{} has two properties called {}", quoted(name), quoted(&property.name)));
        }
        counters.push(counter);
    }
    for row in 0..if columns.is_empty() { 0 } else { *rows } {
        if !body.start_row() {
            return Err(format!("it ends after {row} of its {rows} rows of {}", quoted(name)));
        }
        for ((property, column), &counter) in columns.iter_mut().zip(&counters) {
            let outcome = read_cell(column, counter, body);
            outcome
                .map_err(|fault| format!("{}: {} {fault}", body.position(), place(name, row, property)))?;
        }
        if !body.ends_row() {
            return Err(format!(
                "{} has more values than its header gives to {}",
                body.position(),
                quoted(name)
            ));
        }
    }
    Ok(Table { rows: *rows, columns })
}

/// One number, or a list whose length is a `counter`.
fn read_cell(column: &mut Column, counter: Option<Element>, body: &mut impl Body) -> Result<()> {
    let mut length = 1;
    if let Some((counter, lengths)) = counter.zip(column.lengths.as_mut()) {
        let number = counter.load(&body.next(counter)?[..counter.bytes()]);
        length = number.real() as i32;
        if length < 0 || f64::from(length) != number.real() {
            return Err(format!("has the length {number}"));
        }
        lengths.push(length);
    }
    for _ in 0..length {
        column.values.extend_from_slice(&body.next(column.element)?[..column.element.bytes()]);
    }
    Ok(())
}

/// What follows the header.
trait Body {
    /// Whether there is another row.
    fn start_row(&mut self) -> bool;

    /// A little-endian value, in the first bytes.
    fn next(&mut self, element: Element) -> Result<[u8; 8]>;

    /// Whether nothing is left of the row.
    fn ends_row(&mut self) -> bool;

    fn position(&self) -> String;

    /// Whether anything follows the last row.
    fn has_more(&mut self) -> bool;
}

struct Text<'a, Lines> {
    /// Those that are not blank, with their numbers.
    lines: Lines,
    line: usize,
    words: SplitWhitespace<'a>,
}

impl<'a, Lines: Iterator<Item = (usize, &'a str)>> Body for Text<'a, Lines> {
    fn start_row(&mut self) -> bool {
        let Some((number, line)) = self.lines.next() else { return false };
        (self.line, self.words) = (number, line.split_whitespace());
        true
    }

    fn next(&mut self, element: Element) -> Result<[u8; 8]> {
        let (word, mut cell) = (self.words.next().ok_or("is missing")?, [0; 8]);
        let number =
            Number::parse(word).ok_or_else(|| format!("is {}, which is not a number", quoted(word)))?;
        element.store(number, &mut cell[..element.bytes()])?;
        Ok(cell)
    }

    fn ends_row(&mut self) -> bool {
        self.words.next().is_none()
    }

    fn position(&self) -> String {
        format!("line {}", self.line)
    }

    fn has_more(&mut self) -> bool {
        self.start_row()
    }
}

struct Binary<'a> {
    rest: &'a [u8],
    file_bytes: usize,
    is_big_endian: bool,
}

impl Body for Binary<'_> {
    fn start_row(&mut self) -> bool {
        !self.rest.is_empty()
    }

    fn next(&mut self, element: Element) -> Result<[u8; 8]> {
        let (source, mut cell) = (self.rest.split_off(..element.bytes()).ok_or("is cut short")?, [0; 8]);
        cell[..source.len()].copy_from_slice(source);
        if self.is_big_endian {
            cell[..source.len()].reverse();
        }
        Ok(cell)
    }

    fn ends_row(&mut self) -> bool {
        true
    }

    fn position(&self) -> String {
        format!("byte {}", self.file_bytes - self.rest.len())
    }

    fn has_more(&mut self) -> bool {
        // Some programs end even these files with a line end.
        !matches!(self.rest, b"" | b"\n" | b"\r\n")
    }
}
