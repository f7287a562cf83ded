//! Declarations: collecting them, finding them by name, and making instances of them.

mod attributes;
mod declare;
mod entry;
mod export;
mod global;
mod instance;
mod layout;
mod lookup;
mod numbers;
mod resolve;
mod shader;
mod sizes;
mod survey;
mod unused;
mod vectors;

pub use attributes::attribute_names;
pub(crate) use attributes::{attribute, has_attribute, text_argument};
pub(crate) use instance::{Instance, Signature};
pub(crate) use resolve::{Miss, generic_count};
pub(crate) use sizes::Cooperative;

use crate::checker::Context;
use crate::tree::{Expr, FunctionId};
use crate::types::{DeclarationId, Head, Type};
use dreamc_diagnostics::Span;
use dreamc_syntax::ast::{self, Role, Visibility};
use dreamc_syntax::format::Format;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Callable(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variable(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OwnerId(usize);

/// A generic parameter. One that `extend List<T>` introduces has no `kind`.
#[derive(Clone, Copy)]
pub(crate) struct Generic<'a> {
    pub name: &'a ast::Name,
    pub kind: Option<&'a ast::GenericKind>,
}

impl<'a> Generic<'a> {
    fn list(generics: &'a [ast::Generic]) -> impl Iterator<Item = Self> {
        generics.iter().map(|generic| Self { name: &generic.name, kind: Some(&generic.kind) })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct FieldDeclaration<'a> {
    pub attributes: &'a [ast::Attribute],
    pub name: &'a ast::Name,
    pub ty: Option<&'a ast::Type>,
    pub value: Option<&'a ast::Expr>,
}

#[derive(Clone)]
pub(crate) struct TypeDeclaration<'a> {
    pub name: &'a ast::Name,
    pub unit: usize,
    pub generics: &'a [ast::Generic],
    pub item: &'a ast::Item,
    /// `None` for an alias.
    pub head: Option<Head>,
    pub fields: Rc<[FieldDeclaration<'a>]>,
    pub variants: &'a [ast::Variant],
}

/// A block of members: a type's own, or an `extend`.
pub(crate) struct Owner<'a> {
    pub generics: Vec<Generic<'a>>,
    pub head: Head,
    /// The type after `extend`.
    pub extended: Option<&'a ast::Type>,
    /// That type, if it is one vector or matrix among those that share `head`.
    pub sole: Option<Type>,
}

#[derive(Clone, Copy)]
pub(crate) struct FunctionDeclaration<'a> {
    pub name: &'a str,
    pub span: Span,
    pub unit: usize,
    pub owner: Option<OwnerId>,
    pub role: Role,
    pub modifiers: ast::Modifiers,
    pub attributes: &'a [ast::Attribute],
    pub generics: &'a [ast::Generic],
    pub parameters: &'a [ast::Parameter],
    pub result: Option<&'a ast::Type>,
    /// Absent for an `extern`, and for a constructor that the compiler writes.
    pub body: Option<&'a ast::Block>,
}

impl FunctionDeclaration<'_> {
    pub fn has_receiver(&self) -> bool {
        self.owner.is_some() && !self.modifiers.is_static && self.role != Role::Constructor
    }

    pub fn is_implicit_default(&self) -> bool {
        self.role == Role::Constructor && self.body.is_none() && self.parameters.is_empty()
    }

    pub fn is_shader(&self) -> bool {
        has_attribute(self.attributes, "compute")
    }

    pub fn is_exported(&self) -> bool {
        has_attribute(self.attributes, "export")
    }

    /// Whether its arguments come from outside the program's code, and so cannot give it sizes.
    pub fn is_device_root(&self) -> bool {
        self.is_shader() || self.is_exported()
    }
}

/// A top-level `let` or `const`, or a static field.
#[derive(Clone, Copy)]
pub(crate) struct VariableDeclaration<'a> {
    pub name: &'a str,
    pub span: Span,
    pub unit: usize,
    pub owner: Option<OwnerId>,
    pub is_const: bool,
    pub ty: Option<&'a ast::Type>,
    pub value: Option<&'a ast::Expr>,
    pub pattern: Option<&'a ast::Pattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Item {
    Function(Callable),
    Type(DeclarationId),
    Variable(Variable),
    Field(usize),
    Variant(usize),
}

impl Item {
    pub fn function(self) -> Option<Callable> {
        match self {
            Self::Function(id) => Some(id),
            _ => None,
        }
    }
}

/// A name's declaration, at the top level or within a type.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub item: Item,
    pub unit: usize,
    pub visibility: Visibility,
    pub span: Span,
}

#[derive(Default)]
pub(crate) struct Declarations<'a> {
    types: Vec<TypeDeclaration<'a>>,
    owners: Vec<Owner<'a>>,
    functions: Vec<FunctionDeclaration<'a>>,
    variables: Vec<VariableDeclaration<'a>>,
    top_level: FxHashMap<&'a str, Vec<Entry>>,
    members: FxHashMap<(Head, &'a str), Vec<Entry>>,
    /// The enums that have a variant of each name.
    variants: FxHashMap<&'a str, Vec<DeclarationId>>,
    cooperative: Vec<(Head, Cooperative, DeclarationId)>,
    /// The `module` line of each unit.
    modules: Vec<Option<String>>,
}

impl<'a> Declarations<'a> {
    pub fn function(&self, id: Callable) -> FunctionDeclaration<'a> {
        self.functions[id.0]
    }

    pub fn ty(&self, id: DeclarationId) -> TypeDeclaration<'a> {
        self.types[id.0 as usize].clone()
    }

    pub fn owner(&self, id: OwnerId) -> &Owner<'a> {
        &self.owners[id.0]
    }

    /// Those of the function's owner, then its own.
    pub fn generics(&self, id: Callable) -> Vec<Generic<'a>> {
        let function = self.function(id);
        let inherited = function.owner.iter().flat_map(|&owner| self.owner(owner).generics.iter().copied());
        inherited.chain(Generic::list(function.generics)).collect()
    }
}

/// Work that is done once.
#[derive(Default)]
pub(crate) struct Caches<'a> {
    patterns: FxHashMap<Callable, Rc<Signature>>,
    instances: FxHashMap<(Callable, Vec<Type>), Rc<Instance>>,
    generic_instances: usize,
    /// Instances whose bodies wait to be checked.
    pending: Vec<(Rc<Instance>, Context<'a>)>,
    /// Those that wait for a call of a host function, and the ones that have been called.
    unwanted: Vec<(Rc<Instance>, Context<'a>)>,
    pub host_functions: FxHashSet<&'a str>,
    /// What a use of each variable stands for; `None` while its value is being checked.
    variables: FxHashMap<(Variable, Vec<Type>), Option<Expr>>,
    aliases: FxHashMap<(DeclarationId, Vec<Type>), Option<Type>>,
    /// The types being laid out, outermost first.
    laying_out: Vec<Type>,
    shader_numbers: FxHashMap<FunctionId, usize>,
    /// The shaders that list targets and lack `@coop_emulate`, each with its list.
    needing_hardware: Vec<(FunctionId, Span)>,
    shader_names: FxHashSet<String>,
    /// The generated functions that give a type's text, and that compare it.
    pub texts: FxHashMap<(Type, Option<Format>), FunctionId>,
    pub equalities: FxHashMap<Type, FunctionId>,
    /// The parameters whose default values are being checked.
    pub defaults: Vec<Span>,
    /// The type of the derivative of each struct that holds buffers.
    pub bundle_tangents: FxHashMap<Type, Type>,
    /// Those that are tuples, for want of a struct to hold them, with what they are derivatives of.
    pub lacking_twins: FxHashMap<Type, Type>,
    /// Whether a field has been reported for lacking `@coop_shape`.
    pub has_unsized_field: bool,
    pub loops: u32,
}
