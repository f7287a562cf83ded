//! The parts of a vector or matrix that a swizzle or an index names.
//!
//! They are leaves of their own, so an index that is not a constant selects among them. In device memory
//! it branches instead, since other threads may be using the other parts.

use crate::function::Lowering;
use crate::location::{Base, Location};
use dreamc_diagnostics::Origin;
use dreamc_ir::{Compare, Op, Value};
use dreamc_sema::tree::{Expr, ExprKind, Intrinsic, LocalId, Pattern};
use dreamc_sema::types::Type;
use std::ops::Range;
use std::rc::Rc;

/// The most steps that a loop over components has.
const MOST_STEPS: usize = 4;
/// The most expressions that such loops, one within another, may be written out as.
const MOST_EXPRESSIONS: usize = 8192;

#[derive(Clone)]
pub(crate) struct Components {
    pub whole: Location,
    pub pick: Pick,
}

#[derive(Clone)]
pub(crate) enum Pick {
    Swizzle(Vec<usize>),
    Index(Value),
}

impl Lowering<'_, '_> {
    pub fn locate_swizzle(&mut self, vector: &Expr, components: &[usize], ty: Type) -> Location {
        let whole = self.locate(vector);
        self.location(
            Base::Components(Rc::new(Components { whole, pick: Pick::Swizzle(components.into()) })),
            ty,
        )
    }

    /// `whole[index]`, which faults as an array of `len` does.
    pub fn locate_component(&mut self, whole: &Expr, index: &Expr, len: usize, ty: Type) -> Location {
        let (whole, index) = (self.locate(whole), self.expr(index)[0]);
        if let Some(known) = self.b.integer(index).filter(|known| (0..len as _).contains(known)) {
            return whole.part(known as usize * self.leaves(ty).len(), ty);
        }
        let zero = self.b.i32(0);
        self.b.index(zero, index, len as u32);
        self.location(Base::Components(Rc::new(Components { whole, pick: Pick::Index(index) })), ty)
    }

    /// For each value that `index` may have: whether it has it, and where `location` then starts in the whole.
    fn choices(&mut self, location: &Location, whole: &Location, index: Value) -> Vec<(Value, usize)> {
        let parts = self.types.parts(whole.ty);
        let width = self.leaves(parts[0]).len();
        let choice = |position: usize| {
            (self.b.compare_with(Compare::Equal, index, position as f64), position * width + location.first)
        };
        (0..parts.len()).map(choice).collect()
    }

    pub fn load_components(&mut self, location: &Location, components: &Components) -> Vec<Value> {
        let (whole, leaves) = (&components.whole, self.leaves(location.ty));
        // A getter is called once.
        let values = (!whole.is_in_buffer()).then(|| self.load(whole));
        match (&components.pick, values) {
            (Pick::Swizzle(picked), values) => {
                let component = self.types.element(whole.ty);
                let load = |&position: &usize| match &values {
                    Some(values) => values[position],
                    None => self.load(&whole.part(position, component))[0],
                };
                picked[location.first..][..leaves.len()].iter().map(load).collect()
            }
            (&Pick::Index(index), values) => {
                let mut chosen: Vec<_> = leaves.iter().map(|&leaf| self.zero(leaf)).collect();
                for (is_meant, first) in self.choices(location, whole, index) {
                    chosen = match &values {
                        Some(values) => self.select_each(is_meant, &values[first..], &chosen),
                        None => {
                            let part = whole.part(first, location.ty);
                            self.choose(is_meant, location.ty, |this| this.load(&part), |_| chosen)
                        }
                    };
                }
                chosen
            }
        }
    }

    pub fn store_components(&mut self, location: &Location, components: &Components, values: &[Value]) {
        let whole = &components.whole;
        let mut changed = (!whole.is_in_buffer()).then(|| self.load(whole));
        match components.pick {
            Pick::Swizzle(ref picked) => {
                for (&position, &value) in picked[location.first..].iter().zip(values) {
                    match &mut changed {
                        Some(changed) => changed[position] = value,
                        None => self.store(&whole.part(position, self.types.element(whole.ty)), &[value]),
                    }
                }
            }
            Pick::Index(index) => {
                for (is_meant, first) in self.choices(location, whole, index) {
                    match &mut changed {
                        Some(changed) => {
                            let part = &mut changed[first..][..values.len()];
                            part.copy_from_slice(&self.select_each(is_meant, values, part));
                        }
                        None => {
                            self.when(is_meant, |this| this.store(&whole.part(first, location.ty), values))
                        }
                    }
                }
            }
        }
        if let Some(changed) = changed {
            self.store(whole, &changed);
        }
    }

    fn select_each(&mut self, condition: Value, then: &[Value], otherwise: &[Value]) -> Vec<Value> {
        then.iter()
            .zip(otherwise)
            .map(|(&then, &otherwise)| self.b.select(condition, then, otherwise))
            .collect()
    }

    /// The steps of a short loop over components, which is written out at once so that its indices are constants
    /// on the host too. One that calls the user's functions may be large, and is left to the optimiser.
    pub fn component_steps(&self, variable: LocalId, bounds: [Value; 2], body: &Expr) -> Option<Range<i32>> {
        let steps = self.b.integer(bounds[0])? as i32..self.b.integer(bounds[1])? as i32;
        let (mut size, mut indexes, mut may_be_copied) = (0, false, true);
        let mut stepping = vec![variable];
        body.inspect(&mut |expr| {
            size += 1;
            match &expr.kind {
                ExprKind::Let(Pattern::Bind(local), value)
                    if value.ty == Type::INT && reads(value, &stepping) =>
                {
                    stepping.push(*local);
                }
                ExprKind::Index(whole, index) if self.types.indexed_length(whole.ty).is_some() => {
                    indexes |= reads(index, &stepping);
                }
                ExprKind::Call(callee, _) => {
                    may_be_copied &= self.program.functions[*callee].origin == Origin::Library;
                }
                ExprKind::CallValue(_)
                | ExprKind::Differentiate { .. }
                | ExprKind::Intrinsic(Intrinsic::Whole(Op::WorkgroupArray { .. }), _) => {
                    may_be_copied = false
                }
                _ => {}
            }
        });
        let is_small = steps.len() <= MOST_STEPS && self.copies * steps.len() * size <= MOST_EXPRESSIONS;
        (indexes && may_be_copied && is_small).then_some(steps)
    }
}

fn reads(expr: &Expr, variables: &[LocalId]) -> bool {
    let mut found = false;
    expr.inspect(&mut |part| found |= matches!(part.kind, ExprKind::Local(it) if variables.contains(&it)));
    found
}
