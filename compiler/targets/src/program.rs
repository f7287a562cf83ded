//! Every shader that a program reaches.

use crate::{Built, Devices, build_for, not_listed, reverse};
use dreamc_diagnostics::{Code, Diagnostic, Severity};
use dreamc_ir::{Module, Op, any_inst};

/// The user's shaders, then their reverses, then the library's with theirs. Only the first kind must be built: a host
/// may have no use for the others, so one that the target cannot have is left out with a warning.
pub fn build_program(module: &Module, devices: &Devices, exact: bool) -> (Vec<Built>, Vec<Diagnostic>) {
    let mut build = Build { module, devices, exact, shaders: Vec::new(), diagnostics: Vec::new() };
    let (own, library): (Vec<usize>, _) =
        (0..module.shaders.len()).partition(|&position| module.is_users(&module.shaders[position]));
    let built: Vec<_> =
        own.iter().filter_map(|&position| Some((position, build.shader(position)?))).collect();
    if built.is_empty() && !own.is_empty() {
        return (Vec::new(), build.diagnostics);
    }
    built.into_iter().for_each(|(position, place)| build.reverse(position, place));
    let has_tape = has_tape(module);
    for position in library {
        if let Some(place) = build.shader(position).filter(|_| has_tape) {
            build.reverse(position, place);
        }
    }
    (build.shaders, build.diagnostics)
}

/// Only a tape reverses the library's shaders.
fn has_tape(module: &Module) -> bool {
    module.functions.values().any(|function| {
        any_inst(&function.body.insts, |inst| matches!(&inst.op, Op::Host(name) if &**name == "gpu_tape"))
    })
}

struct Build<'a> {
    module: &'a Module,
    devices: &'a Devices,
    exact: bool,
    shaders: Vec<Built>,
    diagnostics: Vec<Diagnostic>,
}

impl Build<'_> {
    /// Gives its place among `shaders`, if it is built.
    fn shader(&mut self, position: usize) -> Option<usize> {
        let (module, shader) = (self.module, &self.module.shaders[position]);
        let is_users = module.is_users(shader);
        if let Some(warning) = not_listed(module, shader, self.devices.format, Severity::Warning) {
            self.diagnostics.extend(is_users.then_some(warning));
            return None;
        }
        match build_for(module, shader, self.devices, self.exact) {
            Ok(built) => {
                self.add(position, built);
                return Some(self.shaders.len() - 1);
            }
            Err(error) if is_users => self.diagnostics.push(error),
            // Its labels and its advice are about code that the user cannot change.
            Err(error) => {
                let error = Diagnostic { labels: Vec::new(), help: None, ..error };
                self.leave_out(&format!("the library's `{}`", shader.name), error);
            }
        }
        None
    }

    fn reverse(&mut self, position: usize, place: usize) {
        let shader = &self.module.shaders[position];
        if !shader.is_differentiable {
            return;
        }
        match reverse::build(self.module, position, self.devices, self.exact) {
            Ok(built) => {
                self.shaders[place].reflection["reverse"] = built[0].name.as_str().into();
                built.into_iter().for_each(|built| self.add(position, built));
            }
            Err(error) => self.leave_out(&format!("the reverse of `{}`", shader.name), error),
        }
    }

    /// `built` is the shader at `position`, or is made from it.
    fn add(&mut self, position: usize, mut built: Built) {
        let shader = &self.module.shaders[position];
        if self.module.is_users(shader) {
            self.diagnostics.append(&mut built.warnings);
        } else {
            built.reflection["library"] = self.module.functions[shader.function].name.as_str().into();
        }
        self.shaders.push(built);
    }

    fn leave_out(&mut self, what: &str, error: Diagnostic) {
        self.diagnostics.push(match error.code {
            Code::INTERNAL => error,
            _ => Diagnostic {
                severity: Severity::Warning,
                message: format!("{what} is left out: {}", error.message),
                ..error
            },
        });
    }
}
