//! Streamed products. `library/stream.cuh` has the loop, and this writes the `wgmma`s of one stage.

use crate::tile::SIDE;
use crate::warpgroup::{operands, registers};
use crate::writer::Writer;
use dreamc_ir::{Builtin, Inst, Order, Stream};
use dreamc_text::{Expr, Statements};

/// A thread's share of an F32 tile.
const CELLS: u32 = 8;
/// 64 rows of a stage, as a descriptor counts: in chunks of 16 bytes.
const BLOCK: u32 = 512;
/// The high word of a descriptor: eight rows take 64 chunks, and they are swizzled by 128 bytes.
const SWIZZLED: u32 = 1 << 30 | 64;

impl Writer<'_> {
    pub fn streamed_product(&mut self, inst: &Inst, stream: Stream) {
        let Stream { left, right, bands, terms, stages } = stream;
        let (factors, sums) = inst.args[2..].split_at(10);
        let (columns, name) = (sums.len() as u32 / bands * SIDE, self.names.fresh("sums"));
        let listed = |values: Vec<Expr>| Vec::from_iter(values.iter().map(Expr::to_string)).join(", ");
        self.line(format!("dream::float_tile {name}[] = {{{}}};", listed(self.values(sums))));

        let along_terms = [left == Order::RowMajor, right == Order::ColumnMajor];
        let threads: u32 = self.pass.workgroup_size.iter().product();
        let [left, right] = [&factors[..5], &factors[5..]].map(|factor| {
            format!("{{{}, {}}}", self.buffers[&factor[0]].name, listed(self.values(&factor[1..])))
        });
        let (array, steps) = (&self.buffers[&inst.args[0]].name, self.value(inst.args[1]));
        let sizes = format!(
            "{}, {}, {bands}, {columns}, {terms}, {stages}, {threads}",
            along_terms[0], along_terms[1]
        );
        let (thread, multiply) = (self.builtin(Builtin::LocalIndex), self.names.fresh("multiply_stage"));
        let call = format!("dream::stream_products<{sizes}>({array}, {thread}, {steps}, {left}, {right},");
        self.types.declarations += &definition(&multiply, along_terms, bands, columns);
        self.line(call);
        self.line(format_args!(
            "    [&](unsigned left, unsigned right) {{ {multiply}(left, right, {name}); }});"
        ));
        // Nothing may read the sums before the last wait.
        let cells = operands("+f", &name, "cells", sums.len() as u32, CELLS);
        self.line(format_args!("asm volatile(\"\" : {cells} :: \"memory\");"));
        for (k, &result) in inst.results.iter().enumerate() {
            self.alias(result, Expr::primary(format!("{name}[{k}]")));
        }
    }
}

fn definition(name: &str, along_terms: [bool; 2], bands: u32, columns: u32) -> String {
    let (per_band, mut ptx) = (columns / SIDE * CELLS, Vec::new());
    ptx.push("{ .reg .b32 low; .reg .b64 left, right; wgmma.fence.sync.aligned;".to_owned());
    for (term, band) in (0..Stream::TERMS / SIDE).flat_map(|term| (0..bands).map(move |band| (term, band))) {
        for (k, factor) in ["left", "right"].into_iter().enumerate() {
            // The low word has the address, and the distance to the next 64 lines.
            let further =
                if along_terms[k] { 2 * term } else { 128 * term } + if k == 0 { band * BLOCK } else { 0 };
            let (address, low) = (bands * per_band + k as u32, further + (BLOCK << 16));
            ptx.push(format!("add.u32 low, %{address}, {low}; mov.b64 {factor}, {{low, {SWIZZLED}}};"));
        }
        let (sums, [left, right]) =
            (registers(band * per_band, per_band), along_terms.map(|it| u32::from(!it)));
        ptx.push(format!("wgmma.mma_async.sync.aligned.m64n{columns}k16.f32.f16.f16 {{{sums}}}, left, right, 1, 1, 1, {left}, {right};"));
    }
    ptx.push("wgmma.commit_group.sync.aligned; }".into());
    let ptx = String::from_iter(ptx.iter().map(|line| format!("        \"{line}\\n\"\n")));
    let sums = operands("+f", "sums", "cells", bands * columns / SIDE, CELLS);
    format!(
        "__device__ __forceinline__ void {name}(unsigned left, unsigned right, dream::float_tile* sums) {{\n    \
         asm volatile(\n{ptx}        : {sums}\n        \
         : \"r\"(left % (1u << 18) / 16), \"r\"(right % (1u << 18) / 16)\n        : \"memory\");\n}}\n\n"
    )
}
