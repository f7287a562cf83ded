//! The types of parameters and results, and how to reach each leaf of one.

use crate::Language;
use dreamc_ir::{Scalar, Shape};
use dreamc_text::{Binding, Expr, Names};
use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};

/// The text that leads to a leaf.
#[derive(Clone)]
pub(crate) struct Path(Vec<Step>);

#[derive(Clone)]
enum Step {
    Text(String),
    /// Into a fixed array of this length.
    Element(u32),
}

impl Path {
    pub fn named(name: impl Into<String>) -> Self {
        Self(vec![Step::Text(name.into())])
    }

    pub fn array(name: impl Into<String>, len: u32) -> Self {
        Self::named(name).then(Step::Element(len))
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    /// `known` is the cell's number if that is a constant. One that is out of range stands only in code that never runs.
    pub fn cell(&self, cell: &Expr, known: Option<i128>) -> Expr {
        let all: u32 =
            self.0.iter().map(|step| if let Step::Element(len) = step { *len } else { 1 }).product();
        let (mut inner, factor) = (all, cell.within(Binding::Product));
        let steps = self.0.iter().map(|step| match *step {
            Step::Text(ref text) => text.clone(),
            Step::Element(len) => {
                let is_outermost = inner == all;
                inner /= len;
                match known {
                    Some(known) => format!("[{}]", known.max(0) as u32 / inner % len),
                    None if len == all => format!("[{cell}]"),
                    None if inner == 1 => format!("[{factor} % {len}]"),
                    None if is_outermost => format!("[{factor} / {inner}]"),
                    None => format!("[{factor} / {inner} % {len}]"),
                }
            }
        });
        Expr::primary(steps.collect::<String>())
    }
}

/// The types that a file declares.
pub(crate) struct Types {
    language: Language,
    pub declarations: Vec<String>,
    /// Of each struct.
    pub reflection: Vec<Json>,
    /// The name of each, and those of its fields.
    known: FxHashMap<Shape, (String, Vec<String>)>,
}

/// A language has no type without bytes, so such a field or parameter is left out.
pub(crate) fn is_empty(shape: &Shape) -> bool {
    shape.packing().size == 0
}

impl Types {
    pub fn new(language: Language) -> Self {
        Self { language, declarations: Vec::new(), reflection: Vec::new(), known: FxHashMap::default() }
    }

    fn matrix(&self, shape: &Shape) -> Option<String> {
        let (_, rows, columns) = shape.as_matrix().filter(|&(scalar, ..)| scalar != Scalar::F64)?;
        self.language.matrix(rows, columns)
    }

    pub fn name(&mut self, shape: &Shape, names: &mut Names) -> String {
        let (language, shape) = (self.language, shape.lanes());
        if let Some(known) = self.matrix(shape).or_else(|| Some(self.known.get(shape)?.0.clone())) {
            return known;
        }
        match *shape {
            Shape::Scalar(scalar) => language.scalar(scalar).into(),
            Shape::Vector(scalar, len) => language.vector(scalar, len).unwrap_or_else(|| {
                let fields = ["x", "y", "z", "w"].map(|name| (name.to_owned(), Shape::Scalar(scalar)));
                let name = format!("{}{len}", language.scalar(scalar));
                self.structure(shape, &name, &fields[..len as usize], names)
            }),
            Shape::Array(ref element, len) => self.array(shape, element, len, names),
            Shape::Struct { ref name, ref fields } => self.structure(shape, name, fields, names),
        }
    }

    fn array(&mut self, shape: &Shape, element: &Shape, len: u32, names: &mut Names) -> String {
        let element = self.name(element, names);
        let name = match self.language {
            Language::Wgsl => return format!("array<{element}, {len}>"),
            Language::Msl => return format!("metal::array<{element}, {len}>"),
            Language::Glsl => {
                let (innermost, lengths) = element.split_at(element.find('[').unwrap_or(element.len()));
                return format!("{innermost}[{len}]{lengths}");
            }
            Language::Hlsl | Language::Cuda => {
                let stem = names.without_prefix(&element);
                names.fresh(&format!("{stem}.x{len}"))
            }
        };
        self.declarations.push(match self.language {
            Language::Hlsl => format!("typedef {element} {name}[{len}];"),
            _ => format!(
                "struct {name} {{\n    {element} cells[{len}];\n    \
                 __device__ {element}& operator[](int k) {{ return cells[k]; }}\n    \
                 __device__ const {element}& operator[](int k) const {{ return cells[k]; }}\n}};"
            ),
        });
        self.known.insert(shape.clone(), (name.clone(), Vec::new()));
        name
    }

    fn structure(
        &mut self,
        shape: &Shape,
        name: &str,
        fields: &[(String, Shape)],
        names: &mut Names,
    ) -> String {
        let language = self.language;
        let (mut own, mut lines) = (Names::new("", move |name| language.is_keyword(name)), String::new());
        let is_usable = |name: &str| {
            let is_plain = name.trim_start_matches('_').starts_with(|c: char| c.is_ascii_alphabetic());
            is_plain && !name.contains("__") && !language.is_keyword(name)
        };
        fields.iter().filter(|(name, _)| is_usable(name)).for_each(|(name, _)| own.reserve(name));
        let members = fields.iter().map(|(name, field)| {
            let member = match name.starts_with(|c: char| c.is_ascii_digit()) {
                _ if is_usable(name) => name.clone(),
                true => own.fresh(&format!("item{name}")),
                false => own.fresh(name),
            };
            if !is_empty(field) {
                let end = if language == Language::Wgsl { "," } else { ";" };
                lines += &format!("    {}{end}\n", language.typed(&self.name(field, names), &member));
            }
            member
        });
        let members: Vec<String> = members.collect();
        let name = names.fresh(if name.starts_with('(') { "Tuple" } else { name });
        let end = if language == Language::Wgsl { "" } else { ";" };
        self.declarations.push(format!("struct {name} {{\n{lines}}}{end}"));
        let renamed =
            fields.iter().zip(&members).map(|((field, _), member)| (field.clone(), member.as_str()));
        self.reflection.push(json!({ "name": name, "fields": Json::from_iter(renamed) }));
        self.known.insert(shape.clone(), (name.clone(), members));
        name
    }

    /// One for each leaf of a value at `whole`, whose type has been named.
    pub fn paths(&self, shape: &Shape, whole: &Path) -> Vec<Path> {
        let (shape, then) = (shape.lanes(), |text: String| whole.then(Step::Text(text)));
        if let (Some((_, rows, columns)), Some(_)) = (shape.as_matrix(), self.matrix(shape)) {
            let cells = (0..columns).flat_map(|column| (0..rows).map(move |row| (row, column)));
            let path = |(row, column)| match self.language {
                Language::Hlsl => then(format!("[{row}][{column}]")),
                _ => then(format!("[{column}][{row}]")),
            };
            return cells.map(path).collect();
        }
        match shape {
            // No code that runs can name a cell of it.
            _ if is_empty(shape) => Vec::from_iter(shape.leaves().iter().map(|_| Path(Vec::new()))),
            Shape::Scalar(_) => vec![whole.clone()],
            &Shape::Vector(_, len) => {
                "xyzw".chars().take(len as usize).map(|it| then(format!(".{it}"))).collect()
            }
            Shape::Array(element, len) => self.paths(element, &whole.then(Step::Element(*len))),
            Shape::Struct { fields, .. } => {
                let each = fields.iter().zip(&self.known[shape].1);
                each.flat_map(|((_, field), member)| self.paths(field, &then(format!(".{member}")))).collect()
            }
        }
    }
}
