//! Fits a shader whose bundles hold more buffers than the device can bind, or a reverse whose gradients make it so.
//!
//! Buffers of one kind get a room each in one scratch buffer, and every access to them gains an offset. Passes
//! of their own copy them there beforehand, and copy back those that may have changed. So a host needs to know
//! only the size of the scratch. It is the last step, and leaves the arithmetic as it is.

use crate::emit::Emit;
use crate::pass_builder::{Context, PassBuilder};
use crate::{GridRule, Input, Pass, Scratch, interface, word_bindings};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{
    Axis, Builder, Builtin, Function, Inst, Item, Op, Scalar, Shader, ShaderParamKind, ShapeId, TileOp, Type,
    Value, walk,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// A room starts at a multiple of this many elements, which suits tiles.
const ALIGNMENT: u64 = 16;
const THREADS: u32 = 64;
const MOST_GROUPS: u32 = 4096;

/// What buffers must have in common to share a binding.
#[derive(Clone, Copy, PartialEq)]
struct Kind {
    element: ShapeId,
    readonly: bool,
    atomic: bool,
    /// Whether they are scratch already, for exact sums, and need no copying.
    zeroed: bool,
}

struct Group {
    kind: Kind,
    members: Vec<Input>,
}

pub(crate) fn fit(context: &mut Context, shader: &Shader, mut passes: Vec<Pass>) -> Vec<Pass> {
    let limit = context.profile.limits.storage_buffers;
    if passes.iter().all(|pass| interface::storage_buffers(pass) <= limit) {
        return passes;
    }
    if shader.is_reverse && !fits_by_kind(context, shader, &passes) {
        passes = passes.into_iter().map(|pass| word_bindings::retype(context, pass)).collect();
    }
    let (mut before, mut after) = (Vec::new(), Vec::new());
    let span = passes[0].function.span;
    for group in groups(context, shader, &passes) {
        let shared = |pass: &Pass| group.members.iter().filter(|it| pass.inputs.contains(it)).count();
        if !passes.iter().any(|pass| interface::storage_buffers(pass) > limit && shared(pass) > 1) {
            continue;
        }
        let scratch = add_scratch(context, &group);
        passes = passes.into_iter().map(|pass| redirect(context, pass, &group, scratch)).collect();
        let rooms: Vec<usize> = (0..group.members.len()).filter(|_| !group.kind.zeroed).collect();
        for rooms in rooms.chunks(limit.max(2) as usize - 1) {
            let name = format!("{}.gather{}", shader.name, before.len() + 1);
            before.push(copying_pass(context, (name, span), scratch, rooms, true));
            if !group.kind.readonly {
                let name = format!("{}.scatter{}", shader.name, after.len() + 1);
                after.push(copying_pass(context, (name, span), scratch, rooms, false));
            }
        }
    }
    let mut passes = [before, passes, after].concat();
    drop_unused_scratch(context, &mut passes);
    passes
}

fn fits_by_kind(context: &Context, shader: &Shader, passes: &[Pass]) -> bool {
    let groups = groups(context, shader, passes);
    passes.iter().all(|pass| {
        let spared =
            |group: &Group| group.members.iter().filter(|it| pass.inputs.contains(it)).skip(1).count() as u32;
        interface::storage_buffers(pass) - groups.iter().map(spared).sum::<u32>()
            <= context.profile.limits.storage_buffers
    })
}

/// Whether its first two operands are a buffer and a position among that buffer's elements.
fn has_address(inst: &Inst) -> bool {
    matches!(
        inst.op,
        Op::BufferLoad { .. }
            | Op::BufferStore { .. }
            | Op::Atomic { .. }
            | Op::Tile(TileOp::Load(_) | TileOp::Store(_))
    )
}

/// The buffers of bundles or of a reverse, and all exact sums, by kind, in the order in which they should be joined:
/// first those with layers, which are small, and then the most numerous.
fn groups(context: &Context, shader: &Shader, passes: &[Pass]) -> Vec<Group> {
    let parts: FxHashSet<usize> = shader.bundles.iter().flat_map(|(_, bundle)| bundle.parts()).collect();
    let params = shader
        .params
        .iter()
        .enumerate()
        .filter(|(_, param)| matches!(param.kind, ShaderParamKind::Buffer { .. }));
    let bundled = params
        .zip(&context.contract.buffers)
        .filter(|((position, _), _)| shader.is_reverse || parts.contains(position));
    let is_layer: FxHashMap<usize, bool> =
        bundled.map(|((_, param), usage)| (usage.parameter, param.layer.is_some())).collect();

    // Each candidate with its kind, unless something other than an access names it.
    let mut kinds: Vec<(Input, Option<Kind>)> = Vec::new();
    for pass in passes {
        let (mut atomic, mut pinned) = (FxHashSet::default(), FxHashSet::default());
        walk(&pass.function.body.insts, &mut |inst| {
            atomic.extend(matches!(inst.op, Op::Atomic { .. }).then(|| inst.args[0]));
            pinned.extend(inst.args.iter().skip(has_address(inst).into()).copied());
        });
        for binding in &pass.bindings {
            let (input, buffer) = (pass.inputs[binding.input], pass.function.body.params[binding.input]);
            let parameter = match input {
                Input::Parameter(parameter) => Some(parameter),
                Input::Scratch(scratch) => context.scratch[scratch].per_element.first().map(|room| room.0),
                _ => None,
            };
            let kind = Kind {
                element: binding.element,
                readonly: binding.readonly,
                atomic: atomic.contains(&buffer),
                zeroed: matches!(input, Input::Scratch(_)),
            };
            let may_move = parameter.is_some_and(|it| kind.zeroed || is_layer.contains_key(&it));
            let is_free = may_move && !pinned.contains(&buffer);
            match kinds.iter_mut().find(|(known, _)| *known == input) {
                Some((_, known)) => *known = known.filter(|known| is_free && known.element == kind.element),
                None => kinds.push((input, is_free.then_some(kind))),
            }
        }
    }
    let mut groups: Vec<Group> = Vec::new();
    for (input, kind) in kinds.into_iter().filter_map(|(input, kind)| Some((input, kind?))) {
        match groups.iter_mut().find(|group| group.kind == kind) {
            Some(group) => group.members.push(input),
            None => groups.push(Group { kind, members: vec![input] }),
        }
    }
    let holds_layer = |input: &Input| matches!(input, Input::Parameter(parameter) if is_layer[parameter]);
    groups
        .sort_by_key(|group| std::cmp::Reverse((group.members.iter().all(holds_layer), group.members.len())));
    groups
}

/// Gives its position.
fn add_scratch(context: &mut Context, group: &Group) -> usize {
    let stride = |element| context.shapes.shape(element).packing().stride();
    let rooms = group.members.iter().filter_map(|&input| match input {
        Input::Scratch(scratch) => context.scratch[scratch].per_element.first().copied(),
        Input::Parameter(parameter) => Some((
            parameter,
            stride(context.contract.buffers[context.contract.buffer_at(parameter)?].element),
        )),
        _ => None,
    });
    let scratch = Scratch {
        name: "shared".into(),
        bytes: 0,
        bytes_per_group: 0,
        per_element: rooms.collect(),
        alignment: ALIGNMENT * stride(group.kind.element),
        zeroed: group.kind.zeroed,
    };
    context.scratch.push(scratch);
    context.scratch.len() - 1
}

/// For each room of `scratch`: where it starts, and the bytes that its buffer holds. Both are U32s.
fn rooms(kernel: &mut PassBuilder, scratch: &Scratch) -> Vec<[Value; 2]> {
    let (alignment, mut start) = (scratch.alignment as u32, kernel.b.u32(0));
    let room = |&(parameter, stride): &(usize, u64)| {
        let length = kernel.input(Input::Length(parameter), Type::I32);
        let b = &mut kernel.b;
        let length = b.greatest(length, 1);
        let length = b.bitcast(length, Scalar::U32);
        let bytes = b.mul(length, stride as u32);
        let padded = b.add(bytes, alignment - 1);
        let units = b.div(padded, alignment);
        let size = b.mul(units, alignment);
        let end = b.add(start, size);
        [std::mem::replace(&mut start, end), bytes]
    };
    scratch.per_element.iter().map(room).collect()
}

/// `bytes` as an I32 that counts units of `size`.
fn in_units(b: &mut Builder, bytes: Value, size: u64) -> Value {
    let count = b.div(bytes, size as u32);
    b.bitcast(count, Scalar::I32)
}

/// Makes `pass` find the members of `group` in `scratch`.
fn redirect(context: &Context, pass: Pass, group: &Group, scratch: usize) -> Pass {
    if !group.members.iter().any(|member| pass.inputs.contains(member)) {
        return pass;
    }
    let readonly: Vec<Input> =
        pass.bindings.iter().filter(|it| it.readonly).map(|it| pass.inputs[it.input]).collect();
    let mut kernel = PassBuilder::with(Builder::new(pass.function), pass.inputs);
    let body = std::mem::take(kernel.b.insts());
    let shared = kernel.input(Input::Scratch(scratch), Item::Buffer(group.kind.element).into());
    let stride = context.shapes.shape(group.kind.element).packing().stride();
    let mut starts = FxHashMap::default();
    for (member, [start, _]) in group.members.iter().zip(rooms(&mut kernel, &context.scratch[scratch])) {
        if let Some(position) = kernel.inputs.iter().position(|input| input == member) {
            starts.insert(kernel.b.body.params[position], in_units(&mut kernel.b, start, stride));
        }
    }
    add_offsets(&mut kernel.b, body, shared, &starts, &mut FxHashMap::default());
    let function = (kernel.b.finish(Vec::new()), kernel.inputs);
    let mut moved = interface::pass(context, pass.name, function, pass.workgroup_size, pass.grid);
    for binding in &mut moved.bindings {
        let input = moved.inputs[binding.input];
        binding.readonly =
            readonly.contains(&input) || input == Input::Scratch(scratch) && group.kind.readonly;
    }
    Pass { per_element_of: pass.per_element_of, ..moved }
}

/// Accesses to one element keep one value for it, by which back ends join them. `moved` has those in scope.
fn add_offsets(
    b: &mut Builder,
    insts: Vec<Inst>,
    shared: Value,
    starts: &FxHashMap<Value, Value>,
    moved: &mut FxHashMap<[Value; 2], Value>,
) {
    let mut own = Vec::new();
    for mut inst in insts {
        for region in &mut inst.regions {
            b.open();
            add_offsets(b, std::mem::take(&mut region.insts), shared, starts, moved);
            region.insts = b.close(Vec::new(), Vec::new()).insts;
        }
        if let Some(&start) = inst.args.first().and_then(|buffer| starts.get(buffer)) {
            inst.args[1] = *moved.entry([inst.args[0], inst.args[1]]).or_insert_with_key(|&address| {
                own.push(address);
                b.add(start, address[1])
            });
            inst.args[0] = shared;
        }
        b.push(inst);
    }
    own.iter().for_each(|address| _ = moved.remove(address));
}

/// Copies the words of some buffers into their rooms, or out of them.
fn copying_pass(
    context: &mut Context,
    (name, span): (String, Span),
    scratch: usize,
    copied: &[usize],
    inward: bool,
) -> Pass {
    let mut kernel = PassBuilder::with(Builder::new(Function::new(&name, span, Origin::Library)), Vec::new());
    let words = context.buffer_of(Scalar::U32);
    let shared = kernel.input(Input::Scratch(scratch), words);
    let scratch = &context.scratch[scratch];
    let rooms = rooms(&mut kernel, scratch);
    let (first, groups) =
        (kernel.b.builtin(Builtin::GlobalId(Axis::X)), kernel.b.builtin(Builtin::WorkgroupCount(Axis::X)));
    let step = kernel.b.mul(groups, THREADS);
    for &room in copied {
        let buffer = kernel.input(Input::Parameter(scratch.per_element[room].0), words);
        let (b, [start, bytes]) = (&mut kernel.b, rooms[room]);
        let padded = b.add(bytes, 3);
        let [start, end] = [start, padded].map(|bytes| in_units(b, bytes, 4));
        b.do_while(&[first], |b, at| {
            let exists = b.less(at[0], end);
            b.when(exists, |b| {
                let in_room = b.add(start, at[0]);
                let (own, copy) = (b.word(buffer, at[0]), b.word(shared, in_room));
                let word = b.read(if inward { own } else { copy }, Scalar::U32);
                b.write(if inward { copy } else { own }, word);
            });
            let next = b.add(at[0], step);
            (b.less(next, end), vec![next])
        });
    }
    // The grid follows the first buffer, and has threads to spare since others may be longer.
    let grid = GridRule {
        merged_along_x: 8,
        most_per_axis: MOST_GROUPS,
        most_in_all: MOST_GROUPS.into(),
        ..GridRule::UNCHANGED
    };
    let per_element_of = Some(scratch.per_element[copied[0]].0);
    let pass =
        interface::pass(context, name, (kernel.b.finish(Vec::new()), kernel.inputs), [THREADS, 1, 1], grid);
    Pass { per_element_of, ..pass }
}

fn drop_unused_scratch(context: &mut Context, passes: &mut [Pass]) {
    let mut kept = Vec::new();
    for input in passes.iter_mut().flat_map(|pass| &mut pass.inputs) {
        if let Input::Scratch(scratch) = input {
            kept.extend((!kept.contains(scratch)).then_some(*scratch));
            *scratch = kept.iter().position(|known| known == scratch).expect("it was just added");
        }
    }
    context.scratch = kept.into_iter().map(|scratch| context.scratch[scratch].clone()).collect();
}
