//! The IR as text, for snapshots and `--emit ir`.

use crate::{Constant, Function, FunctionId, Inst, Item, Module, Op, Region, Scalar, Type, Value};
use rustc_hash::FxHashMap;
use std::fmt::{self, Write};

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Item::Scalar(scalar) => scalar.fmt(f),
            Item::Object => f.write_str("object"),
            Item::Buffer(_) => f.write_str("buffer"),
            Item::Tile(tile) => write!(f, "tile_{}x{}_{}", tile.rows, tile.columns, tile.scalar),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Item(item) => item.fmt(f),
            Type::Place(place) => write!(f, "[{}; {}]", place.item, place.len),
        }
    }
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.scalar(), self.as_integer(), self.as_float()) {
            (None, ..) => write!(f, "empty_{}", self.item),
            (Some(Scalar::I32), Some(integer), _) => write!(f, "{integer}"),
            (Some(scalar), Some(integer), _) => write!(f, "{integer}_{scalar}"),
            (Some(Scalar::F32), _, Some(float)) => write!(f, "{:?}", float as f32),
            (Some(scalar), _, Some(float)) => write!(f, "{float:?}_{scalar}"),
            (Some(_), None, None) => write!(f, "{}", self.bits != 0),
        }
    }
}

impl Module {
    /// `function` as text. It need not be one of the module's own.
    pub fn print_function(&self, function: &Function) -> String {
        let mut printer =
            Printer { module: self, function, numbers: FxHashMap::default(), text: String::new() };
        let params = printer.define(&function.body.params);
        printer.line(0, format_args!("function {}({params}) {{", function.name));
        printer.body(&function.body, 1, "return");
        printer.line(0, format_args!("}}"));
        printer.text
    }

    /// `roots` and the functions that they refer to, as text.
    pub fn print(&self, roots: impl IntoIterator<Item = FunctionId>) -> String {
        let functions = self.reachable(roots).into_iter();
        functions.map(|id| self.print_function(&self.functions[id])).collect::<Vec<_>>().join("\n")
    }
}

struct Printer<'a> {
    module: &'a Module,
    function: &'a Function,
    /// Values are numbered as they appear, so that the text does not depend on dead ones.
    numbers: FxHashMap<Value, usize>,
    text: String,
}

impl Printer<'_> {
    fn line(&mut self, depth: usize, line: fmt::Arguments<'_>) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "{:1$}{line}", "", 2 * depth);
    }

    fn value(&mut self, value: Value) -> String {
        if let Some(constant) = self.function.constant(value) {
            return constant.to_string();
        }
        let next = self.numbers.len();
        let number = self.numbers.entry(value).or_insert(next);
        match self.function.value_name(value) {
            Some(name) => format!("%{name}.{number}"),
            None => format!("%{number}"),
        }
    }

    fn list(&mut self, values: &[Value]) -> String {
        values.iter().map(|&value| self.value(value)).collect::<Vec<_>>().join(", ")
    }

    fn define(&mut self, values: &[Value]) -> String {
        let typed = |&value: &Value| format!("{}: {}", self.value(value), self.function.ty(value));
        values.iter().map(typed).collect::<Vec<_>>().join(", ")
    }

    fn body(&mut self, region: &Region, depth: usize, keyword: &str) {
        for inst in &region.insts {
            self.inst(inst, depth);
        }
        if !region.yields.is_empty() {
            let yields = self.list(&region.yields);
            self.line(depth, format_args!("{keyword} {yields}"));
        }
    }

    fn inst(&mut self, inst: &Inst, depth: usize) {
        let mut head = self.define(&inst.results);
        if !head.is_empty() {
            head += " = ";
        }
        head += &self.op(&inst.op);
        if !inst.args.is_empty() {
            head = format!("{head} {}", self.list(&inst.args));
        }
        for (position, region) in inst.regions.iter().enumerate() {
            if position > 0 {
                if region.insts.is_empty() && region.yields.is_empty() {
                    continue;
                }
                head += " else";
            }
            if !region.params.is_empty() {
                head = format!("{head} with ({})", self.define(&region.params));
            }
            self.line(depth, format_args!("{head} {{"));
            self.body(region, depth + 1, "yield");
            head = "}".into();
        }
        self.line(depth, format_args!("{head}"));
    }

    fn op(&self, op: &Op) -> String {
        let name = |function: FunctionId| &self.module.functions[function].name;
        match op {
            Op::Unary(op) => op.name().into(),
            Op::Binary(op) => op.name().into(),
            Op::Compare(op) => op.name().into(),
            Op::Convert(_) => "convert".into(),
            Op::Bitcast(_) => "bitcast".into(),
            Op::Index { len } => format!("index[{len}]"),
            Op::Block(label) => format!("block[{}]", label.0),
            Op::Exit(label) => format!("exit[{}]", label.0),
            Op::Call(callee) => format!("call[{}]", name(*callee)),
            Op::Differentiate(request) => format!("{}[{}]", snake_case(request.mode), name(request.function)),
            Op::FunctionAddress(function) => format!("function_address[{}]", name(*function)),
            Op::Host(name) => format!("host[{name}]"),
            Op::New(_) => "new".into(),
            Op::Text(text) => format!("text {text:?}"),
            Op::Field { field, .. } => format!("field[{field}]"),
            Op::Element { field, .. } => format!("element[{field}]"),
            Op::Global(global) => format!("global[{}]", self.module.globals[*global].name),
            Op::WorkgroupArray { len } => format!("workgroup_array[{len}]"),
            Op::BufferLoad { leaf } => format!("buffer_load[{leaf}]"),
            Op::BufferStore { leaf } => format!("buffer_store[{leaf}]"),
            Op::Atomic { op, leaf } => format!("atomic_{}[{leaf}]", snake_case(op)),
            Op::Layer(op, shape) => {
                format!("layer_{}[{} to {}]", snake_case(op), shape.inputs, shape.outputs)
            }
            Op::Builtin(builtin) => snake_case(builtin),
            other => snake_case(other),
        }
    }
}

/// `GlobalId(X)` as `global_id_x`.
fn snake_case(item: impl fmt::Debug) -> String {
    let mut text = String::new();
    for letter in format!("{item:?}").chars().filter(|letter| letter.is_alphanumeric()) {
        if letter.is_uppercase() && !text.is_empty() {
            text.push('_');
        }
        text.push(letter.to_ascii_lowercase());
    }
    text
}
