//! Writes the text.

use super::spell::Spell;
use super::tokens::quoted;
use crate::{Function, FunctionId, GlobalId, HeapLayoutId, Inst, Module, Op, Place, Region, Value};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use std::hash::Hash;

impl Module {
    /// `function` as text, without what it refers to. It need not be one of the module's own.
    pub fn print_function(&self, function: &Function) -> String {
        Printer::new(self).function(&quoted(&function.name), function)
    }

    /// `roots` and all that they refer to, as text that [`Module::parse`] reads.
    pub fn print(&self, roots: impl IntoIterator<Item = FunctionId>) -> String {
        self.print_exactly(&self.reachable(roots))
    }

    /// The same for `functions` alone, in that order.
    pub fn print_exactly(&self, functions: &[FunctionId]) -> String {
        let mut printer = Printer::new(self);
        let labels: Vec<String> = functions.iter().map(|&id| printer.function_label(id)).collect();
        let bodies =
            functions.iter().zip(labels).map(|(&id, label)| printer.function(&label, &self.functions[id]));
        let mut parts: Vec<String> = bodies.collect();
        let shaders = self.shaders.iter().filter(|shader| functions.contains(&shader.function));
        let shaders: Vec<String> =
            shaders.map(|shader| format!("shader {}\n", shader.write(&mut printer))).collect();
        parts.insert(0, printer.declarations + &shaders.concat());
        parts.retain(|part| !part.is_empty());
        parts.join("\n")
    }
}

/// Names need not be unique, so a repeated one is labelled `name#2`, `name#3` and so on.
struct Labels<Id> {
    given: FxHashMap<Id, String>,
    uses: FxHashMap<String, usize>,
}

impl<Id: Eq + Hash> Labels<Id> {
    fn new() -> Self {
        Self { given: FxHashMap::default(), uses: FxHashMap::default() }
    }

    fn of(&mut self, id: Id, name: &str) -> String {
        let label = self.given.entry(id).or_insert_with(|| {
            let uses = self.uses.entry(name.into()).or_default();
            *uses += 1;
            if *uses > 1 || name.contains('#') { quoted(&format!("{name}#{uses}")) } else { quoted(name) }
        });
        label.clone()
    }
}

pub(super) struct Printer<'a> {
    pub module: &'a Module,
    functions: Labels<FunctionId>,
    globals: Labels<GlobalId>,
    layouts: IndexSet<HeapLayoutId>,
    /// A line for each global and layout that has been named.
    declarations: String,
}

impl<'a> Printer<'a> {
    fn new(module: &'a Module) -> Self {
        let (layouts, declarations) = Default::default();
        Self { module, functions: Labels::new(), globals: Labels::new(), layouts, declarations }
    }

    pub fn function_label(&mut self, id: FunctionId) -> String {
        self.functions.of(id, &self.module.functions[id].name)
    }

    pub fn global_label(&mut self, id: GlobalId) -> String {
        let (global, is_new) = (&self.module.globals[id], !self.globals.given.contains_key(&id));
        let label = self.globals.of(id, &global.name);
        if is_new {
            let place = global.place.write(self);
            self.declarations += &format!("global ${label}: {place}\n");
        }
        label
    }

    pub fn layout_label(&mut self, id: HeapLayoutId) -> String {
        let (number, is_new) = self.layouts.insert_full(id);
        if is_new {
            let places: Vec<Place> =
                self.module.heap_layout(id).fields.iter().map(|field| field.place).collect();
            let places = places.write(self);
            self.declarations += &format!("layout &{number}: {places}\n");
        }
        number.to_string()
    }

    fn function(&mut self, label: &str, function: &Function) -> String {
        let mut marks = Vec::new();
        function.origin.write_named("origin", self, &mut marks);
        function.differentiability.write_named("differentiability", self, &mut marks);
        function.assertion.write_named("assertion", self, &mut marks);
        marks.push("{".into());
        let mut body = Body { printer: self, function, numbers: IndexSet::new(), text: String::new() };
        let params = body.define(&function.body.params);
        body.line(0, &format!("function @{label}({params}) {}", marks.join(" ")));
        body.region(&function.body, 1, "return");
        body.line(0, "}");
        body.text
    }
}

struct Body<'a, 'm> {
    printer: &'a mut Printer<'m>,
    function: &'a Function,
    /// Values are numbered as they appear, so that the text does not depend on dead ones.
    numbers: IndexSet<Value>,
    text: String,
}

impl Body<'_, '_> {
    fn line(&mut self, depth: usize, line: &str) {
        self.text.extend([&"  ".repeat(depth), line, "\n"]);
    }

    fn value(&mut self, value: Value) -> String {
        if let Some(constant) = self.function.constant(value) {
            return constant.write(self.printer);
        }
        let (number, _) = self.numbers.insert_full(value);
        match self.function.value_name(value) {
            Some(name) => format!("%{}", quoted(&format!("{name}.{number}"))),
            None => format!("%{number}"),
        }
    }

    fn list(&mut self, values: &[Value]) -> String {
        values.iter().map(|&value| self.value(value)).collect::<Vec<_>>().join(", ")
    }

    fn define(&mut self, values: &[Value]) -> String {
        let typed = |&value: &Value| {
            format!("{}: {}", self.value(value), self.function.ty(value).write(self.printer))
        };
        values.iter().map(typed).collect::<Vec<_>>().join(", ")
    }

    fn region(&mut self, region: &Region, depth: usize, keyword: &str) {
        for inst in &region.insts {
            self.inst(inst, depth);
        }
        if !region.yields.is_empty() {
            let yields = self.list(&region.yields);
            self.line(depth, &format!("{keyword} {yields}"));
        }
    }

    fn inst(&mut self, inst: &Inst, depth: usize) {
        let mut head = self.define(&inst.results);
        if !head.is_empty() {
            head += " = ";
        }
        head += &inst.op.write(self.printer);
        head.extend(inst.span.is_derivative.then_some('\''));
        if !inst.args.is_empty() {
            head = format!("{head} {}", self.list(&inst.args));
        }
        for (position, region) in inst.regions.iter().enumerate() {
            if position > 0 {
                if inst.op == Op::If && region.insts.is_empty() && region.yields.is_empty() {
                    continue;
                }
                head += " else";
            }
            if !region.params.is_empty() {
                head = format!("{head} with ({})", self.define(&region.params));
            }
            self.line(depth, &format!("{head} {{"));
            self.region(region, depth + 1, "yield");
            head = "}".into();
        }
        self.line(depth, &head);
    }
}
