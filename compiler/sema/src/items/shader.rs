//! The signatures and attributes of `@compute` functions.

use super::*;
use crate::checker::{Checker, error};
use crate::tree::Shader;
use crate::types::Kind;
use crate::{codes, limits};
use dreamc_ir::Target;

/// `GpuTarget.Dx11` may be listed too, and stands for none.
const TARGETS: [Target; 5] = [Target::Dx12, Target::Vulkan, Target::Metal, Target::Cuda, Target::WebGpu];

impl<'a> Checker<'a> {
    pub fn shader_number(&self, function: FunctionId) -> usize {
        self.caches.shader_numbers[&function]
    }

    pub(super) fn add_shader(&mut self, instance: &Instance, function: FunctionId) {
        let declaration = self.declared.function(instance.callable);
        let fault = match instance.signature.result {
            _ if declaration.owner.is_some() => Some("a shader must be a top-level function"),
            _ if declaration.modifiers.is_async => Some("a shader cannot be `async`"),
            _ if ["custom_derivative", "custom_forward"]
                .iter()
                .any(|name| has_attribute(declaration.attributes, name)) =>
            {
                Some("a shader cannot have a custom derivative, but the helpers that it calls can")
            }
            Type::VOID | Type::ERROR => None,
            _ => Some("a shader must return `void`, and write its results to a buffer"),
        };
        if let Some(message) = fault {
            self.report(error(codes::BAD_SHADER, message, declaration.span, "this shader"));
        }
        for (parameter, &ty) in declaration.parameters.iter().zip(&instance.signature.parameters) {
            self.check_shader_parameter(parameter, ty);
        }
        let shader = Shader {
            name: self.unique_shader_name(&declaration, &instance.arguments),
            function,
            workgroup_size: self.workgroup_size(&declaration),
            targets: self.targets(&declaration, function),
        };
        self.caches.shader_numbers.insert(function, self.program.shaders.len());
        self.program.shaders.push(shader);
    }

    fn check_shader_parameter(&mut self, parameter: &ast::Parameter, ty: Type) {
        if parameter.by_ref {
            let diagnostic =
                error(codes::BAD_SHADER, "a shader cannot take a `ref` parameter", parameter.span, "`ref`");
            return self.report(diagnostic.help("pass a `GpuBuffer`, and write to that"));
        }
        if self.head(ty) != Head::Function {
            self.check_argument_type("a shader", parameter.ty.span, ty);
        }
    }

    pub(super) fn check_argument_type(&mut self, taker: &str, span: Span, ty: Type) {
        let leaves = &self.layout(ty).leaves;
        let buffers = leaves.iter().filter(|leaf| matches!(leaf.item(), dreamc_ir::Item::Buffer(_)));
        if buffers.map(|leaf| leaf.as_place().map_or(1, |place| place.len)).sum::<u32>() > limits::BUFFERS {
            let message = format!("a parameter of {taker} may hold at most {} buffers", limits::BUFFERS);
            let diagnostic = error(codes::TOO_LARGE, message, span, "a layer counts as two");
            return self.report(diagnostic.help("join the small buffers into one"));
        }
        let Some((part, help)) = self.unavailable_part(ty, &mut FxHashSet::default()) else { return };
        let message = format!("{taker} cannot take `{}`", self.name_of(ty));
        let label = match part == ty {
            true => "not available in a shader".into(),
            false => format!("it holds `{}`", self.name_of(part)),
        };
        self.report(error(codes::BAD_SHADER, message, span, label).help(help));
    }

    /// The first part of `ty` that a shader cannot take, and what to do about it.
    fn unavailable_part(&mut self, ty: Type, seen: &mut FxHashSet<Type>) -> Option<(Type, &'static str)> {
        let is_buffer = self.head(ty) == Head::Buffer;
        let data = if is_buffer { self.types().element(ty) } else { ty };
        let is_compound =
            matches!(self.head(ty), Head::Tuple | Head::FixedArray | Head::Declared(Kind::Struct, _));
        let help = if !seen.insert(ty) {
            return None;
        } else if self.reaches(data, Self::inline_parts, |_, part| {
            matches!(part, Type::BYTE | Type::SBYTE | Type::CHAR)
        }) {
            "shaders have no `byte` or `char`: use `uint`"
        } else if is_buffer || self.layout(data).is_plain {
            return None;
        } else if is_compound && !self.inline_parts(ty).is_empty() {
            return self.inline_parts(ty).into_iter().find_map(|part| self.unavailable_part(part, seen));
        } else if self.types().kind(ty) == Some(Kind::Union) {
            "a shader takes a union only if its payloads are plain data, and it does not hold itself"
        } else if self.is_host_layer(ty) {
            "give its sizes with `@coop_shape(inputs, outputs)`"
        } else if self.head(ty) == Head::Function {
            "pass a function as a parameter of its own"
        } else if self.head(ty) == Head::Array {
            "pass a `GpuBuffer<T>`, or a fixed array such as `[float; 8]`"
        } else {
            "a shader takes buffers, layers, numbers, vectors, and structs, enums and fixed arrays of those"
        };
        Some((ty, help))
    }

    /// `scale<float, 4>` becomes `scale_float_4`, which suits the names of files. The library's shaders
    /// start with `system_`, and so leave the user's their names.
    fn unique_shader_name(&mut self, declaration: &FunctionDeclaration, arguments: &[Type]) -> String {
        let prefix = self.is_library(declaration.unit).then_some("system");
        let arguments = self.types().names(arguments);
        let words = arguments.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let plain = prefix.into_iter().chain([declaration.name]).chain(words).collect::<Vec<_>>().join("_");
        let (mut unique, mut number) = (plain.clone(), 1);
        while !self.caches.shader_names.insert(unique.clone()) {
            number += 1;
            unique = format!("{plain}_{number}");
        }
        unique
    }

    fn workgroup_size(&mut self, declaration: &FunctionDeclaration<'a>) -> [u32; 3] {
        let mut size = [1; 3];
        let Some(compute) = attribute(declaration.attributes, "compute") else { return size };
        for (side, written) in size.iter_mut().zip(&compute.arguments) {
            *side = self.positive_constant(written, "a workgroup's size").unwrap_or(1);
        }
        let threads = size.iter().fold(1u64, |threads, &side| threads.saturating_mul(side.into()));
        if threads > limits::WORKGROUP_THREADS {
            let message = format!("a workgroup may have at most {} threads", limits::WORKGROUP_THREADS);
            let diagnostic = error(codes::TOO_LARGE, message, compute.span, format!("this has {threads}"));
            self.report(diagnostic.help("use a smaller workgroup; a dispatch may have any number of them"));
        }
        size
    }

    fn targets(
        &mut self,
        declaration: &FunctionDeclaration<'a>,
        function: FunctionId,
    ) -> Option<Vec<Target>> {
        let module = self.units[declaration.unit].ast.module.as_ref();
        let inherited = module.and_then(|module| attribute(&module.attributes, "gpu_targets"));
        let list = attribute(declaration.attributes, "gpu_targets").or(inherited);
        let list = list.filter(|list| !list.arguments.is_empty())?;
        let mut targets = Vec::new();
        for written in &list.arguments {
            let wanted = self.library_head("GpuTarget").map_or(Type::HOLE, |head| self.make(head, &[]));
            let value = self.check_as(written, wanted);
            let number = self.constant_int(&value);
            targets.extend(TARGETS.into_iter().find(|&target| Some(target as i32) == number));
        }
        if !targets.is_empty() && !has_attribute(declaration.attributes, "coop_emulate") {
            self.caches.needing_hardware.push((function, list.span));
        }
        targets.sort_unstable();
        targets.dedup();
        Some(targets)
    }
}
