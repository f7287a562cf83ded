//! The body of one function: its instructions, its arrays, and its reads of buffers and textures.

use crate::Language::{self, *};
use crate::file::File;
use crate::types::Path;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Constant, Function, Inst, Op, Scalar, TextureOp, Value};
use dreamc_plan::Image;
use dreamc_text::{Binding, Body, Expr, Names, Statements, Written};
use rustc_hash::FxHashMap;

pub(crate) struct Writer<'w, 'a> {
    pub file: &'w mut File<'a>,
    pub language: Language,
    pub source: &'w Function,
    pub names: Names,
    pub body: Body,
    /// Each with whether it is a table that holds the bits of its floats.
    pub places: FxHashMap<Value, (Path, bool)>,
    /// By the parameter of its buffer: its name, and whether it has layers.
    pub textures: FxHashMap<usize, (String, bool)>,
    /// For the text of a signed sum or product, the unsigned one that it converts.
    pub unsigned_forms: FxHashMap<String, Expr>,
}

impl<'w, 'a> Writer<'w, 'a> {
    pub fn new(file: &'w mut File<'a>, source: &'w Function) -> Self {
        let names = Names::new("_", |_| false);
        let (language, body, (places, textures, unsigned_forms)) =
            (file.language, Body::of(source), Default::default());
        Self { file, language, source, names, body, places, textures, unsigned_forms }
    }

    fn inst(&mut self, inst: &Inst) -> Written {
        for &value in inst.args.iter().chain(&inst.results) {
            if let dreamc_ir::Item::Scalar(scalar) = self.source.ty(value).item() {
                self.language.require(scalar, inst.span)?;
            }
        }
        match inst.op {
            Op::If => self.branch(inst)?,
            Op::Loop | Op::Repeat => self.repetition(inst)?,
            Op::Local => self.declare_local(inst.results[0]),
            Op::Table(ref table) => {
                let name = self.source.value_name(inst.results[0]).map_or("table", |name| name);
                self.places.insert(inst.results[0], self.file.table(name, table));
            }
            Op::Load => {
                let (cell, result) = (self.cell(inst), inst.results[0]);
                let is_bits = self.places[&inst.args[0]].1;
                self.define(result, if is_bits { self.float_from(&cell, self.scalar(result)) } else { cell });
            }
            Op::Store => self.line(format!("{} = {};", self.cell(inst), self.value(inst.args[2]))),
            Op::Texture(TextureOp::Load) => self.load_texel(inst),
            // Nothing writes to a buffer, and a helper only computes.
            Op::BufferLoad { .. } => self.define_pure(inst.results[0], self.word(inst), &inst.args),
            Op::Call(helper) => {
                let call = Expr::call(&self.file.helpers[&helper], &self.values(&inst.args));
                self.define_pure(inst.results[0], call, &inst.args);
            }
            _ => {
                let left =
                    || Diagnostic::internal(inst.span, format!("{:?} was left in a function", inst.op));
                let expr = self.arithmetic(inst).ok_or_else(left)?;
                self.define_pure(inst.results[0], expr, &inst.args);
            }
        }
        Ok(())
    }

    fn declare_local(&mut self, place: Value) {
        let len = self.source.ty(place).as_place().map_or(1, |place| place.len).max(1);
        let (ty, name) = (self.type_of(place), self.name_for(place, "local"));
        self.line(match self.language {
            Wgsl => format!("var {name}: array<{ty}, {len}>;"),
            _ => format!("{ty} {name}[{len}];"),
        });
        self.places.insert(place, (Path::array(name, len), false));
    }

    fn cell(&self, inst: &Inst) -> Expr {
        self.places[&inst.args[0]].0.cell(&self.value(inst.args[1]), self.source.integer(inst.args[1]))
    }

    fn word(&self, inst: &Inst) -> Expr {
        let buffer = self.value(inst.args[0]);
        // A constant below zero stands only in code that never runs.
        let position = match self.source.integer(inst.args[1]) {
            Some(..0) => Expr::primary("0"),
            _ => self.value(inst.args[1]),
        };
        Expr::primary(match self.language {
            Wgsl | Glsl => format!("{buffer}[{position}]"),
            Hlsl => format!("{buffer}.Load(4u * uint({position}))"),
            Msl | Cuda => format!("{}[{position}]", buffer.within(Binding::Primary)),
        })
    }

    fn load_texel(&mut self, inst: &Inst) {
        let (texture, is_layered) = &self.textures[&Image::parameter_of(self.source, inst)];
        let [layer, level, x, y] = [1, 2, 3, 4].map(|operand| self.value(inst.args[operand]));
        let (layer, axes) = if *is_layered { (format!("{layer}, "), 3) } else { (String::new(), 2) };
        let call = match self.language {
            Wgsl => format!("textureLoad({texture}, vec2i({x}, {y}), {layer}{level})"),
            Glsl => format!(
                "texelFetch({texture}, ivec{axes}({}), {level})",
                format!("{x}, {y}, {layer}").trim_end_matches(", ")
            ),
            Hlsl => format!("{texture}.Load(int{}({x}, {y}, {layer}{level}))", axes + 1),
            _ => format!("{texture}.read(uint2({x}, {y}), {layer}{level})"),
        };
        let ty = self.language.vector(Scalar::F32, 4).expect("every language has it");
        let texel = self.hold("texel", &ty, call);
        for (&result, component) in inst.results.iter().zip(["x", "y", "z", "w"]) {
            self.alias(result, Expr::primary(format!("{texel}.{component}")));
        }
    }
}

impl Statements for Writer<'_, '_> {
    fn source(&self) -> &Function {
        self.source
    }

    fn body(&self) -> &Body {
        &self.body
    }

    fn body_mut(&mut self) -> &mut Body {
        &mut self.body
    }

    fn names(&mut self) -> &mut Names {
        &mut self.names
    }

    fn type_of(&self, value: Value) -> String {
        self.language.scalar(self.scalar(value)).into()
    }

    fn literal(&self, constant: Constant) -> Expr {
        self.constant(constant)
    }

    fn insts(&mut self, insts: &[Inst]) -> Written {
        insts.iter().try_for_each(|inst| self.inst(inst))
    }

    /// Some compilers of GLSL want a constant after `const`.
    fn declaration(&self, ty: &str, name: &str, is_constant: bool) -> String {
        match self.language {
            Wgsl if is_constant => format!("let {name}"),
            Wgsl => format!("var {name}: {ty}"),
            _ => format!("{ty} {name}"),
        }
    }
}
