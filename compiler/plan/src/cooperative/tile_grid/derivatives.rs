//! The operations that only derivatives have, on hardware.
//!
//! A factor of a `ScaledProduct` is made ready where its tile is defined, and not at the product: a loop that
//! multiplies by one derivative then scales it once, and a load serves as its own transpose.

use super::Grids;
use crate::cooperative::scaling::Scaling;
use crate::cooperative::tile_cells::element_of;
use crate::emit::Emit;
use dreamc_ir::{Builder, Inst, Op, Order, Scalar, SubgroupOp, Tile, TileOp, TileRole, Value, walk};
use rustc_hash::{FxHashMap, FxHashSet};

/// How a product takes a tile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Form {
    role: TileRole,
    transposed: bool,
}

/// A grid of F16s, and what its product must be multiplied by if it was scaled.
struct Factor {
    grid: Vec<Value>,
    scale: Option<Value>,
}

#[derive(Default)]
pub(super) struct Factors {
    /// For the result of each `Transpose`, its operand.
    transposes: FxHashMap<Value, Value>,
    wanted: FxHashMap<Value, Vec<Form>>,
    /// The values that are needed as they are.
    used: FxHashSet<Value>,
    ready: FxHashMap<(Value, Form), Factor>,
}

impl Factors {
    pub fn of(insts: &[Inst]) -> Self {
        let mut factors = Self::default();
        walk(insts, &mut |inst| match inst.op {
            Op::Tile(TileOp::Transpose) => _ = factors.transposes.insert(inst.results[0], inst.args[0]),
            Op::Tile(TileOp::ScaledProduct) => {
                for (source, form) in factors.sources(&inst.args) {
                    let forms = factors.wanted.entry(source).or_default();
                    forms.extend((!forms.contains(&form)).then_some(form));
                }
            }
            _ => {
                for &value in inst.args.iter().chain(inst.regions.iter().flat_map(|region| &region.yields)) {
                    factors
                        .used
                        .extend(std::iter::successors(Some(value), |it| factors.transposes.get(it).copied()));
                }
            }
        });
        factors
    }

    /// The tiles that a product's operands are, or are transposes of.
    fn sources(&self, args: &[Value]) -> [(Value, Form); 2] {
        [(args[0], TileRole::Left), (args[1], TileRole::Right)].map(|(mut value, role)| {
            let mut transposed = false;
            while let Some(&operand) = self.transposes.get(&value) {
                (value, transposed) = (operand, !transposed);
            }
            (value, Form { role, transposed })
        })
    }

    /// Whether nothing but a `ScaledProduct` takes it.
    pub fn is_only_factor(&self, value: Value) -> bool {
        !self.used.contains(&value)
    }
}

impl Grids<'_> {
    /// Follows the definition of `value`, which is a load if there is `memory`.
    pub(super) fn prepare_factors(
        &mut self,
        b: &mut Builder,
        value: Value,
        memory: Option<(&[Value], Order)>,
    ) {
        let Some((forms, tile)) = self.factors.wanted.remove(&value).zip(b.ty(value).as_tile()) else {
            return;
        };
        let home = self.home(value, tile);
        let (grid, scale) = match (tile.scalar, memory) {
            (Scalar::F16, Some(_)) => (Vec::new(), None),
            (Scalar::F16, None) => (self.grid(b, value, home), None),
            (_, Some((memory, order))) if self.factors.is_only_factor(value) => {
                let loaded = self.load(b, memory, order, tile, home);
                self.narrowed(b, &loaded, tile)
            }
            _ => {
                let held = self.grid(b, value, home);
                self.narrowed(b, &held, tile)
            }
        };
        for form in forms {
            let ty = self.native(Scalar::F16, form.role);
            let grid = match (memory.filter(|_| grid.is_empty()), form.transposed) {
                (Some((memory, order)), false) => self.load(b, memory, order, tile, ty),
                (Some((memory, order)), true) => {
                    let other = if order == Order::RowMajor { Order::ColumnMajor } else { Order::RowMajor };
                    self.load(b, memory, other, tile.transposed(), ty)
                }
                (None, true) => self.transposed(b, &grid, tile, ty),
                (None, false) => {
                    let each = |&part: &Value| match b.ty(part).as_tile() {
                        Some(from) if from == ty => part,
                        Some(from) if self.converts(from, ty) => {
                            b.value(Op::Tile(TileOp::Convert), &[part], ty)
                        }
                        _ => self.square.turn(b, part, Order::RowMajor, ty),
                    };
                    grid.iter().map(each).collect()
                }
            };
            self.factors.ready.insert((value, form), Factor { grid, scale });
        }
    }

    /// A grid of F32s as F16s, scaled by a power of two, and the inverse of that. NaNs and infinities stay what they
    /// are, and have no say in the scale.
    fn narrowed(&self, b: &mut Builder, grid: &[Value], tile: Tile) -> (Vec<Value>, Option<Value>) {
        let zero = b.zero(Scalar::F32);
        let (largest, parts) = (b.variable(zero), self.parts(tile));
        self.for_cells(b, (tile, &[grid]), &[], |b, _, cells| {
            let known = b.get(largest);
            let size = Scaling::widest(b, known, cells[0]);
            b.set(largest, size);
        });
        let largest = b.get(largest);
        let largest = b.subgroup(SubgroupOp::Max, largest);
        let peak = Scaling::peak(b, largest);
        let Scaling { factor, inverse } = Scaling::of(b, peak);
        let narrow = |(&held, part)| {
            let scaled = b.value(Op::Tile(TileOp::Scale), &[held, factor], b.ty(held));
            self.recast(b, scaled, part, self.native(Scalar::F16, TileRole::Sum))
        };
        (grid.iter().zip(parts).map(narrow).collect(), Some(inverse))
    }

    pub(super) fn scaled_product(&self, b: &mut Builder, args: &[Value], tile: Tile, ty: Tile) -> Vec<Value> {
        let sum = self.native(Scalar::F32, TileRole::Sum);
        let parts = self.parts(tile);
        // What has no definition is a constant, and so is zero.
        let [Some(left), Some(right)] = self.factors.sources(args).map(|key| self.factors.ready.get(&key))
        else {
            return vec![b.zero(ty); parts.len()];
        };
        let zeros = vec![b.zero(sum); parts.len()];
        let products = self.multiply(b, tile, [&left.grid, &right.grid, &zeros]);
        let restore = |(product, part)| {
            let scales = left.scale.into_iter().chain(right.scale);
            let restored =
                scales.fold(product, |it, scale| b.value(Op::Tile(TileOp::Scale), &[it, scale], sum));
            self.recast(b, restored, part, ty)
        };
        products.into_iter().zip(parts).map(restore).collect()
    }

    /// The grid of the transpose of `tile`, from that of `tile`, whose scalars are those of `ty`.
    pub(super) fn transposed(&self, b: &mut Builder, grid: &[Value], tile: Tile, ty: Tile) -> Vec<Value> {
        let columns = u32::from(tile.columns).div_ceil(self.square.side) as usize;
        let by_columns = (0..columns).flat_map(|column| grid[column..].iter().step_by(columns));
        by_columns.map(|&part| self.square.turn(b, part, Order::ColumnMajor, ty)).collect()
    }

    pub(super) fn add_to(&self, b: &mut Builder, args: &[Value], order: Order) {
        let tile = b.ty(args[3]).as_tile().expect("a tile");
        let grid = self.grid(b, args[3], self.home(args[3], tile));
        b.when(self.writes, |b| {
            self.for_cells(b, (tile, &[&grid]), &[], |b, position, cells| {
                let element = element_of(b, args, order, position);
                let at = b.word(args[0], element);
                b.atomic_add(at, cells[0]);
            })
        });
    }

    /// Defines `result`.
    pub(super) fn dot(&self, b: &mut Builder, args: &[Value], result: Value) {
        let tile = b.ty(args[0]).as_tile().expect("a tile");
        let [first, second] = [0, 1].map(|k| self.grid(b, args[k], self.native(Scalar::F32, TileRole::Sum)));
        let zero = b.zero(Scalar::F32);
        let total = b.variable(zero);
        self.for_cells(b, (tile, &[&first, &second]), &[], |b, _, cells| {
            let (known, product) = (b.get(total), b.mul(cells[0], cells[1]));
            let sum = b.add(known, product);
            b.set(total, sum);
        });
        let total = b.get(total);
        b.define(result, Op::Subgroup(SubgroupOp::Add), &[total]);
    }
}
