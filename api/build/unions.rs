//! Writes the Rust enum for a union, with its conversions to and from the device's layout.

use super::bindings::{ALLOWED, KEYWORDS};
use dreamc_ir::{Leaf, Shape, Variant, VariantField};
use dreamc_targets::Names;

/// `slots` are the names and Rust types of the fields of `shape`, and `payloads` the Rust types of each variant's fields.
pub(super) fn declaration(
    name: &str,
    shape: &Shape,
    slots: &[(&str, String)],
    variants: &[Variant],
    payloads: &[Vec<String>],
) -> String {
    let (leaves, mut names) = (shape.leaves(), Names::avoiding(KEYWORDS));
    let [mut declared, mut stores, mut loads] = [const { String::new() }; 3];
    for (Variant { name, tag, fields }, types) in variants.iter().zip(payloads) {
        let (name, mut field_names) = (names.claim(name), Names::avoiding(KEYWORDS));
        let is_named = fields.iter().all(|field| !field.name.is_empty());
        let [mut members, mut bound, mut loaded] = [const { Vec::new() }; 3];
        let mut stored = format!("                ::dreamc::Element::store(&{tag}i32, bytes);\n");
        for (position, (field, ty)) in fields.iter().zip(types).enumerate() {
            let key = if is_named { field_names.claim(&field.name) } else { position.to_string() };
            let slots = format!("::dreamc::__Slots(&{:?})", runs(field, &leaves));
            members.push(if is_named { format!("{key}: {ty}") } else { ty.clone() });
            bound.push(format!("{key}: field{position}"));
            loaded.push(format!("{key}: {slots}.load(bytes)"));
            stored += &format!("                {slots}.store(field{position}, bytes);\n");
        }
        let [members, bound, loaded] = [members, bound, loaded].map(|parts| parts.join(", "));
        declared += &match is_named {
            _ if fields.is_empty() => format!("    {name},\n"),
            true => format!("    {name} {{ {members} }},\n"),
            false => format!("    {name}({members}),\n"),
        };
        stores += &format!("            Self::{name} {{ {bound} }} => {{\n{stored}            }}\n");
        let pattern = if *tag as usize + 1 == variants.len() { "_".into() } else { tag.to_string() };
        loads += &format!("            {pattern} => Self::{name} {{ {loaded} }},\n");
    }
    let slot = |(name, ty): &(&str, String)| {
        format!("            ({name:?}, <{ty} as ::dreamc::Element>::shape()),\n")
    };
    let (slots, packing): (String, _) = (slots.iter().map(slot).collect(), shape.packing());
    format!(
        "
/// The Dream type of this name.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
{ALLOWED}
pub enum {name} {{
{declared}}}

{ALLOWED}
impl ::dreamc::Element for {name} {{
    const SIZE: usize = {};
    const ALIGNMENT: usize = {};

    fn shape() -> ::dreamc::__Layout {{
        ::dreamc::__Layout::of_struct({name:?}, ::std::vec![
{slots}        ])
    }}

    fn store(&self, bytes: &mut [u8]) {{
        bytes[..<Self as ::dreamc::Element>::SIZE].fill(0);
        match self {{
{stores}        }}
    }}

    fn load(bytes: &[u8]) -> Self {{
        match <i32 as ::dreamc::Element>::load(bytes) {{
{loads}        }}
    }}
}}
",
        packing.size, packing.alignment
    )
}

/// What `Slots` holds for `field`, in a union with these `slots`.
fn runs(field: &VariantField, slots: &[Leaf]) -> Vec<(u64, u64, u64)> {
    let mut runs: Vec<(u64, u64, u64)> = Vec::new();
    for (leaf, &slot) in field.shape.leaves().iter().zip(&field.slots) {
        let bytes = Shape::Scalar(leaf.scalar).packing().size;
        for cell in 0..leaf.cells() {
            let starts = (leaf.cell_offset(cell), slots[slot].cell_offset(cell));
            match runs.last_mut() {
                Some((own, shared, len)) if starts == (*own + *len, *shared + *len) => *len += bytes,
                _ => runs.push((starts.0, starts.1, bytes)),
            }
        }
    }
    runs
}
