//! Random statements: which kinds are made where, assignments and calls.

use super::operations::{Type, cell, combine, id, int, linear, remainder, sum, variable};
use super::{Generator, when};
use crate::kernels::memory::Pointer;
use crate::kernels::tree::{Expression, Place, Role, Statement, code};
use crate::kernels::variables::PARTS;

/// The argument for a parameter that is not a `ref`.
fn copy(name: &'static str, scalars: usize) -> Place {
    code(name, move |thread| Pointer::to(thread.variable(name).get_all(scalars), 0.0))
}

impl Generator<'_> {
    pub fn statement(&mut self, depth: usize, is_uniform: bool) -> Statement {
        let (in_shader, is_differentiable) = (self.role == Role::Shader, self.role.is_differentiable());
        let ty = match is_differentiable && self.chance(75) {
            true => Type::Float,
            false => self.random.pick(&[Type::Int, Type::Int, Type::Uint, Type::Float]),
        };
        let may_exit = self.open_loops() > 0 || self.may_return() && (!in_shader || self.chance(30));
        let callee = if is_differentiable { Role::Term } else { Role::Helper };
        self.choose(&[
            (2, &|this| this.place(ty, false).assign(this.expression(ty, 3))),
            (2 + when(is_differentiable, 2), &|this| {
                this.place(ty, false).update(ty, this.sign(), this.expression(ty, 2))
            }),
            (1, &Self::whole_assignment),
            (when(self.has(callee), 1 + when(self.has_refs, 1)), &|this| this.call(callee)),
            // Drivers have lost terms of sums in loops that threads leave at different times.
            (when(!is_differentiable, 1 + when(self.open_loops() > 0, 2)), &|this| this.float_sum()),
            (when(in_shader, 1), &|this| {
                this.own_slot(false).update(Type::Int, 1, this.expression(Type::Int, 2))
            }),
            (when(in_shader, 1), &Self::own_access),
            (when(in_shader, 1), &Self::other_sum),
            (when(in_shader && self.has_refs, 2), &Self::bump),
            (when(in_shader && self.has(Role::Objective), 2), &Self::backward),
            (when(in_shader && self.has(Role::Objective), 1), &Self::forward),
            (when(in_shader && self.has_barriers, 1), &|this| this.integer_sum("tally")),
            (when(in_shader && self.has_barriers && is_uniform, 3), &Self::exchange),
            (when(in_shader && self.lanes.is_some(), 3), &Self::subgroup_operation),
            (when(may_exit, 2) + when(self.open_loops() > 0, 2), &Self::exit),
            (when(depth > 0, 6), &|this| this.compound(depth - 1, is_uniform)),
        ])
    }

    pub fn sign(&mut self) -> i8 {
        self.random.pick(&[1, -1])
    }

    fn whole_assignment(&mut self) -> Statement {
        let (s, v) = (variable("s"), variable("v"));
        match self.random.below(5) {
            0 => {
                let (sign, by) = (self.sign(), self.expression(Type::Float, 2));
                let text = format!("v.zxy {} GpuVec3({})", if sign > 0 { '+' } else { '-' }, by.text);
                let scalars = ['z', 'x', 'y']
                    .map(|name| combine(Type::Float, v.clone().field(name).read(), sign, by.clone()));
                v.assign_all(&text, scalars.into())
            }
            1 => self.row(false).assign_all("s", s.scalars(PARTS)),
            2 => {
                let row = self.row(false);
                s.assign_all(&row.text, row.scalars(PARTS))
            }
            3 => {
                let (cells, middle) = (s.field('b'), self.expression(Type::Int, 2));
                let (text, old) = (format!("[s.b[2], {}, s.b[0]]", middle.text), cells.scalars(3));
                cells.assign_all(&text, vec![old[2].clone(), middle, old[0].clone()])
            }
            _ => {
                let each = self.expression(Type::Int, 2);
                variable("ns").assign_all(&format!("[{}; 5]", each.text), vec![each; 5])
            }
        }
    }

    /// A call between two reads of a variable that it may change. Its `ref`s may overlap.
    fn call(&mut self, role: Role) -> Statement {
        let mut lend = |ty| {
            let is_simple = self.chance(60);
            self.place(ty, is_simple)
        };
        let (ty, [target, around], arguments) = match role {
            Role::Helper => (
                Type::Int,
                ["i0", "i1"],
                vec![lend(Type::Int), lend(Type::Int), lend(Type::Float), variable("ns"), copy("s", PARTS)],
            ),
            _ => (Type::Float, ["f1", "f0"], vec![lend(Type::Float), variable("s"), copy("v", 3)]),
        };
        let passed = role.parameters().iter().zip(&arguments).map(|(&(_, is_ref), argument)| {
            format!("{}{}, ", if is_ref { "ref " } else { "" }, argument.text)
        });
        let callee = self.callee(role);
        let text = format!("h{callee}_#({}{}, n, z)", passed.collect::<String>(), role.buffers().join(", "));
        let call: Expression = code(text, move |thread| {
            thread.call(callee, arguments.iter().map(|argument| (argument.run)(thread)).collect())
        });
        variable(target).assign(sum(ty, [variable(around).read(), call, variable(around).read()]))
    }

    /// Makes the shader's variables visible.
    pub fn last_stores(&mut self) -> Vec<Statement> {
        let any_of_ns = variable("ns").at(remainder(id("l"), 5), 5, 1).read();
        let integers = [variable("i0").read(), variable("i1").read(), self.summary(Type::Int), any_of_ns];
        let stores =
            (4..).zip(integers).map(|(k, value)| cell("out", linear(id("g"), 8, int(k))).assign(value));
        stores.chain([cell("fout", linear(id("g"), 2, int(1))).assign(self.summary(Type::Float))]).collect()
    }
}
