//! Finds declarations by name, and decides who may see them.

use super::*;
use crate::checker::{Checker, error, suggesting};
use crate::codes;
use crate::types::Kind;
use dreamc_diagnostics::{Code, Diagnostic};
use dreamc_syntax::unsupported::Feature;

impl<'a> Checker<'a> {
    fn in_same_module(&self, unit: usize) -> bool {
        let modules = &self.declared.modules;
        !self.is_library(unit) && modules[unit] == modules[self.body.context.unit]
    }

    /// How near a top-level name is to the code being checked; `None` if it is hidden from it.
    fn distance(&self, unit: usize, visibility: Visibility) -> Option<u8> {
        let from = self.body.context.unit;
        if unit == from {
            return Some(0);
        }
        if self.in_library() {
            return (self.is_library(unit) && visibility != Visibility::Private).then_some(1);
        }
        let is_shared = visibility == Visibility::Internal && self.in_same_module(unit);
        if visibility != Visibility::Public && !is_shared {
            return None;
        }
        let importer = &self.units[from];
        let mut imports = importer.ast.imports.iter().zip(&importer.imports);
        let is_imported =
            imports.any(|(import, &file)| import.alias.is_none() && file == Some(self.units[unit].file));
        Some(match () {
            () if self.is_library(unit) => 4,
            () if self.declared.modules[from].is_some() && self.in_same_module(unit) => 1,
            () if is_imported => 2,
            () => 3,
        })
    }

    pub(super) fn top_level(&self, name: &str) -> &[Entry] {
        self.declared.top_level.get(name).map_or(&[], Vec::as_slice)
    }

    /// The nearest top-level declarations of `name`, which hide those further away.
    pub fn visible(&self, name: &str) -> Vec<Entry> {
        let distance = |entry: &Entry| self.distance(entry.unit, entry.visibility);
        let nearest = self.top_level(name).iter().filter_map(distance).min();
        self.top_level(name)
            .iter()
            .filter(|entry| nearest.is_some() && distance(entry) == nearest)
            .copied()
            .collect()
    }

    pub fn visible_functions(&self, name: &str) -> Vec<Callable> {
        self.visible(name).iter().filter_map(|entry| entry.item.function()).collect()
    }

    /// One declaration, or the overloads of a function. Empty if there is none.
    pub fn find(&mut self, name: &ast::Name) -> Vec<Item> {
        let entries = self.visible(&name.text);
        self.note_entries(&name.text, name.span, &entries);
        if entries.len() > 1 && !entries.iter().all(|entry| matches!(entry.item, Item::Function(_))) {
            let message = format!("`{}` could mean more than one thing", name.text);
            let diagnostic = error(codes::AMBIGUOUS_NAME, message, name.span, "ambiguous")
                .help(format!("pick one with `import the.module.{} as Name;`", name.text));
            self.report(
                entries.iter().fold(diagnostic, |d, entry| d.label(entry.span, "one is declared here")),
            );
            return vec![entries[0].item];
        }
        entries.iter().map(|entry| entry.item).collect()
    }

    /// The error for a top-level name that was not found. `nearby` are the other names in scope.
    pub fn unknown_name(&self, code: Code, what: &str, name: &ast::Name, nearby: &[&str]) -> Diagnostic {
        let text = name.text.as_str();
        if let Some(hidden) = self.top_level(text).iter().find(|entry| !self.is_library(entry.unit)) {
            return self.hidden(name, hidden, "its file");
        }
        if let Some(feature) = Feature::of_name(text) {
            return feature.error(name.span);
        }
        let diagnostic = error(code, format!("cannot find the {what} `{text}`"), name.span, "not found");
        let foreign =
            if code == codes::UNKNOWN_TYPE { self.foreign_type(text) } else { self.foreign_name(text) };
        if let Some(help) = foreign {
            return diagnostic.help(help);
        }
        let fits = |entry: &Entry| {
            (code != codes::UNKNOWN_TYPE || matches!(entry.item, Item::Type(_)))
                && self.distance(entry.unit, entry.visibility).is_some()
        };
        let declared = self.declared.top_level.iter().filter(|(_, entries)| entries.iter().any(fits));
        let generics = self.body.context.generics.iter().map(|generic| generic.0);
        suggesting(
            diagnostic,
            text,
            declared.map(|(&name, _)| name).chain(generics).chain(nearby.iter().copied()),
        )
    }

    pub fn hidden(&self, name: &ast::Name, entry: &Entry, private_to: &str) -> Diagnostic {
        let scope = match entry.visibility {
            _ if self.is_library(entry.unit) => "private to the library".into(),
            Visibility::Internal => "internal to its module".into(),
            _ => format!("private to {private_to}"),
        };
        let diagnostic =
            error(codes::NOT_VISIBLE, format!("`{}` is {scope}", name.text), name.span, "used here");
        if self.is_library(entry.unit) {
            return diagnostic;
        }
        diagnostic.label(entry.span, "declared here").help("declare it `public`")
    }

    pub(super) fn declare_import_aliases(&mut self, unit: usize) {
        let units = self.units;
        self.body.context.unit = unit;
        for (import, &file) in units[unit].ast.imports.iter().zip(&units[unit].imports) {
            let (Some(alias), Some((name, path))) = (&import.alias, import.path.segments.split_last()) else {
                continue;
            };
            let module = path.iter().map(|segment| segment.text.as_str()).collect::<Vec<_>>().join(".");
            let is_source = |entry: &&Entry| match self.is_library(entry.unit) {
                true => path.first().is_some_and(|first| first.text == "system"),
                false => {
                    file == Some(units[entry.unit].file)
                        || self.declared.modules[entry.unit].as_ref() == Some(&module)
                }
            };
            let (seen, hidden): (Vec<Entry>, Vec<Entry>) =
                (self.top_level(&name.text).iter().filter(is_source))
                    .partition(|entry| self.distance(entry.unit, entry.visibility).is_some());
            if seen.is_empty() {
                let message = format!("the module `{module}` has no `{}`", name.text);
                self.halt(match hidden.first() {
                    Some(entry) => self.hidden(name, entry, "its file"),
                    None => error(codes::UNKNOWN_NAME, message, name.span, "not found"),
                });
            }
            for entry in seen {
                self.add_name(None, alias, entry.item, unit, Visibility::Private);
            }
        }
    }

    /// The members called `name`, whoever may see them.
    pub fn members<'s>(&'s self, head: Head, name: &'s str) -> &'s [Entry] {
        let members: &FxHashMap<(Head, &str), _> = &self.declared.members;
        members.get(&(head, name)).map_or(&[], Vec::as_slice)
    }

    pub fn may_use(&self, head: Head, member: &Entry) -> bool {
        let context = &self.body.context;
        let is_inside = context.owner.is_some_and(|owner| self.head(owner) == head);
        // A type that the library declares has nothing to hide from the file that extends it.
        let is_own_extension = member.unit == context.unit
            && !matches!(head, Head::Declared(_, id) if !self.is_library(self.declared.ty(id).unit));
        match member.visibility {
            Visibility::Public => true,
            _ if self.in_library() => true,
            _ if self.is_library(member.unit) => false,
            Visibility::Internal => self.in_same_module(member.unit),
            Visibility::Private => is_inside || is_own_extension,
        }
    }

    /// The member functions called `name` that `fit`, whoever may see them.
    pub fn functions_of(
        &self,
        head: Head,
        name: &str,
        fit: impl Fn(&FunctionDeclaration) -> bool,
    ) -> Vec<Callable> {
        let function = |entry: &Entry| match entry.item {
            Item::Function(id) if fit(&self.declared.function(id)) => Some(id),
            _ => None,
        };
        self.members(head, name).iter().filter_map(function).collect()
    }

    pub fn member_names(&mut self, ty: Type) -> Vec<&'a str> {
        let head = self.head(ty);
        let members = self.declared.members.iter().filter(|((owner, _), _)| *owner == head);
        let members: Vec<_> = members.map(|((_, name), entries)| (*name, entries.clone())).collect();
        let mut is_usable = |entry: &Entry| self.may_use(head, entry) && self.has_member(ty, entry.item);
        members
            .into_iter()
            .filter(|(_, entries)| entries.iter().any(&mut is_usable))
            .map(|(name, _)| name)
            .collect()
    }

    pub fn variant_index(&self, ty: Type, name: &str) -> Option<usize> {
        self.members(self.head(ty), name).iter().find_map(|entry| match entry.item {
            Item::Variant(index) => Some(index),
            _ => None,
        })
    }

    /// The nearest enums that have a variant called `name`.
    pub fn enums_with_variant(&self, name: &str) -> Vec<DeclarationId> {
        let distance = |&id: &DeclarationId| {
            let declaration = self.declared.ty(id);
            self.distance(declaration.unit, declaration.item.modifiers.visibility)
        };
        let enums = self.declared.variants.get(name).map_or(&[][..], Vec::as_slice);
        let nearest = enums.iter().filter_map(distance).min();
        enums.iter().filter(|id| nearest.is_some() && distance(id) == nearest).copied().collect()
    }

    /// The shaders called `name` that the code being checked may dispatch, or all if `name` is `None`.
    /// The user and the library do not see each other's.
    pub fn shaders_named(&self, name: Option<&str>) -> Vec<Callable> {
        let entries: Vec<&Entry> = match name {
            Some(name) => self.top_level(name).iter().collect(),
            None => self.declared.top_level.values().flatten().collect(),
        };
        let shader = |entry: &Entry| match entry.item {
            Item::Function(id)
                if self.declared.function(id).is_shader()
                    && self.is_library(entry.unit) == self.in_library() =>
            {
                Some((self.distance(entry.unit, Visibility::Public), id))
            }
            _ => None,
        };
        let shaders: Vec<_> = entries.into_iter().filter_map(shader).collect();
        let nearest = shaders.iter().map(|shader| shader.0).min();
        shaders
            .iter()
            .filter(|shader| name.is_none() || Some(shader.0) == nearest)
            .map(|shader| shader.1)
            .collect()
    }

    /// Those that are not generic.
    pub fn user_structs(&mut self) -> Vec<Type> {
        let declared =
            self.declared.types.iter().filter(|ty| ty.generics.is_empty() && !self.is_library(ty.unit));
        let heads: Vec<_> = declared
            .filter_map(|ty| ty.head)
            .filter(|head| matches!(head, Head::Declared(Kind::Struct, _)))
            .collect();
        heads.into_iter().map(|head| self.make(head, &[])).collect()
    }

    /// The user's structs whose fields have the names of those of `ty`. A generic one takes the arguments
    /// that `ty` has for parameters of the same names.
    pub fn structs_with_fields_of(&mut self, ty: Type) -> Vec<Type> {
        let Head::Declared(_, id) = self.head(ty) else { return Vec::new() };
        let (own, arguments) = (self.declared.ty(id), self.types().arguments(ty));
        let names =
            |it: &TypeDeclaration<'a>| it.fields.iter().map(|field| &field.name.text).collect::<Vec<_>>();
        let argument_for = |generic: &ast::Generic| {
            own.generics
                .iter()
                .position(|it| it.name.text == generic.name.text)
                .map(|position| arguments[position])
        };
        let alike =
            self.declared.types.iter().filter(|it| !self.is_library(it.unit) && names(it) == names(&own));
        let instances = alike.filter_map(|it| {
            let head = it.head.filter(|head| matches!(head, Head::Declared(Kind::Struct, _)))?;
            Some((head, it.generics.iter().map(argument_for).collect::<Option<Vec<_>>>()?))
        });
        let instances: Vec<_> = instances.collect();
        instances.into_iter().map(|(head, arguments)| self.make(head, &arguments)).collect()
    }

    /// What the library declares as `name`, whatever the user has declared.
    fn library_items(&self, name: &str) -> impl Iterator<Item = Item> {
        self.top_level(name).iter().filter(|entry| self.is_library(entry.unit)).map(|entry| entry.item)
    }

    pub fn library_functions(&self, name: &str) -> Vec<Callable> {
        self.library_items(name).filter_map(Item::function).collect()
    }

    pub fn library_head(&self, name: &str) -> Option<Head> {
        self.library_items(name).find_map(|item| match item {
            Item::Type(id) => self.declared.ty(id).head,
            _ => None,
        })
    }

    pub fn is_library_type(&self, ty: Type, name: &str) -> bool {
        self.library_head(name) == Some(self.head(ty))
    }

    pub fn library_type(&mut self, name: &str, arguments: &[Type]) -> Type {
        match self.library_head(name) {
            Some(head) => self.make(head, arguments),
            None => self.fail_type(Diagnostic::internal(self.here, format!("the library lacks `{name}`"))),
        }
    }
}
