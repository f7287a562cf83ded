//! Enters every declaration into the tables of names. No type or body is looked at yet.

use super::*;
use crate::checker::{Checker, error};
use crate::codes;
use crate::types::Kind;
use dreamc_syntax::ast::{ItemKind, MemberKind, PatternKind, TypeKind};

impl<'a> Checker<'a> {
    pub fn declare_all(&mut self) {
        let units = self.units;
        self.declared.modules =
            units.iter().map(|unit| Some(unit.ast.module.as_ref()?.path.dotted())).collect();
        let items =
            || (0..units.len()).flat_map(|unit| units[unit].ast.items.iter().map(move |item| (unit, item)));
        for (unit, item) in items() {
            self.declare_item(unit, item);
        }
        for unit in 0..units.len() {
            self.declare_import_aliases(unit);
        }
        for (unit, item) in items() {
            if let ItemKind::Extend(extend) = &item.kind {
                self.within(Context { unit, ..Context::default() }, |this| {
                    this.declare_extension(unit, extend)
                });
            }
        }
    }

    fn declare_item(&mut self, unit: usize, item: &'a ast::Item) {
        let visibility = item.modifiers.visibility;
        match &item.kind {
            ItemKind::Function(function) => {
                let id =
                    self.add_function(unit, None, Role::Method, item.modifiers, &item.attributes, function);
                self.add_name(None, &function.name, Item::Function(id), unit, visibility);
            }
            ItemKind::Global(binding) => {
                let mut names = Vec::new();
                bound_names(&binding.pattern, &mut names);
                let id = self.add_variable(VariableDeclaration {
                    name: names.first().map_or("_", |name| &name.text),
                    span: binding.pattern.span,
                    unit,
                    owner: None,
                    is_const: binding.is_const,
                    ty: binding.ty.as_ref(),
                    value: Some(&binding.value),
                    pattern: Some(&binding.pattern),
                });
                for name in names {
                    self.add_name(None, name, Item::Variable(id), unit, visibility);
                }
            }
            ItemKind::Struct(record) | ItemKind::Class(record) => self.declare_record(unit, item, record),
            ItemKind::Enum(declaration) => self.declare_enum(unit, item, declaration),
            ItemKind::Alias(alias) => {
                self.add_type(unit, item, &alias.name, &alias.generics, None);
            }
            ItemKind::Extend(_) | ItemKind::Error => {}
        }
    }

    fn add_type(
        &mut self,
        unit: usize,
        item: &'a ast::Item,
        name: &'a ast::Name,
        generics: &'a [ast::Generic],
        kind: Option<Kind>,
    ) -> DeclarationId {
        let id = DeclarationId(self.declared.types.len() as u32);
        let intrinsic = text_argument(&item.attributes, "intrinsic").filter(|_| self.is_library(unit));
        let head = match intrinsic {
            Some("tile") => Some(Head::Tile),
            Some("future") => Some(Head::Future),
            Some("handle") => Some(Head::Handle),
            Some("buffer") => Some(Head::Buffer),
            Some("workgroup_array") => Some(Head::WorkgroupArray),
            Some("tangent") => Some(Head::Tangent),
            Some("component") => Some(Head::Component),
            _ => kind.map(|kind| Head::Declared(kind, id)),
        };
        let cooperative = intrinsic.and_then(Cooperative::named);
        let shown = cooperative.and_then(Cooperative::host_class).unwrap_or(&name.text);
        self.program.types.head_names.extend(head.map(|head| (head, shown.into())));
        self.declared.cooperative.extend(head.zip(cooperative).map(|(head, kind)| (head, kind, id)));
        let declaration =
            TypeDeclaration { name, unit, generics, item, head, fields: Rc::default(), variants: &[] };
        self.declared.types.push(declaration);
        self.add_name(None, name, Item::Type(id), unit, item.modifiers.visibility);
        id
    }

    fn add_owner(&mut self, owner: Owner<'a>) -> OwnerId {
        self.declared.owners.push(owner);
        OwnerId(self.declared.owners.len() - 1)
    }

    fn own_members(&mut self, id: DeclarationId) -> (OwnerId, Head) {
        let declaration = self.declared.ty(id);
        let head = declaration.head.unwrap_or(Head::Error);
        let generics = Generic::list(declaration.generics).collect();
        (self.add_owner(Owner { generics, head, extended: None, sole: None }), head)
    }

    fn declare_record(&mut self, unit: usize, item: &'a ast::Item, record: &'a ast::Record) {
        let kind = match item.kind {
            ItemKind::Class(_) => Kind::Class,
            _ if self.is_library(unit) && has_attribute(&item.attributes, "vector") => Kind::Vector,
            _ => Kind::Struct,
        };
        let id = self.add_type(unit, item, &record.name, &record.generics, Some(kind));
        let (owner, head) = self.own_members(id);
        let is_matrix = self.is_library(unit) && has_attribute(&item.attributes, "matrix");
        if is_matrix {
            self.program.types.matrix = Some(head);
        }
        let mut fields = Vec::new();
        for parameter in record.header.iter().flatten() {
            self.add_name(Some(head), &parameter.name, Item::Field(fields.len()), unit, Visibility::Public);
            fields.push(FieldDeclaration {
                attributes: &parameter.attributes,
                name: &parameter.name,
                ty: Some(&parameter.ty),
                value: None,
            });
        }
        if let Some(header) = &record.header {
            let counts =
                if is_matrix || kind == Kind::Vector { vectors::SIDES } else { header.len()..=header.len() };
            for count in counts {
                self.add_implicit_constructor(unit, owner, record, &header[..count]);
            }
        }
        self.declare_members(unit, owner, &record.members, item.modifiers.is_static, Some(&mut fields));
        self.declared.types[id.0 as usize].fields = fields.into();

        let constructors = self.functions_of(head, "constructor", |_| true);
        let needs_nothing =
            |&id: &Callable| self.declared.function(id).parameters.iter().all(|p| p.default.is_some());
        let lacks_default = if kind == Kind::Class {
            constructors.is_empty()
        } else {
            !constructors.iter().any(needs_nothing)
        };
        if lacks_default && !item.modifiers.is_static && !has_attribute(&item.attributes, "intrinsic") {
            self.add_implicit_constructor(unit, owner, record, &[]);
        }
    }

    fn add_implicit_constructor(
        &mut self,
        unit: usize,
        owner: OwnerId,
        record: &'a ast::Record,
        parameters: &'a [ast::Parameter],
    ) {
        let (name, span, visibility) = ("constructor", record.name.span, Visibility::Public);
        let item = Item::Function(Callable(self.declared.functions.len()));
        self.declared.functions.push(FunctionDeclaration {
            name,
            span,
            unit,
            owner: Some(owner),
            role: Role::Constructor,
            modifiers: ast::Modifiers::default(),
            attributes: &[],
            generics: &[],
            parameters,
            result: None,
            body: None,
        });
        let head = self.declared.owner(owner).head;
        self.declared.members.entry((head, name)).or_default().push(Entry { item, unit, visibility, span });
    }

    fn declare_enum(&mut self, unit: usize, item: &'a ast::Item, declaration: &'a ast::Enum) {
        let is_simple = declaration.variants.iter().all(|variant| variant.fields.is_empty());
        let kind = if is_simple { Kind::Enum } else { Kind::Union };
        let id = self.add_type(unit, item, &declaration.name, &declaration.generics, Some(kind));
        self.declared.types[id.0 as usize].variants = &declaration.variants;
        let (owner, head) = self.own_members(id);
        for (index, variant) in declaration.variants.iter().enumerate() {
            self.add_name(Some(head), &variant.name, Item::Variant(index), unit, Visibility::Public);
            self.declared.variants.entry(&variant.name.text).or_default().push(id);
        }
        // Dream's documentation spells this one variant in two ways.
        if self.is_library(unit) && declaration.name.text == "GpuError" {
            let same = self.members(head, "Validation").to_vec();
            self.declared.members.insert((head, "ValidationFailed"), same);
        }
        self.declare_members(unit, owner, &declaration.members, false, None);
    }

    fn declare_extension(&mut self, unit: usize, extend: &'a ast::Extend) {
        let mut generics: Vec<_> = Generic::list(&extend.generics).collect();
        self.implied_generics(&extend.target, false, &mut generics);
        let parameters = self.parameters_for(&generics);
        self.body.context.generics = bind(&generics, &parameters);
        let target = self.resolve_name_of_type(&extend.target);
        let head = self.head(target);
        if matches!(head, Head::Parameter(_)) {
            let message = "a generic parameter cannot be extended";
            self.report(error(codes::BAD_DECLARATION, message, extend.target.span, "name a type here"));
        } else if target != Type::ERROR {
            // `extend Box { }` takes over the parameters of `Box<T>`.
            let is_bare =
                matches!(&extend.target.kind, TypeKind::Named { arguments, .. } if arguments.is_empty());
            let owner = match head {
                Head::Declared(_, id) if is_bare && self.types().is_open(target) => self.own_members(id).0,
                _ => {
                    let is_sole = self.types().indexed_length(target).is_some() && generics.is_empty();
                    let (extended, sole) = (Some(&extend.target), is_sole.then_some(target));
                    self.add_owner(Owner { generics, head, extended, sole })
                }
            };
            self.declare_members(unit, owner, &extend.members, false, None);
        }
    }

    /// The unknown names among the arguments of an extended type are its generic parameters.
    fn implied_generics(&self, ty: &'a ast::Type, is_argument: bool, found: &mut Vec<Generic<'a>>) {
        let mut consider = |name: &'a ast::Name| {
            let is_known = Type::primitive(&name.text).is_some()
                || !self.visible(&name.text).is_empty()
                || found.iter().any(|generic| generic.name.text == name.text);
            if !is_known {
                found.push(Generic { name, kind: None });
            }
        };
        match &ty.kind {
            TypeKind::Named { name, arguments } if is_argument && arguments.is_empty() => consider(name),
            TypeKind::Named { arguments: parts, .. } | TypeKind::Tuple(parts) => {
                parts.iter().for_each(|part| self.implied_generics(part, true, found));
            }
            TypeKind::Array(element) => self.implied_generics(element, true, found),
            TypeKind::FixedArray { element, length } => {
                if let ast::ExprKind::Name(name) = &length.kind {
                    consider(name);
                }
                self.implied_generics(element, true, found);
            }
            _ => {}
        }
    }

    fn declare_members(
        &mut self,
        unit: usize,
        owner: OwnerId,
        members: &'a [ast::Member],
        all_static: bool,
        mut fields: Option<&mut Vec<FieldDeclaration<'a>>>,
    ) {
        let head = Some(self.declared.owner(owner).head);
        for member in members {
            let modifiers =
                ast::Modifiers { is_static: member.modifiers.is_static || all_static, ..member.modifiers };
            let mut visibility = modifiers.visibility;
            match &member.kind {
                MemberKind::Function(role, function) => {
                    let id =
                        self.add_function(unit, Some(owner), *role, modifiers, &member.attributes, function);
                    let is_named = matches!(role, Role::Method | Role::Getter | Role::Setter);
                    if !self.is_library(unit) && (!is_named || modifiers.is_override) {
                        visibility = Visibility::Public;
                    }
                    self.add_name(head, &function.name, Item::Function(id), unit, visibility);
                }
                MemberKind::Field(field) if modifiers.is_static || field.is_const => {
                    let id = self.add_variable(VariableDeclaration {
                        name: &field.name.text,
                        span: field.name.span,
                        unit,
                        owner: Some(owner),
                        is_const: field.is_const,
                        ty: field.ty.as_ref(),
                        value: field.value.as_ref(),
                        pattern: None,
                    });
                    self.add_name(head, &field.name, Item::Variable(id), unit, visibility);
                }
                MemberKind::Field(ast::Field { name, ty, value, .. }) => match fields.as_deref_mut() {
                    Some(fields) => {
                        self.add_name(head, name, Item::Field(fields.len()), unit, visibility);
                        fields.push(FieldDeclaration {
                            attributes: &member.attributes,
                            name,
                            ty: ty.as_ref(),
                            value: value.as_ref(),
                        });
                    }
                    None => {
                        let message = "a field belongs in the declaration of a struct or class";
                        self.report(error(codes::BAD_DECLARATION, message, name.span, "not allowed here"));
                    }
                },
                MemberKind::Error => {}
            }
        }
    }

    fn add_function(
        &mut self,
        unit: usize,
        owner: Option<OwnerId>,
        role: Role,
        modifiers: ast::Modifiers,
        attributes: &'a [ast::Attribute],
        function: &'a ast::Function,
    ) -> Callable {
        self.declared.functions.push(FunctionDeclaration {
            name: &function.name.text,
            span: function.name.span,
            unit,
            owner,
            role,
            modifiers,
            attributes,
            generics: &function.generics,
            parameters: &function.parameters,
            result: function.result.as_ref(),
            body: function.body.as_ref(),
        });
        Callable(self.declared.functions.len() - 1)
    }

    fn add_variable(&mut self, variable: VariableDeclaration<'a>) -> Variable {
        self.declared.variables.push(variable);
        Variable(self.declared.variables.len() - 1)
    }

    /// Functions may share a name; they are compared once their signatures are known.
    pub(super) fn add_name(
        &mut self,
        owner: Option<Head>,
        name: &'a ast::Name,
        item: Item,
        unit: usize,
        visibility: Visibility,
    ) {
        let entries = owner.map_or_else(|| self.top_level(&name.text), |head| self.members(head, &name.text));
        let is_beside =
            |other: &&Entry| other.unit == unit && self.sole_owner(other.item) == self.sole_owner(item);
        let rival = entries.iter().rev().find(is_beside).filter(|other| match (other.item, item) {
            (Item::Function(_), Item::Function(_)) => false,
            // A call tells a method from a field.
            (Item::Field(_), Item::Function(_)) | (Item::Function(_), Item::Field(_)) => false,
            _ => true,
        });
        if let Some(first) = rival.map(|other| other.span) {
            return self.report_duplicate(&name.text, name.span, first);
        }
        let entries = match owner {
            Some(head) => self.declared.members.entry((head, &name.text)).or_default(),
            None => self.declared.top_level.entry(&name.text).or_default(),
        };
        entries.push(Entry { item, unit, visibility, span: name.span });
    }

    pub fn report_duplicate(&mut self, name: &str, span: Span, first: Span) {
        let diagnostic =
            error(codes::DUPLICATE, format!("`{name}` is declared twice"), span, "declared again here");
        self.report(diagnostic.label(first, "first declared here"));
    }
}

pub(super) fn bind<'a>(generics: &[Generic<'a>], arguments: &[Type]) -> Vec<(&'a str, Type)> {
    generics.iter().zip(arguments).map(|(generic, &ty)| (generic.name.text.as_str(), ty)).collect()
}

fn bound_names<'a>(pattern: &'a ast::Pattern, names: &mut Vec<&'a ast::Name>) {
    match &pattern.kind {
        PatternKind::Name(name) => names.push(name),
        PatternKind::Tuple(parts) => parts.iter().for_each(|part| bound_names(part, names)),
        _ => {}
    }
}
