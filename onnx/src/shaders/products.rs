//! A product's shader, which reads its factors through their views and finishes its sums, and those of its reverse.

use super::index::{Index, Name};
use super::writer::{At, Writer};
use super::{Context, Shader, Workgroup, tiles};
use crate::element::OnnxElement;
use crate::size::{self, Size, Values};
use crate::tensor::{Op, Role, Tensor};
use dreamc_runtime::device::{Contraction, ContractionAxis};

/// A reverse with fewer tiles cuts their terms into pieces, of at least so many.
const WANTED_TILES: i64 = 512;
const LEAST_PIECE: i64 = 256;
/// A shorter run of neighbouring terms is not worth reading along.
const LEAST_RUN: i64 = 8;

const ROW: usize = 0;
const COLUMN: usize = 1;
const TERM: usize = 2;

/// The variables over a product's rows, columns and terms, and over its batches.
struct Frame<'a> {
    product: &'a Tensor,
    roles: &'a [Role],
    variables: [Name; 3],
    batch: Name,
}

fn roles(product: &Tensor) -> &[Role] {
    if let Op::Product(roles) = &product.op { roles } else { unreachable!("this is a product") }
}

impl<'a> Frame<'a> {
    fn new(writer: &mut Writer, product: &'a Tensor) -> Self {
        Self {
            product,
            roles: roles(product),
            variables: [(); 3].map(|()| writer.name()),
            batch: writer.name(),
        }
    }

    fn sizes(&self, role: Role) -> Vec<Size> {
        role.pick(self.roles, &self.product.shape)
    }

    fn extent(&self, variable: usize) -> Size {
        match variable {
            ROW => size::product(&self.sizes(Role::Row)),
            COLUMN => size::product(&self.sizes(Role::Column)),
            _ => self.product.operand(0).shape.last().copied().unwrap_or(Size::ONE),
        }
    }

    fn axes(&self, writer: &mut Writer, role: Role) -> Vec<Index> {
        let variable = match role {
            Role::Batch => self.batch,
            Role::Row => self.variables[ROW],
            Role::Column => self.variables[COLUMN],
        };
        writer.axes_of(variable, &self.sizes(role))
    }

    /// The cell of the product, or of the factor, that does not depend on the variable `without`.
    fn cell(&self, writer: &mut Writer, without: usize) -> (Tensor, At) {
        if without == TERM {
            let mut by_role =
                [Role::Batch, Role::Row, Role::Column].map(|role| self.axes(writer, role).into_iter());
            let axes = self.roles.iter().filter_map(|&role| by_role[role as usize].next()).collect();
            return (self.product.clone(), writer.at(axes));
        }
        let (factor, role) = if without == COLUMN { (0, Role::Row) } else { (1, Role::Column) };
        let term = vec![Index::of(self.variables[TERM], self.extent(TERM))];
        let axes = [self.axes(writer, Role::Batch), self.axes(writer, role), term].concat();
        (self.product.operand(factor), writer.at(axes))
    }

    /// Opens a call that sums over the last of `order`, with the first two as the rows and columns of its tiles. Its
    /// terms are cut into pieces of `width`.
    fn open(&self, writer: &mut Writer, order: [usize; 3], width: Option<Size>) {
        let [rows, columns, terms] = order.map(|variable| writer.size(self.extent(variable)));
        let (ty, batch) = (self.product.element.in_dream(), self.batch);
        writer.line(format_args!("let tile = ProductTile<{ty}, $TILE>.of_workgroup({rows}, {columns});"));
        match width.map(|width| writer.extent(width)) {
            Some(width) => writer.line(format_args!(
                "let ({batch}, first, end) = piece_of_terms(tile.batch, {terms}, {width});"
            )),
            None => writer.line(format_args!("let ({batch}, first, end) = (tile.batch, 0, {terms});")),
        }
        writer.line("tile.multiply(first, end,");
        for (line, without) in [(order[0], order[1]), (order[1], order[0])] {
            let (term, before) = (self.variables[order[2]], writer.dense_digits.len());
            writer.lambda(&[self.variables[line], term], |writer| {
                let (tensor, at) = self.cell(writer, without);
                writer.value(&tensor, &at)
            });
            let is_along_terms = writer.dense_digits[before..].iter().any(|digit| {
                digit.variable == term
                    && digit.divisor == Size::ONE
                    && digit.modulus.fixed().is_none_or(|run| run >= LEAST_RUN)
            });
            writer.line(format_args!("{is_along_terms},"));
        }
    }

    fn tiled_sizes(&self, order: [usize; 3]) -> [Size; 4] {
        let [rows, columns, terms] = order.map(|variable| self.extent(variable));
        [size::product(&self.sizes(Role::Batch)), rows, columns, terms]
    }
}

pub fn forward(context: Context, root: &Tensor, product: &Tensor) -> Shader {
    let (mut writer, order) = (context.writer(Some(root)), [ROW, COLUMN, TERM]);
    let frame = Frame::new(&mut writer, product);
    frame.open(&mut writer, order, None);
    let ([row, column, _], sum) = (frame.variables, writer.name());
    let head =
        |tensor: &Tensor| format!("({row}: int, {column}: int, {sum}: {}) =>", tensor.element.in_dream());
    writer.settled.insert(product.order, sum);
    writer.computed.insert(0, product.order);
    writer.computed.push(root.order);
    writer.block(head(product), ",", |writer| {
        let (_, at) = frame.cell(writer, TERM);
        let at = writer.reshaped(&at, &product.shape, &root.shape);
        let value = writer.value(root, &at);
        writer.line(format_args!("return {value};"));
    });
    writer.block(head(root), ");", |writer| {
        let (_, at) = frame.cell(writer, TERM);
        writer.store(&at.axes, &product.shape, sum);
    });
    let sizes = frame.tiled_sizes(order);
    let (tile, others) = tiles::choose(sizes, product.element, context.target.workgroup_bytes);
    let shader = writer.finish("product", root.element, Workgroup::Tile(tile), tile.count(sizes));
    Shader { alternatives: others.into_iter().map(Workgroup::Tile).collect(), ..shader }
}

/// The tensor whose buffer a factor shows, if that can have a gradient.
pub fn behind_views(context: Context, factor: &Tensor) -> Option<Tensor> {
    let (writer, mut tensor) = (context.writer(None), factor.clone());
    while !writer.has_buffer(&tensor) && !tensor.is_given() {
        assert!(tensor.op.is_view(), "fusion gives a buffer to what is behind a factor's views");
        tensor = tensor.operand(0);
    }
    (writer.has_buffer(&tensor) && !tensor.is_constant()).then_some(tensor)
}

/// Adds to the gradients of what is behind one factor. Where it reads `product`, it must be given the seeds.
pub fn reverse(context: Context, product: &Tensor, factor: usize) -> Shader {
    let (mut writer, order) = (context.writer(None), [[ROW, TERM, COLUMN], [TERM, COLUMN, ROW]][factor]);
    let frame = Frame::new(&mut writer, product);
    let sizes @ [batches, rows, columns, terms] = frame.tiled_sizes(order);
    let most_pieces = terms.floor_div(LEAST_PIECE).max(1);
    let spread = [batches * most_pieces, rows, columns, terms.min(LEAST_PIECE)];
    let (tile, _) = tiles::choose(spread, product.element, context.target.workgroup_bytes);
    let tiles = tile.count(sizes);
    let width = terms.ceil_div(Size::of(WANTED_TILES).floor_div(tiles).min(most_pieces).max(1)).max(1);
    frame.open(&mut writer, order, Some(width));
    let sum = writer.name();
    let head =
        format!("({}: int, {}: int, {sum}: float) =>", frame.variables[order[0]], frame.variables[order[1]]);
    writer.line(format_args!("{head} {sum},"));
    writer.block(head, ");", |writer| {
        let (factor, at) = frame.cell(writer, order[2]);
        writer.add_behind_views(&factor, &at, sum);
    });
    writer.finish("product_reverse", product.element, Workgroup::Tile(tile), tiles * terms.ceil_div(width))
}

/// A [`Contraction`] for any sizes.
pub struct Contracted {
    starts: [Size; 3],
    axes: Vec<(Size, [Size; 3])>,
}

impl Contracted {
    pub fn is_empty(&self) -> bool {
        self.axes.iter().any(|axis| axis.0.equals(0))
    }

    pub fn in_run(&self, values: &Values) -> Contraction {
        let word = |size: Size| values.of(size) as i32;
        let axes = self
            .axes
            .iter()
            .map(|&(len, strides)| ContractionAxis { len: word(len), strides: strides.map(word) });
        Contraction { starts: self.starts.map(word), axes: axes.collect() }
    }
}

/// A product as the CPU device takes it, with the tensors whose buffers it reads.
pub fn contraction(product: &Tensor) -> (Contracted, [Tensor; 2]) {
    let (roles, factors) = (roles(product), [0, 1].map(|k| product.operand(k).strided()));
    let (batches, results) = (Role::Batch.pick(roles, roles).len(), size::strides(&product.shape));
    let mut seen = [0; 3];
    let mut axes =
        Vec::from_iter(roles.iter().zip(&product.shape).zip(results).map(|((&role, &len), result)| {
            let own = seen[role as usize];
            seen[role as usize] += 1;
            let [left, right] =
                [(&factors[0], Role::Row), (&factors[1], Role::Column)].map(|(factor, moves)| match role {
                    Role::Batch => factor.strides[own],
                    _ if role == moves => factor.strides[batches + own],
                    _ => Size::ZERO,
                });
            (len, [left, right, result])
        }));
    let last = |sizes: &[Size]| sizes[sizes.len() - 1];
    axes.push((
        last(&product.operand(0).shape),
        [last(&factors[0].strides), last(&factors[1].strides), Size::ZERO],
    ));
    let starts = [factors[0].start, factors[1].start, Size::ZERO];
    (Contracted { starts, axes }, factors.map(|factor| factor.base))
}
