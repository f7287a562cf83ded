//! Random branches, loops and early exits. Code is *uniform* if a whole workgroup runs it together.

use super::operations::{Type, hidden, id, int, masked, plain, remainder};
use super::{Enclosing, Generator, when};
use crate::kernels::machine::Exit;
use crate::kernels::tree::{Expression, Role, Statement, code};

/// The line that opens a loop, the one that closes it, and its counter's values given `START` and `END`.
type LoopForm = (&'static str, &'static str, fn(i64, i64) -> Vec<i64>);

#[rustfmt::skip]
const LOOPS: [LoopForm; 4] = [
    ("K_: for (let K in START..END) {", "}", |start, end| (start..end).collect()),
    ("K_: for (let K = END; K >= START; K -= 2) {", "}", |start, end| (start..=end).rev().step_by(2).collect()),
    ("let K = END;\nK_: while K > START {\n    K--;", "}", |start, end| (start..end).rev().collect()),
    ("let K = END;\nK_: do {\n    K++;", "} while K < 4;", |_, end| (end + 1..=(end + 1).max(4)).collect()),
];

fn if_else(condition: Expression, then: Vec<Statement>, otherwise: Option<Vec<Statement>>) -> Statement {
    let mut arms = vec![(format!("if {} {{", condition.text), then)];
    arms.extend(otherwise.map(|otherwise| ("} else {".to_owned(), otherwise)));
    Statement::Branch { choice: code("", move |thread| 1 - condition.value(thread) as usize), arms }
}

impl Generator<'_> {
    pub fn block(&mut self, depth: usize, is_uniform: bool) -> Vec<Statement> {
        (0..1 + self.random.below(4)).map(|_| self.statement(depth, is_uniform)).collect()
    }

    /// A loop or a branch, with blocks of this depth.
    pub fn compound(&mut self, depth: usize, is_uniform: bool) -> Statement {
        self.choose(&[
            (7, &|this| this.repetition(depth, is_uniform)),
            (2, &|this| if_else(this.condition(1), this.block(depth, false), None)),
            (2, &|this| if_else(this.condition(1), this.block(depth, false), Some(this.block(depth, false)))),
            (2, &|this| {
                let condition =
                    plain("X > Y", [id("n"), int(this.random.below(4) as i64)], |[x, y]| (x > y).into());
                if_else(condition, this.block(depth, is_uniform), None)
            }),
            (1, &|this| {
                let subject = masked(this.expression(Type::Int, 1), 3);
                let heads = [
                    format!("switch ({}) {{\ncase 0:", subject.text),
                    "case 1, 2:".into(),
                    "default:".into(),
                ];
                let arms = heads.map(|head| (head, vec![this.statement(depth, false)])).into();
                Statement::Branch {
                    choice: code("", move |thread| (subject.value(thread) as usize).div_ceil(2)),
                    arms,
                }
            }),
        ])
    }

    fn repetition(&mut self, depth: usize, is_uniform: bool) -> Statement {
        let is_uniform = is_uniform && self.chance(60);
        let end = match is_uniform || self.chance(40) {
            true => self.random.pick(&[id("n"), int(2), int(3), int(5), int(9)]),
            false => remainder(hidden(self.expression(Type::Int, 1)), 6),
        };
        let (start, (head, tail, values)) = (self.random.pick(&[0, 0, 0, 1, -2]), self.random.pick(&LOOPS));
        self.loops_made += 1;
        let counter = format!("k{}", self.loops_made);
        let [head, tail] = [head, tail].map(|text| {
            text.replace("START", &start.to_string()).replace("END", &end.text).replace('K', &counter)
        });
        self.loops.push(Enclosing { counter, may_leave: !(is_uniform && self.has_barriers) });
        let body = self.block(depth, is_uniform);
        self.loops.pop();
        let steps = code(head, move |thread| {
            values(start, end.value(thread) as i64).into_iter().map(|k| k as f64).collect()
        });
        Statement::Loop { depth: self.loops.len(), steps, body, end: tail }
    }

    /// How many of the innermost loops may be left.
    pub fn open_loops(&self) -> usize {
        self.loops.iter().rev().take_while(|enclosing| enclosing.may_leave).count()
    }

    pub fn may_return(&self) -> bool {
        self.role != Role::Shader || !self.has_barriers
    }

    /// A way out, under a condition. Either there is an open loop, or the function may return.
    pub fn exit(&mut self) -> Statement {
        let leave = |this: &mut Self, outwards: usize| {
            let depth = this.loops.len() - 1 - outwards;
            let (word, exit) =
                this.random.pick(&[("break", Exit::Break(depth)), ("continue", Exit::Continue(depth))]);
            let label = if outwards > 0 { format!(" {}_", this.loops[depth].counter) } else { String::new() };
            Statement::each(format!("{word}{label};"), move |thread| thread.exit.set(Some(exit)))
        };
        let exit = self.choose(&[
            (when(self.open_loops() > 0, 6), &|this| leave(this, 0)),
            (when(self.open_loops() > 1, 2), &|this| leave(this, this.open_loops() - 1)),
            (when(self.may_return() && self.role == Role::Shader, 1), &|_| {
                Statement::each("return;", |thread| thread.exit.set(Some(Exit::Return)))
            }),
            (when(self.role != Role::Shader, 3), &|this| {
                let result =
                    this.expression(if this.role == Role::Helper { Type::Int } else { Type::Float }, 2);
                Statement::each(format!("return {};", result.text), move |thread| {
                    thread.result.replace((result.run)(thread));
                    thread.exit.set(Some(Exit::Return));
                })
            }),
        ]);
        if_else(self.condition(1), vec![exit], None)
    }
}
