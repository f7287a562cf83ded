//! The shaders that go cell by cell, or row by row.

use super::index::{Index, Name};
use super::writer::{At, Writer};
use super::{Context, Shader, Workgroup};
use crate::Element;
use crate::fusion::Group;
use crate::size::{self, Size};
use crate::tensor::{Combine, Op, Tensor};

/// As `ROW_THREADS` in the library.
const THREADS: i64 = 256;
/// The cells that one thread of the CPU device takes, and the same where each has a loop.
const RUN: i64 = 1024;
const SLOW_RUN: i64 = 16;
/// A team grows until each thread has so few columns, or until there are so many threads in all.
const COLUMNS_PER_THREAD: i64 = 16;
const BUSY_THREADS: i64 = 1 << 16;

fn team_size([rows, columns]: [i64; 2]) -> i64 {
    let mut team = 1;
    while team < THREADS.min(columns)
        && (team * COLUMNS_PER_THREAD < columns || team.saturating_mul(rows) < BUSY_THREADS)
    {
        team *= 2;
    }
    team
}

struct Cells<'a> {
    kind: &'static str,
    root: &'a Tensor,
    shape: &'a [Size],
    written: Element,
}

impl Cells<'_> {
    /// Has `body` write the code for each cell.
    fn each(&self, context: Context, body: impl Fn(&mut Writer, &At)) -> Shader {
        let (mut writer, count) = (context.writer(Some(self.root)), size::product(self.shape));
        let (cell, extent) = (writer.name(), writer.extent(count));
        writer.block(format_args!("each_cell({extent}, ({cell}: int) =>"), ");", |writer| {
            let axes = writer.axes_of(cell, self.shape);
            let at = writer.at(axes);
            body(writer, &at);
        });
        if !context.target.is_cpu {
            return writer.finish(
                self.kind,
                self.written,
                Workgroup::Threads(THREADS as u32),
                count.ceil_div(THREADS),
            );
        }

        // A loop is vectorised if it divides nothing, so the rows end where the first pass found a division.
        let cuts =
            writer.digits.iter().filter(|it| it.variable == cell && (it.divisor != Size::ONE || !it.is_top));
        let cuts = cuts.map(|digit| if digit.divisor == Size::ONE { digit.modulus } else { digit.divisor });
        let columns = cuts.fold(count, |least, cut| if least.exact_div(cut).is_some() { cut } else { least });
        let rows = count.exact_div(columns).unwrap_or(Size::ONE);
        let run = if writer.has_loops { SLOW_RUN } else { RUN };
        let mut writer = context.writer(Some(self.root));
        let (row, column, height, width) =
            (writer.name(), writer.name(), writer.extent(rows), writer.extent(columns));
        writer.block(
            format_args!("each_run({height}, {width}, {run}, ({row}: int, {column}: int) =>"),
            ");",
            |writer| {
                let flat = Index::flat(&[Index::of(row, rows), Index::of(column, columns)], &[rows, columns]);
                let axes = writer.split(flat, self.shape);
                let at = writer.at(axes);
                body(writer, &at);
            },
        );
        writer.finish(self.kind, self.written, Workgroup::Threads(1), rows * columns.ceil_div(run))
    }
}

impl Writer<'_> {
    pub(super) fn store(&mut self, axes: &[Index], shape: &[Size], value: Name) {
        let index = self.index(&Index::flat(axes, shape));
        self.line(format_args!("out[{index}] = {value};"));
    }
}

pub fn map(context: Context, root: &Tensor) -> Shader {
    Cells { kind: "cells", root, shape: &root.shape, written: root.element }.each(context, |writer, at| {
        let value = writer.value(root, at);
        writer.store(&at.axes, &root.shape, value);
    })
}

pub fn join(context: Context, root: &Tensor, axis: usize) -> Vec<Shader> {
    let mut start = Size::ZERO;
    let copy = |part: &Tensor| {
        let offset = start.unfixed();
        start = start + part.shape[axis];
        Cells { kind: "join", root, shape: &part.shape, written: root.element }.each(context, |writer, at| {
            let (value, mut axes) = (writer.value(part, at), at.axes.clone());
            axes[axis].offset = axes[axis].offset + offset;
            writer.store(&axes, &root.shape, value);
        })
    };
    root.operands().iter().map(copy).collect()
}

pub fn scan(context: Context, root: &Tensor, combine: Combine) -> Shader {
    let (terms, (&len, lines)) = (root.operand(0), root.shape.split_last().expect("a scan has an axis"));
    Cells { kind: "scan", root, shape: lines, written: root.element }.each(context, |writer, at| {
        let (line, count) = (writer.index(&Index::flat(&at.axes, lines)), writer.size(len));
        writer.reduction(
            format_args!("fold_into(out, ({line}) * {count}, {count}"),
            combine,
            root.element,
            |writer, term| {
                let at = writer.at(at.axes.iter().cloned().chain([Index::of(term, len)]).collect());
                writer.value(&terms, &at)
            },
        );
    })
}

pub fn scatter(context: Context, root: &Tensor, combine: Combine) -> Shader {
    let (indices, values) = (root.operand(0), root.operand(1));
    Cells { kind: "scatter", root, shape: &indices.shape, written: root.element }.each(
        context,
        |writer, at| {
            let (index, value) = (writer.value(&indices, at), writer.value(&values, at));
            let atomic = if combine == Combine::Sum { "add_float" } else { "max" };
            writer.line(format_args!("GpuAtomic.{atomic}(out, {index}, {value});"));
        },
    )
}

pub fn forbid(context: Context, root: &Tensor, flag: i64) -> Shader {
    let faults = root.operand(0);
    Cells { kind: "check", root, shape: &faults.shape, written: Element::I32 }.each(context, |writer, at| {
        let (is_wrong, flag) = (writer.value(&faults, at), writer.extent(Size::of(flag)));
        writer.line(format_args!("if {is_wrong} {{ GpuAtomic.max(out, 0, {flag}); }}"));
    })
}

/// A team of threads reduces each row, as often as the group needs, and then writes the row or its one result.
pub fn rows(context: Context, group: &Group) -> Shader {
    let (root, first) = (&group.root, &group.reductions[0]);
    let (rows, columns) = (first.count(), first.operand(0).shape[first.rank()]);
    let (team, mut writer) = (Size::derived([rows, columns], team_size), context.writer(Some(root)));
    let bits = Size::derived([team], |[team]| team.trailing_zeros().into());
    let (height, width, bits) = (writer.extent(rows), writer.size(columns), writer.extent(bits));
    writer.line(format_args!("let teams = Rows({height}, {width}, {bits}, 1, {width});"));
    let row = writer.define("teams.row");
    let cell = |writer: &mut Writer, column: Option<Name>, shape: &[Size]| {
        let (axes, sizes) = match column {
            Some(column) => (vec![Index::of(row, rows), Index::of(column, columns)], vec![rows, columns]),
            None => (vec![Index::of(row, rows)], vec![rows]),
        };
        let at = writer.at(axes);
        writer.reshaped(&at, &sizes, shape)
    };
    for reduction in &group.reductions {
        let (terms, Op::Reduce { combine, .. }) = (reduction.operand(0), &reduction.op) else { continue };
        let total = writer.reduction("fold_row(teams", *combine, reduction.element, |writer, column| {
            let at = cell(writer, Some(column), &terms.shape);
            writer.value(&terms, &at)
        });
        writer.settled.insert(reduction.order, total);
        writer.computed.push(reduction.order);
    }
    let column = (!group.is_per_row).then(|| writer.name());
    let (opening, closing) = column
        .map_or(("if teams.leads".into(), ""), |it| (format!("each_column(teams, ({it}: int) =>"), ");"));
    writer.block(opening, closing, |writer| {
        let at = cell(writer, column, &root.shape);
        let value = writer.value(root, &at);
        writer.store(&at.axes, &root.shape, value);
    });
    let groups = (rows * team).ceil_div(THREADS) * root.count().min(1);
    writer.finish("rows", root.element, Workgroup::Threads(THREADS as u32), groups)
}
