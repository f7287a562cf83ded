//! The typed tree. Statements are expressions of type `void`, or of no value if they never finish.

use crate::types::{Head, Type, Types};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{AssertionKind, AtomicOp, Builtin, Compare, Constant, LayerShape, Mode, Op, Target};
use la_arena::{Arena, Idx};

pub type FunctionId = Idx<Function>;
pub type LocalId = Idx<Local>;
pub type GlobalId = Idx<Global>;

#[derive(Debug, Default)]
pub struct Program {
    pub types: Types,
    pub functions: Arena<Function>,
    /// Of all functions, so that a lambda can name those that it captures.
    pub locals: Arena<Local>,
    pub globals: Arena<Global>,
    /// The globals, in the order in which they are set.
    pub initialization: Vec<GlobalId>,
    pub shaders: Vec<Shader>,
    pub exports: Vec<Export>,
    /// The names of the user's functions that are not generic, and so have one instance.
    pub concrete: Vec<Span>,
    /// Returns the exit status.
    pub main: Option<FunctionId>,
    /// Each with its timeout in milliseconds.
    pub tests: Vec<(FunctionId, Option<u32>)>,
}

impl Program {
    /// The shaders and the exported functions.
    pub fn device_roots(&self) -> impl Iterator<Item = FunctionId> {
        self.shaders.iter().map(|it| it.function).chain(self.exports.iter().map(|it| it.function))
    }

    /// Such a function is compiled for each function that it is given.
    pub fn takes_function(&self, id: FunctionId) -> bool {
        self.functions[id].parameters.iter().any(|&it| self.types.head(self.locals[it].ty) == Head::Function)
    }
}

#[derive(Debug)]
pub struct Function {
    pub name: String,
    pub span: Span,
    pub origin: Origin,
    /// A method's receiver comes first.
    pub parameters: Vec<LocalId>,
    pub result: Type,
    /// Present for a lambda, which is called through a function value.
    pub captures: Option<Vec<LocalId>>,
    /// The captures that it may assign to, or that the lambdas within it may.
    pub assigned: Vec<LocalId>,
    pub body: Expr,
    pub differentiability: Differentiability,
    pub assertion: Option<AssertionKind>,
    /// Whether a call may change a global, the heap or a captured variable.
    pub writes_outside: bool,
    /// Whether device memory may change during a call: by its own writes, or by other threads' at a barrier.
    pub changes_buffers: bool,
    /// The types with indexers, such as lists, whose fields a call may read or change.
    pub containers: Vec<Type>,
    /// Whether it reads a property or indexer.
    pub is_getter: bool,
}

impl Function {
    pub fn has_custom_derivative(&self) -> bool {
        matches!(self.differentiability, Differentiability::Marked { forward, backward } if forward.or(backward).is_some())
    }

    pub(crate) fn has_effects(&self) -> bool {
        self.writes_outside || self.changes_buffers
    }

    pub(crate) fn is_library_member(&self, name: &str) -> bool {
        self.origin == Origin::Library && self.name.rsplit_once('.').is_some_and(|(_, own)| own == name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Differentiability {
    Unmarked,
    /// With `@differentiable`, and the functions named by `@custom_forward` and `@custom_derivative`.
    Marked {
        forward: Option<FunctionId>,
        backward: Option<FunctionId>,
    },
    Inferred,
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LocalKind {
    Variable,
    Constant,
    /// What a `for..in` binds.
    LoopVariable,
    /// A `ref` parameter.
    Reference,
    /// The `this` of a method.
    Receiver,
}

#[derive(Debug)]
pub struct Local {
    /// Empty for a temporary.
    pub name: String,
    pub span: Span,
    pub ty: Type,
    pub kind: LocalKind,
    pub is_no_diff: bool,
    /// A parameter marked `@readonly`.
    pub is_readonly: bool,
    /// Whether it may change after it is bound.
    pub is_written: bool,
    pub is_captured: bool,
}

impl Local {
    /// Whether it is a parameter that stands for the caller's variable.
    pub fn is_by_ref(&self) -> bool {
        self.kind == LocalKind::Reference || self.kind == LocalKind::Receiver && self.is_written
    }
}

/// A top-level variable or a static field.
#[derive(Debug)]
pub struct Global {
    pub name: String,
    pub span: Span,
    pub ty: Type,
    pub is_const: bool,
    /// Whether it may change after it is set.
    pub is_written: bool,
    /// Returns the first value.
    pub initializer: FunctionId,
}

#[derive(Debug)]
pub struct Shader {
    pub name: String,
    pub function: FunctionId,
    pub workgroup_size: [u32; 3],
    pub targets: Option<Vec<Target>>,
}

#[derive(Debug)]
pub struct Export {
    pub function: FunctionId,
    /// Where its declaration starts.
    pub start: Span,
}

/// Names a loop or `switch` that can be left. Unique in the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopId(pub u32);

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub ty: Type,
    pub span: Span,
}

/// A literal without a suffix, or arithmetic on such, which may still take another type.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i128),
    Float { single: f32, double: f64 },
}

/// Operands are evaluated from left to right.
#[derive(Clone, Debug)]
pub enum ExprKind {
    /// Every leaf zero or empty. Also the empty statement.
    Zero,
    Constant(Constant, Option<Number>),
    Text(String),
    Local(LocalId),
    Global(GlobalId),
    /// Of a tuple, struct or class.
    Field(Box<Expr>, usize),
    /// Of an array, fixed array, string, buffer, vector or matrix.
    Index(Box<Expr>, Box<Expr>),
    /// A property or indexer. The setter takes the new value after `arguments`.
    Accessor {
        getter: Option<FunctionId>,
        setter: Option<FunctionId>,
        arguments: Vec<Expr>,
    },
    Swizzle(Box<Expr>, Vec<usize>),
    /// A tuple, struct, class, array or fixed array, from its parts.
    Aggregate(Vec<Expr>),
    /// `[value; count]`
    Repeat(Box<Expr>, Box<Expr>),
    Variant(usize, Vec<Expr>),
    /// The operation for each leaf of the result. An operand of one leaf serves them all.
    Primitive(Op, Vec<Expr>),
    Intrinsic(Intrinsic, Vec<Expr>),
    Call(FunctionId, Vec<Expr>),
    /// Calls the first operand, a function value or future, with the others.
    CallValue(Vec<Expr>),
    /// A `ref` argument.
    Reference(Box<Expr>),
    Lambda(FunctionId),
    /// Each argument that `is_pair` is a `GpuDiffPair`, by reference in backward mode. The seed of
    /// backward mode comes last. Without a `function`, the first argument is a function value.
    Differentiate {
        function: Option<FunctionId>,
        mode: Mode,
        is_pair: Vec<bool>,
        arguments: Vec<Expr>,
    },
    Detach(Box<Expr>),
    /// Left out of shaders, except under `--checked`.
    Debugging(Box<Expr>),
    /// Gives the value stored.
    Assign(Box<Expr>, Box<Expr>),
    /// Stores `value`, in which `old` is what `target` held.
    Update {
        target: Box<Expr>,
        old: LocalId,
        value: Box<Expr>,
        gives_old: bool,
    },
    /// The pattern is known to match.
    Let(Pattern, Box<Expr>),
    /// Gives the value of its last expression, unless its own type has none.
    Block(Vec<Expr>),
    /// Conditions with their branches, then the branch for when none holds.
    If(Vec<(Expr, Expr)>, Box<Expr>),
    /// The last arm has no guard, and matches whatever reaches it.
    Match(Box<Expr>, Vec<Arm>),
    Loop {
        id: LoopId,
        condition: Box<Expr>,
        tests_first: bool,
        body: Box<Expr>,
        step: Box<Expr>,
    },
    /// `for variable in start..end`, which has no steps unless `start < end`.
    Range {
        id: LoopId,
        variable: LocalId,
        bounds: Box<[Expr; 2]>,
        body: Box<Expr>,
    },
    /// Runs once, and may be left by `Break`.
    Breakable(LoopId, Box<Expr>),
    Break(LoopId),
    Continue(LoopId),
    Return(Box<Expr>),
}

#[derive(Clone, Debug)]
pub enum Intrinsic {
    Host(String),
    /// One instruction, from the operands' leaves to the result's.
    Whole(Op),
    /// A builtin for each leaf of the result.
    Builtins(Vec<Builtin>),
    /// `(a, b, then, otherwise)`, for each leaf.
    Select(Compare),
    /// The operand's leaves under another type.
    Same,
    /// The operand's bits under another type. The operand has this type.
    BitCast(Type),
    NewArray,
    SetCodeUnit,
    ShapeId(Type),
    Atomic(AtomicOp),
    Shuffle,
    /// `(value, derivative)`: the derivative, with zeros where it holds no floats.
    AsTangent,
    /// `(layer, vector)`
    Layer(LayerShape),
    /// For the arguments of this one of [`Program::shaders`]: the number by which the runtime knows it, and a heap
    /// object with a field for each of its parameters there.
    Pack(usize),
}

#[derive(Clone, Debug)]
pub struct Arm {
    pub pattern: Pattern,
    pub guard: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Debug)]
pub enum Pattern {
    Any,
    Bind(LocalId),
    Constant(Constant),
    /// Both ends are included.
    Range(Constant, Constant),
    /// With the function that compares strings.
    Text(String, FunctionId),
    Or(Vec<Pattern>),
    Tuple(Vec<Pattern>),
    Variant(usize, Vec<Pattern>),
}

impl Pattern {
    /// Visits each variable, with its part of `value` where that is an expression of its own.
    pub(crate) fn bindings<'e>(
        &self,
        value: Option<&'e Expr>,
        visit: &mut impl FnMut(LocalId, Option<&'e Expr>),
    ) {
        match self {
            Self::Bind(local) => visit(*local, value),
            Self::Tuple(parts) if let Some(Expr { kind: ExprKind::Aggregate(values), .. }) = value => {
                parts.iter().zip(values).for_each(|(part, value)| part.bindings(Some(value), visit))
            }
            Self::Tuple(parts) | Self::Or(parts) | Self::Variant(_, parts) => {
                parts.iter().for_each(|part| part.bindings(None, visit))
            }
            _ => {}
        }
    }

    pub fn is_irrefutable(&self) -> bool {
        match self {
            Self::Any | Self::Bind(_) => true,
            Self::Tuple(parts) => parts.iter().all(Self::is_irrefutable),
            Self::Or(choices) => choices.iter().any(Self::is_irrefutable),
            _ => false,
        }
    }
}

/// Calls `visit` with each operand, by shared or by mutable reference.
macro_rules! visit_children {
    ($expr:ident, $visit:ident $(, $mutable:tt)?) => {{
        use ExprKind::*;
        match &$($mutable)? $expr.kind {
            Zero | Constant(..) | Text(_) | Local(_) | Global(_) | Lambda(_) | Break(_) | Continue(_) => {}
            Field(child, _)
            | Swizzle(child, _)
            | Reference(child)
            | Detach(child)
            | Debugging(child)
            | Let(_, child)
            | Breakable(_, child)
            | Return(child) => $visit(child),
            Index(first, second)
            | Repeat(first, second)
            | Assign(first, second)
            | Update { target: first, value: second, .. } => {
                $visit(first);
                $visit(second);
            }
            Accessor { arguments: children, .. }
            | Differentiate { arguments: children, .. }
            | Aggregate(children)
            | Variant(_, children)
            | Primitive(_, children)
            | Intrinsic(_, children)
            | Call(_, children)
            | CallValue(children)
            | Block(children) => {
                for child in children {
                    $visit(child);
                }
            }
            If(branches, otherwise) => {
                for (condition, branch) in branches {
                    $visit(condition);
                    $visit(branch);
                }
                $visit(otherwise);
            }
            Match(subject, arms) => {
                $visit(subject);
                for Arm { guard, body, .. } in arms {
                    if let Some(guard) = guard {
                        $visit(guard);
                    }
                    $visit(body);
                }
            }
            Loop { condition, body, step, .. } => {
                $visit(condition);
                $visit(body);
                $visit(step);
            }
            Range { bounds, body, .. } => {
                for bound in &$($mutable)? **bounds {
                    $visit(bound);
                }
                $visit(body);
            }
        }
    }};
}

impl Expr {
    pub(crate) fn new(kind: ExprKind, ty: Type, span: Span) -> Self {
        Self { kind, ty, span }
    }

    pub(crate) fn zero(ty: Type, span: Span) -> Self {
        Self::new(ExprKind::Zero, ty, span)
    }

    pub(crate) fn error(span: Span) -> Self {
        Self::zero(Type::ERROR, span)
    }

    pub(crate) fn nothing(span: Span) -> Self {
        Self::zero(Type::VOID, span)
    }

    pub(crate) fn constant(value: Constant, ty: Type, span: Span) -> Self {
        Self::new(ExprKind::Constant(value, None), ty, span)
    }

    pub(crate) fn int(value: i32, span: Span) -> Self {
        Self::constant(Constant::integer(dreamc_ir::Scalar::I32, value.into()), Type::INT, span)
    }

    pub(crate) fn bool(value: bool, span: Span) -> Self {
        Self::constant(Constant::bool(value), Type::BOOL, span)
    }

    pub(crate) fn text(text: impl Into<String>, span: Span) -> Self {
        Self::new(ExprKind::Text(text.into()), Type::STRING, span)
    }

    pub(crate) fn field(self, index: usize, ty: Type, span: Span) -> Self {
        Self::new(ExprKind::Field(Box::new(self), index), ty, span)
    }

    pub(crate) fn returned(self) -> Self {
        let span = self.span;
        Self::new(ExprKind::Return(Box::new(self)), Type::NEVER, span)
    }

    pub(crate) fn bound_to(self, pattern: Pattern) -> Self {
        let span = self.span;
        Self::new(ExprKind::Let(pattern, Box::new(self)), Type::VOID, span)
    }

    pub(crate) fn assigned(self, value: Expr, span: Span) -> Self {
        let ty = self.ty;
        Self::new(ExprKind::Assign(Box::new(self), Box::new(value)), ty, span)
    }

    /// Runs `steps`, and then gives this value.
    pub(crate) fn after(self, mut steps: Vec<Expr>) -> Self {
        if steps.is_empty() {
            return self;
        }
        let (ty, span) = (self.ty, self.span);
        steps.push(self);
        Self::new(ExprKind::Block(steps), ty, span)
    }

    pub(crate) fn statements(statements: Vec<Expr>, span: Span) -> Self {
        // A faulty statement may have been meant to leave, so that no missing `return` is blamed too.
        let finishes = statements.iter().all(|statement| !matches!(statement.ty, Type::NEVER | Type::ERROR));
        Self::new(ExprKind::Block(statements), if finishes { Type::VOID } else { Type::NEVER }, span)
    }

    pub(crate) fn choice(condition: Expr, then: Expr, otherwise: Expr, span: Span) -> Self {
        let ty = then.ty;
        Self::new(ExprKind::If(vec![(condition, then)], Box::new(otherwise)), ty, span)
    }

    pub(crate) fn is_error(&self) -> bool {
        self.ty == Type::ERROR
    }

    pub fn as_constant(&self) -> Option<Constant> {
        match self.kind {
            ExprKind::Constant(value, _) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn as_number(&self) -> Option<Number> {
        match self.kind {
            ExprKind::Constant(_, number) => number,
            _ => None,
        }
    }

    pub(crate) fn take(&mut self) -> Expr {
        std::mem::replace(self, Self::nothing(self.span))
    }

    /// Whether it names memory, or a property that can be set, rather than computing a value.
    pub fn is_stored(&self) -> bool {
        use ExprKind::*;
        match &self.kind {
            Swizzle(_, components) => {
                (1..components.len()).all(|k| !components[..k].contains(&components[k]))
            }
            kind => matches!(kind, Local(_) | Global(_) | Field(..) | Index(..) | Accessor { .. }),
        }
    }

    pub(crate) fn for_each_child<'e>(&'e self, mut visit: impl FnMut(&'e Expr)) {
        visit_children!(self, visit)
    }

    /// Visits each expression before those within it. It does not enter lambdas.
    pub fn inspect<'e>(&'e self, visit: &mut impl FnMut(&'e Expr)) {
        visit(self);
        self.for_each_child(|child| child.inspect(visit));
    }

    /// Like [`Self::inspect`], to change them.
    pub(crate) fn walk(&mut self, visit: &mut impl FnMut(&mut Expr)) {
        visit(self);
        let mut walk = |child: &mut Expr| child.walk(visit);
        visit_children!(self, walk, mut)
    }
}
