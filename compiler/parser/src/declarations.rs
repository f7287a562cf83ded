//! What the grammar's actions call to build declarations, and the checks that need no more than that.

use crate::actions::{Context, Recovered};
use dreamc_diagnostics::{Diagnostic, Origin, Span};
use dreamc_syntax::ast::*;
use dreamc_syntax::codes;
use dreamc_syntax::unsupported::Feature;

/// The attributes and modifiers before a declaration, in any order.
#[derive(Default)]
pub struct Prefix {
    pub attributes: Vec<Attribute>,
    pub modifiers: Vec<Name>,
}

pub enum FileEntry {
    Module(ModuleLine),
    Import(Import),
    Item(Box<Item>),
}

pub enum EnumEntry {
    Variant(Variant),
    Member(Box<Member>),
}

impl Recovered for Member {
    fn recovered(span: Span) -> Option<Self> {
        Some(Self { attributes: Vec::new(), modifiers: Modifiers::default(), kind: MemberKind::Error, span })
    }
}

impl Recovered for EnumEntry {
    fn recovered(span: Span) -> Option<Self> {
        Member::recovered(span).map(|member| Self::Member(Box::new(member)))
    }
}

impl Recovered for FileEntry {
    fn recovered(span: Span) -> Option<Self> {
        let item =
            Item { attributes: Vec::new(), modifiers: Modifiers::default(), kind: ItemKind::Error, span };
        Some(Self::Item(Box::new(item)))
    }
}

impl Context<'_> {
    fn refuse(&mut self, span: Span, message: impl Into<String>, label: &str, help: &str) {
        self.report.add(Diagnostic::error(codes::BAD_DECLARATION, message).label(span, label).help(help));
    }

    pub fn file(&mut self, entries: Vec<FileEntry>) -> File {
        let mut file = File::default();
        for (position, entry) in entries.into_iter().enumerate() {
            match entry {
                FileEntry::Module(line) if position == 0 => file.module = Some(line),
                FileEntry::Module(line) => {
                    let help = "a file has one `module` line, before its imports";
                    self.refuse(line.span, "the `module` line must come first", "too late here", help);
                }
                FileEntry::Import(import) => file.imports.push(import),
                FileEntry::Item(item) => file.items.push(*item),
            }
        }
        file
    }

    pub fn module_line(&mut self, prefix: Prefix, path: Path, span: Span) -> FileEntry {
        self.modifiers(&prefix.modifiers, "a module", &[]);
        FileEntry::Module(ModuleLine { attributes: prefix.attributes, path, span })
    }

    pub fn item(&mut self, prefix: Prefix, kind: ItemKind, span: Span) -> FileEntry {
        let (what, allowed): (_, &[_]) = match kind {
            ItemKind::Function(_) => ("a top-level function", &["public", "internal", "async", "extern"]),
            ItemKind::Global(_) => ("a top-level variable", &["public", "internal", "static"]),
            ItemKind::Struct(_) => ("a struct", &["public", "internal", "sealed", "ref"]),
            ItemKind::Class(_) => ("a class", &["public", "internal", "sealed", "static"]),
            ItemKind::Enum(_) => ("an enum", &["public", "internal", "sealed"]),
            ItemKind::Extend(_) | ItemKind::Alias(_) | ItemKind::Error => ("this", &["public", "internal"]),
        };
        let modifiers = self.modifiers(&prefix.modifiers, what, allowed);
        match (&kind, prefix.attributes.first()) {
            (ItemKind::Function(function), _) => self.check_body(function, &prefix),
            (ItemKind::Global(_), Some(attribute)) => {
                let help = "attributes go on functions, parameters and fields";
                self.refuse(attribute.span, "a variable takes no attributes", "not allowed here", help);
            }
            _ => {}
        }
        FileEntry::Item(Box::new(Item { attributes: prefix.attributes, modifiers, kind, span }))
    }

    pub fn member(&mut self, prefix: Prefix, kind: MemberKind, span: Span) -> Member {
        let (what, allowed): (_, &[_]) = match kind {
            MemberKind::Field(_) => ("a field", &["public", "internal", "static"]),
            MemberKind::Function(Role::Constructor, _) => {
                ("a constructor", &["public", "internal", "extern"])
            }
            _ => ("a method", &["public", "internal", "static", "async", "extern", "override"]),
        };
        let modifiers = self.modifiers(&prefix.modifiers, what, allowed);
        if let MemberKind::Function(_, function) = &kind {
            self.check_body(function, &prefix);
        }
        Member { attributes: prefix.attributes, modifiers, kind, span }
    }

    fn modifiers(&mut self, words: &[Name], what: &str, allowed: &[&str]) -> Modifiers {
        let mut modifiers = Modifiers::default();
        for Name { text, span } in words {
            let before = modifiers;
            match text.as_str() {
                "public" if before.visibility == Visibility::Private => {
                    modifiers.visibility = Visibility::Public
                }
                "internal" if before.visibility == Visibility::Private => {
                    modifiers.visibility = Visibility::Internal;
                }
                "static" => modifiers.is_static = true,
                "async" => modifiers.is_async = true,
                "extern" => modifiers.is_extern = true,
                "override" => modifiers.is_override = true,
                "sealed" => modifiers.is_sealed = true,
                "ref" => modifiers.is_ref = true,
                _ => {}
            }
            if text == "extern" && self.origin == Origin::User {
                self.report.add(Feature::Extern.error(*span));
            } else if words.iter().any(|word| word.text == "extern") && self.origin == Origin::User {
                continue;
            } else if !allowed.contains(&text.as_str()) {
                self.refuse(*span, format!("{what} cannot be `{text}`"), "not allowed here", "remove it");
            } else if modifiers == before {
                let message = format!("`{text}` repeats or contradicts an earlier word");
                self.refuse(*span, message, "one too many", "remove one of them");
                break;
            }
        }
        modifiers
    }

    fn check_body(&mut self, function: &Function, prefix: &Prefix) {
        let is_extern = prefix.modifiers.iter().any(|word| word.text == "extern");
        if function.body.is_none() && !is_extern && !self.report.is_damaged(function.name.span) {
            let message = format!("`{}` has no body", function.name.text);
            let help = "write its statements in braces; a function needs no declaration before its use";
            self.refuse(function.name.span, message, "declared here", help);
        }
    }

    /// `fun operator -()` and `static fun operator -(v: T)` are unary; with one more parameter they
    /// are binary.
    pub fn operator_role(
        &mut self,
        prefix: &Prefix,
        op: Result<BinaryOp, UnaryOp>,
        function: &Function,
    ) -> Role {
        let is_static = prefix.modifiers.iter().any(|word| word.text == "static");
        let operands = function.parameters.len() + usize::from(!is_static);
        match (op, operands) {
            (Ok(BinaryOp::Subtract), 1) => Role::Unary(UnaryOp::Negate),
            (Ok(BinaryOp::Add), 1) => Role::Unary(UnaryOp::Plus),
            (Err(op), 1) => Role::Unary(op),
            (Ok(op), 2) if !matches!(op, BinaryOp::And | BinaryOp::Or) => Role::Binary(op),
            _ => {
                let message = format!("the operator `{}` cannot be declared like this", function.name.text);
                let help = "a binary operator takes one parameter besides `this`, and a unary one none; \
                            `&&` and `||` cannot be overloaded";
                self.refuse(function.name.span, message, "declared here", help);
                Role::Method
            }
        }
    }
}

pub fn enumeration(name: Name, generics: Vec<Generic>, entries: Vec<EnumEntry>) -> ItemKind {
    let mut declared = Enum { name, generics, variants: Vec::new(), members: Vec::new() };
    for entry in entries {
        match entry {
            EnumEntry::Variant(variant) => declared.variants.push(variant),
            EnumEntry::Member(member) => declared.members.push(*member),
        }
    }
    ItemKind::Enum(declared)
}

/// What follows a function's parameters: its result, and its body or a `;`.
pub type Tail = (Option<Type>, Result<Block, Span>);

pub fn function(name: Name, generics: Vec<Generic>, parameters: Vec<Parameter>, tail: Tail) -> Function {
    let (result, body) = tail;
    let end = body.as_ref().map_or_else(|semicolon| *semicolon, |block| block.span);
    Function { span: name.span.to(end), name, generics, parameters, result, body: body.ok() }
}
