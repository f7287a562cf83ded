//! Reads the text.

use super::print::Printer;
use super::spell::Spell;
use super::tokens::{ParseError, Parsed, Tokens};
use crate::{
    Constant, Function, FunctionId, Global, GlobalId, HeapLayout, HeapLayoutId, Inst, Module, Op, Place,
    Region, Shader, Type, Value,
};
use dreamc_diagnostics::Origin;
use rustc_hash::FxHashMap;

impl Module {
    /// Reads what [`Module::print`] writes, with the functions in their order. Spans point into `text`.
    /// The module is not verified.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        let mut parser = Parser::new(text);
        parser.declare_functions()?;
        parser.tokens = Tokens::new(text);
        while parser.tokens.eat("\n") {}
        while !parser.tokens.peek().is_empty() {
            parser.declaration()?;
            parser.tokens.end_line()?;
        }
        Ok(parser.module)
    }
}

/// What the labels with one sigil stand for.
struct Scope<Id> {
    sigil: &'static str,
    known: FxHashMap<String, Id>,
}

impl<Id: Copy> Scope<Id> {
    fn new(sigil: &'static str) -> Self {
        Self { sigil, known: FxHashMap::default() }
    }

    fn label(&self, tokens: &mut Tokens) -> Parsed<String> {
        tokens.expect(self.sigil)?;
        tokens.name()
    }

    fn define(&mut self, tokens: &Tokens, label: &str, id: Id) -> Parsed<Id> {
        match self.known.insert(label.into(), id) {
            Some(_) => Err(tokens.error(format!("`{}{label}` is defined twice", self.sigil))),
            None => Ok(id),
        }
    }

    fn find(&self, tokens: &mut Tokens) -> Parsed<Id> {
        let label = self.label(tokens)?;
        self.known
            .get(&label)
            .copied()
            .ok_or_else(|| tokens.error(format!("`{}{label}` is not defined", self.sigil)))
    }
}

pub(super) struct Parser<'a> {
    pub tokens: Tokens<'a>,
    pub module: Module,
    functions: Scope<FunctionId>,
    globals: Scope<GlobalId>,
    layouts: Scope<HeapLayoutId>,
    values: Scope<Value>,
}

/// A label without the `#2` that made it unique.
fn name_of(label: &str) -> &str {
    label.rsplit_once('#').map_or(label, |(name, _)| name)
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            tokens: Tokens::new(text),
            module: Module::default(),
            functions: Scope::new("@"),
            globals: Scope::new("$"),
            layouts: Scope::new("&"),
            values: Scope::new("%"),
        }
    }

    /// A function may be named before it is written.
    fn declare_functions(&mut self) -> Parsed<()> {
        while !self.tokens.peek().is_empty() {
            if self.tokens.eat("function") {
                let (span, label) = (self.tokens.span(), self.functions.label(&mut self.tokens)?);
                let id = self.module.functions.alloc(Function::new(name_of(&label), span, Origin::User));
                self.functions.define(&self.tokens, &label, id)?;
            }
            while !matches!(self.tokens.advance(), "\n" | "") {}
        }
        Ok(())
    }

    fn declaration(&mut self) -> Parsed<()> {
        if self.tokens.eat("function") {
            self.function()?;
        } else if self.tokens.eat("shader") {
            let shader = Shader::read(self)?;
            self.module.shaders.push(shader);
        } else if self.tokens.eat("global") {
            let label = self.globals.label(&mut self.tokens)?;
            let global = Global { name: name_of(&label).into(), place: self.after_colon()? };
            self.globals.define(&self.tokens, &label, self.module.globals.alloc(global))?;
        } else if self.tokens.eat("layout") {
            let label = self.layouts.label(&mut self.tokens)?;
            let layout = HeapLayout::new(self.after_colon::<Vec<Place>>()?);
            self.layouts.define(&self.tokens, &label, self.module.intern_heap_layout(layout))?;
        } else {
            return Err(self.tokens.expected("`function`, `shader`, `global` or `layout`"));
        }
        Ok(())
    }

    fn after_colon<T: Spell>(&mut self) -> Parsed<T> {
        self.tokens.expect(":")?;
        T::read(self)
    }

    fn function(&mut self) -> Parsed<()> {
        let id = FunctionId::read(self)?;
        let mut function = self.module.functions[id].emptied();
        self.values.known.clear();
        let params = self.params(&mut function)?;
        function.origin = Spell::read_named("origin", self)?;
        function.differentiability = Spell::read_named("differentiability", self)?;
        function.assertion = Spell::read_named("assertion", self)?;
        function.body = self.region(&mut function, params, "return")?;
        self.module.functions[id] = function;
        Ok(())
    }

    fn params(&mut self, function: &mut Function) -> Parsed<Vec<Value>> {
        self.tokens.expect("(")?;
        let params = self.definitions(function)?;
        self.tokens.expect(")")?;
        Ok(params)
    }

    /// Any number of `%name.7: type`, in which the name or the number may be left out.
    fn definitions(&mut self, function: &mut Function) -> Parsed<Vec<Value>> {
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        let mut values = Vec::new();
        while self.tokens.peek() == "%" {
            let label = self.values.label(&mut self.tokens)?;
            let value = function.new_value(self.after_colon::<Type>()?);
            match label.rsplit_once('.') {
                Some((name, number)) if is_number(number) => function.suggest_name(value, name),
                _ if is_number(&label) => {}
                _ => function.suggest_name(value, label.as_str()),
            }
            values.push(self.values.define(&self.tokens, &label, value)?);
        }
        Ok(values)
    }

    fn operands(&mut self, function: &mut Function) -> Parsed<Vec<Value>> {
        let mut values = Vec::new();
        loop {
            values.push(match self.tokens.peek() {
                "\n" | "" | "{" | "with" => return Ok(values),
                "%" => self.values.find(&mut self.tokens)?,
                _ => function.intern(Constant::read(self)?),
            });
        }
    }

    fn region(&mut self, function: &mut Function, params: Vec<Value>, keyword: &str) -> Parsed<Region> {
        let mut region = Region { params, ..Region::default() };
        self.tokens.expect("{")?;
        self.tokens.end_line()?;
        while ![keyword, "}"].contains(&self.tokens.peek()) {
            region.insts.push(self.inst(function)?);
            self.tokens.end_line()?;
        }
        if self.tokens.eat(keyword) {
            region.yields = self.operands(function)?;
            self.tokens.end_line()?;
        }
        self.tokens.expect("}")?;
        Ok(region)
    }

    fn inst(&mut self, function: &mut Function) -> Parsed<Inst> {
        let results = self.definitions(function)?;
        if !results.is_empty() {
            self.tokens.expect("=")?;
        }
        let (span, op) = (self.tokens.span(), Op::read(self)?);
        let span = if self.tokens.eat("'") { span.derivative() } else { span };
        let args = self.operands(function)?;
        let mut regions = Vec::new();
        let mut has_region = matches!(self.tokens.peek(), "{" | "with");
        while has_region {
            let params = if self.tokens.eat("with") { self.params(function)? } else { Vec::new() };
            regions.push(self.region(function, params, "yield")?);
            has_region = self.tokens.eat("else");
        }
        if op == Op::If && regions.len() == 1 {
            regions.push(Region::default());
        }
        Ok(Inst { op, args: args.into(), results: results.into(), regions, span })
    }
}

macro_rules! labelled {
    ($($id:ident $sigil:literal $label:ident $scope:ident,)*) => {$(
        impl Spell for $id {
            fn write(&self, printer: &mut Printer) -> String {
                format!("{}{}", $sigil, printer.$label(*self))
            }

            fn read(parser: &mut Parser) -> Parsed<Self> {
                parser.$scope.find(&mut parser.tokens)
            }
        }
    )*};
}

labelled! {
    FunctionId "@" function_label functions,
    GlobalId "$" global_label globals,
    HeapLayoutId "&" layout_label layouts,
}
