//! Random differentiable shaders with no races.
//!
//! Between two barriers, each piece of shared memory is used in one way only. Branches and loops depend on integers,
//! so the result is smooth. A workgroup has eight threads, which is one subgroup on every device.

use crate::support::Random;

pub const THREADS: usize = 16;
/// The buffers of floats, with their lengths. One of `THREADS` small integers comes after them.
pub const BUFFERS: [(&str, usize); 4] =
    [("given", THREADS), ("cells", THREADS), ("rows", 3 * THREADS), ("sums", 4)];

/// Memory that a workgroup shares, with the start of its eight cells.
const SHARED: [(&str, &str); 3] = [("cells", "first"), ("near", "0"), ("far", "3")];
const VARIABLES: [&str; 3] = ["x", "y", "z"];

#[derive(Clone, Copy)]
enum Use {
    Read,
    /// Each thread has the cell `(lane * odd + offset) % 8` to itself.
    Own {
        odd: usize,
        offset: usize,
    },
    Summed,
}

struct Generator {
    random: Random,
    text: String,
    uses: [Use; 3],
    /// The counters of the loops around the code at hand.
    counters: Vec<String>,
    names: usize,
    /// Whether the compiler can tell the cells of a row apart.
    has_fixed_columns: bool,
}

pub fn shader(name: &str, seed: u64) -> String {
    let mut it = Generator {
        random: Random::new(seed),
        text: String::new(),
        uses: [Use::Read; 3],
        counters: Vec::new(),
        names: 0,
        has_fixed_columns: seed % 2 == 1,
    };
    it.together(2);
    it.phase(true);
    format!(
        "@differentiable
@compute(8)
fun {name}(@readonly given: GpuBuffer<float>, cells: GpuBuffer<float>, rows: GpuBuffer<float>, sums: GpuBuffer<float>, @readonly counts: GpuBuffer<int>): void {{
let (i, lane, first) = (global_id().x, local_index(), 8 * workgroup_id().x);
let (near, far) = (workgroup_array<float>(8), workgroup_array<float>(11));
let own: [float; 4] = [0.5; 4];
let (x, y, z) = (given[i], given[15 - i], 0.25);
{}rows[3 * i] += x + y * z + own[lane % 4];
}}
",
        it.text
    )
}

impl Generator {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text += line.as_ref();
        self.text += "\n";
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("k{}", self.names)
    }

    /// Not negative. It is the same throughout the workgroup unless it may `differ`.
    fn integer(&mut self, differs: bool) -> String {
        let offset = self.random.below(5);
        match self.random.below(if differs { 6 } else { 3 }) {
            0 => offset.to_string(),
            1 => format!("counts[first + {offset}]"),
            2 | 3 if differs && !self.counters.is_empty() => self.random.pick(&self.counters),
            2 => format!("(counts[{offset}] + workgroup_id().x)"),
            3 | 4 => format!("(lane + {offset})"),
            _ => "counts[i]".to_owned(),
        }
    }

    fn cell(&mut self, memory: usize) -> String {
        let index = match self.uses[memory] {
            Use::Own { odd: 1, offset: 0 } => "lane".to_owned(),
            Use::Own { odd, offset } => format!("(lane * {odd} + {offset}) % 8"),
            _ => format!("{} % 8", self.integer(true)),
        };
        format!("{} + {index}", SHARED[memory].1)
    }

    fn row(&mut self) -> String {
        format!(
            "rows[3 * i + {} % 3]",
            if self.has_fixed_columns { self.random.below(3).to_string() } else { self.integer(true) }
        )
    }

    fn value(&mut self, depth: usize) -> String {
        let memory = self.random.below(3);
        match self.random.below(if depth == 0 { 8 } else { 16 }) {
            0 => format!("given[{}]", self.integer(true)),
            1 => self.row(),
            2 => format!("own[{} % 4]", self.integer(true)),
            3..6 if !matches!(self.uses[memory], Use::Summed) => {
                format!("{}[{}]", SHARED[memory].0, self.cell(memory))
            }
            3..8 => self.random.pick(&VARIABLES).to_owned(),
            8..10 => format!("({} + {})", self.value(depth - 1), self.value(depth - 1)),
            10..13 => format!("GpuMath.sin({}) * {}", self.value(depth - 1), self.value(depth - 1)),
            13 => format!("GpuMath.cos({})", self.value(depth - 1)),
            14 => format!("0.125 * subgroup_add({})", self.value(depth - 1)),
            _ => format!("0.125 * subgroup_prefix_add({})", self.value(depth - 1)),
        }
    }

    /// Small, so that loops stay tame.
    fn stored(&mut self) -> String {
        match self.random.below(8) {
            0 => "0.25".to_owned(),
            1 | 2 => format!("0.4 * {}", self.value(1)),
            _ => format!("0.7 * GpuMath.sin({})", self.value(2)),
        }
    }

    fn statement(&mut self, depth: usize, may_leave: bool) {
        let (memory, variable) = (self.random.below(3), self.random.pick(&VARIABLES));
        let (value, assigns) = (self.stored(), self.random.pick(&["=", "=", "+="]));
        let line = match (self.random.below(if depth == 0 { 9 } else { 14 }), self.uses[memory]) {
            (0, _) => format!("{} {assigns} {value};", self.row()),
            (1, _) => format!("own[{} % 4] {assigns} {value};", self.integer(true)),
            (2, _) => format!("GpuAtomic.add_float(sums, {} % 4, {value});", self.integer(true)),
            (3..7, Use::Own { .. }) => {
                format!("{}[{}] {assigns} {value};", SHARED[memory].0, self.cell(memory))
            }
            (3..7, Use::Summed) => {
                format!("GpuAtomic.add_float({}, {}, 0.3 * {value});", SHARED[memory].0, self.cell(memory))
            }
            (..9, _) => format!("{variable} = 0.5 * {variable} + {value};"),
            (9 | 10, _) => {
                let condition = format!("if {} % 3 != 0 {{", self.integer(true));
                self.line(condition);
                self.statements(depth - 1, may_leave);
                self.line("} else {");
                self.statement(depth - 1, may_leave);
                "}".to_owned()
            }
            (11, _) if may_leave => format!(
                "if {} % 4 == 3 {{ {}; }}",
                self.integer(true),
                self.random.pick(&["break", "continue"])
            ),
            _ => return self.looping(true, |it| it.statements(depth - 1, true)),
        };
        self.line(line);
    }

    fn statements(&mut self, depth: usize, may_leave: bool) {
        (0..1 + self.random.below(3)).for_each(|_| self.statement(depth, may_leave));
    }

    fn looping(&mut self, differs: bool, body: impl FnOnce(&mut Self)) {
        let (counter, count) = (self.name(), self.integer(differs));
        let head = match self.random.one_in(3) {
            true => format!("for (let {counter} = {count} % 9; {counter} > 0; {counter} /= 2) {{"),
            false => format!("for (let {counter} in 0..{count} % 5) {{"),
        };
        self.line(head);
        self.line(format!("let _ = {counter};"));
        self.counters.push(counter);
        body(self);
        self.counters.pop();
        self.line("}");
    }

    /// Code up to a barrier, or up to the end.
    fn phase(&mut self, is_last: bool) {
        for usage in &mut self.uses {
            let (odd, offset) = self.random.pick(&[(1, 0), (1, 0), (1, 3), (5, 1)]);
            *usage = self.random.pick(&[
                Use::Read,
                Use::Read,
                Use::Own { odd, offset },
                Use::Own { odd, offset },
                Use::Summed,
            ]);
        }
        self.statements(2, false);
        if self.random.one_in(3) {
            let lane =
                self.random.pick(&["(uint)(lane ^ 1)", "(uint)counts[i] % 8u", "(uint)counts[first] % 8u"]);
            self.line(format!("x = 0.5 * x + 0.4 * GpuMath.sin(subgroup_shuffle(y, {lane}));"));
        }
        if is_last {
            let leaves = format!("if {} % 5 == 4 {{ return; }}", self.integer(true));
            self.line(leaves);
            return self.statements(1, false);
        }
        self.line("storage_barrier();");
        if self.random.one_in(4) {
            let (array, cell) = (self.random.pick(&["near", "far"]), self.integer(false));
            self.line(format!("z = 0.5 * z + 0.3 * workgroup_uniform_load({array}, {cell} % 8);"));
        }
    }

    /// A condition on which the workgroup agrees, though its threads may differ.
    fn vote(&mut self) -> String {
        let (number, counter) = (self.integer(true), self.counters.last().cloned().unwrap_or("0".into()));
        match self.random.below(4) {
            0 => format!("workgroup_any(({number} + {counter}) % 9 == 8)"),
            1 => format!("workgroup_all({number} % 3 <= {counter})"),
            2 => format!("(workgroup_votes({number} % 4 <= {counter}) > 5)"),
            _ => format!("(workgroup_broadcast({number}, {counter}) % 3 == 2)"),
        }
    }

    /// Code that all threads of the workgroup run.
    fn together(&mut self, depth: usize) {
        for _ in 0..1 + self.random.below(3) {
            match self.random.below(if depth == 0 { 1 } else { 5 }) {
                3 => self.looping(false, |it| {
                    if it.random.one_in(2) {
                        let (vote, leaves) = (it.vote(), it.random.pick(&["break", "continue"]));
                        it.line(format!("if {vote} {{ {leaves}; }}"));
                    }
                    it.together(depth - 1)
                }),
                4 if self.random.one_in(2) => {
                    let condition = format!("if !{} {{", self.vote());
                    self.line(condition);
                    self.together(depth - 1);
                    self.line("}");
                }
                4 => {
                    let condition = format!("if {} % 3 != 0 {{", self.integer(false));
                    self.line(condition);
                    self.together(depth - 1);
                    self.line("}");
                }
                _ => self.phase(false),
            }
        }
    }
}
