//! A program's public functions, described for a host that calls them on arrays.

use crate::imports::Parsed;
use dreamc_diagnostics::{Origin, Sources, Span};
use dreamc_ir::{FunctionId, LayerShape, Module, Scalar, Shape};
use dreamc_sema::types::{Head, Kind, Type, Types};
use dreamc_sema::{DEFAULT_VALUE, Program, ROUTINE_START};
use dreamc_syntax::ast;

#[derive(Clone, Debug)]
pub struct PublicFunction {
    pub name: String,
    /// Its declaration without the body, as it is written.
    pub heading: String,
    /// The `///` lines above it.
    pub documentation: String,
    pub is_async: bool,
    /// Or why no host can call it, as the end of a sentence.
    pub signature: Result<Signature, String>,
}

#[derive(Clone, Debug)]
pub struct Signature {
    /// In the module as it was lowered. For a routine, its [`dreamc_sema::ROUTINE_START`].
    pub function: FunctionId,
    pub parameters: Vec<Parameter>,
    /// `None` for `void`.
    pub result: Option<Form>,
    /// Whether it may write to a buffer.
    pub changes_buffers: bool,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub form: Form,
    /// These two are as they are written.
    pub ty: String,
    pub default: Option<String>,
    /// Its [`dreamc_sema::DEFAULT_VALUE`], in the module as it was lowered.
    pub default_function: Option<FunctionId>,
    pub is_no_diff: bool,
    pub is_readonly: bool,
    /// Whether it is a `GpuDevice`, which makes the function a routine.
    pub is_device: bool,
}

/// A type, as arrays of numbers. Its leaves come in the IR's order.
#[derive(Clone, Debug)]
pub enum Form {
    Numbers(Numbers),
    /// Each field of a fixed array of structs has the array's length as its first axis.
    Struct {
        name: String,
        fields: Vec<(String, Form)>,
    },
    Tuple(Vec<Form>),
    /// A fixed array that holds buffers or layers.
    List(Box<Form>, u32),
    Buffer(Box<Form>, Shape),
    Layer(Scalar, LayerShape),
    /// Its buffer, and then its plain data.
    Texture(Vec<Form>),
    /// Anything else, by its name.
    Other(String),
}

/// A scalar, a vector, a matrix as `[row, column]`, or fixed arrays of one.
#[derive(Clone, Debug)]
pub struct Numbers {
    pub scalar: Scalar,
    pub dimensions: Vec<u32>,
    /// One for each leaf. Cell `c` of leaf `k` is number `c * offsets.len() + offsets[k]`, in row-major order.
    pub offsets: Vec<u32>,
    /// Whether it is or lies in a fixed array, which makes its leaves places.
    pub is_in_array: bool,
}

pub(crate) fn functions(
    files: &[Parsed],
    sources: &Sources,
    program: &Program,
    module: &Module,
) -> Vec<PublicFunction> {
    let own = files.iter().filter(|file| file.unit().origin == Origin::User);
    let public = own
        .flat_map(|file| &file.ast.items)
        .filter(|item| item.modifiers.visibility == ast::Visibility::Public);
    let describe = |item: &ast::Item| {
        let ast::ItemKind::Function(function) = &item.kind else { return None };
        let start = item.attributes.first().map_or(item.span, |first| first.span.min(item.span));
        let heading = Span { end: function.body.as_ref()?.span.start, ..start };
        Some(PublicFunction {
            name: function.name.text.to_string(),
            heading: sources.text(heading).trim_end().to_owned(),
            documentation: sources.documentation(start),
            is_async: item.modifiers.is_async,
            signature: signature(function, sources, program, module),
        })
    };
    public.filter_map(describe).collect()
}

fn signature(
    written: &ast::Function,
    sources: &Sources,
    program: &Program,
    module: &Module,
) -> Result<Signature, String> {
    let span = written.name.span;
    if let Some(parameter) = written.parameters.iter().find(|parameter| parameter.by_ref) {
        return Err(format!(
            "its parameter `{}` is a `ref`; return the new value instead",
            parameter.name.text
        ));
    }
    let function = program.functions.values().find(|function| function.span == span);
    let mut locals = function.iter().flat_map(|it| &it.parameters).map(|&it| &program.locals[it]);
    if let Some(local) = locals.find(|local| program.types.head(local.ty) == Head::Function) {
        let name = &local.name;
        return Err(format!(
            "its parameter `{name}` is a function; call it from a public function that passes one"
        ));
    }
    let lowered = module.functions.iter().find(|(_, function)| function.span == span);
    let (Some(function), Some((id, _)), true) = (function, lowered, program.concrete.contains(&span)) else {
        return Err("it is generic, or leaves out the sizes that `@coop_shape` gives".to_owned());
    };
    let generated = |name: &str, span: Span| {
        module.functions.iter().find(|(_, it)| it.span == span && it.name == name).map(|(id, _)| id)
    };
    let parameters = function.parameters.iter().zip(&written.parameters).map(|(&local, written)| {
        let local = &program.locals[local];
        Parameter {
            name: local.name.clone(),
            form: form(&program.types, local.ty, &[]),
            ty: sources.text(written.ty.span).to_owned(),
            default: written.default.as_ref().map(|default| sources.text(default.span).to_owned()),
            default_function: written.default.as_ref().and_then(|it| generated(DEFAULT_VALUE, it.span)),
            is_no_diff: local.is_no_diff,
            is_readonly: local.is_readonly,
            is_device: program.types.name(local.ty) == "GpuDevice",
        }
    });
    let (parameters, changes_buffers) = (Vec::from_iter(parameters), function.changes_buffers);
    if parameters.iter().any(|parameter| parameter.is_device) {
        let start = generated(ROUTINE_START, span).ok_or(
            "a function that takes a device must return `void` or a `Result` of `Unit`, \
             and write its results to buffers that it takes",
        )?;
        return Ok(Signature { function: start, parameters, result: None, changes_buffers });
    }
    let result = (function.result != Type::VOID).then(|| form(&program.types, function.result, &[]));
    Ok(Signature { function: id, parameters, result, changes_buffers })
}

/// `outer` are the lengths of the fixed arrays around it.
fn form(types: &Types, ty: Type, outer: &[u32]) -> Form {
    let layout = types.layout(ty);
    let numbers = |scalar, own: &[u32], offsets| {
        Form::Numbers(Numbers {
            scalar,
            dimensions: [outer, own].concat(),
            offsets,
            is_in_array: !outer.is_empty(),
        })
    };
    let fields = || types.parts(ty).into_iter().map(|part| form(types, part, outer));
    match (types.head(ty), &layout.leaves[..]) {
        (Head::Scalar(_) | Head::Declared(Kind::Enum, _), _) => match types.scalar(ty) {
            Some(scalar) if scalar.bytes() > 1 || scalar == Scalar::Bool => numbers(scalar, &[], vec![0]),
            _ => Form::Other(types.name(ty).into()),
        },
        (Head::Buffer, _) => {
            Form::Buffer(Box::new(form(types, types.element(ty), &[])), types.shape(types.element(ty)))
        }
        _ if let (Some(shape), Some(scalar)) =
            (layout.layer, types.arguments(ty).first().and_then(|&it| types.scalar(it))) =>
        {
            Form::Layer(scalar, shape)
        }
        (Head::FixedArray, _) => match types.fixed_length(ty).unwrap_or(1) {
            len if layout.is_plain => form(types, types.element(ty), &[outer, &[len]].concat()),
            len => Form::List(Box::new(form(types, types.element(ty), &[])), len),
        },
        _ if layout.texture.is_some() => Form::Texture(fields().collect()),
        (Head::Tuple, _) => Form::Tuple(fields().collect()),
        (Head::Declared(Kind::Struct | Kind::Vector, _), leaves) => {
            match layout.is_plain.then(|| types.shape(ty)) {
                Some(Shape::Vector(scalar, len)) => numbers(scalar, &[len], (0..len).collect()),
                Some(Shape::Struct { ref fields, .. })
                    if let (true, Shape::Vector(scalar, rows)) = (types.is_matrix(ty), &fields[0].1) =>
                {
                    let columns = fields.len() as u32;
                    numbers(
                        *scalar,
                        &[*rows, columns],
                        (0..rows * columns).map(|leaf| leaf % rows * columns + leaf / rows).collect(),
                    )
                }
                _ if let ([leaf], true) = (leaves, types.name(ty).starts_with("GpuCoopVec<"))
                    && let Some(vector) = leaf.as_vector() =>
                {
                    numbers(vector.scalar, &[vector.len], vec![0])
                }
                _ => Form::Struct {
                    name: types.name(ty).into(),
                    fields: fields().enumerate().map(|(k, form)| (types.field_name(ty, k), form)).collect(),
                },
            }
        }
        _ => Form::Other(types.name(ty).into()),
    }
}
