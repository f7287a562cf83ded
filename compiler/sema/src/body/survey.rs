//! For a survey: what names in a body stand for, and which are in sight.

use super::meaning::Meaning;
use crate::checker::Checker;
use crate::items::{Entry, text_argument};
use crate::survey::{Offer, SHADER_OWNER};
use crate::tree::LocalId;
use crate::types::{Head, Kind, Type};
use dreamc_diagnostics::Span;
use dreamc_syntax::ast::{self, Role};

impl<'a> Checker<'a> {
    pub(super) fn note_local(&mut self, name: &str, span: Span, local: LocalId) {
        let (declared, ty) = (self.program.locals[local].span, self.program.locals[local].ty);
        if name != "this" {
            self.note_declaration(name, span, declared);
        }
        self.note_type(name, span, ty);
    }

    pub(super) fn note_meaning(&mut self, name: &ast::Name, meaning: &Meaning) {
        let (text, span) = (name.text.as_str(), name.span);
        match meaning {
            _ if self.notes.is_none() => {}
            Meaning::Value(value) | Meaning::Property(value) => self.note_type(text, span, value.ty),
            Meaning::Variant(ty, _) => self.note_variant(name, *ty),
            Meaning::Shader(shader)
            | Meaning::Dispatch(shader)
            | Meaning::Enqueue(shader)
            | Meaning::Encode(shader) => {
                self.note_declaration(text, span, self.declared.function(shader.candidates[0]).span);
                if !matches!(meaning, Meaning::Shader(_)) {
                    self.note_owner(text, span, None);
                }
            }
            Meaning::Type(_) | Meaning::Functions(_) | Meaning::Differentiation(_) => {}
        }
    }

    pub(super) fn note_variant(&mut self, name: &ast::Name, ty: Type) {
        if self.notes.is_some() {
            let entries = self.members(self.head(ty), &name.text).to_vec();
            self.note_entries(&name.text, name.span, &entries);
        }
    }

    /// Nearest first.
    pub(super) fn names_in_sight(&mut self, expected: Type) -> Vec<Offer> {
        let variables = self.body.names().into_iter().rev().filter_map(|name| {
            let local = &self.program.locals[self.body.binding(name)?.local];
            let mut offer = Offer::declared(name, Vec::from_iter((name != "this").then_some(local.span)));
            offer.mention.types.extend((local.ty != Type::ERROR).then(|| self.name_of(local.ty).to_owned()));
            Some(offer)
        });
        let mut offers: Vec<_> = variables.collect();
        offers.extend(self.variant_offers(expected));
        if let Some(owner) = self.body.context.owner {
            offers.extend(self.declared_members(owner, true));
        }
        offers.extend(self.top_level_offers(|_| true));
        for wrapper in ["Option", "Result"] {
            if let Some(Head::Declared(_, id)) = self.library_head(wrapper) {
                let ty = self.apply_holes(id);
                offers.extend(self.variant_offers(ty));
            }
        }
        offers
    }

    pub(super) fn variant_offers(&mut self, ty: Type) -> Vec<Offer> {
        let mut offers = self.declared_members(ty, true);
        offers.retain(|offer| self.variant_index(ty, &offer.name).is_some());
        offers
    }

    fn declared_members(&mut self, ty: Type, are_static: bool) -> Vec<Offer> {
        let head = self.head(ty);
        let mut offers = Vec::new();
        for name in self.member_names(ty) {
            let mut entries: Vec<Entry> = self.members(head, name).to_vec();
            entries.retain(|entry| {
                let is_named = |id| {
                    matches!(self.declared.function(id).role, Role::Method | Role::Getter | Role::Setter)
                };
                self.may_use(head, entry)
                    && self.is_static(entry) == are_static
                    && entry.item.function().is_none_or(is_named)
                    && self.has_member(ty, entry.item)
            });
            offers.extend(self.offer_of(name, &entries));
        }
        offers
    }

    /// What may follow `Type.`
    pub(super) fn static_offers(&mut self, ty: Type) -> Vec<Offer> {
        let intrinsic = match self.head(ty) {
            Head::Declared(Kind::Class, id) => {
                text_argument(&self.declared.ty(id).item.attributes, "intrinsic")
            }
            _ => None,
        };
        let built_in = |name| Offer::built_in(self.name_of(ty), name, None);
        match intrinsic {
            Some("differentiation") => ["forward", "backward", "detach"].map(built_in).into(),
            Some("shaders") => {
                let shaders = self.shaders_named(None).into_iter().map(|id| self.declared.function(id));
                shaders
                    .map(|shader| Offer::declared(shader.name, vec![shader.span]))
                    .chain([built_in("backends")])
                    .collect()
            }
            _ => self.declared_members(ty, true),
        }
    }

    /// What may follow `GpuShaders.name.`
    pub(super) fn shader_offers(&mut self) -> Vec<Offer> {
        ["dispatch", "enqueue", "encode"].map(|name| Offer::built_in(SHADER_OWNER, name, None)).into()
    }

    /// What may follow `value.`
    pub(super) fn member_offers(&mut self, ty: Type) -> Vec<Offer> {
        let mut offers = self.declared_members(ty, false);
        let (owner, parts) = (self.name_of(ty), self.types().arguments(ty));
        match self.head(ty) {
            Head::Error => return offers,
            Head::Future => offers.push(Offer::built_in(owner, "await", Some(self.name_of(parts[0])))),
            Head::Tuple => {
                let part = |(index, &part): (usize, _)| {
                    Offer::built_in(owner, &index.to_string(), Some(self.name_of(part)))
                };
                offers.extend(parts.iter().enumerate().map(part));
            }
            _ if self.has_builtin_length(ty) => offers.push(Offer::built_in(owner, "length", Some("int"))),
            _ => {}
        }
        offers.push(Offer::built_in(owner, "to_string", Some("string")));
        offers
    }
}
