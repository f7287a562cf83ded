//! A thread's own cells of a tile, and the pairs of F16s that they are made of.

use crate::stubs::{Operation, Stub};
use crate::types::naga_scalar;
use crate::writer::{Expr, Writer};
use dreamc_ir::{Inst, PairOp, Scalar, SubgroupOp, Value, WarpOp};
use naga::Expression;

impl Writer<'_> {
    /// `None` for what only CUDA has.
    pub fn warp(&mut self, op: WarpOp, inst: &Inst) -> Option<()> {
        let result = match op {
            WarpOp::Shuffle => self.subgroup(SubgroupOp::Shuffle, inst),
            WarpOp::Any => self.subgroup(SubgroupOp::Any, inst),
            WarpOp::Pack => self.pack_tile(inst.results[0], &inst.args)?,
            WarpOp::Unpack => return self.unpack_tile(inst.args[0], &inst.results),
            WarpOp::GroupProduct { .. } | WarpOp::StreamedProduct(_) => return None,
        };
        self.define(inst.results[0], result, &[]);
        Some(())
    }

    fn pack_tile(&mut self, tile: Value, parts: &[Value]) -> Option<Expr> {
        let (ty, scalar) = (self.type_of(tile), self.source.ty(tile).as_tile()?.scalar);
        let mut cells: Vec<Expr> = parts.iter().map(|&part| self.value(part)).collect();
        if scalar == Scalar::F16 {
            cells = cells.into_iter().flat_map(|word| [0, 1].map(|half| self.half_of(word, half))).collect();
        }
        let (cell_type, zeros) = (self.types().scalar(scalar), self.append(Expression::ZeroValue(ty)));
        (0..).zip(cells).try_fold(zeros, |tile, (number, cell)| {
            let (operation, operands) = (Operation::InsertCell(number), vec![cell_type, ty]);
            self.call_stub(Stub { operation, buffer: None, operands, result: Some(ty) }, vec![cell, tile])
        })
    }

    fn unpack_tile(&mut self, tile: Value, parts: &[Value]) -> Option<()> {
        let (ty, scalar) = (self.type_of(tile), self.source.ty(tile).as_tile()?.scalar);
        let (result, tile) = (Some(self.types().scalar(scalar)), self.value(tile));
        for (number, &part) in (0..).zip(parts) {
            let mut cell = |number: u32| {
                let operation = Operation::ExtractCell(number);
                self.call_stub(Stub { operation, buffer: None, operands: vec![ty], result }, vec![tile])
            };
            let expr = match scalar {
                Scalar::F16 => {
                    let halves = vec![cell(2 * number)?, cell(2 * number + 1)?];
                    self.word_of(halves)
                }
                _ => cell(number)?,
            };
            self.define(part, expr, &[]);
        }
        Some(())
    }

    pub fn pair(&mut self, op: PairOp, args: &[Expr]) -> Option<Expr> {
        let pair = match op {
            PairOp::Half(half) => return Some(self.half_of(args[0], half)),
            PairOp::Narrow => {
                let ty = self.types().vector(Scalar::F32, 2);
                let expr = self.emit(Expression::Compose { ty, components: args.to_vec() });
                self.emit(Expression::As { expr, target: naga_scalar(Scalar::F16) })
            }
            PairOp::Each(op) => {
                let pairs = [0, 1].map(|k| self.as_pair(args[k]));
                self.operation(op, Scalar::F16, &pairs)?
            }
        };
        Some(self.bitcast(pair, Scalar::U32))
    }

    pub fn word_of(&mut self, halves: Vec<Expr>) -> Expr {
        let ty = self.types().vector(Scalar::F16, 2);
        let pair = self.emit(Expression::Compose { ty, components: halves });
        self.bitcast(pair, Scalar::U32)
    }

    fn as_pair(&mut self, word: Expr) -> Expr {
        let ty = self.types().vector(Scalar::F16, 2);
        self.emit(Expression::Bitcast { expr: word, ty })
    }

    fn half_of(&mut self, word: Expr, index: u32) -> Expr {
        let base = self.as_pair(word);
        self.emit(Expression::AccessIndex { base, index })
    }
}
