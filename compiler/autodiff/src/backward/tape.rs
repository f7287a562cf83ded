//! The arrays in which steps of a loop leave what their reverse needs.
//!
//! On a *linked* tape only busy steps do, each with the number of the busy step before it. The reverse sweep follows those
//! links, and so spends nothing on the other steps. Such a tape is a ring, whose length is a power of two.

use super::checkpoints::named;
use super::replay::after_each_definition;
use super::step::Step;
use dreamc_ir::{Binary, Builder, Compare, Region, Scalar, Substitution, Value};

/// The link of a step before which none was busy.
const NONE: i32 = -1;

#[derive(Default)]
pub(super) struct Tape {
    /// For each taped value, an array with a cell for each step.
    arrays: Vec<(Value, Value)>,
    links: Option<Links>,
}

#[derive(Clone, Copy)]
struct Links {
    marker: Value,
    array: Value,
    /// A variable: the last busy step that has not been reversed.
    head: Value,
}

impl Tape {
    pub(super) fn new(builder: &mut Builder, step: &Step, cells: u32) -> Self {
        let arrays = step
            .taped
            .iter()
            .map(|&(value, _)| (value, named(builder, builder.ty(value).item(), cells, "tape")));
        let arrays = arrays.collect();
        let links = step.marker.map(|marker| {
            let none = builder.i32(NONE);
            Links {
                marker,
                array: named(builder, Scalar::I32.into(), cells, "links"),
                head: builder.variable(none),
            }
        });
        Self { arrays, links }
    }

    fn cell(&self, builder: &mut Builder, step: Value) -> Value {
        match self.links {
            Some(links) => {
                builder.binary_with(Binary::And, step, (builder.place_type(links.array).len - 1).into())
            }
            None => step,
        }
    }

    /// `body`, which shares the loop's values, with stores of the taped ones for `step`.
    pub(super) fn recording(&self, builder: &mut Builder, body: &Region, step: Value) -> Region {
        let (mut body, arrays): (_, Substitution) = (body.clone(), self.arrays.iter().copied().collect());
        let record = |builder: &mut Builder, value: &Value| {
            if let Some(&array) = arrays.get(value) {
                let cell = self.cell(builder, step);
                builder.store(array, cell, *value);
            }
        };
        let params = body.params.clone();
        after_each_definition(builder, &mut body, &mut |builder, value| match self.links {
            Some(Links { marker, array, head }) if marker == *value => {
                params.iter().for_each(|param| record(builder, param));
                let (cell, before) = (self.cell(builder, step), builder.get(head));
                builder.store(array, cell, before);
                builder.set(head, step);
            }
            _ => record(builder, value),
        });
        if self.links.is_none() {
            builder.open();
            params.iter().for_each(|param| record(builder, param));
            body.insts.splice(0..0, builder.close(Vec::new(), Vec::new()).insts);
        }
        body
    }

    /// Each taped value, with what `cell` holds of it.
    pub(super) fn read(&self, builder: &mut Builder, cell: Value) -> Vec<(Value, Value)> {
        self.arrays.iter().map(|&(value, array)| (value, builder.load(array, cell))).collect()
    }

    /// Makes the next busy step that is recorded the first.
    pub(super) fn unlink(&self, builder: &mut Builder) {
        let none = builder.i32(NONE);
        self.links.iter().for_each(|links| builder.set(links.head, none));
    }

    /// Visits the busy ones of `steps` steps from `first`, last first, with their taped values. None after them may be left.
    pub(super) fn walk(
        &self,
        builder: &mut Builder,
        (first, steps): (Value, u32),
        visit: impl FnOnce(&mut Builder, Value, Vec<(Value, Value)>),
    ) {
        let Links { array, head, .. } = self.links.expect("a linked tape");
        // Each step reads the next one's cells, which hides the wait for memory.
        let with_cells = |builder: &mut Builder, offset: Value| {
            let step = builder.binary(Binary::Add, first, offset);
            let cell = self.cell(builder, step);
            let arrays = [array].into_iter().chain(self.arrays.iter().map(|&(_, array)| array));
            [offset].into_iter().chain(arrays.map(|array| builder.load(array, cell))).collect::<Vec<_>>()
        };
        let last = builder.get(head);
        let last = builder.binary(Binary::Subtract, last, first);
        let has_any = builder.compare_with(Compare::GreaterEqual, last, 0.0);
        // The clamps let later passes drop their checks, and a plan see a walk that threads can share.
        builder.when(has_any, |builder| {
            let last = builder.binary_with(Binary::Max, last, 0.0);
            let last = builder.binary_with(Binary::Min, last, (steps - 1).into());
            let initial = with_cells(builder, last);
            let left = builder.do_while(&initial, |builder, carried| {
                let offset =
                    builder.binary_with(Binary::And, carried[0], (steps.next_power_of_two() - 1).into());
                let offset = builder.binary_with(Binary::Min, offset, (steps - 1).into());
                let step = builder.binary(Binary::Add, first, offset);
                visit(
                    builder,
                    step,
                    self.arrays.iter().zip(&carried[2..]).map(|(&(value, _), &was)| (value, was)).collect(),
                );
                let (next, below) = (
                    builder.binary(Binary::Subtract, carried[1], first),
                    builder.binary_with(Binary::Add, offset, -1.0),
                );
                let next = builder.binary(Binary::Min, next, below);
                (builder.compare_with(Compare::GreaterEqual, next, 0.0), with_cells(builder, next))
            });
            let left = builder.binary(Binary::Add, first, left[0]);
            builder.set(head, left);
        });
    }
}
