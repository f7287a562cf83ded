//! Values that hold buffers within structs and fixed arrays. A shader takes each buffer as a parameter of its
//! own, and so does a function that is differentiated.

use crate::function::Lowering;
use crate::location::{Base, Location};
use dreamc_ir::{self as ir, Bundle, Differentiation, Item, Op, Value};
use dreamc_sema::types::{Head, Kind, Layout, Type, Types};

/// A buffer, a layer, or data that holds neither, within a larger value.
pub(crate) struct Part {
    /// `network.hidden[2]`, say.
    pub path: String,
    pub ty: Type,
    /// These two are as in a [`Location`].
    first: usize,
    row: Option<u32>,
}

pub(crate) fn is_buffer(leaf: ir::Type) -> bool {
    matches!(leaf.item(), Item::Buffer(_))
}

/// Appends the parts of a value called `name`.
pub(crate) fn split(types: &Types, name: &str, ty: Type, parts: &mut Vec<Part>) -> Bundle {
    split_part(types, Part { path: name.into(), ty, first: 0, row: None }, parts)
}

fn split_part(types: &Types, whole: Part, parts: &mut Vec<Part>) -> Bundle {
    let layout = types.layout(whole.ty);
    let is_compound =
        matches!(types.head(whole.ty), Head::FixedArray | Head::Tuple | Head::Declared(Kind::Struct, _));
    if !is_compound || layout.layer.is_some() || !layout.leaves.iter().copied().any(is_buffer) {
        parts.push(whole);
        return Bundle::Part(parts.len() - 1);
    }
    if let Some(len) = types.fixed_length(whole.ty) {
        let element = |index| {
            let (path, row) =
                (format!("{}[{index}]", whole.path), Some(whole.row.unwrap_or(0) * len + index));
            split_part(types, Part { path, ty: types.element(whole.ty), row, ..whole }, parts)
        };
        return Bundle::Array((0..len).map(element).collect());
    }
    let mut first = whole.first;
    let fields = types.parts(whole.ty).into_iter().enumerate().map(|(position, ty)| {
        let name = types.field_name(whole.ty, position);
        // A texture's buffer goes by the texture's own name.
        let is_texels = layout.texture.is_some() && position == 0;
        let path = if is_texels { whole.path.clone() } else { format!("{}.{name}", whole.path) };
        let field = split_part(types, Part { path, ty, first, ..whole }, parts);
        first += types.layout(ty).leaves.len();
        (name, field)
    });
    let fields = fields.collect();
    match layout.texture {
        Some(kind) => Bundle::Texture(kind, parts.len() - 2),
        None => Bundle::Struct { name: types.name(whole.ty).into(), fields },
    }
}

/// What `pick` finds within `ty`, each with the position of its first leaf. That of `ty` is at `first`.
pub(crate) fn found_in<T>(
    types: &Types,
    ty: Type,
    mut first: usize,
    pick: fn(&Layout) -> Option<T>,
) -> Vec<(usize, T)> {
    let layout = types.layout(ty);
    match (pick(layout), types.head(ty)) {
        (Some(found), _) => vec![(first, found)],
        _ if layout.is_plain => Vec::new(),
        (_, Head::FixedArray) => found_in(types, types.element(ty), first, pick),
        (_, Head::Tuple | Head::Declared(Kind::Struct, _)) => {
            let each = |part| {
                let next = first + types.layout(part).leaves.len();
                found_in(types, part, std::mem::replace(&mut first, next), pick)
            };
            types.parts(ty).into_iter().flat_map(each).collect()
        }
        _ => Vec::new(),
    }
}

impl Lowering<'_, '_> {
    fn parts(&self, name: &str, ty: Type) -> Vec<Part> {
        let mut parts = Vec::new();
        split(self.types, name, ty, &mut parts);
        parts
    }

    fn locate_part(&mut self, leaves: &[Value], part: &Part) -> Location {
        let row = part.row.map(|row| self.b.i32(row as i32));
        Location { base: Base::Leaves(leaves.into()), first: part.first, row, lanes: None, ty: part.ty }
    }

    /// Adds the parameters that a shader has for one of its own, and gives that one's leaves.
    pub fn take_parts(&mut self, name: &str, ty: Type) -> Vec<Value> {
        let mut leaves = Vec::new();
        for part in self.parts(name, ty) {
            let layout = self.types.layout(part.ty);
            let values = match layout.layer {
                Some(_) => vec![self.b.param(layout.leaves[0]); 2],
                None => layout.leaves.iter().map(|&leaf| self.b.param(leaf)).collect(),
            };
            self.name_leaves(&part.path, part.ty, &values);
            self.aliases.freeze(&values);
            if part.row.is_none() {
                leaves.extend(values);
                continue;
            }
            // An array's first element is the first part to have its leaves.
            for &leaf in self.leaves(ty)[..part.first + values.len()].iter().skip(leaves.len()) {
                leaves.push(self.temporary(leaf));
            }
            let location = self.locate_part(&leaves, &part);
            self.store(&location, &values);
        }
        leaves
    }

    /// What [`Self::take_parts`] takes, from an argument.
    pub fn give_parts(&mut self, argument: &Location) -> Vec<Value> {
        let (leaves, mut given) = (self.load(argument), Vec::new());
        for part in self.parts("", argument.ty) {
            let location = self.locate_part(&leaves, &part);
            let count = if self.types.layout(part.ty).layer.is_some() { 1 } else { usize::MAX };
            given.extend(self.load(&location).into_iter().take(count));
        }
        given
    }

    /// Requires each buffer of floats in a value to match its derivative. A layer's sizes are in its type.
    pub fn pair_buffers(&mut self, ty: Type, value: &[Value], derivative: &[Value]) {
        for part in self.parts("", ty) {
            if let [leaf] = *self.leaves(part.ty)
                && leaf.as_buffer().is_some()
                && self.types.holds_floats(leaf)
            {
                let location = self.locate_part(value, &part);
                let pair = [value, derivative].map(|leaves| match location.row {
                    Some(row) => self.b.load(leaves[part.first], row),
                    None => leaves[part.first],
                });
                self.b.emit(Op::PairBuffers, &pair, &[]);
            }
        }
    }

    /// A buffer has a shadow only as a parameter. So where `args` hold arrays of buffers, this asks for the
    /// derivative of a function that takes their cells, and builds the arrays itself.
    pub fn without_buffer_arrays(
        &mut self,
        request: Differentiation,
        args: Vec<Value>,
        (name, results): (&str, &[ir::Type]),
    ) -> (Differentiation, Vec<Value>) {
        let cells =
            |leaf: ir::Type| leaf.as_place().filter(|_| is_buffer(leaf)).map(|place| place.len as i32);
        let params = self.b.types(&args[..request.roles.len()]);
        if params.iter().all(|&leaf| cells(leaf).is_none()) {
            return (request, args);
        }
        let mut caller = Lowering::generated(self.whole, name.into(), self.b.span);
        // Its derivative holds the user's code, whose spans a library function would lose to its call.
        caller.b.origin = self.b.origin;
        let (b, mut roles, mut passed) = (&mut caller.b, Vec::new(), Vec::new());
        for (leaf, role) in params.into_iter().zip(request.roles) {
            roles.extend(vec![role; cells(leaf).unwrap_or(1) as usize]);
            let Some(len) = cells(leaf) else {
                passed.push(b.param(leaf));
                continue;
            };
            let array = b.local(leaf.item(), len as u32);
            for cell in 0..len {
                let (cell, buffer) = (b.i32(cell), b.param(leaf.item()));
                b.store(array, cell, buffer);
            }
            passed.push(array);
        }
        let results = b.emit(Op::Call(request.function), &passed, results).to_vec();
        let function = caller.finish_generated(results);

        let b = &mut self.b;
        let args = args.into_iter().flat_map(|arg| match cells(b.ty(arg)) {
            None => vec![arg],
            Some(len) => Vec::from_iter((0..len).map(|cell| {
                let cell = b.i32(cell);
                b.load(arg, cell)
            })),
        });
        (Differentiation { function, roles, mode: request.mode }, args.collect())
    }
}
