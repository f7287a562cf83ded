//! Buffers, arguments, workgroup arrays, a thread's own arrays, and atomics.

use crate::arithmetic::{bitcast, convert, literal};
use crate::types::{COMPONENTS, Component, Members, Path, Step, Stored, scalar_name, stored};
use crate::workgroup::{Array, WorkgroupMemory};
use crate::writer::Writer;
use dreamc_ir::{AtomicOp, Barrier, Binary, Constant, Inst, Op, Scalar, Shape, Table, Value, walk};
use dreamc_plan::ArgumentSpace;
use dreamc_text::{Binding, Expr, Statements};
use rustc_hash::FxHashSet;

pub(crate) struct Buffer {
    /// Of a pointer to its elements, or an array of them.
    pub name: String,
    /// Of a workgroup array.
    len: Option<u32>,
    element: Stored,
    /// One atomic operation on a buffer makes all its accesses of 32 bits or more so, as on other GPUs.
    is_atomic: bool,
}

pub(crate) struct Place {
    name: String,
    is_array: bool,
    /// What an array in the argument block holds, or a table.
    stored: Option<Scalar>,
}

impl<'a> Writer<'a> {
    fn element_of(&self, buffer: Value) -> &'a Shape {
        self.plan.shapes.shape(self.source.ty(buffer).as_buffer().expect("a buffer"))
    }

    fn declare_buffer(&mut self, buffer: Value, name: &str, len: Option<u32>) -> &Buffer {
        let name = self.names.fresh(name);
        let element = self.types.element(self.element_of(buffer), &mut self.names);
        self.buffers.entry(buffer).or_insert(Buffer { name, len, element, is_atomic: false })
    }

    /// The kernel's parameters for them.
    pub fn declare_buffers(&mut self) -> Vec<String> {
        let (pass, source) = (self.pass, self.source);
        let mut is_exchanged = false;
        walk(&source.body.insts, &mut |inst| is_exchanged |= inst.op == Op::Barrier(Barrier::Storage));
        // `__restrict__` would let accesses move across a barrier.
        let writable = if is_exchanged { "" } else { " __restrict__" };
        let parameters = pass.bindings.iter().map(|binding| {
            let Buffer { name, element, .. } =
                self.declare_buffer(source.body.params[binding.input], &binding.name, None);
            match binding.readonly {
                true => format!("const {}* __restrict__ {name}", element.name),
                false => format!("{}*{writable} {name}", element.name),
            }
        });
        let parameters = parameters.collect();
        self.declare_alignments();
        parameters
    }

    /// Only where it can pay, since it costs a buffer its path through the read-only cache.
    fn declare_alignments(&mut self) {
        let source = self.source;
        let (mut steps, mut read_in_runs) = (FxHashSet::default(), FxHashSet::default());
        walk(&source.body.insts, &mut |inst| match inst.op {
            Op::Binary(Binary::Add) if source.integer(inst.args[1]) == Some(1) => {
                _ = steps.insert(inst.results[0])
            }
            Op::BufferLoad { leaf, .. } => {
                let is_next = |index: &Value| steps.contains(index) || source.integer(*index) == Some(1);
                read_in_runs.extend((leaf > 1 || inst.args[1..].iter().any(is_next)).then_some(inst.args[0]));
            }
            _ => {}
        });
        for binding in self.pass.bindings.iter().filter(|binding| binding.readonly) {
            let buffer = source.body.params[binding.input];
            if read_in_runs.contains(&buffer) && self.element_of(buffer).packing().alignment < 16 {
                self.line(format!("{0} = dream::aligned({0});", self.buffers[&buffer].name));
            }
        }
    }

    pub fn declare_workgroup_arrays(&mut self) {
        let layout = WorkgroupMemory::of(self.plan, self.pass);
        let dynamic = (layout.dynamic_bytes() > 0).then(|| self.names.fresh("workgroup_memory"));
        if let Some(memory) = &dynamic {
            self.line(format_args!("extern __shared__ __align__(128) char {memory}[];"));
        }
        for Array { value, len, alignment, offset } in layout.arrays {
            let name = self.source.value_name(value).map_or("workgroup_array", |name| name);
            let Buffer { name, element: Stored { name: ty, .. }, .. } =
                self.declare_buffer(value, name, Some(len));
            let line = match &dynamic {
                Some(memory) => format!("{ty}* const {name} = ({ty}*)({memory} + {offset});"),
                None => format!("__shared__ __align__({alignment}) {ty} {name}[{len}];"),
            };
            self.line(line);
        }
        walk(&self.source.body.insts, &mut |inst| {
            if let Op::Atomic { .. } = inst.op {
                self.buffers.entry(inst.args[0]).and_modify(|buffer| buffer.is_atomic = true);
            }
        });
    }

    /// The kernel's parameter for the argument block, unless that is empty.
    pub fn declare_arguments(&mut self) -> Option<String> {
        let block = &self.pass.arguments;
        block.fields.first()?;
        let (ty, base) = (self.names.fresh("Arguments"), self.names.fresh("arguments"));
        let by_value = block.space == ArgumentSpace::Immediate;
        let (mut members, mut alignment) = (Members::default(), 1);
        for field in &block.fields {
            let (param, bytes) = (self.source.body.params[field.input], u64::from(field.stored.bytes()));
            let room = field.cells.map(|cells| cells.max(1).next_multiple_of(4));
            let brackets = room.map_or(String::new(), |room| format!("[{room}]"));
            let size = bytes * u64::from(room.unwrap_or(1));
            let member = members.add(&field.name, (scalar_name(field.stored), &brackets), field.offset, size);
            alignment = alignment.max(bytes * if room.is_some() { 4 } else { 1 });
            let name = format!("{base}{}{member}", if by_value { "." } else { "->" });
            if room.is_some() {
                self.places.insert(param, Place { name, is_array: true, stored: Some(field.stored) });
            } else {
                let value = convert(&Expr::primary(name), field.stored, self.scalar(param));
                let held = self.hold(&field.name, &self.type_of(param), value);
                self.alias(param, held);
            }
        }
        self.types.declare(&ty, members, alignment, block.size);
        Some(match by_value {
            false => format!("const {ty}* __restrict__ {base}"),
            // Each thread would otherwise copy an array before indexing it.
            true if !self.places.is_empty() => format!("const __grid_constant__ {ty} {base}"),
            true => format!("const {ty} {base}"),
        })
    }

    pub fn declare_local(&mut self, place: Value) {
        let len = self.source.ty(place).as_place().map_or(1, |place| place.len);
        let (ty, name) = (self.type_of(place), self.name_for(place, "local"));
        match len {
            0 | 1 => self.line(format_args!("{ty} {name} = {{}};")),
            _ => self.line(format_args!("{ty} {name}[{len}];")),
        }
        self.places.insert(place, Place { name, is_array: len > 1, stored: None });
    }

    /// Floats are held as their bits, since C++ has no constant expression for some.
    pub fn declare_table(&mut self, place: Value, table: &Table) {
        let stored = match self.scalar(place) {
            Scalar::F16 => Scalar::U16,
            Scalar::F32 => Scalar::U32,
            Scalar::F64 => Scalar::U64,
            scalar => scalar,
        };
        let name = self.tables.entry(table.clone()).or_insert_with(|| {
            let text = |&cell: &Constant| match cell.as_float() {
                Some(_) => format!("{:#x}", cell.bits),
                None => literal(cell).to_string(),
            };
            let lines =
                table.cells().chunks(8).map(|line| line.iter().map(text).collect::<Vec<_>>().join(", "));
            let (ty, name, cells) =
                (scalar_name(stored), self.names.fresh("table"), lines.collect::<Vec<_>>());
            self.types.declarations += &format!(
                "static __device__ const {ty} {name}[] = {{\n    {}\n}};\n\n",
                cells.join(",\n    ")
            );
            name
        });
        self.places.insert(place, Place { name: name.clone(), is_array: true, stored: Some(stored) });
    }

    /// A constant that is out of range can stand only in code that never runs, but draws a warning.
    fn position(&self, index: Value, len: Option<u32>) -> Expr {
        match self.source.integer(index) {
            Some(known) if known < 0 || len.is_some_and(|len| known >= len.into()) => Expr::primary("0"),
            _ => self.value(index),
        }
    }

    fn cell(&self, inst: &Inst) -> Expr {
        let Place { name, is_array, .. } = &self.places[&inst.args[0]];
        let len = self.source.ty(inst.args[0]).as_place().map(|place| place.len);
        Expr::primary(if *is_array {
            format!("{name}[{}]", self.position(inst.args[1], len))
        } else {
            name.clone()
        })
    }

    pub fn load_cell(&mut self, inst: &Inst) {
        let (cell, result) = (self.cell(inst), inst.results[0]);
        let loaded = match self.places[&inst.args[0]].stored.map(|stored| (stored, self.scalar(result))) {
            Some((stored, scalar)) if stored.is_integer() && scalar.is_float() => {
                bitcast(&cell, stored, scalar)
            }
            Some((stored, scalar)) => convert(&cell, stored, scalar),
            None => cell,
        };
        self.define(result, loaded);
    }

    pub fn store_cell(&mut self, inst: &Inst) {
        self.line(format!("{} = {};", self.cell(inst), self.value(inst.args[2])));
    }

    /// `None` for a leaf with no cells, which only code that never runs can name.
    fn path(&self, inst: &Inst, leaf: u32) -> Option<Path> {
        self.buffers[&inst.args[0]].element.paths[leaf as usize].clone()
    }

    /// A leaf, or the vector that holds it.
    fn follow(&self, inst: &Inst, path: &Path) -> String {
        let Buffer { name, len, .. } = &self.buffers[&inst.args[0]];
        let mut text = format!("{name}[{}]", self.position(inst.args[1], *len));
        let lens = path.steps.iter().map(|step| if let Step::Element(len) = step { *len } else { 1 });
        let all: u32 = lens.product();
        let (cell, mut inner) = (self.position(inst.args[2], Some(all)), all);
        for step in &path.steps {
            text += &match *step {
                Step::Member(ref member) => format!(".{member}"),
                Step::Element(len) => {
                    let is_outermost = inner == all;
                    inner /= len;
                    let index = match self.source.integer(inst.args[2]) {
                        Some(known) => (known.max(0) as u32 / inner % len).to_string(),
                        None if len == all => cell.to_string(),
                        None if is_outermost => format!("{} / {inner}u", cell.within(Binding::Product)),
                        None => format!("{} / {inner}u % {len}u", cell.within(Binding::Product)),
                    };
                    format!("[{index}]")
                }
            };
        }
        text
    }

    fn leaf(&self, inst: &Inst, path: &Path) -> String {
        let whole = self.follow(inst, path);
        path.component
            .as_ref()
            .map_or(whole.clone(), |part| format!("{whole}.{}", COMPONENTS[part.position as usize]))
    }

    fn is_atomic(&self, inst: &Inst, path: &Path) -> bool {
        self.buffers[&inst.args[0]].is_atomic && stored(path.scalar).bytes() >= 4
    }

    fn define_zero(&mut self, value: Value) {
        self.alias(value, literal(Constant::zero(self.scalar(value))));
    }

    /// A leaf's position in its vector and the vector's length, if `inst` may touch all of the vector at once.
    pub fn joinable(&self, inst: &Inst, leaf: u32) -> Option<(u32, u32)> {
        let path = self.path(inst, leaf).filter(|path| !self.is_atomic(inst, path))?;
        let Component { position, len, .. } = path.component?;
        // Three components are written one by one, which leaves what follows them alone.
        (len != 3 || matches!(inst.op, Op::BufferLoad { .. })).then_some((position, len))
    }

    pub fn buffer_load(&mut self, inst: &Inst, leaf: u32, first: Value) {
        let result = inst.results[0];
        let Some(path) = self.path(inst, leaf) else { return self.define_zero(result) };
        let unpacked = |text: String| convert(&Expr::primary(text), stored(path.scalar), path.scalar);
        if self.is_atomic(inst, &path) {
            return self.define(result, unpacked(format!("dream::atomic_load(&{})", self.leaf(inst, &path))));
        }
        let Some(part) = &path.component else {
            return self.define(result, unpacked(self.follow(inst, &path)));
        };
        if first == result {
            let name = format!("from_{}", self.buffers[&inst.args[0]].name);
            let vector = self.hold(&name, &part.ty, self.follow(inst, &path));
            self.loaded_vectors.insert(first, vector.to_string());
        }
        let component = format!("{}.{}", self.loaded_vectors[&first], COMPONENTS[part.position as usize]);
        self.define_pure(result, unpacked(component), &[]);
    }

    /// `values` are one leaf, or a whole vector.
    pub fn buffer_store(&mut self, inst: &Inst, leaf: u32, values: &[Value]) {
        let Some(path) = self.path(inst, leaf) else { return };
        let packed =
            |&value: &Value| convert(&self.value(value), path.scalar, stored(path.scalar)).to_string();
        let packed = values.iter().map(packed).collect::<Vec<_>>().join(", ");
        self.line(match values {
            [_] if self.is_atomic(inst, &path) => {
                format!("dream::atomic_store(&{}, {packed});", self.leaf(inst, &path))
            }
            [_] => format!("{} = {packed};", self.leaf(inst, &path)),
            _ => format!("{} = {{{packed}}};", self.follow(inst, &path)),
        });
    }

    pub fn atomic(&mut self, inst: &Inst, op: AtomicOp, leaf: u32) {
        let Some(path) = self.path(inst, leaf) else { return self.define_zero(inst.results[0]) };
        let function = match op {
            AtomicOp::Min if path.scalar == Scalar::F32 => "dream::atomic_pick<true>",
            AtomicOp::Max if path.scalar == Scalar::F32 => "dream::atomic_pick<false>",
            AtomicOp::Add => "dream::atomic_add",
            AtomicOp::Subtract => "dream::atomic_subtract",
            AtomicOp::Min => "dream::atomic_min",
            AtomicOp::Max => "dream::atomic_max",
            AtomicOp::And => "dream::atomic_and",
            AtomicOp::Or => "dream::atomic_or",
            AtomicOp::Xor => "dream::atomic_xor",
            AtomicOp::Exchange if path.scalar == Scalar::F64 => "dream::atomic_exchange_double",
            AtomicOp::Exchange => "dream::atomic_exchange",
            AtomicOp::CompareExchange => "dream::atomic_compare_exchange",
        };
        let at = Expr::primary(self.leaf(inst, &path)).prefixed("&");
        let mut args = [vec![at], self.values(&inst.args[3..])].concat();
        if path.scalar != Scalar::I64 || inst.op.is_atomic_extreme() {
            return self.define(inst.results[0], Expr::call(function, &args));
        }
        // CUDA has the others only without a sign, where they give the same bits.
        args[0] = args[0].cast("unsigned long long*");
        args[1..].iter_mut().for_each(|arg| *arg = convert(arg, Scalar::I64, Scalar::U64));
        self.define(inst.results[0], convert(&Expr::call(function, &args), Scalar::U64, Scalar::I64));
    }
}
