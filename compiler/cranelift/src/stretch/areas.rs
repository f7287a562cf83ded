//! Which stores may change what a load reads.

use dreamc_ir::{Function, GlobalId, Item, Module, Op, Value, walk};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Area {
    Local(Value),
    Global(GlobalId),
    /// At this offset in any object that is not an array.
    Field(u64),
    /// In any array.
    Element,
}

/// The area of each place. A parameter has none, and may lie in any.
pub(crate) struct Areas(FxHashMap<Value, Area>);

/// What a place holds, and its area.
pub(super) type Cells = (Item, Option<Area>);

impl Areas {
    pub fn of(module: &Module, function: &Function) -> Self {
        let mut areas = FxHashMap::default();
        walk(&function.body.insts, &mut |inst| {
            let area = match inst.op {
                Op::Local | Op::Table(_) => Some(Area::Local(inst.results[0])),
                Op::Global(global) => Some(Area::Global(global)),
                Op::Field { layout, field } => {
                    Some(Area::Field(module.heap_layout(layout).fields[field as usize].offset))
                }
                Op::Element { .. } => Some(Area::Element),
                Op::Slice => areas.get(&inst.args[0]).copied(),
                _ => None,
            };
            areas.extend(area.map(|area| (inst.results[0], area)));
        });
        Self(areas)
    }

    pub(super) fn cells(&self, function: &Function, place: Value) -> Cells {
        (function.ty(place).item(), self.0.get(&place).copied())
    }
}

pub(super) fn may_overlap((item, area): Cells, (other_item, other_area): Cells) -> bool {
    item == other_item && area.zip(other_area).is_none_or(|(area, other)| area == other)
}
