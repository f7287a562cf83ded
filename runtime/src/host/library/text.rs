//! Strings: what needs Unicode's tables, or copies and compares in bulk.

use super::allocated;
use crate::host::registry::Taken;
use crate::host::{Host, Object, Registry, Stop};
use dreamc_cranelift::abi::JOINING_FUNCTION;

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        JOINING_FUNCTION,
        |_: &Host, Taken(a): Taken, b: Object| {
            if a.length() == 0 { Ok(b) } else { allocated(a.joined(&b)) }
        },
    );
    registry.add("string_equals", |_: &Host, a: Object, b: Object| a.units() == b.units());
    registry.add("string_compare", |_: &Host, a: Object, b: Object| a.units().cmp(b.units()) as i32);
    registry.add("substring", |_: &Host, text: Object, start: i32, end: i32| {
        let Some(part) = text.units().get(start as usize..end as usize) else {
            return Err(Stop::panic(format!(
                "substring {start}..{end} is out of range for length {}",
                text.length()
            )));
        };
        allocated(Object::text_with(part.len(), |units| units.copy_from_slice(part)))
    });
    registry.add("to_lower", |_: &Host, text: String| text.to_lowercase());
    registry.add("to_upper", |_: &Host, text: String| text.to_uppercase());
    registry.add("is_whitespace", |_: &Host, code: i32| {
        char::from_u32(code as u32).is_some_and(char::is_whitespace)
    });
}
