//! Files and declarations.

use super::{BinaryOp, Block, Expr, Let, Name, Path, Type, UnaryOp};
use dreamc_diagnostics::Span;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct File {
    pub module: Option<ModuleLine>,
    pub imports: Vec<Import>,
    pub items: Vec<Item>,
}

/// `@gpu_targets(..) module a.b;`
#[derive(Clone, Debug, PartialEq)]
pub struct ModuleLine {
    pub attributes: Vec<Attribute>,
    pub path: Path,
    pub span: Span,
}

/// `import x.y;`, or `import module.item as alias;`
#[derive(Clone, Debug, PartialEq)]
pub struct Import {
    pub path: Path,
    pub alias: Option<Name>,
    pub span: Span,
}

/// `@name` or `@name(arguments)`
#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    pub name: Name,
    pub arguments: Vec<Expr>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Visibility {
    /// To its file for an item, to its type for a member.
    #[default]
    Private,
    Internal,
    Public,
}

/// The words before a declaration. The parser refuses those that do not fit it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modifiers {
    pub visibility: Visibility,
    pub is_static: bool,
    pub is_async: bool,
    /// Only in the library.
    pub is_extern: bool,
    pub is_override: bool,
    pub is_sealed: bool,
    /// `ref struct`
    pub is_ref: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub attributes: Vec<Attribute>,
    pub modifiers: Modifiers,
    pub kind: ItemKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ItemKind {
    Function(Function),
    /// A top-level `let` or `const`.
    Global(Let),
    Struct(Record),
    Class(Record),
    Enum(Enum),
    Extend(Extend),
    Alias(Alias),
    Error,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// For members without a name of their own, the word that stands there: `constructor`,
    /// `this`, or the operator's symbol.
    pub name: Name,
    pub generics: Vec<Generic>,
    pub parameters: Vec<Parameter>,
    pub result: Option<Type>,
    /// Absent exactly when the function is `extern`.
    pub body: Option<Block>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Generic {
    pub name: Name,
    pub kind: GenericKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GenericKind {
    /// `T` or `T: a + b`. The bounds `struct` and `class` are names here, like `unmanaged`.
    Type { bounds: Vec<Name> },
    /// `const N: int`
    Constant(Type),
}

/// `borrow` is accepted and dropped.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameter {
    pub attributes: Vec<Attribute>,
    pub by_ref: bool,
    pub name: Name,
    pub ty: Type,
    pub default: Option<Expr>,
    pub span: Span,
}

/// A struct or a class.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub name: Name,
    pub generics: Vec<Generic>,
    /// `struct P(x: int, y: int)`: public fields and a constructor.
    pub header: Option<Vec<Parameter>>,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Enum {
    pub name: Name,
    pub generics: Vec<Generic>,
    pub variants: Vec<Variant>,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    pub name: Name,
    pub fields: Vec<VariantField>,
    /// `Red = 4`
    pub value: Option<Expr>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VariantField {
    pub name: Option<Name>,
    pub ty: Type,
}

/// `extend int { }`, `extend string[] { }`, `extend List<T> { }` or `extend<T> T[] { }`.
#[derive(Clone, Debug, PartialEq)]
pub struct Extend {
    /// Only those written straight after `extend`.
    pub generics: Vec<Generic>,
    pub target: Type,
    pub members: Vec<Member>,
}

/// `type N = T;`
#[derive(Clone, Debug, PartialEq)]
pub struct Alias {
    pub name: Name,
    pub generics: Vec<Generic>,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub attributes: Vec<Attribute>,
    pub modifiers: Modifiers,
    pub kind: MemberKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MemberKind {
    Field(Field),
    Function(Role, Function),
    Error,
}

/// `name: T;`, `name: T = e;`, `const NAME = e;`. It has a type, or a value, or both.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub is_const: bool,
    pub name: Name,
    pub ty: Option<Type>,
    pub value: Option<Expr>,
}

/// How a member function is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Method,
    Constructor,
    /// `get name(): T { }`
    Getter,
    /// `set name(value: T) { }`
    Setter,
    /// `fun operator +(other: T): T`; or, when `static`, with both operands as parameters.
    Binary(BinaryOp),
    /// `fun operator -(): T`; or, when `static`, with the operand as its parameter.
    Unary(UnaryOp),
    /// `fun this[i: int]: T`
    IndexGetter,
    /// `fun this[i: int] = value: T`; the value is the last parameter.
    IndexSetter,
}
