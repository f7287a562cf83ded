//! Tables of numbers, as spreadsheets, programs and people write them.
//!
//! What a file leaves open is an error that names the line and the option that settles it.

mod cell;
mod grid;
mod layout;
mod left_out;
mod lookalikes;
mod quotes;
mod separator;
#[cfg(test)]
mod tests;
mod units;

pub use cell::Decimal;
pub use encoding_rs::Encoding;

use crate::element::Number;
use crate::{Element, Result, Tensor, listed, quoted, tensor, zeros};
use cell::Kind;
use grid::{Grid, Row};
use layout::Layout;

/// `None` leaves a choice to the file.
#[derive(Default)]
pub struct Options {
    /// ASCII. A space stands for any run of spaces and tabs.
    pub separator: Option<u8>,
    pub decimal: Option<Decimal>,
    /// Whether the first row that is not skipped holds names.
    pub header: Option<bool>,
    pub skip_first: usize,
    pub skip_last: Option<usize>,
    /// The value of an empty cell.
    pub missing: Option<f64>,
    /// Whether lines that start with `#` and a space are comments.
    pub comments: Option<bool>,
    /// Whether rows with nothing in them are data.
    pub empty_rows: Option<bool>,
    /// A byte order mark overrides it.
    pub encoding: Option<&'static Encoding>,
}

/// A column is converted only when it is asked for, so the others may hold anything.
pub struct Table {
    grid: Grid,
    layout: Layout,
    options: Options,
    /// The decimal mark that the data shows, if it shows just one.
    decimal: Option<Decimal>,
}

impl Table {
    pub fn read(bytes: &[u8], options: Options) -> Result<Self> {
        let grid = Grid::read(bytes, &options)?;
        let layout = Layout::find(&grid, &options)?;
        tensor::count(&[layout.data.len(), layout.columns])?;
        let shows = |mark| layout.data.iter().any(|row| grid.kinds(row).contains(&Kind::Marked(mark)));
        let decimal = match (shows(Decimal::Point), shows(Decimal::Comma)) {
            (true, false) => Some(Decimal::Point),
            (false, true) => Some(Decimal::Comma),
            _ => None,
        };
        Ok(Self { grid, layout, options, decimal })
    }

    pub fn rows(&self) -> usize {
        self.layout.data.len()
    }

    pub fn columns(&self) -> usize {
        self.layout.columns
    }

    /// Empty if the column has none.
    pub fn name(&self, column: usize) -> &str {
        self.layout.headers.first().map_or("", |&row| self.grid.text(&self.grid.rows[row], column))
    }

    /// The column of this name in any row of the header, in this letter case or else in any.
    pub fn find(&self, name: &str) -> Result<usize> {
        let lower = name.trim().to_lowercase();
        for (&row, is_exact) in self.layout.headers.iter().flat_map(|row| [(row, true), (row, false)]) {
            let row = &self.grid.rows[row];
            let mut found =
                (0..self.columns().min(row.filled)).filter(|&column| match self.grid.text(row, column) {
                    text if is_exact => text == name,
                    text => text.to_lowercase() == lower,
                });
            match (found.next(), found.next()) {
                (Some(column), None) => return Ok(column),
                (Some(first), Some(second)) => {
                    let (line, name) = (row.line, quoted(name));
                    return Err(format!("line {line} has {name} twice; ask for index {first} or {second}"));
                }
                _ => {}
            }
        }
        let names = listed((0..self.columns()).map(|column| self.name(column)));
        Err(match self.layout.headers.is_empty() {
            true => {
                let choice =
                    "ask for a column by its index, or pass `header: Some(true)` if the first row is one";
                format!("it has no header, so no column {}; {choice}", quoted(name))
            }
            false => {
                let guess = self.grid.guessed_encoding.map_or(String::new(), |encoding| {
                    format!(
                        "; its text was taken for {}, so pass `encoding` if it is in another",
                        encoding.name()
                    )
                });
                format!("it has no column {}, only {names}{guess}", quoted(name))
            }
        })
    }

    /// The column with this index, if there is one.
    pub fn at(&self, index: i32) -> Result<usize> {
        let column = usize::try_from(index).ok().filter(|&column| column < self.columns());
        column.ok_or_else(|| format!("index {index} is out of range for its {} columns", self.columns()))
    }

    pub fn texts(&self, column: usize) -> impl Iterator<Item = &str> {
        self.data().map(move |row| self.grid.written(row, column))
    }

    /// A row of values for each of the table's.
    pub fn numbers(&self, columns: &[usize], element: Element) -> Result<Tensor> {
        let size = element.bytes();
        let mut values = zeros(self.rows() * columns.len() * size)?;
        for (position, &column) in columns.iter().enumerate() {
            let decimal = self.decimal_of(column)?;
            for (row, cells) in self.data().zip(values.chunks_exact_mut(columns.len() * size)) {
                let cell = &mut cells[position * size..][..size];
                let stored = self.number(row, column, decimal).and_then(|number| element.store(number, cell));
                stored.map_err(|fault| format!("{} {fault}", self.place(row, column)))?;
            }
        }
        Tensor::new(element, vec![self.rows(), columns.len()], values.into())
    }

    fn data(&self) -> impl Iterator<Item = &Row> {
        self.layout.data.iter()
    }

    fn place(&self, row: &Row, column: usize) -> String {
        match self.name(column) {
            "" => format!("line {}, column {}", row.line, column + 1),
            name => format!("line {}, column {}", row.line, quoted(name)),
        }
    }

    fn number(&self, row: &Row, column: usize, decimal: Decimal) -> Result<Number> {
        let text = self.grid.text(row, column);
        match (self.grid.kind(row, column), decimal.parse(text)) {
            (Kind::Missing, _) => self.options.missing.map(Number::Real).ok_or_else(|| {
                let found = if text.is_empty() { "empty".into() } else { quoted(text) };
                let other = if row.filled == 0 {
                    ", or `empty_rows: Some(false)` to leave out such rows"
                } else {
                    ""
                };
                format!("is {found}; pass `missing: Some(value)` to fill such cells{other}")
            }),
            (_, Some(Number::Real(real)))
                if real.is_infinite() && text.contains(|c: char| c.is_ascii_digit()) =>
            {
                Err(format!("is {}, which is too large for any type", quoted(text)))
            }
            (_, Some(number)) => Ok(number),
            (Kind::Word | Kind::Fault, None) => Err(format!("is {}, which is not a number", quoted(text))),
            (_, None) => Err(format!("is {}, which is not a number with {}", quoted(text), decimal.name())),
        }
    }

    /// The mark that the column shows, or else the file does, or else that goes with the separator.
    fn decimal_of(&self, column: usize) -> Result<Decimal> {
        if let Some(decimal) = self.options.decimal {
            return Ok(decimal);
        }
        let first = |kind| self.data().find(|row| self.grid.kind(row, column) == kind);
        let shown = |row| format!("{} is {}", self.place(row, column), quoted(self.grid.text(row, column)));
        let (point, comma) = (Decimal::Point, Decimal::Comma);
        let own = match (first(Kind::Marked(point)), first(Kind::Marked(comma))) {
            (Some(one), Some(other)) => {
                return Err(format!(
                    "{}, with a decimal point, but {}, with a comma",
                    shown(one),
                    shown(other)
                ));
            }
            (one, other) => one.map(|_| point).or(other.map(|_| comma)),
        };
        // `1.234` is a decimal, unless a semicolon hints at a country where it is not, or `987` beside it
        // at a column of whole numbers.
        let trusts_points = match self.grid.separator {
            Some(b',') => true,
            Some(b';') => false,
            _ => !self.texts(column).any(|text| text.len() == 3 && text.parse::<u16>().is_ok()),
        };
        let doubtful = first(Kind::Either(comma)).or(first(Kind::Either(point)).filter(|_| !trusts_points));
        match (
            own.or(self.decimal.filter(|_| self.grid.separator != Some(b',') || doubtful.is_some())),
            doubtful,
        ) {
            (Some(decimal), _) => Ok(decimal),
            (None, None) => Ok(point),
            (None, Some(row)) => {
                let choice = "pass `decimal: \".\"` or `decimal: \",\"`";
                Err(format!(
                    "{}, whose mark may come before decimals or after thousands; {choice}",
                    shown(row)
                ))
            }
        }
    }
}

/// A matrix or one column, under `names` if there are any. Every value reads back as it was.
pub fn write(names: &[String], tensor: &Tensor) -> Result<Vec<u8>> {
    let columns = match tensor.shape[..] {
        [_] => 1,
        [_, columns] if columns > 0 => columns,
        _ => return Err(format!("a table has rows and columns, not the shape {:?}", tensor.shape)),
    };
    if !names.is_empty() && names.len() != columns {
        return Err(format!("its {columns} columns need as many names, not {}", names.len()));
    }
    // Quotes keep a name from being read as a value, a comment, or more than one cell.
    let is_misleading =
        |name: &String| name.contains(['#', ';', '|', '\t', '`', '=']) || Kind::of(name.trim()) != Kind::Word;
    let style =
        if names.iter().any(is_misleading) { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
    let mut header = csv::WriterBuilder::new().quote_style(style).from_writer(Vec::new());
    if !names.is_empty() {
        header.write_record(names).map_err(|error| error.to_string())?;
    }
    let mut writer = csv::Writer::from_writer(header.into_inner().map_err(|error| error.to_string())?);
    let element = tensor.element;
    for row in tensor.values.chunks_exact(columns * element.bytes()) {
        writer
            .write_record(row.chunks_exact(element.bytes()).map(|cell| element.text(cell)))
            .map_err(|error| error.to_string())?;
    }
    writer.into_inner().map_err(|error| error.to_string())
}
