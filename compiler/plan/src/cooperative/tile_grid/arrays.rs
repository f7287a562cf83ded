//! Hardware keeps tiles in registers, which have no index. So a short array of them, such as the tape of a loop that
//! is differentiated, becomes a variable for each tile.

use crate::cooperative::as_function;
use crate::emit::{Emit, one, removed, rewrite_all};
use dreamc_ir::{Builder, Function, Inst, Item, Op, SubgroupOp};

/// The most tiles of the device's own shape in one array.
const MOST_PARTS: u32 = 64;

pub(super) fn is_too_long(function: &Function, local: &Inst, side: u32) -> bool {
    let Some(place) = function.ty(local.results[0]).as_place() else { return false };
    let Item::Tile(tile) = place.item else { return false };
    let parts = u32::from(tile.rows).div_ceil(side) * u32::from(tile.columns).div_ceil(side);
    parts.saturating_mul(place.len) > MOST_PARTS
}

pub(super) fn remove(b: &mut Builder) {
    let mut has_any = false;
    rewrite_all(b, |b, inst| {
        let &array = inst.args.first().filter(|_| matches!(inst.op, Op::Load | Op::Store))?;
        let place = b.ty(array).as_place().filter(|place| matches!(place.item, Item::Tile(_)))?;
        has_any = true;
        if b.constant(inst.args[1]).is_some() {
            return None;
        }
        // A subgroup holds a tile together, so it must not part here.
        let index = b.subgroup(SubgroupOp::BroadcastFirst, inst.args[1]);
        let mut loaded = b.zero(place.item);
        for cell in 0..place.len as i32 {
            let (is_meant, cell) = (b.equal(index, cell), b.i32(cell));
            match inst.args.get(2) {
                Some(&tile) => b.when(is_meant, |b| b.store(array, cell, tile)),
                None => loaded = b.if_else(is_meant, |b| vec![b.load(array, cell)], |_| vec![loaded])[0],
            }
        }
        if inst.op == Op::Load { one(loaded) } else { removed() }
    });
    if has_any {
        as_function(b, dreamc_passes::promote);
    }
}
