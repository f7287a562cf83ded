//! Alias analysis: which stores may change what a load reads.

use dreamc_ir::{Function, GlobalId, Item, Module, Op, Value, walk};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum AliasClass {
    Local(Value),
    Global(GlobalId),
    /// At this offset in any object that is not an array.
    Field(u64),
    /// In any array.
    Element,
}

/// The class of each place. A parameter has none, and may lie in any.
pub(super) struct AliasClasses(FxHashMap<Value, AliasClass>);

/// What a place holds, and its class.
pub(super) type Cells = (Item, Option<AliasClass>);

impl AliasClasses {
    pub fn of(module: &Module, function: &Function) -> Self {
        let mut aliases = FxHashMap::default();
        walk(&function.body.insts, &mut |inst| {
            let class = match inst.op {
                Op::Local | Op::Table(_) => Some(AliasClass::Local(inst.results[0])),
                Op::Global(global) => Some(AliasClass::Global(global)),
                Op::Field { layout, field } => {
                    Some(AliasClass::Field(module.heap_layout(layout).fields[field as usize].offset))
                }
                Op::Element { .. } => Some(AliasClass::Element),
                Op::Slice => aliases.get(&inst.args[0]).copied(),
                _ => None,
            };
            aliases.extend(class.map(|class| (inst.results[0], class)));
        });
        Self(aliases)
    }

    pub(super) fn cells(&self, function: &Function, place: Value) -> Cells {
        (function.ty(place).item(), self.0.get(&place).copied())
    }
}

pub(super) fn may_overlap((item, class): Cells, (other_item, other_class): Cells) -> bool {
    item == other_item && class.zip(other_class).is_none_or(|(class, other)| class == other)
}
