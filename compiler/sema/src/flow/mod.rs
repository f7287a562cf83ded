//! The order in which a function reads and writes its variables, and the mistakes that only it shows.

mod copies;
mod results;

pub(crate) use results::tested_result;

use crate::checker::Checker;
use crate::tree::{Expr, ExprKind, FunctionId, LocalId, LoopId, Pattern, Program};
use crate::types::Type;
use dreamc_diagnostics::{Diagnostic, Origin, Span};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

#[derive(Clone, Copy)]
enum Event<'p> {
    Read,
    /// The start of its life, with its value unless that is a part of one that no expression gives.
    Bind(Option<&'p Expr>),
    /// The loop is one that makes this assignment in every step.
    Assign(&'p Expr, Option<LoopId>),
    /// As in `x += 1`, where nothing uses the sum.
    Update,
    /// A write to a field or element, or by a call whose result is dropped.
    Change(Option<Callee>),
    /// This value goes into the array or list that the variable names.
    Insert(&'p Expr),
}

/// A function that does more than change its `ref` or `this`, and that parameter.
type Callee = (FunctionId, LocalId);

#[derive(Default)]
struct Node<'p> {
    event: Option<(LocalId, Event<'p>)>,
    span: Span,
    before: Vec<usize>,
    after: Vec<usize>,
}

/// The control-flow graph of one function.
struct Graph<'p> {
    program: &'p Program,
    nodes: Vec<Node<'p>>,
    /// The nodes of each variable, but for those that a lambda shares.
    variables: IndexMap<LocalId, Vec<usize>>,
    /// Changes to values that no variable holds.
    temporaries: Vec<(&'p Expr, Span, Option<Callee>)>,
    loops: FxHashMap<u32, Range<usize>>,
    /// The nodes from which the next one is reached.
    open: Vec<usize>,
    /// The nodes that wait for the end of each loop (`true`), or of its step.
    jumps: FxHashMap<(u32, bool), Vec<usize>>,
    every_step_of: Option<LoopId>,
}

/// Needs to know which variables are written, and what each function changes.
pub(crate) fn check(checker: &Checker<'_>) -> Vec<Diagnostic> {
    let (program, mut diagnostics) = (&checker.program, Vec::new());
    for (id, _) in program.functions.iter().filter(|(_, function)| function.origin == Origin::User) {
        let graph = Graph::of(program, id);
        diagnostics.extend(results::check(checker, &graph));
        diagnostics.extend(copies::check(&graph));
    }
    diagnostics
}

impl<'p> Graph<'p> {
    fn of(program: &'p Program, function: FunctionId) -> Self {
        let (nodes, variables, temporaries, loops, open, jumps, every_step_of) = Default::default();
        let parameters = &program.functions[function].parameters;
        let mut graph = Self { program, nodes, variables, temporaries, loops, open, jumps, every_step_of };
        for &parameter in parameters {
            graph.note(parameter, Event::Bind(None), program.locals[parameter].span);
        }
        graph.visit(&program.functions[function].body, false);
        graph
    }

    fn event(&self, node: usize, of: LocalId) -> Option<Event<'p>> {
        self.nodes[node].event.filter(|&(local, _)| local == of).map(|(_, event)| event)
    }

    fn events(&self, local: LocalId) -> impl Iterator<Item = (usize, Event<'p>)> {
        let nodes = self.variables.get(&local).into_iter().flatten();
        nodes.filter_map(move |&node| Some((node, self.event(node, local)?)))
    }

    fn reads(&self, local: LocalId) -> impl Iterator<Item = usize> {
        self.events(local).filter(|(_, event)| matches!(event, Event::Read)).map(|(node, _)| node)
    }

    /// The nodes that follow `starts` along `edges`, as far as the next that gives `local` a new value.
    fn reach(
        &self,
        local: LocalId,
        starts: impl IntoIterator<Item = usize>,
        edges: impl for<'n> Fn(&'n Node<'p>) -> &'n [usize],
    ) -> FxHashSet<usize> {
        let (mut pending, mut reached) = (Vec::from_iter(starts), FxHashSet::default());
        while let Some(node) = pending.pop() {
            for &next in edges(&self.nodes[node]) {
                let is_new = matches!(self.event(next, local), Some(Event::Bind(_) | Event::Assign(..)));
                pending.extend((reached.insert(next) && !is_new).then_some(next));
            }
        }
        reached
    }

    /// The nodes after which the value of `local` may still be read.
    fn live(&self, local: LocalId) -> FxHashSet<usize> {
        self.reach(local, self.reads(local), |node| &node.before)
    }

    fn link(&mut self, to: usize) {
        for from in std::mem::take(&mut self.open) {
            self.nodes[from].after.push(to);
            self.nodes[to].before.push(from);
        }
    }

    fn add(&mut self, node: Node<'p>) -> usize {
        let id = self.nodes.len();
        self.nodes.push(node);
        self.link(id);
        self.open.push(id);
        id
    }

    fn join(&mut self, others: impl IntoIterator<Item = usize>) -> usize {
        self.open.extend(others);
        self.add(Node::default())
    }

    fn note(&mut self, id: LocalId, event: Event<'p>, span: Span) {
        let local = &self.program.locals[id];
        if !local.name.is_empty() && !local.is_captured {
            let node = self.add(Node { event: Some((id, event)), span, ..Node::default() });
            self.variables.entry(id).or_default().push(node);
        }
    }

    fn bind(&mut self, pattern: &Pattern, value: Option<&'p Expr>) {
        pattern.bindings(value, &mut |local, value| {
            self.note(local, Event::Bind(value), self.program.locals[local].span)
        });
    }

    fn visit(&mut self, expr: &'p Expr, is_used: bool) {
        let is_used = is_used && !matches!(expr.ty, Type::VOID | Type::NEVER);
        match &expr.kind {
            ExprKind::Local(local) => self.note(*local, Event::Read, expr.span),
            ExprKind::Let(pattern, value) => {
                self.visit(value, true);
                self.bind(pattern, Some(value));
            }
            ExprKind::Assign(target, value) | ExprKind::Update { target, value, .. } => {
                self.visit(value, true);
                self.store(expr, target, value, is_used);
            }
            ExprKind::Call(function, arguments) if !is_used => self.call(*function, arguments, expr.span),
            ExprKind::Block(steps) => {
                for (number, step) in (1..).zip(steps) {
                    self.visit(step, is_used && number == steps.len());
                }
            }
            ExprKind::If(branches, otherwise) => {
                let branches = branches.iter().map(|(condition, body)| (None, Some(condition), body));
                self.choose(branches.chain([(None, None, &**otherwise)]).collect(), is_used);
            }
            ExprKind::Match(subject, arms) => {
                self.visit(subject, true);
                let arms = arms.iter().map(|arm| (Some(&arm.pattern), arm.guard.as_ref(), &arm.body));
                self.choose(arms.collect(), is_used);
            }
            ExprKind::Loop { id, condition, tests_first, body, step } => {
                let (first, last) =
                    (tests_first.then_some(&**condition), (!tests_first).then_some(&**condition));
                self.repeat(*id, first, body, [&**step].into_iter().chain(last));
            }
            ExprKind::Range { id, bounds, body, .. } => {
                bounds.iter().for_each(|bound| self.visit(bound, true));
                self.repeat(*id, None, body, []);
            }
            ExprKind::Breakable(id, body) => {
                self.visit(body, false);
                self.land(*id, true);
            }
            ExprKind::Break(id) | ExprKind::Continue(id) => {
                let is_break = matches!(expr.kind, ExprKind::Break(_));
                self.jumps.entry((id.0, is_break)).or_default().append(&mut self.open);
            }
            ExprKind::Return(value) => {
                self.visit(value, true);
                self.open.clear();
            }
            _ => expr.for_each_child(|child| self.visit(child, true)),
        }
    }

    fn land(&mut self, id: LoopId, is_break: bool) {
        let jumps = self.jumps.remove(&(id.0, is_break));
        self.join(jumps.into_iter().flatten());
    }

    fn choose(&mut self, branches: Vec<(Option<&Pattern>, Option<&'p Expr>, &'p Expr)>, is_used: bool) {
        let (outer, mut ends) = (self.every_step_of, Vec::new());
        let finishing = branches.iter().filter(|(.., body)| body.ty != Type::NEVER).count();
        for (pattern, condition, body) in branches {
            self.every_step_of = outer.filter(|_| finishing == 1 && body.ty != Type::NEVER);
            let mut untaken = Vec::new();
            if let Some(pattern) = pattern {
                untaken.push(self.join([]));
                self.bind(pattern, None);
            }
            if let Some(condition) = condition {
                self.visit(condition, true);
                untaken.push(self.join([]));
            }
            self.visit(body, is_used);
            ends.append(&mut std::mem::replace(&mut self.open, untaken));
        }
        (self.open, self.every_step_of) = (ends, outer);
        self.join([]);
    }

    /// Any loop is taken to be able to end before any step.
    fn repeat(
        &mut self,
        id: LoopId,
        condition: Option<&'p Expr>,
        body: &'p Expr,
        steps: impl IntoIterator<Item = &'p Expr>,
    ) {
        let (head, outer) = (self.join([]), self.every_step_of.replace(id));
        condition.into_iter().for_each(|condition| self.visit(condition, true));
        let exit = self.join([]);
        self.visit(body, false);
        self.land(id, false);
        steps.into_iter().for_each(|step| self.visit(step, true));
        self.link(head);
        self.loops.insert(id.0, head..self.nodes.len());
        (self.open, self.every_step_of) = (vec![exit], outer);
        self.land(id, true);
    }

    fn store(&mut self, whole: &'p Expr, target: &'p Expr, value: &'p Expr, is_used: bool) {
        let is_update = matches!(whole.kind, ExprKind::Update { .. });
        match &target.kind {
            ExprKind::Local(local) => {
                let event = if is_update { Event::Update } else { Event::Assign(value, self.every_step_of) };
                self.note(*local, event, whole.span);
                if is_used {
                    self.visit(target, true);
                }
            }
            _ if is_used => self.visit(target, true),
            ExprKind::Index(array, index)
                if let ExprKind::Local(local) = array.kind
                    && !self.program.types.is_inline(array.ty) =>
            {
                self.visit(index, true);
                self.note(local, Event::Insert(value), whole.span);
            }
            _ => self.change(target, whole.span, None),
        }
    }

    /// A call whose result is dropped.
    fn call(&mut self, id: FunctionId, arguments: &'p [Expr], span: Span) {
        let (program, function) = (self.program, &self.program.functions[id]);
        if let [Expr { kind: ExprKind::Local(list), .. }, value] = arguments
            && function.is_library_member("push")
        {
            self.visit(value, true);
            return self.note(*list, Event::Insert(value), span);
        }
        let is_changed = |it: LocalId| program.locals[it].is_by_ref() && program.locals[it].is_written;
        let is_one = function.parameters.iter().filter(|&&it| is_changed(it)).count() == 1;
        let mut changed = None;
        for (argument, &parameter) in arguments.iter().zip(&function.parameters) {
            match is_one && is_changed(parameter) {
                true => changed = Some((argument, parameter)),
                false => self.visit(argument, true),
            }
        }
        if let Some((target, parameter)) = changed {
            self.change(target, span, function.has_effects().then_some((id, parameter)));
        }
    }

    /// Notes a write within `target` against the variable or the temporary of which it is a part.
    fn change(&mut self, target: &'p Expr, span: Span, callee: Option<Callee>) {
        let program = self.program;
        match &target.kind {
            ExprKind::Local(local) => {
                if callee.is_some() {
                    self.visit(target, true);
                }
                self.note(*local, Event::Change(callee), span);
            }
            ExprKind::Reference(whole) => self.change(whole, span, callee),
            ExprKind::Swizzle(whole, _) if target.is_stored() => self.change(whole, span, callee),
            ExprKind::Field(whole, _) if program.types.is_inline(whole.ty) => {
                self.change(whole, span, callee)
            }
            ExprKind::Index(whole, index) if program.types.is_inline(whole.ty) => {
                self.visit(index, true);
                self.change(whole, span, callee);
            }
            ExprKind::Accessor { setter: Some(id), arguments, .. }
                if let setter = &program.functions[*id]
                    && program.locals[setter.parameters[0]].is_by_ref()
                    && !(setter.has_effects() && callee.is_some()) =>
            {
                arguments[1..].iter().for_each(|argument| self.visit(argument, true));
                let callee = callee.or(setter.has_effects().then_some((*id, setter.parameters[0])));
                self.change(&arguments[0], span, callee);
            }
            _ => {
                self.visit(target, true);
                self.temporaries.extend((!target.is_stored()).then_some((target, span, callee)));
            }
        }
    }
}
