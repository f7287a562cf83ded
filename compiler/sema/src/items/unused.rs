//! Generics that nothing uses. What they may do depends on their arguments, but the names in them must exist.

use super::*;
use crate::checker::{Checker, Context};
use crate::codes;
use crate::survey::Notes;
use dreamc_diagnostics::{Code, Origin};

const ABOUT_NAMES: [Code; 4] =
    [codes::UNKNOWN_NAME, codes::UNKNOWN_TYPE, codes::UNKNOWN_MEMBER, codes::NOT_VISIBLE];

impl<'a> Checker<'a> {
    /// A second checker tries them with stand-ins for their arguments, so that the program gets none of its instances.
    pub fn check_names_in_unused_generics(&mut self) {
        let mut trial = None;
        for (unit, file) in self.units.iter().enumerate().filter(|(_, unit)| unit.origin == Origin::User) {
            let functions = self.unchecked_functions(file.file);
            let is_generic = |ty: &TypeDeclaration| ty.unit == unit && !ty.generics.is_empty();
            let types: Vec<_> = (0..)
                .zip(&self.declared.types)
                .filter(|it| is_generic(it.1))
                .map(|it| DeclarationId(it.0))
                .collect();
            let is_static = |it: &VariableDeclaration| {
                it.unit == unit
                    && it.owner.is_some_and(|owner| !self.declared.owner(owner).generics.is_empty())
            };
            let statics: Vec<_> = (0..)
                .zip(&self.declared.variables)
                .filter(|it| is_static(it.1))
                .map(|it| Variable(it.0))
                .collect();
            if self.halted || functions.is_empty() && types.is_empty() && statics.is_empty() {
                continue;
            }
            let trial = trial.get_or_insert_with(|| {
                let mut trial = Checker::new(self.units);
                trial.notes = Some(Notes::new(file.file, None));
                trial.attempt(Checker::declare_all);
                trial
            });
            trial.notes.iter_mut().for_each(|notes| notes.focus = file.file);
            functions.into_iter().for_each(|id| trial.try_in(unit, |this| this.check_with_stand_ins(id)));
            types.into_iter().for_each(|id| trial.try_in(unit, |this| this.define_with_stand_ins(id)));
            statics.into_iter().for_each(|id| trial.try_in(unit, |this| this.set_with_stand_ins(id)));
            let found = trial.diagnostics.extract_if(.., |found| {
                ABOUT_NAMES.contains(&found.code) && found.span().is_some_and(|span| span.file == file.file)
            });
            found.for_each(|found| self.report(found));
        }
    }

    fn try_in(&mut self, unit: usize, step: impl FnOnce(&mut Self)) {
        // Stand-ins have no shape, like types with a reported fault. The errors that they cause must not use up the limit.
        self.errors = 1;
        self.body.context = Context { unit, ..Context::default() };
        self.attempt(step);
    }

    fn define_with_stand_ins(&mut self, id: DeclarationId) {
        let declaration = self.declared.ty(id);
        let arguments: Vec<_> = Generic::list(declaration.generics)
            .map(|generic| self.stand_in_for(generic, declaration.unit))
            .collect();
        let ty = self.apply(id, &arguments, declaration.name.span);
        self.definition(ty);
    }

    fn set_with_stand_ins(&mut self, id: Variable) {
        let VariableDeclaration { owner: Some(block), unit, span, .. } = self.declared.variables[id.0] else {
            return;
        };
        let generics = self.declared.owner(block).generics.clone();
        let arguments: Vec<_> =
            generics.into_iter().map(|generic| self.stand_in_for(generic, unit)).collect();
        let owner = self.owner_type(block, unit, &arguments);
        self.variable(id, Some(owner), span, Span::default());
    }

    /// Whether the members of `ty` are unknown, since it stands for a generic parameter or for what one would decide.
    pub fn has_unknown_members(&self, ty: Type) -> bool {
        self.is_stand_in(ty) || self.notes.is_some() && self.is_library_type(ty, "Unit")
    }
}
