//! The names that every kernel may use. Only those that it mentions are declared.

/// The struct `S`, which has this many scalars, and helpers that write one of them.
pub const PARTS: usize = 5;
pub const PRELUDE: &str = "import system.gpu;

struct S(a: int, f: float, b: [int; 3]) {
    public fun bump(part: int, by: int): void {
        if part == 0 { this.a += by; } else if part == 1 { this.f += (float)(by % 9); } else { this.b[part - 2] += by; }
    }
}

fun bump(ref whole: S, part: int, by: int): void {
    if part == 0 { whole.a += by; } else if part == 1 { whole.f += (float)(by % 9); } else { bump_cell(ref whole.b, part - 2, by); }
}

fun bump_cell(ref cells: [int; 3], k: int, by: int): void { cells[k] += by; }

fun swap(ref mine: int, ref theirs: int, value: int): int {
    mine = value;
    workgroup_barrier();
    let seen = theirs;
    workgroup_barrier();
    return seen;
}
";

/// What a thread knows of itself. `g` numbers all threads, and `l` those of a workgroup. `n` is an
/// argument of the dispatch. So is `z`, a zero that the compiler cannot see.
#[derive(Clone, Copy)]
pub struct Ids {
    pub g: f64,
    pub x: f64,
    pub y: f64,
    pub l: f64,
    pub w: f64,
    pub n: f64,
}

/// A variable that each function has, as a parameter or else with a first value.
pub struct Local {
    pub name: &'static str,
    pub ty: &'static str,
    pub text: &'static str,
    /// The first scalars, and all the others.
    pub first: fn(Ids) -> (Vec<f64>, f64),
}

/// `CELLS` stands for a length that each function chooses.
#[rustfmt::skip]
pub const LOCALS: [Local; 11] = [
    Local { name: "i0", ty: "int", text: "g", first: |ids| (vec![], ids.g) },
    Local { name: "i1", ty: "int", text: "3", first: |_| (vec![], 3.0) },
    Local { name: "u0", ty: "uint", text: "(uint)g", first: |ids| (vec![], ids.g) },
    Local { name: "u1", ty: "uint", text: "7u", first: |_| (vec![], 7.0) },
    Local { name: "f0", ty: "float", text: "0.0", first: |_| (vec![], 0.0) },
    Local { name: "f1", ty: "float", text: "1.0", first: |_| (vec![], 1.0) },
    Local { name: "v", ty: "GpuVec3", text: "GpuVec3(1.0, 2.0, (float)(l % 3))", first: |ids| (vec![1.0, 2.0], ids.l % 3.0) },
    Local { name: "s", ty: "S", text: "S(l, 1.0, [1, 2, x])", first: |ids| (vec![ids.l, 1.0, 1.0, 2.0], ids.x) },
    Local { name: "ss", ty: "[S; 2]", text: "[S(); 2]", first: |_| (vec![], 0.0) },
    Local { name: "ns", ty: "[int; 5]", text: "[5, 4, g, 2, 1]", first: |ids| (vec![5.0, 4.0, ids.g, 2.0], 1.0) },
    Local { name: "fs", ty: "[float; CELLS]", text: "[2.0; CELLS]", first: |_| (vec![], 2.0) },
];

/// A buffer or a workgroup array. Each is used in a way that no order of the threads can change.
pub struct Array {
    pub name: &'static str,
    pub element: &'static str,
    pub length: Length,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    Any,
    /// That of `fsrc`.
    Paired,
    /// So many scalars for each thread, which no other touches but between two barriers.
    PerThread(usize),
    Fixed(usize),
}

impl Array {
    pub fn stride(&self) -> usize {
        if self.element == "S" { PARTS } else { 1 }
    }

    /// The number of elements that `threads` threads need, unless any will do.
    pub fn needed(&self, threads: usize) -> Option<usize> {
        match self.length {
            Length::Any | Length::Paired => None,
            Length::PerThread(scalars) => Some((threads * scalars).div_ceil(self.stride())),
            Length::Fixed(length) => Some(length),
        }
    }
}

const fn array(name: &'static str, element: &'static str, length: Length) -> Array {
    Array { name, element, length }
}

/// How many of `BUFFERS` come first and are only read.
pub const READ_ONLY: usize = 3;
pub const BUFFERS: [Array; 14] = [
    array("fsrc", "float", Length::Any),
    array("src", "int", Length::Any),
    array("tangents", "float", Length::Paired),
    array("slopes", "float", Length::Paired),
    array("out", "int", Length::PerThread(8)),
    array("fout", "float", Length::PerThread(2)),
    array("own", "int", Length::PerThread(1)),
    array("parts", "S", Length::PerThread(1)),
    array("isum", "int", Length::Any),
    array("fsum", "float", Length::Any),
    array("fsum2", "float", Length::Any),
    array("umax", "uint", Length::Any),
    array("ticket", "int", Length::Fixed(1)),
    array("seen", "int", Length::Any),
];

pub const WORKGROUP_ARRAYS: [Array; 4] = [
    array("shared", "int", Length::PerThread(1)),
    array("team", "S", Length::PerThread(1)),
    array("tally", "int", Length::Fixed(6)),
    array("peaks", "int", Length::Fixed(2)),
];

/// What the buffer at `position` starts with, in Dream and here. Structs start as zeros.
pub const PATTERN: &str = "(k * 5 + position) % 7";
pub fn pattern(position: usize, k: usize) -> f64 {
    if BUFFERS[position].element == "S" { 0.0 } else { ((k * 5 + position) % 7) as f64 }
}

/// The position of a variable among a thread's: locals, then buffers, then workgroup arrays.
pub fn slot(name: &str) -> usize {
    let arrays = BUFFERS.iter().chain(&WORKGROUP_ARRAYS).map(|array| array.name);
    LOCALS.iter().map(|local| local.name).chain(arrays).position(|known| known == name).expect("a variable")
}

pub fn named(name: &str) -> &'static Array {
    BUFFERS.iter().chain(&WORKGROUP_ARRAYS).find(|array| array.name == name).expect("an array")
}
