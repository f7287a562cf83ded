//! Random statements through which threads meet: atomics, shared structs, barriers and subgroups.

use super::expressions::small_float;
use super::operations::{Type, cell, combine, constant, id, int, integer, linear, masked, sum, variable};
use super::places::shared_struct;
use super::{Generator, when};
use crate::kernels::machine::Thread;
use crate::kernels::tree::{Expression, Statement};
use crate::kernels::variables::PARTS;

/// A call, whether it takes a condition, and its result from a subgroup's operands and this lane's rank.
type SubgroupOperation = (&'static str, bool, fn(&[i64], usize) -> i64);

const SUBGROUP_OPERATIONS: [SubgroupOperation; 9] = [
    ("subgroup_add(X)", false, |all, _| all.iter().sum()),
    ("subgroup_min(X)", false, |all, _| all.iter().copied().fold(i64::MAX, i64::min)),
    ("subgroup_max(X)", false, |all, _| all.iter().copied().fold(i64::MIN, i64::max)),
    ("subgroup_prefix_add(X)", false, |all, rank| all[..rank].iter().sum()),
    ("(subgroup_elect() ? X : 0)", false, |all, rank| if rank == 0 { all[0] } else { 0 }),
    ("(int)subgroup_count(X)", true, |all, _| all.iter().sum()),
    ("(int)subgroup_prefix_count(X)", true, |all, rank| all[..rank].iter().sum()),
    ("(subgroup_any(X) ? 1 : 0)", true, |all, _| all.contains(&1).into()),
    ("(subgroup_all(X) ? 1 : 0)", true, |all, _| (!all.contains(&0)).into()),
];

/// A call, and its result from the conditions of a workgroup.
type Vote = (&'static str, fn(&[bool]) -> i64);

const VOTES: [Vote; 3] = [
    ("workgroup_votes(X)", |all| all.iter().filter(|&&holds| holds).count() as i64),
    ("(workgroup_any(X) ? 1 : 0)", |all| all.contains(&true).into()),
    ("(workgroup_all(X) ? 1 : 0)", |all| (!all.contains(&false)).into()),
];

/// The statement `text`, which does what `steps` do, each in all threads before the next.
fn in_steps<const N: usize>(text: String, steps: [Statement; N]) -> Statement {
    Statement::together(text, move |threads| steps.iter().for_each(|step| step.run(threads)))
}

fn atomic_max(ty: Type, array: &'static str, index: Expression, value: Expression) -> Statement {
    let text = format!("GpuAtomic.max({array}, {}, {});", index.text, value.text);
    cell(array, index).change(text, |old| integer(ty, "", [old, value], |[x, y]| x.max(y)))
}

fn add_float(buffer: &'static str, index: Expression, term: Expression) -> Statement {
    let (text, total) =
        (format!("GpuAtomic.add_float({buffer}, {}, {});", index.text, term.text), cell(buffer, index));
    Statement::each(text, move |thread| {
        let term = term.value(thread);
        thread.add_float(&(total.run)(thread), term, term.abs());
    })
}

impl Generator<'_> {
    pub fn float_sum(&mut self) -> Statement {
        add_float("fsum", self.index(), self.expression(Type::Float, 1))
    }

    pub fn integer_sum(&mut self, array: &'static str) -> Statement {
        let (sign, index, term) = (self.sign(), self.index(), self.expression(Type::Int, 2));
        let text = format!(
            "GpuAtomic.{}({array}, {}, {});",
            if sign > 0 { "add" } else { "sub" },
            index.text,
            term.text
        );
        cell(array, index).change(text, |old| combine(Type::Int, old, sign, term))
    }

    pub fn other_sum(&mut self) -> Statement {
        match self.random.below(3) {
            0 => self.integer_sum("isum"),
            1 => atomic_max(Type::Uint, "umax", self.index(), self.expression(Type::Uint, 2)),
            _ => {
                let (row, term) = (self.index(), self.expression(Type::Float, 1));
                let step = |j| add_float("fsum2", linear(row.clone(), 3, constant("j", j)), term.clone());
                in_steps(format!("for (let j in 0..3) {}", step(0.0).text()), [0.0, 1.0, 2.0].map(step))
            }
        }
    }

    /// An access whose outcome is known, since no other thread shares the element or the ticket.
    pub fn own_access(&mut self) -> Statement {
        let own = || cell("own", id("g"));
        // An atomic operation on `own[g]`, whose previous value goes to `i1`.
        let fetch = |call: String, new: Expression| {
            Statement::each(format!("i1 = GpuAtomic.{call};"), move |thread| {
                let (new, element) =
                    (new.value(thread), thread.variable("own").offset(thread.ids.g as usize));
                thread.variable("i1").set(element.get());
                element.set(new);
            })
        };
        let ordered = when(!self.is_exact, 1);
        self.choose(&[
            (1, &|this| variable("i1").assign(this.own_slot(false).read())),
            (1, &|this| {
                cell("fout", linear(id("g"), 2, int(0))).update(
                    Type::Float,
                    1,
                    this.expression(Type::Float, 2),
                )
            }),
            (ordered, &|this| {
                let term = this.expression(Type::Int, 2);
                fetch(format!("add(own, g, {})", term.text), sum(Type::Int, [own().read(), term]))
            }),
            (ordered, &|this| {
                let (expected, value) =
                    (masked(this.expression(Type::Int, 2), 1), this.expression(Type::Int, 2));
                let call = format!("compare_exchange(own, g, {}, {})", expected.text, value.text);
                fetch(
                    call,
                    integer(Type::Int, "", [own().read(), expected, value], |[old, expected, value]| {
                        if old == expected { value } else { old }
                    }),
                )
            }),
            (ordered, &|_| {
                let ticket = cell("ticket", int(0));
                let steps = [cell("seen", ticket.clone().read()), ticket]
                    .map(|count| count.update(Type::Int, 1, int(1)));
                Statement::each("GpuAtomic.add(seen, GpuAtomic.add(ticket, 0, 1), 1);", move |thread| {
                    steps.iter().for_each(|step| step.run(&[thread]));
                })
            }),
        ])
    }

    /// Changes a thread's own part of a struct, through a `ref` to all of it.
    pub fn bump(&mut self) -> Statement {
        let (whole, part) =
            shared_struct(if self.has_barriers && self.chance(50) { "team" } else { "parts" });
        let by = self.expression(Type::Int, 2);
        let text = match self.chance(50) {
            true => format!("{}.bump({}, {});", whole.text, part.text, by.text),
            false => format!("bump(ref {}, {}, {});", whole.text, part.text, by.text),
        };
        let scalars = whole.at(part.clone(), PARTS, 1);
        let [float, integer] = [
            scalars.clone().update(Type::Float, 1, small_float(by.clone())),
            scalars.update(Type::Int, 1, by),
        ];
        Statement::each(text, move |thread| {
            if part.value(thread) == 1.0 { &float } else { &integer }.run(&[thread])
        })
    }

    /// Each thread writes, and then reads what others wrote, between two barriers.
    pub fn exchange(&mut self) -> Statement {
        let between = |barrier: &str, write: Statement, read: Statement| {
            in_steps(format!("{}\n{barrier}();\n{}\n{barrier}();", write.text(), read.text()), [write, read])
        };
        let (mine, value) = (cell("shared", id("l")), self.expression(Type::Int, 2));
        let share = || mine.clone().assign(value.clone());
        self.choose(&[
            (4, &|this| {
                let arrays =
                    ["shared", "tally", "peaks"].into_iter().take(2 + usize::from(this.lanes.is_some()));
                let read = sum(Type::Int, arrays.map(|array| cell(array, this.index()).read()));
                between("workgroup_barrier", share(), variable("i0").assign(read))
            }),
            (2, &|this| {
                let (call, condition) = (this.random.pick(&VOTES), this.condition(2));
                Statement::together(
                    format!("i0 = {};", call.0.replace('X', &condition.text)),
                    move |threads| {
                        let votes: Vec<bool> =
                            threads.iter().map(|thread| condition.value(thread) != 0.0).collect();
                        threads
                            .iter()
                            .for_each(|thread| thread.variable("i0").set(Type::Int.wrap(call.1(&votes))));
                    },
                )
            }),
            (1, &|this| {
                let index = this.index();
                let text =
                    format!("{}\ni0 = workgroup_uniform_load(shared, {});", share().text(), index.text);
                in_steps(text, [share(), variable("i0").assign(cell("shared", index).read())])
            }),
            (1, &|this| {
                let width = this.shape[0] as i64;
                let next = integer(
                    Type::Int,
                    "(X - (Y % Z) + ((Y + 1) % Z))",
                    [id("g"), id("x"), int(width)],
                    |[g, x, width]| g - x % width + (x + 1) % width,
                );
                let read = variable("i0").assign(cell("out", linear(next, 8, int(0))).read());
                between(
                    "storage_barrier",
                    cell("out", linear(id("g"), 8, int(0))).assign(value.clone()),
                    read,
                )
            }),
            (when(self.has_refs, 3), &|this| {
                let theirs = cell("team", this.index());
                between(
                    "workgroup_barrier",
                    this.bump(),
                    variable("s").assign_all(&theirs.text, theirs.scalars(PARTS)),
                )
            }),
            (when(self.has_refs, 2), &|this| {
                let theirs = cell("shared", sum(Type::Int, [id("l"), this.counter()]));
                let text = format!("i0 = swap(ref {}, ref {}, {});", mine.text, theirs.text, value.text);
                in_steps(text, [share(), variable("i0").assign(theirs.read())])
            }),
        ])
    }

    pub fn subgroup_operation(&mut self) -> Statement {
        let lanes = self.lanes.expect("subgroups");
        let (template, takes_condition, f) = self.random.pick(&SUBGROUP_OPERATIONS);
        let operand = if takes_condition { self.condition(2) } else { self.expression(Type::Int, 2) };
        let text = format!("i1 = {};", template.replace('X', &operand.text));
        let operation = Statement::together(text, move |threads| {
            let number = |thread: &Thread| thread.ids.l as usize / lanes;
            for subgroup in threads.chunk_by(|a, b| number(a) == number(b)) {
                let operands: Vec<_> = subgroup.iter().map(|thread| operand.value(thread) as i64).collect();
                for (rank, thread) in subgroup.iter().enumerate() {
                    thread.variable("i1").set(Type::Int.wrap(f(&operands, rank)));
                }
            }
        });
        if !(self.has_barriers && self.chance(50)) {
            return operation;
        }
        // The usual second step of a reduction.
        let gather = atomic_max(Type::Int, "peaks", int(self.random.below(2) as i64), variable("i1").read());
        in_steps(format!("{}\n{}", operation.text(), gather.text()), [operation, gather])
    }
}
