//! Testing values against patterns, and binding their parts.

use crate::call::Operand;
use crate::control::{Finish, NESTED_BRANCHES};
use crate::function::Lowering;
use crate::location::Base;
use dreamc_ir::{Binary, Compare, Constant, Value};
use dreamc_sema::tree::{Arm, Expr, Pattern};
use dreamc_sema::types::{Payload, Type};

impl Lowering<'_, '_> {
    pub fn switch(&mut self, subject: &Expr, arms: &[Arm], ty: Type) -> Vec<Value> {
        let mut values = self.expr(subject);
        let has_guards = arms.iter().any(|arm| arm.guard.is_some());
        if has_guards {
            values = self.keep(values);
        }
        let Some((last, others)) =
            arms.split_last().filter(|_| has_guards || arms.len() > NESTED_BRANCHES + 1)
        else {
            return self.nested_arms(arms, &values, subject, ty);
        };
        let test_each = |this: &mut Self, finish: &Finish| {
            for arm in others {
                let matches = this.matches(&arm.pattern, &values, subject.ty);
                this.b.span = subject.span;
                this.when(matches, |this| {
                    this.bind_pattern(&arm.pattern, values.clone(), subject.ty);
                    match &arm.guard {
                        Some(guard) => {
                            let holds = this.expr(guard)[0];
                            this.b.span = guard.span;
                            this.when(holds, |this| this.finish(finish, &arm.body));
                        }
                        None => this.finish(finish, &arm.body),
                    }
                });
            }
        };
        self.first_of(ty, test_each, |this| this.take_arm(last, &values, subject.ty))
    }

    fn nested_arms(&mut self, arms: &[Arm], values: &[Value], subject: &Expr, ty: Type) -> Vec<Value> {
        match arms {
            [] => Vec::new(),
            [last] => self.take_arm(last, values, subject.ty),
            [arm, rest @ ..] => {
                self.b.span = subject.span;
                let matches = self.matches(&arm.pattern, values, subject.ty);
                self.choose(
                    matches,
                    ty,
                    |this| this.take_arm(arm, values, subject.ty),
                    |this| this.nested_arms(rest, values, subject, ty),
                )
            }
        }
    }

    fn take_arm(&mut self, arm: &Arm, values: &[Value], ty: Type) -> Vec<Value> {
        self.bind_pattern(&arm.pattern, values.to_vec(), ty);
        self.expr(&arm.body)
    }

    /// The leaves and type of one part of a tuple, or of the payload of the variant that it is.
    fn part(&mut self, whole: &Pattern, index: usize, values: &[Value], ty: Type) -> (Vec<Value>, Type) {
        let Pattern::Variant(variant, _) = *whole else {
            let parts = self.types.arguments(ty);
            let first: usize = parts[..index].iter().map(|&part| self.leaves(part).len()).sum();
            return (values[first..][..self.leaves(parts[index]).len()].to_vec(), parts[index]);
        };
        let field = self.types.definition(ty).variants[variant].fields[index].ty;
        match &self.types.layout(ty).payloads[variant][index] {
            Payload::Inline(slots) => (slots.iter().map(|&slot| values[slot]).collect(), field),
            Payload::Boxed(slot) => {
                let layout = self.whole.heap_layout(self.leaves(field));
                let location = self.location(Base::Field { object: values[*slot], layout }, field);
                (self.load(&location), field)
            }
        }
    }

    pub fn bind_pattern(&mut self, pattern: &Pattern, values: Vec<Value>, ty: Type) {
        match pattern {
            Pattern::Bind(local) => self.bind(*local, values),
            Pattern::Tuple(parts) | Pattern::Variant(_, parts) => {
                for (index, part) in
                    parts.iter().enumerate().filter(|(_, part)| !matches!(part, Pattern::Any))
                {
                    let (values, ty) = self.part(pattern, index, &values, ty);
                    self.bind_pattern(part, values, ty);
                }
            }
            _ => {}
        }
    }

    fn compare_to(&mut self, op: Compare, value: Value, constant: Constant) -> Value {
        let constant = self.b.intern(constant);
        self.b.compare(op, value, constant)
    }

    fn combine(&mut self, op: Binary, tests: Vec<Value>) -> Value {
        tests
            .into_iter()
            .reduce(|all, next| self.b.binary(op, all, next))
            .unwrap_or_else(|| self.b.bool(op == Binary::And))
    }

    fn parts_match(&mut self, whole: &Pattern, parts: &[Pattern], values: &[Value], ty: Type) -> Value {
        let tested = parts.iter().enumerate().filter(|(_, part)| !part.is_irrefutable());
        let tests = tested.map(|(index, part)| {
            let (values, ty) = self.part(whole, index, values, ty);
            self.matches(part, &values, ty)
        });
        let tests = tests.collect();
        self.combine(Binary::And, tests)
    }

    fn matches(&mut self, pattern: &Pattern, values: &[Value], ty: Type) -> Value {
        match pattern {
            Pattern::Any | Pattern::Bind(_) => self.b.bool(true),
            Pattern::Constant(constant) => self.compare_to(Compare::Equal, values[0], *constant),
            Pattern::Range(low, high) => {
                let tests = vec![
                    self.compare_to(Compare::GreaterEqual, values[0], *low),
                    self.compare_to(Compare::LessEqual, values[0], *high),
                ];
                self.combine(Binary::And, tests)
            }
            Pattern::Text(text, equals) => {
                let text = self.text(text);
                self.call_with(*equals, vec![Operand::Values(values.to_vec()), Operand::Values(vec![text])])
                    [0]
            }
            Pattern::Or(choices) => {
                let tests = choices.iter().map(|choice| self.matches(choice, values, ty)).collect();
                self.combine(Binary::Or, tests)
            }
            Pattern::Tuple(parts) => self.parts_match(pattern, parts, values, ty),
            Pattern::Variant(index, parts) => {
                let has_tag = self.b.compare_with(Compare::Equal, values[0], *index as f64);
                if parts.iter().all(Pattern::is_irrefutable) {
                    return has_tag;
                }
                // Under another tag the payload's leaves mean something else.
                self.choose(
                    has_tag,
                    Type::BOOL,
                    |this| vec![this.parts_match(pattern, parts, values, ty)],
                    |this| vec![this.b.bool(false)],
                )[0]
            }
        }
    }
}
