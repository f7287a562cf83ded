//! Calls that involve cooperative types: constant sizes as arguments, and the operations themselves.

use super::arguments::Argument;
use super::infer::Inference;
use crate::checker::{Checker, error};
use crate::codes;
use crate::items::{Callable, Cooperative, attribute};
use crate::tree::{Expr, ExprKind, Intrinsic};
use crate::types::Type;
use dreamc_diagnostics::Span;
use dreamc_ir::{LayerShape, Op, Order, TileOp};
use dreamc_syntax::ast;

impl Checker<'_> {
    /// The position of the generic parameter that a library function's `@name(N)` names.
    pub(super) fn size_named_by(
        &self,
        callable: Callable,
        attributes: &[ast::Attribute],
        name: &str,
    ) -> Option<usize> {
        let ast::ExprKind::Name(size) = &attribute(attributes, name)?.arguments.first()?.kind else {
            return None;
        };
        let position =
            self.declared.generics(callable).iter().position(|generic| generic.name.text == size.text);
        position.filter(|_| self.is_library(self.declared.function(callable).unit))
    }

    /// Takes generic sizes from the constant arguments of parameters that are marked `@size`.
    pub(super) fn learn_sizes(
        &mut self,
        inference: &mut Inference,
        callable: Callable,
        arguments: &[Argument],
        positions: &[usize],
    ) -> Option<()> {
        for (argument, &position) in arguments.iter().zip(positions) {
            let parameter = &self.declared.function(callable).parameters[position];
            let Some(index) = self.size_named_by(callable, &parameter.attributes, "size") else { continue };
            let value = self.coerce(argument.value.clone(), Type::INT);
            let size = Some(self.size_of_value(&value)).filter(|&size| size != Type::ERROR)?;
            if self.merge(inference.types[index], size).is_none() {
                let message = format!("the type has the size {} here", self.name_of(inference.types[index]));
                return self.refuse(error(
                    codes::TYPE_MISMATCH,
                    message,
                    argument.span,
                    format!("this is {}", self.name_of(size)),
                ));
            }
            inference.fix(index, size);
        }
        Some(())
    }

    pub fn layer_shape(&self, ty: Type) -> Option<LayerShape> {
        match (self.cooperative(ty)?, &self.sizes_of(ty)[..]) {
            (Cooperative::Layer, &[inputs, outputs]) => Some(LayerShape { inputs, outputs, packed: true }),
            _ => None,
        }
    }

    pub(super) fn cooperative_intrinsic(
        &mut self,
        name: &str,
        mut arguments: Vec<Expr>,
        result: Type,
        span: Span,
    ) -> Expr {
        let order = if name.ends_with("_column_major") { Order::ColumnMajor } else { Order::RowMajor };
        let mut steps = Vec::new();
        let op = match name.trim_end_matches("_column_major") {
            "tile_load" => {
                arguments.truncate(3);
                TileOp::Load(order)
            }
            "tile_store" => {
                let tile = arguments.remove(0);
                arguments.push(self.remember(tile, &mut steps));
                TileOp::Store(order)
            }
            "tile_multiply_add" => TileOp::MultiplyAdd,
            "tile_add" => TileOp::Add,
            "tile_scale" => TileOp::Scale,
            "tile_convert" if arguments[0].ty == result => {
                return arguments.remove(0).after(vec![Expr::nothing(span)]);
            }
            "tile_convert" => TileOp::Convert,
            _ => {
                let Some(shape) = self.layer_shape(arguments[0].ty) else { return Expr::error(span) };
                return Expr::new(ExprKind::Intrinsic(Intrinsic::Layer(shape), arguments), result, span);
            }
        };
        Expr::new(ExprKind::Intrinsic(Intrinsic::Whole(Op::Tile(op)), arguments), result, span).after(steps)
    }
}
