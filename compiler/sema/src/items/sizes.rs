//! The sizes of cooperative types, which a program may leave out.
//!
//! Left-out sizes are holes. `@coop_shape` fills them; in a parameter they come from the argument,
//! which makes the function generic; in a result, from the body; and in a `let`, from the value. A
//! layer that has no sizes is the host's class.

use super::*;
use crate::checker::{Checker, counted, error};
use crate::tree::ExprKind;
use crate::types::Kind;
use crate::{codes, limits};
use dreamc_ir::{Item as Cell, Target, Tile, Vector};

/// The library's types that have sizes, as the last of their generic arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cooperative {
    Vector,
    Matrix,
    Layer,
    Gradients,
}

impl Cooperative {
    pub fn named(intrinsic: &str) -> Option<Self> {
        Some(match intrinsic {
            "vector" => Self::Vector,
            "tile" => Self::Matrix,
            "layer" => Self::Layer,
            "layer_gradients" => Self::Gradients,
            _ => return None,
        })
    }

    fn sizes(self) -> usize {
        if self == Self::Vector { 1 } else { 2 }
    }

    /// The class that stands for it on the host. Programs write this name for both.
    pub fn host_class(self) -> Option<&'static str> {
        match self {
            Self::Layer => Some("GpuMlpWeights"),
            Self::Gradients => Some("GpuMlpGradients"),
            _ => None,
        }
    }

    fn hardware(self) -> (&'static str, [Target; 3]) {
        match self {
            Self::Matrix => ("matrices", [Target::Vulkan, Target::Metal, Target::Cuda]),
            _ => ("vectors", [Target::Vulkan, Target::Dx12, Target::Cuda]),
        }
    }
}

impl<'a> Checker<'a> {
    pub fn cooperative(&self, ty: Type) -> Option<Cooperative> {
        let head = self.head(ty);
        self.declared.cooperative.iter().find(|(other, ..)| *other == head).map(|&(_, kind, _)| kind)
    }

    /// The declaration that a written name stands for, and the arguments with holes for omitted sizes.
    pub fn with_omitted_sizes(
        &self,
        id: DeclarationId,
        arguments: &[Type],
        may_be_shaders: bool,
    ) -> (DeclarationId, Vec<Type>) {
        let written = self.declared.ty(id);
        let is_meant = |&&(_, kind, sized): &&(Head, Cooperative, DeclarationId)| {
            sized == id
                || may_be_shaders
                    && self.is_library(written.unit)
                    && kind.host_class() == Some(&written.name.text)
        };
        let mut arguments = arguments.to_vec();
        let Some(&(_, kind, sized)) = self.declared.cooperative.iter().find(is_meant) else {
            return (id, arguments);
        };
        let count = self.declared.ty(sized).generics.len();
        match arguments.len() {
            given if given + kind.sizes() == count => arguments.resize(count, Type::HOLE),
            given if given == count => {}
            _ => return (id, arguments),
        }
        (sized, arguments)
    }

    fn lacks_sizes(&self, ty: Type) -> bool {
        self.cooperative(ty).is_some() && self.types().arguments(ty).last() == Some(&Type::HOLE)
    }

    /// The first part of `ty` whose sizes are left out.
    pub fn unsized_part(&self, ty: Type) -> Option<Type> {
        match self.types().is_open(ty) {
            true if self.lacks_sizes(ty) => Some(ty),
            true => self.types().arguments(ty).iter().find_map(|&part| self.unsized_part(part)),
            false => None,
        }
    }

    /// The host's class for a layer or its gradients.
    pub fn host_class(&mut self, ty: Type) -> Option<Type> {
        let (name, arguments) = (self.cooperative(ty)?.host_class()?, self.types().arguments(ty));
        Some(self.library_type(name, &arguments[..arguments.len() - 2]))
    }

    /// The host's class, if `ty` has no sizes and so may be that too.
    pub fn as_host_class(&mut self, ty: Type) -> Option<Type> {
        if self.lacks_sizes(ty) { self.host_class(ty) } else { None }
    }

    fn map_unsized(&mut self, ty: Type, change: &mut impl FnMut(&mut Self, Type) -> Type) -> Type {
        if self.unsized_part(ty).is_none() {
            return ty;
        } else if self.lacks_sizes(ty) {
            return change(self, ty);
        }
        let arguments: Vec<_> =
            self.types().arguments(ty).iter().map(|&part| self.map_unsized(part, change)).collect();
        self.make(self.head(ty), &arguments)
    }

    /// Makes each layer without sizes the host's.
    pub fn with_host_layers(&mut self, ty: Type) -> Type {
        self.map_unsized(ty, &mut |this, part| this.host_class(part).unwrap_or(part))
    }

    /// Does the same only for those that lie where no shader could hold them.
    pub fn with_host_layers_on_heap(&mut self, ty: Type) -> Type {
        match self.head(ty) {
            _ if self.unsized_part(ty).is_none() || self.lacks_sizes(ty) => ty,
            head @ (Head::Tuple | Head::FixedArray | Head::Declared(Kind::Struct, _)) => {
                let parts: Vec<_> = self
                    .types()
                    .arguments(ty)
                    .iter()
                    .map(|&part| self.with_host_layers_on_heap(part))
                    .collect();
                self.make(head, &parts)
            }
            _ => self.with_host_layers(ty),
        }
    }

    /// For a type that stands where nothing else can give its sizes.
    pub fn require_sizes(&mut self, ty: Type, span: Span) -> Type {
        let ty = self.with_host_layers(ty);
        let is_pattern = self.body.context.generics.iter().any(|generic| self.types().is_open(generic.1));
        let Some(part) = self.unsized_part(ty).filter(|_| !is_pattern) else { return ty };
        let sizes = if self.cooperative(part) == Some(Cooperative::Vector) { "16" } else { "16, 16" };
        let written = self.name_of(part).replace("_, _>", "_>").replace("_>", &format!("{sizes}>"));
        let diagnostic = error(
            codes::CANNOT_INFER,
            "this cooperative type needs its sizes",
            span,
            "nothing here gives them",
        );
        self.fail_type(
            diagnostic
                .help(format!("write `{written}`, or put `@coop_shape({sizes})` on the parameter or field")),
        )
    }

    pub fn is_host_layer(&self, ty: Type) -> bool {
        self.is_library_type(ty, "GpuMlpWeights") || self.is_library_type(ty, "GpuMlpGradients")
    }

    /// Whether it is the host's layer, or a fixed array or a tuple with one.
    fn lists_host_layer(&self, ty: Type) -> bool {
        let is_list = matches!(self.head(ty), Head::FixedArray | Head::Tuple);
        self.is_host_layer(ty)
            || is_list && self.types().arguments(ty).iter().any(|&part| self.lists_host_layer(part))
    }

    /// For a parameter of a shader or a differentiable function. A struct whose layers have no sizes serves only the host.
    pub fn require_sized_fields(&mut self, ty: Type, span: Span) -> Type {
        let (mut outcome, mut seen, mut stack) = (ty, FxHashSet::default(), vec![ty]);
        while let Some(holder) = stack.pop() {
            if self.types().is_open(holder) || !seen.insert(holder) {
                continue;
            }
            let parts = self.inline_parts(holder);
            stack.extend(&parts);
            let Head::Declared(Kind::Struct, id) = self.head(holder) else { continue };
            // `@coop_shape` cannot size a layer that is a generic argument.
            if self.types().arguments(holder).iter().any(|&argument| self.lists_host_layer(argument)) {
                continue;
            }
            let declaration = self.declared.ty(id);
            for (field, part) in declaration.fields.iter().zip(parts) {
                if self.lists_host_layer(part) && !self.is_library(declaration.unit) {
                    let (name, owner) = (&field.name.text, &declaration.name.text);
                    let message = format!("the field `{name}` of `{owner}` needs the sizes of its layer");
                    let diagnostic = error(codes::CANNOT_INFER, message, field.name.span, "no `@coop_shape`")
                        .label(span, "this parameter needs them")
                        .help(format!("write `@coop_shape(inputs, outputs)` before `{name}`"));
                    self.caches.has_unsized_field = true;
                    outcome = self.fail_type(diagnostic);
                }
            }
        }
        outcome
    }

    /// The type of a parameter or field, with the sizes that its `@coop_shape` gives.
    pub fn resolve_shaped(&mut self, written: &'a ast::Type, attributes: &'a [ast::Attribute]) -> Type {
        let ty = self.resolve_unsized(written);
        let Some(shape) = attribute(attributes, "coop_shape").filter(|_| ty != Type::ERROR) else {
            return self.with_host_layers_on_heap(ty);
        };
        let sizes: Vec<_> = shape.arguments.iter().map(|size| self.resolve_size(size)).collect();
        let mut wanted = None;
        let shaped = self.map_unsized(ty, &mut |this, part| {
            let mut arguments = this.types().arguments(part).to_vec();
            let count = *wanted.insert(this.cooperative(part).map_or(0, Cooperative::sizes));
            if count != sizes.len() {
                return Type::ERROR;
            }
            arguments.splice(arguments.len() - count.., sizes.iter().copied());
            this.make(this.head(part), &arguments)
        });
        let message = match wanted {
            Some(count) if count == sizes.len() => return shaped,
            Some(count) => format!("`@coop_shape` takes {} for this type", counted(count, "size")),
            None => "`@coop_shape` is for a cooperative type whose sizes are left out".into(),
        };
        self.fail_type(
            error(codes::BAD_ATTRIBUTE, message, shape.span, "does not fit").label(written.span, "the type"),
        )
    }

    /// The constant sizes of a cooperative type.
    pub fn sizes_of(&self, ty: Type) -> Vec<u32> {
        let arguments = self.types().arguments(ty);
        arguments
            .iter()
            .filter_map(|&argument| self.types().constant(argument))
            .map(|size| size as u32)
            .collect()
    }

    /// Whether the sizes of `ty`, if it is cooperative, are ones that it can have.
    pub(super) fn has_valid_sizes(&mut self, ty: Type) -> bool {
        let Some(kind) = self.cooperative(ty) else { return true };
        let (step, largest) = match kind {
            Cooperative::Matrix => (8, limits::TILE_SIDE),
            _ => (1, limits::VECTOR_LENGTH),
        };
        let Some(size) =
            self.sizes_of(ty).into_iter().find(|size| !(1..=largest).contains(size) || size % step != 0)
        else {
            return true;
        };
        let message = match kind {
            Cooperative::Matrix => {
                format!("each side of a cooperative matrix must be a multiple of 8, up to {largest}")
            }
            _ => format!("a cooperative vector or layer must have from 1 to {largest} values"),
        };
        self.halt(error(
            codes::TOO_LARGE,
            message,
            self.types().first_use(ty),
            format!("this has {}", size as i32),
        ));
        false
    }

    pub fn vector_leaf(&self, ty: Type) -> Option<Vector> {
        self.cooperative(ty).filter(|&kind| kind == Cooperative::Vector)?;
        Some(Vector {
            scalar: self.types().scalar(self.types().element(ty))?,
            len: *self.sizes_of(ty).first()?,
        })
    }

    pub(super) fn tile_leaf(&self, ty: Type) -> Option<Cell> {
        let (scalar, sides) = (self.types().scalar(self.types().element(ty))?, self.sizes_of(ty));
        Some(Tile { scalar, rows: *sides.first()? as u16, columns: *sides.get(1)? as u16, role: None }.into())
    }

    /// Refuses a shader whose targets all lack hardware for a cooperative type that it uses.
    pub fn check_cooperative_targets(&mut self) {
        for (function, list) in std::mem::take(&mut self.caches.needing_hardware) {
            let targets =
                self.program.shaders[self.shader_number(function)].targets.clone().unwrap_or_default();
            let is_emulated = |this: &mut Self, ty| {
                this.cooperative(ty)
                    .is_some_and(|kind| !kind.hardware().1.iter().any(|target| targets.contains(target)))
            };
            let found = self.types_used_by(function).into_iter().find(|&(ty, _)| is_emulated(self, ty));
            let Some((kind, span)) = found.and_then(|(ty, span)| Some((self.cooperative(ty)?, span))) else {
                continue;
            };
            let (noun, [first, second, third]) = kind.hardware();
            let message = format!("none of this shader's targets has hardware for cooperative {noun}");
            let diagnostic = error(codes::BAD_SHADER, message, list, "the targets")
                .label(span, format!("cooperative {noun} are used here"));
            self.report(diagnostic.help(format!("list {first:?}, {second:?} or {third:?}; or add `@coop_emulate` to run them as ordinary arithmetic")));
        }
    }

    /// The types of the expressions in the user's functions that `root` reaches, each with a first use.
    fn types_used_by(&mut self, root: FunctionId) -> Vec<(Type, Span)> {
        let (mut stack, mut seen) = (vec![root], FxHashSet::default());
        let mut used = indexmap::IndexMap::new();
        while let Some(id) = stack.pop() {
            let function = &mut self.program.functions[id];
            if function.origin == dreamc_diagnostics::Origin::User && seen.insert(id) {
                function.body.walk(&mut |expr| {
                    used.entry(expr.ty).or_insert(expr.span);
                    if let ExprKind::Call(callee, _)
                    | ExprKind::Lambda(callee)
                    | ExprKind::Differentiate { function: Some(callee), .. }
                    | ExprKind::Accessor { getter: Some(callee), .. } = expr.kind
                    {
                        stack.push(callee);
                    }
                });
            }
        }
        used.into_iter().collect()
    }
}
