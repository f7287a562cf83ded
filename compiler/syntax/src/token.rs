//! Tokens.

use dreamc_diagnostics::Span;
use logos::Logos;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
}

#[rustfmt::skip]
#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    #[regex(r"[ \t\r\n\x0c]+")] Space,
    #[token("//")] LineComment,
    #[token("/*")] BlockComment,
    #[regex("[A-Za-z_][A-Za-z0-9_]*")] Name,
    /// With any letters that follow, so that a wrong suffix is one mistake.
    #[regex(r"[0-9][0-9_]*(\.[0-9][0-9_]*)?([eE][+-]?[0-9]+)?[A-Za-z0-9_]*")] Number,
    #[token("\"")] String,
    #[token("'")] Char,
    #[token("$\"")] InterpolationOpen,

    #[token("async")] Async,
    #[token("await")] Await,
    #[token("break")] Break,
    #[token("case")] Case,
    #[token("class")] Class,
    #[token("const")] Const,
    #[token("continue")] Continue,
    #[token("default")] Default,
    #[token("do")] Do,
    #[token("else")] Else,
    #[token("enum")] Enum,
    #[token("extend")] Extend,
    #[token("extern")] Extern,
    #[token("false")] False,
    #[token("for")] For,
    #[token("fun")] Fun,
    #[token("if")] If,
    #[token("import")] Import,
    #[token("in")] In,
    #[token("internal")] Internal,
    #[token("let")] Let,
    #[token("public")] Public,
    #[token("ref")] Ref,
    #[token("return")] Return,
    #[token("static")] Static,
    #[token("struct")] Struct,
    #[token("switch")] Switch,
    #[token("this")] This,
    #[token("true")] True,
    #[token("while")] While,

    #[token("(")] ParenOpen,
    #[token(")")] ParenClose,
    #[token("[")] BracketOpen,
    #[token("]")] BracketClose,
    #[token("{")] BraceOpen,
    #[token("}")] BraceClose,
    #[token("@")] At,
    #[token(",")] Comma,
    #[token(";")] Semicolon,
    #[token(":")] Colon,
    #[token(".")] Dot,
    #[token("..")] DotDot,
    #[token("...")] Ellipsis,
    #[token("=>")] Arrow,
    #[token("?")] Question,
    #[token("??")] Coalesce,
    #[token("+")] Plus,
    #[token("-")] Minus,
    #[token("*")] Star,
    #[token("/")] Slash,
    #[token("%")] Percent,
    #[token("&")] Ampersand,
    #[token("|")] Pipe,
    #[token("^")] Caret,
    #[token("~")] Tilde,
    #[token("!")] Bang,
    #[token("++")] Increment,
    #[token("--")] Decrement,
    #[token("&&")] And,
    #[token("||")] Or,
    #[token("<<")] ShiftLeft,
    #[token("<")] Less,
    #[token("<=")] LessEqual,
    #[token(">")] Greater,
    #[token("==")] Equal,
    #[token("!=")] NotEqual,
    #[token("=")] Assign,
    #[regex(r"([-+*/%&|^]|<<)=")] CompoundAssign,

    // The lexer makes these without logos.
    /// A `>` that touches a following `>` or `=`. Only the grammar knows whether it closes a list.
    GreaterJoined,
    InterpolationText,
    InterpolationClose,
    HoleOpen,
    /// The `:.3` of `{x:.3}`.
    HoleFormat,
    HoleClose,
    /// A literal whose mistake has been reported.
    Invalid,
    End,

    // The parser's classifying step makes the rest. First, words that are names elsewhere.
    AlignOf,
    As,
    Constructor,
    Get,
    Module,
    NameOf,
    Operator,
    Override,
    Sealed,
    Set,
    SizeOf,
    Type,
    TypeOf,
    /// The `=>` after a pattern.
    ArmArrow,
    /// Follows the `{` of a switch with `case` labels. It has no text.
    Cases,
    /// All of `(T)`.
    Cast,
    /// The `(` of a C-style `for`.
    ForOpen,
    LambdaOpen,
    /// A `;` within parentheses or square brackets, which ends no statement.
    Separator,
    /// A whole declaration that has been reported as unsupported.
    Skipped,
    /// A `switch` that begins a statement.
    SwitchStatement,
    /// Stands between a condition and its body. It has no text.
    Then,
    /// A postfix `?`.
    Try,
    /// The brackets of type arguments within an expression.
    TypesOpen,
    TypesClose,
}

/// The words that cannot be names.
#[rustfmt::skip]
pub const KEYWORDS: [&str; 1 + Kind::While as usize - Kind::Async as usize] = [
    "async", "await", "break", "case", "class", "const", "continue", "default", "do", "else", "enum", "extend",
    "extern", "false", "for", "fun", "if", "import", "in", "internal", "let", "public", "ref", "return",
    "static", "struct", "switch", "this", "true", "while",
];

impl Kind {
    /// Whether it is a word that cannot be a name.
    pub fn is_keyword(self) -> bool {
        (Self::Async as u8..=Self::While as u8).contains(&(self as u8))
    }
}
