//! `GpuShaders`: each use packs a shader's arguments and hands them to the library.

use super::arguments::{Argument, Call, Callee};
use super::meaning::Meaning;
use crate::checker::{Checker, error, suggesting};
use crate::codes;
use crate::tree::Expr;
use dreamc_diagnostics::Span;
use dreamc_syntax::ast;

impl<'a> Checker<'a> {
    pub(super) fn shader_named(&mut self, name: &ast::Name) -> Meaning<'a> {
        let (text, span) = (name.text.as_str(), name.span);
        let diagnostic = match self.shaders_named(Some(text))[..] {
            [shader] => return Meaning::Shader(Callee::free(vec![shader])),
            [] if text == "backends" => {
                return Meaning::Property(self.call_library("shader_backends", Vec::new(), span));
            }
            [] => {
                let diagnostic = error(
                    codes::UNKNOWN_MEMBER,
                    format!("there is no shader `{text}`"),
                    span,
                    "not a `@compute` function",
                );
                suggesting(
                    diagnostic,
                    text,
                    self.shaders_named(None).into_iter().map(|shader| self.declared.function(shader).name),
                )
            }
            [first, second, ..] => error(
                codes::AMBIGUOUS_NAME,
                format!("more than one shader is called `{text}`"),
                span,
                "ambiguous",
            )
            .label(self.declared.function(first).span, "one is declared here")
            .label(self.declared.function(second).span, "one is declared here"),
        };
        Meaning::Value(self.fail(diagnostic))
    }

    pub(super) fn check_dispatch(
        &mut self,
        shader: Callee,
        arguments: Vec<Argument<'a>>,
        is_awaited: bool,
        span: Span,
    ) -> Expr {
        self.launch(
            "dispatch_shader",
            &["GpuDevice", "GpuDispatch"],
            Call::new(shader, arguments, span),
            is_awaited,
        )
    }

    pub(super) fn check_enqueue(&mut self, shader: Callee, arguments: Vec<Argument<'a>>, span: Span) -> Expr {
        self.launch(
            "enqueue_shader",
            &["GpuDevice", "GpuDispatch"],
            Call::new(shader, arguments, span),
            false,
        )
    }

    pub(super) fn check_encode(&mut self, shader: Callee, arguments: Vec<Argument<'a>>, span: Span) -> Expr {
        self.launch(
            "encode_shader",
            &["GpuDevice", "GpuComputePass", "GpuDispatch"],
            Call::new(shader, arguments, span),
            false,
        )
    }

    /// The arguments are one of each of the `leading` types, then the shader's own.
    fn launch(&mut self, function: &str, leading: &[&str], mut call: Call<'a>, is_awaited: bool) -> Expr {
        let (span, shader) = (call.span, self.declared.function(call.callee.candidates[0]));
        let given = call.arguments.len();
        let required = shader.parameters.iter().filter(|parameter| parameter.default.is_none()).count();
        if !(required..=shader.parameters.len()).contains(&given.wrapping_sub(leading.len())) {
            self.abandon(&mut call.arguments);
            let names = leading
                .iter()
                .map(|ty| format!("a `{ty}`"))
                .chain(shader.parameters.iter().map(|parameter| format!("`{}`", parameter.name.text)));
            let message = format!(
                "running `{}` takes {} arguments",
                shader.name,
                leading.len() + shader.parameters.len()
            );
            let diagnostic = error(codes::ARGUMENT_COUNT, message, span, format!("{given} given"));
            return self.fail(diagnostic.help(format!("pass {}", names.collect::<Vec<_>>().join(", "))));
        }
        let mut operands = Vec::new();
        for (mut argument, name) in call.arguments.drain(..leading.len()).zip(leading).collect::<Vec<_>>() {
            let ty = self.library_type(name, &[]);
            self.check_argument(&mut argument, ty);
            operands.push(self.pass(argument, ty, false));
        }
        let Some(resolved) = self.resolve(Call { is_dispatch: true, ..call }) else {
            return Expr::error(span);
        };
        operands.extend(self.pack_arguments(resolved, span));
        self.library_call(
            function,
            Callee::free(self.library_functions(function)),
            operands,
            is_awaited,
            span,
        )
    }
}
