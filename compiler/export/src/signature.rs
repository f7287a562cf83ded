//! An exported function's parameters and result, in the caller's language.

use crate::Language::*;
use crate::types::{Path, is_empty};
use crate::writer::Writer;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Export, Module, Scalar, ShaderParam, ShaderParamKind, Shape, TextureKind, Value};
use dreamc_plan::{Callable, Input, Supply, codes};
use dreamc_targets::layout;
use dreamc_text::{Expr, Statements, Written};
use serde_json::{Value as Json, json};

/// Declares the parameters of one function, and lets them stand for its inputs.
pub(crate) struct Signature<'s, 'w, 'a> {
    writer: &'s mut Writer<'w, 'a>,
    module: &'a Module,
    callable: &'s Callable,
    pub declarations: Vec<String>,
    pub reflection: Vec<Json>,
    /// The type that it returns.
    pub result: Option<String>,
    /// What hands over the outputs.
    pub last_lines: Vec<String>,
}

impl<'s, 'w, 'a> Signature<'s, 'w, 'a> {
    pub fn declare(
        writer: &'s mut Writer<'w, 'a>,
        export: &Export,
        supplies: &[Supply],
        callable: &'s Callable,
    ) -> Result<Self, Diagnostic> {
        let (module, shader) = (writer.file.module, &export.shader);
        let (declarations, reflection, result, last_lines) = Default::default();
        let mut this = Self { writer, module, callable, declarations, reflection, result, last_lines };
        let sampled = shader.textures().into_iter().filter(|&(kind, _)| kind == TextureKind::Sampled);
        let images: Vec<usize> = sampled.map(|(_, at)| at).filter(|_| this.writer.language != Cuda).collect();
        let mut refs = Vec::new();
        for (position, (param, supply)) in shader.params.iter().zip(supplies).enumerate() {
            let first = shader.first_leaf(module, position);
            match param.kind {
                _ if !matches!(supply, Supply::Caller)
                    || position > 0 && images.contains(&(position - 1)) => {}
                _ if images.contains(&position) => this.texture(param, first)?,
                ShaderParamKind::Buffer { element, .. } => this.buffer(param, module.shape(element), first),
                ShaderParamKind::Value(shape) => {
                    let is_ref = export.refs.contains(&position);
                    let name = this.value(param, module.shape(shape), first, is_ref)?;
                    refs.extend(is_ref.then_some(name));
                }
            }
        }
        if callable.inputs.contains(&Input::Tables(Scalar::U32)) {
            this.weights();
        }
        let mut refs = refs.into_iter();
        for position in export.inputs().len()..shader.params.len() {
            this.output(&shader.params[position], shader.first_leaf(module, position), refs.next())?;
        }
        Ok(this)
    }

    /// The function's parameter for `input`, if the code uses it.
    fn used(&self, input: Input) -> Option<Value> {
        let position = self.callable.inputs.iter().position(|&known| known == input)?;
        Some(self.callable.function.body.params[position]).filter(|&param| self.writer.is_used(param))
    }

    fn supply(&mut self, input: Input, expr: Expr) {
        self.used(input).into_iter().for_each(|param| self.writer.alias(param, expr.clone()));
    }

    /// Adds a parameter, and gives its name.
    fn add(&mut self, name: &str, kind: &str, ty: &str) -> String {
        let own = self.writer.names.fresh(name);
        self.declarations.push(self.writer.language.typed(ty, &own));
        self.reflection.push(json!({ "name": name, "kind": kind, "type": ty }));
        own
    }

    fn describe(&mut self, field: &str, value: Json) {
        self.reflection.last_mut().expect("it has just been added")[field] = value;
    }

    fn type_of(&mut self, param: &ShaderParam, shape: &Shape) -> Result<String, Diagnostic> {
        shape.leaves().iter().try_for_each(|leaf| self.writer.language.require(leaf.scalar, param.span))?;
        let file = &mut *self.writer.file;
        Ok(file.types.name(shape, &mut file.names))
    }

    /// Lets the leaves from `first` on be those of the variable `name`.
    fn bind_leaves(&mut self, shape: &Shape, name: &str, first: usize) {
        for (path, position) in
            self.writer.file.types.paths(shape, &Path::named(name)).into_iter().zip(first..)
        {
            match self.used(Input::Parameter(position)) {
                Some(place) if self.writer.source.ty(place).as_place().is_some() => {
                    _ = self.writer.places.insert(place, (path, false))
                }
                _ => self.supply(Input::Parameter(position), path.cell(&Expr::primary("0"), Some(0))),
            }
        }
    }

    /// Gives what stands for it.
    fn value(
        &mut self,
        param: &ShaderParam,
        shape: &Shape,
        first: usize,
        is_ref: bool,
    ) -> Result<String, Diagnostic> {
        if is_empty(shape) {
            return Ok(String::new());
        }
        let ty = self.type_of(param, shape)?;
        let mut name = self.add(&param.name, if is_ref { "ref" } else { "value" }, &ty);
        self.describe("layout", layout(self.module, shape));
        if is_ref {
            let declaration = self.declarations.last_mut().expect("it has just been added");
            (*declaration, name) = self.writer.language.reference(&ty, &name);
        }
        self.bind_leaves(shape, &name, first);
        Ok(name)
    }

    /// An output has a variable of its own, since the code may still read a `ref` after it has written some of it.
    fn output(&mut self, param: &ShaderParam, first: usize, reference: Option<String>) -> Written {
        let shape = output_shape(self.module, param);
        if is_empty(shape) {
            return Ok(());
        }
        let ty = self.type_of(param, shape)?;
        let name = self.writer.names.fresh(&format!(
            "{}{}",
            if reference.is_some() { "new_" } else { "" },
            param.name
        ));
        self.writer.line(format!("{};", self.writer.declaration(&ty, &name, false)));
        self.bind_leaves(shape, &name, first);
        self.result = reference.is_none().then_some(ty);
        self.last_lines.push(reference.map_or(format!("return {name};"), |to| format!("{to} = {name};")));
        Ok(())
    }

    /// Adds a parameter that points to words, and gives them.
    fn pointer(&mut self, name: &str, kind: &str) -> Expr {
        let (space, word) = if self.writer.language == Msl { ("device ", "uint") } else { ("", "unsigned") };
        Expr::primary(self.add(name, kind, &format!("const {space}void*")))
            .cast(&format!("const {space}{word}*"))
    }

    fn weights(&mut self) {
        let words = match self.writer.file.weights.clone() {
            Some(name) => Expr::primary(name),
            None => self.pointer("weights", "weights"),
        };
        self.supply(Input::Tables(Scalar::U32), words);
    }

    fn buffer(&mut self, param: &ShaderParam, element: &Shape, first: usize) {
        let (language, stride) = (self.writer.language, element.packing().stride());
        let words = if language.has_pointers() {
            let words = self.pointer(&param.name, "buffer");
            self.describe("contents", self.writer.file.contents(param, element));
            words
        } else {
            Expr::primary(self.writer.file.bind_buffer(param, element))
        };
        self.supply(Input::Parameter(first), words.clone());
        if param.layer.is_some() {
            return;
        }
        // A binding's size is in whole words, which do not tell an odd number of halves.
        if language.has_pointers() || stride % 4 != 0 {
            let length = self.add(&format!("{}.length", param.name), "length", language.scalar(Scalar::I32));
            return self.supply(Input::Length(first), Expr::primary(length));
        }
        let Some(length) = self.used(Input::Length(first)) else { return };
        let (size, unit) = match language {
            Wgsl => (format!("arrayLength(&{words})"), stride / 4),
            Glsl => (format!("uint({words}.length())"), stride / 4),
            _ => {
                let bytes = self.writer.names.fresh(&format!("{}.bytes", param.name));
                self.writer.line(format_args!("uint {bytes};"));
                self.writer.line(format_args!("{words}.GetDimensions({bytes});"));
                (bytes, stride)
            }
        };
        let count = if unit > 1 { format!("{size} / {unit}u") } else { size };
        let int = language.scalar(Scalar::I32);
        let held = self.writer.hold(&format!("{}.length", param.name), int, format!("{int}({count})"));
        self.writer.alias(length, held);
    }

    /// Its plain data, which follow its buffer, are asked of the texture itself.
    fn texture(&mut self, param: &ShaderParam, first: usize) -> Written {
        let language = self.writer.language;
        let is_layered =
            self.callable.images.iter().any(|image| image.parameter == first && image.is_layered);
        let name = self.add(&param.name, "texture", language.texture(is_layered));
        self.writer.textures.insert(first, (name.clone(), is_layered));
        const FIELDS: [&str; 4] = ["width", "height", "levels", "layers"];
        let queries = match language {
            Wgsl => [
                "textureDimensions(@).x",
                "textureDimensions(@).y",
                "textureNumLevels(@)",
                "textureNumLayers(@)",
            ]
            .map(Into::into),
            Glsl => {
                ["textureSize(@, 0).x", "textureSize(@, 0).y", "textureQueryLevels(@)", "textureSize(@, 0).z"]
                    .map(Into::into)
            }
            Msl => ["@.get_width()", "@.get_height()", "@.get_num_mip_levels()", "@.get_array_size()"]
                .map(Into::into),
            _ => {
                let sizes =
                    FIELDS.map(|field| self.writer.names.fresh(&format!("{}.found_{field}", param.name)));
                let order = if is_layered { &[0, 1, 3, 2][..] } else { &[0, 1, 2] };
                let listed = Vec::from_iter(order.iter().map(|&k| sizes[k].as_str())).join(", ");
                self.writer.line(format_args!("uint {listed};"));
                self.writer.line(format_args!("{name}.GetDimensions(0u, {listed});"));
                sizes
            }
        };
        let int = language.scalar(Scalar::I32);
        for ((field, query), position) in FIELDS.into_iter().zip::<[String; 4]>(queries).zip(first + 1..) {
            let Some(value) = self.used(Input::Parameter(position)) else { continue };
            let query = if field == "layers" && !is_layered {
                "1".into()
            } else {
                format!("{int}({})", query.replace('@', &name))
            };
            let held = self.writer.hold(&format!("{}.{field}", param.name), int, query);
            self.writer.alias(value, held);
        }
        match self.used(Input::Parameter(first + FORMAT)) {
            None => Ok(()),
            Some(_) => Err(Diagnostic::error(
                codes::MISSING_FEATURE,
                format!("{} cannot tell a texture's format", language.title()),
            )
            .label(param.span, "the function asks for this one's")
            .help("pass the format as a parameter of its own")),
        }
    }
}

/// How far a texture's format lies from its buffer, among the leaves.
const FORMAT: usize = 6;

/// An output is a fixed array of one of these.
pub(crate) fn output_shape<'m>(module: &'m Module, param: &ShaderParam) -> &'m Shape {
    match param.kind {
        ShaderParamKind::Value(shape) if let Shape::Array(element, _) = module.shape(shape) => element,
        _ => unreachable!("lowering makes each output so"),
    }
}
