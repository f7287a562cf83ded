//! Trees as short text with every grouping explicit.

use dreamc_syntax::ast::*;

fn list<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    items.iter().map(show).collect::<Vec<_>>().join(", ")
}

fn ty(shown: &Type) -> String {
    match &shown.kind {
        TypeKind::Named { name, arguments } if arguments.is_empty() => name.text.clone(),
        TypeKind::Named { name, arguments } => format!("{}<{}>", name.text, list(arguments, ty)),
        TypeKind::Array(element) => format!("array({})", ty(element)),
        TypeKind::FixedArray { element, length } => format!("[{}; {}]", ty(element), expr(length)),
        TypeKind::Tuple(elements) => format!("tuple({})", list(elements, ty)),
        TypeKind::Function { parameters, result } => {
            format!("fun({}){}", list(parameters, |it| ty(&it.ty)), annotation(result.as_deref()))
        }
        TypeKind::Constant(value) => expr(value),
        TypeKind::Error => "error".to_owned(),
    }
}

fn annotation(shown: Option<&Type>) -> String {
    shown.map_or(String::new(), |shown| format!(": {}", ty(shown)))
}

fn pattern(shown: &Pattern) -> String {
    match &shown.kind {
        PatternKind::Wildcard => "wildcard".to_owned(),
        PatternKind::Name(name) => name.text.clone(),
        PatternKind::Literal(value) => expr(value),
        PatternKind::Range { low, high } => format!("{}..{}", expr(low), expr(high)),
        PatternKind::Or(choices) => format!("or({})", list(choices, pattern)),
        PatternKind::Tuple(elements) => format!("tuple({})", list(elements, pattern)),
        PatternKind::Variant { path, fields } => {
            format!("{}({})", path.dotted(), list(fields.as_deref().unwrap_or_default(), pattern))
        }
        PatternKind::Error => "error".to_owned(),
    }
}

fn body(shown: &Body) -> String {
    match shown {
        Body::Expr(value) => expr(value),
        Body::Block(inside) => block(inside),
    }
}

fn literal(shown: &Literal) -> String {
    fn with(value: String, suffix: Option<impl std::fmt::Debug>) -> String {
        suffix.map_or(value.clone(), |suffix| format!("{value}{suffix:?}"))
    }
    match shown {
        Literal::Bool(value) => value.to_string(),
        Literal::Integer { value, suffix, .. } => with(value.to_string(), *suffix),
        Literal::Float { double, suffix, .. } => with(format!("{double:?}"), *suffix),
        Literal::Char(value) => format!("{value:?}"),
        Literal::String(value) => format!("{value:?}"),
    }
}

fn expr(shown: &Expr) -> String {
    use ExprKind::*;
    match &shown.kind {
        Literal(value) => literal(value),
        Interpolation(pieces) => {
            let piece = |piece: &Piece| match piece {
                Piece::Text(text) => format!("{text:?}"),
                Piece::Hole { value, format: None } => expr(value),
                Piece::Hole { value, format: Some(it) } => {
                    format!("{} in {} to {}", expr(value), it.width, it.decimals.unwrap_or(0))
                }
            };
            format!("text({})", list(pieces, piece))
        }
        Name(name) => name.text.clone(),
        This => "this".to_owned(),
        Tuple(elements) => format!("tuple({})", list(elements, expr)),
        Array(elements) => format!("[{}]", list(elements, expr)),
        Repeat { value, count } => format!("[{}; {}]", expr(value), expr(count)),
        Member { base, name } => format!("{}.{}", expr(base), name.text),
        TupleField { base, index } => format!("field({}, {index})", expr(base)),
        Instantiate { base, arguments } => format!("{}::<{}>", expr(base), list(arguments, ty)),
        Call { callee, arguments } => {
            let argument = |it: &Argument| {
                let name = it.name.as_ref().map_or(String::new(), |name| format!("{}: ", name.text));
                format!("{name}{}{}", if it.by_ref { "ref " } else { "" }, expr(&it.value))
            };
            format!("{}({})", expr(callee), list(arguments, argument))
        }
        Index { base, indices } => format!("{}[{}]", expr(base), list(indices, expr)),
        Await(value) => format!("await({})", expr(value)),
        Try(value) => format!("try({})", expr(value)),
        Unary { op, operand } => format!("({}{})", op.symbol(), expr(operand)),
        Cast { ty: target, operand } => format!("cast({}, {})", ty(target), expr(operand)),
        Binary { op, left, right, .. } => format!("({} {} {})", expr(left), op.symbol(), expr(right)),
        Coalesce { option, fallback } => format!("({} ?? {})", expr(option), expr(fallback)),
        Range { start, end } => format!("({}..{})", expr(start), expr(end)),
        Conditional { condition, then, otherwise } => {
            format!("({} ? {} : {})", expr(condition), expr(then), expr(otherwise))
        }
        Assign { op, target, value } => {
            format!("{} {}= {}", expr(target), op.map_or("", BinaryOp::symbol), expr(value))
        }
        Step { op, is_prefix: true, target } => format!("before({}, {})", op.symbol(), expr(target)),
        Step { op, is_prefix: false, target } => format!("after({}, {})", op.symbol(), expr(target)),
        Lambda(lambda) => {
            let parameters =
                list(&lambda.parameters, |it| it.name.text.clone() + &annotation(it.ty.as_ref()));
            format!("lambda({parameters}){} => {}", annotation(lambda.result.as_ref()), body(&lambda.body))
        }
        Switch { subject, arms } => {
            let arm = |arm: &Arm| {
                let guard = arm.guard.as_ref().map_or(String::new(), |guard| format!(" if {}", expr(guard)));
                format!("{}{guard} => {}", pattern(&arm.pattern), body(&arm.body))
            };
            format!("match {} [{}]", expr(subject), list(arms, arm))
        }
        SizeOf(of) => format!("size({})", ty(of)),
        AlignOf(of) => format!("alignment({})", ty(of)),
        NameOf(of) => format!("name({})", expr(of)),
        TypeOf(of) => format!("type({})", expr(of)),
        Error => "error".to_owned(),
    }
}

pub fn statements(shown: &[Stmt]) -> String {
    shown.iter().map(statement).collect::<Vec<_>>().join("; ")
}

fn block(shown: &Block) -> String {
    format!("{{{}}}", statements(&shown.statements))
}

fn statement(shown: &Stmt) -> String {
    let word = |name: &Option<Name>| name.as_ref().map_or(String::new(), |name| format!(" {}", name.text));
    match &shown.kind {
        StmtKind::Let(it) => {
            format!("let {}{} = {}", pattern(&it.pattern), annotation(it.ty.as_ref()), expr(&it.value))
        }
        StmtKind::Expr(value) => expr(value),
        StmtKind::Block(inside) => block(inside),
        StmtKind::If { condition, then, otherwise } => {
            let otherwise = otherwise.as_ref().map_or(String::new(), |it| format!(" else {}", block(it)));
            format!("if {} {}{otherwise}", expr(condition), block(then))
        }
        StmtKind::Loop { label, kind, body } => {
            let head = match &**kind {
                LoopKind::While(condition) => format!("while {}", expr(condition)),
                LoopKind::DoWhile(condition) => format!("do-while {}", expr(condition)),
                LoopKind::For { start, condition, step } => {
                    format!(
                        "for {} | {} | {}",
                        statements(start),
                        list(condition.as_slice(), expr),
                        list(step, expr)
                    )
                }
                LoopKind::ForIn { pattern: each, source, .. } => {
                    format!("for {} in {}", pattern(each), expr(source))
                }
            };
            format!("{head}{} {}", word(label), block(body))
        }
        StmtKind::Switch { subject, cases } => {
            let case = |case: &Case| format!("{}: {}", list(&case.labels, expr), block(&case.body));
            format!("switch {} [{}]", expr(subject), list(cases, case))
        }
        StmtKind::Break(label) => format!("break{}", word(label)),
        StmtKind::Continue(label) => format!("continue{}", word(label)),
        StmtKind::Return(value) => format!("return({})", list(value.as_slice(), expr)),
        StmtKind::Error => "error".to_owned(),
    }
}
