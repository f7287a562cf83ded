//! The file as a whole, and what its functions share: types, buffers, tables and helpers.

use crate::arithmetic::{DEFINITIONS, bits_of, plain_literal};
use crate::signature::{Signature, output_shape};
use crate::types::{Path, Types};
use crate::writer::Writer;
use crate::{Language, Options};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Export, Function, FunctionId, Module, ShaderParam, Shape, Table};
use dreamc_plan::{Callable, Supply, codes};
use dreamc_targets::{buffer_contents, layout};
use dreamc_text::{Expr, Names, Statements, spelled};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value as Json, json};
use std::cell::RefCell;

pub(crate) struct File<'a> {
    pub module: &'a Module,
    pub language: Language,
    options: &'a Options<'a>,
    pub prefix: String,
    pub names: Names,
    pub types: Types,
    pub helpers: FxHashMap<FunctionId, String>,
    /// Those of [`DEFINITIONS`] that its code uses.
    pub defined: RefCell<FxHashSet<&'static str>>,
    /// The buffer of packed weights, where the file declares one.
    pub weights: Option<String>,
    /// The reflection of each buffer that it declares.
    bindings: Vec<Json>,
    tables: FxHashMap<Table, (Path, bool)>,
    /// The declarations of buffers and tables.
    data: Vec<String>,
    functions: Vec<String>,
}

impl<'a> File<'a> {
    pub fn new(module: &'a Module, options: &'a Options) -> Self {
        let (language, prefix) = (options.language, prefix_for(options.stem));
        let mut names = Names::new(&prefix, |_| false);
        module.exports.iter().for_each(|export| names.reserve(&export.shader.name));
        DEFINITIONS.iter().for_each(|(name, _)| names.reserve(&format!("{prefix}{name}")));
        let (helpers, defined, weights, bindings, tables, data, functions) = Default::default();
        let types = Types::new(language);
        Self {
            module,
            language,
            options,
            prefix,
            names,
            types,
            helpers,
            defined,
            weights,
            bindings,
            tables,
            data,
            functions,
        }
    }

    pub fn name_helpers(&mut self, helpers: &Module) {
        self.helpers =
            helpers.functions.iter().map(|(id, helper)| (id, self.names.fresh(&helper.name))).collect();
    }

    pub fn bind_weights(&mut self, file: &str) {
        self.weights = (!self.language.has_pointers()).then(|| self.bind("weights", json!({ "file": file })));
    }

    pub fn contents(&self, param: &ShaderParam, element: &Shape) -> Json {
        buffer_contents(self.module, element, param.layer)
    }

    /// Parameters of one name and type share a binding.
    pub fn bind_buffer(&mut self, param: &ShaderParam, element: &Shape) -> String {
        self.bind(&param.name, json!({ "parameter": param.name, "contents": self.contents(param, element) }))
    }

    fn bind(&mut self, wanted: &str, source: Json) -> String {
        if let Some(known) = self.bindings.iter().find(|binding| binding["source"] == source) {
            return known["name"].as_str().unwrap_or_default().into();
        }
        let (name, block) = (self.names.fresh(wanted), self.names.fresh(&format!("{wanted}.block")));
        let (group, binding) =
            (self.options.group, self.options.binding.saturating_add(self.bindings.len() as u32));
        self.data.push(self.language.buffer(&name, &block, group, binding));
        self.bindings.push(json!({ "name": name, "group": group, "binding": binding, "source": source }));
        name
    }

    /// With whether it holds the bits of its floats, since one of them has no literal.
    pub fn table(&mut self, wanted: &str, table: &Table) -> (Path, bool) {
        let language = self.language;
        let declare = |table: &Table| {
            let is_bits = table.cells().iter().any(|&cell| plain_literal(language, cell).is_none());
            let cells: Vec<_> =
                table.cells().iter().map(|&cell| if is_bits { bits_of(cell) } else { cell }).collect();
            let texts: Vec<_> =
                cells.iter().filter_map(|&cell| Some(plain_literal(language, cell)?.to_string())).collect();
            let (name, ty) =
                (self.names.fresh(wanted), language.scalar(cells[0].scalar().expect("a scalar")));
            self.data.push(language.table(&name, ty, &texts));
            (Path::array(name, cells.len() as u32), is_bits)
        };
        self.tables.entry(table.clone()).or_insert_with_key(declare).clone()
    }

    /// Gives its reflection.
    pub fn add_export(
        &mut self,
        export: &Export,
        supplies: &[Supply],
        callable: &Callable,
        documentation: &str,
    ) -> Result<Json, Diagnostic> {
        let (module, language, name) = (self.module, self.language, &export.shader.name);
        if language.is_predeclared(name)
            || DEFINITIONS.iter().any(|it| name.strip_prefix(&self.prefix) == Some(it.0))
        {
            let message = format!("`{name}` has a meaning of its own in {}", language.title());
            let error = Diagnostic::error(codes::RESERVED_NAME, message);
            return Err(error
                .label(callable.function.span, "it keeps this name")
                .help("rename the function"));
        }
        let mut writer = Writer::new(self, &callable.function);
        let Signature { declarations, reflection, result, last_lines, .. } =
            Signature::declare(&mut writer, export, supplies, callable)?;
        writer.insts(&callable.function.body.insts)?;
        last_lines.into_iter().for_each(|line| writer.line(line));
        let heading = language.heading(name, &declarations, result.as_deref());
        let comment: String = documentation.lines().map(comment).collect();
        let text = format!("{comment}{heading} {{\n{}}}", writer.body.text());
        self.functions.push(text);
        let result = result.zip(export.shader.params.last());
        let result = result
            .map(|(ty, param)| json!({ "type": ty, "layout": layout(module, output_shape(module, param)) }));
        Ok(json!({ "name": name, "declaration": heading, "parameters": reflection, "result": result }))
    }

    fn helper(&mut self, id: FunctionId, function: &Function) -> Result<String, Diagnostic> {
        let (language, name) = (self.language, self.helpers[&id].clone());
        let mut writer = Writer::new(self, function);
        let parameters = function.body.params.iter().map(|&param| {
            let name = writer.name_for(param, "x");
            writer.alias(param, Expr::primary(&name));
            language.typed(&writer.type_of(param), &name)
        });
        let (parameters, result): (Vec<_>, _) = (parameters.collect(), function.body.yields[0]);
        writer.insts(&function.body.insts)?;
        writer.line(format!("return {};", writer.value(result)));
        let heading = language.heading(&name, &parameters, Some(&writer.type_of(result)));
        Ok(format!("{heading} {{\n{}}}", writer.body.text()))
    }

    /// The text, and the reflection of the structs and of the buffers that it declares.
    pub fn finish(mut self, helpers: &Module) -> Result<(String, [Vec<Json>; 2]), Diagnostic> {
        let mut code: Vec<_> =
            helpers.functions.iter().map(|(id, it)| self.helper(id, it)).collect::<Result<_, _>>()?;
        code.append(&mut self.functions);
        let used = DEFINITIONS.iter().filter(|(name, _)| self.defined.borrow().contains(name));
        let definitions: Vec<String> = used.map(|(_, text)| text.replace('@', &self.prefix)).collect();
        let mut heading = comment(&format!(
            "Generated by dreamc. {}.exports.json says what these functions take.",
            self.options.stem
        ));
        heading += if self.language == Language::Msl { "#include <metal_stdlib>\n" } else { "" };
        let parts = [self.types.declarations, self.data, definitions, code].concat();
        Ok((format!("{heading}\n{}\n", parts.join("\n\n")), [self.types.reflection, self.bindings]))
    }
}

/// Files whose names differ only in other alphabets still get different prefixes. GLSL keeps `gl_` for itself.
fn prefix_for(stem: &str) -> String {
    let letters =
        stem.chars().map(|c| if c.is_ascii() { c.to_string() } else { format!("u{:x}", u32::from(c)) });
    let name = spelled(&letters.collect::<String>());
    let is_reserved = name.split('_').next().is_some_and(|first| first.eq_ignore_ascii_case("gl"));
    format!("{}{name}_", if is_reserved { "v" } else { "" })
}

/// One line. Nothing in `text` can end it early, or join the next line to it.
fn comment(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ");
    let text = text.trim_end();
    format!("// {text}{}", if text.ends_with('\\') || text.ends_with("??/") { " ." } else { "" })
        .trim_end()
        .to_owned()
        + "\n"
}
