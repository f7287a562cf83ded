//! Tiles on tensor cores, and the pairs of F16s that they are made of. `library/tile.cuh` has the code.

use crate::writer::Writer;
use dreamc_ir::{Inst, Order, PairOp, Scalar, Tile, TileOp, TileRole, Value, WarpOp};
use dreamc_text::{Expr, Statements};

/// The side of the tiles that plans may use.
pub(crate) const SIDE: u32 = 16;

/// The type's name in the library, with which those of its functions start or end.
pub(crate) fn type_name(tile: Tile) -> &'static str {
    if tile.scalar == Scalar::F16 { "half_tile" } else { "float_tile" }
}

impl Writer<'_> {
    fn tile_of(&self, value: Value) -> Tile {
        self.source.ty(value).as_tile().expect("a tile")
    }

    /// The plan leaves only the operations that hardware has.
    pub fn tile(&mut self, op: TileOp, inst: &Inst) {
        let tile = self.tile_of(*inst.results.first().unwrap_or(&inst.args[inst.args.len() - 1]));
        let name = type_name(tile);
        let function = match op {
            TileOp::Load(order) => {
                let is_shared = !self.source.body.params.contains(&inst.args[0]);
                let verb = if is_shared && tile.scalar == Scalar::F16 { "load_shared" } else { "load" };
                return self.define(inst.results[0], self.tile_access(verb, tile, order, &inst.args));
            }
            TileOp::Store(order) => {
                return self.line(format!("{};", self.tile_access("store", tile, order, &inst.args)));
            }
            TileOp::MultiplyAdd => format!("dream::{name}_multiply_add"),
            TileOp::Add => format!("dream::{name}_add"),
            TileOp::Scale => format!("dream::{name}_scale"),
            _ if self.tile_of(inst.args[0]).scalar == tile.scalar => {
                return self.define(inst.results[0], self.value(inst.args[0]));
            }
            _ => format!("dream::to_{name}"),
        };
        self.define(inst.results[0], Expr::call(&function, &self.values(&inst.args)));
    }

    fn tile_access(&self, verb: &str, tile: Tile, order: Order, args: &[Value]) -> Expr {
        let mut flags = (order == Order::ColumnMajor).to_string();
        if tile.scalar == Scalar::F16 {
            flags += &format!(", {}", tile.role == Some(TileRole::Right));
        }
        let corner = Expr::primary(format!("&{}[{}]", self.buffers[&args[0]].name, self.value(args[1])));
        let args = [vec![corner], self.values(&args[2..])].concat();
        Expr::call(&format!("dream::{verb}_{}<{flags}>", type_name(tile)), &args)
    }

    pub fn pair(&mut self, op: PairOp, inst: &Inst) {
        let mut args = self.values(&inst.args);
        let name = match op {
            PairOp::Half(which) => {
                args.push(Expr::primary(which.to_string()));
                "half"
            }
            PairOp::Narrow => "narrow",
            PairOp::Each(op) => op.name(),
        };
        self.define_pure(inst.results[0], Expr::call(&format!("dream::pair_{name}"), &args), &inst.args);
    }

    pub fn warp(&mut self, op: WarpOp, inst: &Inst) {
        let of_all = |function| {
            Expr::call(function, &[vec![Expr::primary("0xffffffffu")], self.values(&inst.args)].concat())
        };
        let expr = match op {
            WarpOp::Shuffle => of_all("__shfl_sync"),
            WarpOp::Any => of_all("__any_sync"),
            WarpOp::GroupProduct { order, bands, pitch } => {
                return self.group_product(inst, order, bands, pitch);
            }
            WarpOp::StreamedProduct(stream) => return self.streamed_product(inst, stream),
            WarpOp::Pack => {
                let cells: Vec<String> = self.values(&inst.args).iter().map(Expr::to_string).collect();
                Expr::primary(format!("{{{{{}}}}}", cells.join(", ")))
            }
            WarpOp::Unpack => {
                let member = if self.tile_of(inst.args[0]).scalar == Scalar::F16 { "pairs" } else { "cells" };
                let tile = self.value(inst.args[0]);
                for (k, &cell) in inst.results.iter().enumerate() {
                    self.define_pure(cell, Expr::primary(format!("{tile}.{member}[{k}]")), &inst.args);
                }
                return;
            }
        };
        self.define(inst.results[0], expr);
    }
}
