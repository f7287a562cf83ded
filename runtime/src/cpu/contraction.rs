//! Matrix products of `float`s by the `matrixmultiply` crate, whose vectors are wider than those of our code.
#![allow(unsafe_code)]

use super::CompiledPlan;
use super::launch::Arguments;
use super::memory::Block;
use super::threads::Threads;
use crate::device::{Access, Buffer, Dispatch, GpuError, Grid, Launch, Operands, Work, built_in};
use dreamc_ir::{Module, Scalar, Shape};
use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

const NAME: &str = "matrixmultiply";
const MOST_AXES: usize = 40;
/// The three starts, whether to add, and then each axis.
const WORDS: usize = 4 + 4 * MOST_AXES;
/// Fewer multiplications are done sooner than other cores can be woken for them.
const WORTH_SHARING: usize = 1 << 19;
const LEFT: usize = 0;
const RIGHT: usize = 1;
const RESULT: usize = 2;

/// For each index along its axes, the product of a cell of two factors goes into a cell of the result. So an axis along
/// which the result does not move is summed over. No other two indices may share a cell of the result.
#[derive(Clone, Debug)]
pub struct Contraction {
    /// The first cell in each factor, and in the result.
    pub starts: [i32; 3],
    pub axes: Vec<ContractionAxis>,
}

#[derive(Clone, Copy, Debug)]
pub struct ContractionAxis {
    pub len: i32,
    /// In each factor, and in the result.
    pub strides: [i32; 3],
}

const NO_AXIS: ContractionAxis = ContractionAxis { len: 1, strides: [0; 3] };

static MODULE: LazyLock<Arc<Module>> = LazyLock::new(|| {
    Arc::new(built_in::module(NAME, |shader| {
        let float = Shape::Scalar(Scalar::F32);
        shader.input("left", &float);
        shader.input("right", &float);
        shader.output("result", &float);
        shader.integers("axes", WORDS as u32);
    }))
});

impl Contraction {
    /// What profiles call it.
    pub const NAME: &str = NAME;

    /// Work for the CPU device that overwrites the last of `buffers`, all of whose cells it must reach. It brings its
    /// reverse, for which the factors too must have a cell of their own for each index along which they move.
    pub fn work(&self, buffers: [&Buffer; 3]) -> Result<Work, GpuError> {
        let device = buffers[RESULT].device();
        assert!(device.info().profile.is_cpu(), "only the CPU device has this code");
        let accesses = [Access::Read, Access::Read, Access::Update];
        device.bind_native(&MODULE, &accesses, Box::new(CompiledPlan::Contraction))?;
        let mut operands = Operands::default();
        let (left, right) = (buffers[LEFT], buffers[RIGHT]);
        let (seeds, d_left, d_right) =
            (operands.output(buffers[RESULT]), operands.input(left), operands.input(right));
        let reverse = [
            ([RESULT, RIGHT, LEFT], [&seeds, right, &d_left]),
            ([LEFT, RESULT, RIGHT], [left, &seeds, &d_right]),
        ]
        .map(|(order, buffers)| self.reordered(order).launch(buffers, true));
        let work = vec![Work::Launch(self.launch(buffers, false)?)];
        Ok(operands.operation(NAME, work, reverse.into_iter().collect()))
    }

    fn reordered(&self, order: [usize; 3]) -> Self {
        let each =
            |axis: &ContractionAxis| ContractionAxis { strides: order.map(|k| axis.strides[k]), ..*axis };
        Self { starts: order.map(|k| self.starts[k]), axes: self.axes.iter().map(each).collect() }
    }

    /// All that [`run`] relies on is checked here.
    fn launch(&self, buffers: [&Buffer; 3], adds: bool) -> Result<Launch, GpuError> {
        let mut axes = Vec::from_iter(self.axes.iter().copied().filter(|axis| axis.len != 1));
        axes.sort_by_key(|axis| axis.strides[RESULT].unsigned_abs());
        let reach = |axis: &ContractionAxis, k: usize| i128::from(axis.len - 1) * i128::from(axis.strides[k]);
        let is_inside = |k: usize| {
            let end = |pick: fn(i128, i128) -> i128| {
                axes.iter().map(|axis| pick(reach(axis, k), 0)).sum::<i128>() + i128::from(self.starts[k])
            };
            end(i128::min) >= 0 && end(i128::max) < buffers[k].len() as i128
        };
        let mut spanned = 0;
        let is_apart = axes.iter().filter(|axis| axis.strides[RESULT] != 0).all(|axis| {
            let is_past = i128::from(axis.strides[RESULT]).abs() > spanned;
            spanned += reach(axis, RESULT).abs();
            is_past
        });
        let has_work = axes.iter().all(|axis| axis.len > 0);
        if !(has_work && is_apart && axes.len() <= MOST_AXES && (0..3).all(is_inside)) {
            return Err(GpuError::InvalidResource("the axes of a product do not fit its buffers".into()));
        }
        axes.resize(MOST_AXES, NO_AXIS);
        let axes = axes.iter().flat_map(|axis| axis.strides.into_iter().chain([axis.len]));
        let words = Vec::from_iter(self.starts.into_iter().chain([adds.into()]).chain(axes));
        let layout = &buffers[RESULT].device().contract(&MODULE, 0)?.layout;
        let mut values = vec![0; layout.stride as usize];
        values[layout.fields[3].offset as usize..][..4 * WORDS].copy_from_slice(bytemuck::cast_slice(&words));
        let buffers = buffers.map(Buffer::clone).into();
        Ok(Launch { module: MODULE.clone(), shader: 0, grid: Grid::Groups([1; 3]), buffers, values })
    }
}

/// Joins the axes that step through memory as one.
fn merge(axes: &mut Vec<ContractionAxis>) {
    let follows = |inner: &ContractionAxis, outer: &ContractionAxis| {
        inner.len.checked_mul(outer.len).is_some()
            && inner.strides.map(|stride| stride.checked_mul(inner.len)) == outer.strides.map(Some)
    };
    while let Some((inner, outer)) = (0..axes.len())
        .flat_map(|inner| (0..axes.len()).map(move |outer| (inner, outer)))
        .find(|&(inner, outer)| inner != outer && follows(&axes[inner], &axes[outer]))
    {
        axes[inner].len *= axes[outer].len;
        axes.remove(outer);
    }
}

/// Where index number `position` along `axes` lies in each buffer.
fn offsets(axes: &[ContractionAxis], mut position: usize) -> [isize; 3] {
    axes.iter().fold([0; 3], |sums, axis| {
        let index = (position % axis.len as usize) as isize;
        position /= axis.len as usize;
        [0, 1, 2].map(|k| sums[k] + index * axis.strides[k] as isize)
    })
}

fn count(axes: &[ContractionAxis]) -> usize {
    axes.iter().fold(1, |all, axis| all.saturating_mul(axis.len as usize))
}

/// `arguments` holds the device's queue.
pub(super) fn run(arguments: &Arguments, dispatch: &Dispatch) -> Result<(), GpuError> {
    let field = dispatch.kernel.contract.layout.fields[3].offset as usize;
    let words: [[i32; 4]; 1 + MOST_AXES] =
        std::array::from_fn(|k| bytemuck::pod_read_unaligned(&dispatch.values[field + 16 * k..][..16]));
    let axes = words[1..].iter().map(|&[a, b, c, len]| ContractionAxis { len, strides: [a, b, c] });
    let (mut axes, adds) = (Vec::from_iter(axes.filter(|axis| axis.len > 1)), words[0][3] != 0);
    let firsts = [0, 1, 2].map(|k| {
        Block::start_of(&dispatch.buffers[k])
            .cast::<f32>()
            .wrapping_add(words[0][k] as usize)
            .expose_provenance()
    });
    let threads = Threads::of_process();
    let cores = if count(&axes) < WORTH_SHARING { 1 } else { threads.count() };
    merge(&mut axes);
    axes.sort_by_key(|axis| Reverse(axis.len));
    let mut longest_without = |k: usize| axes.extract_if(.., |axis| axis.strides[k] == 0).next();
    let terms = longest_without(RESULT).unwrap_or(NO_AXIS);
    let summed = Vec::from_iter(axes.extract_if(.., |axis| axis.strides[RESULT] == 0));
    let mut longest_without = |k: usize| axes.extract_if(.., |axis| axis.strides[k] == 0).next();
    let sides = [RIGHT, LEFT].map(|k| longest_without(k).unwrap_or(NO_AXIS));

    // The cut leaves each cell's order of terms as it is.
    let cut = usize::from(sides[1].len >= sides[0].len);
    let width = (sides[cut].len as usize).div_ceil(cores.div_ceil(count(&axes))).next_multiple_of(16);
    let parts = (sides[cut].len as usize).div_ceil(width);
    let next = AtomicUsize::new(0);
    let work = || {
        while let task = next.fetch_add(1, Ordering::Relaxed)
            && task < count(&axes) * parts
            && !arguments.is_interrupted()
        {
            let (first, mut part) = (task % parts * width, sides);
            part[cut].len = (sides[cut].len - first as i32).min(width as i32);
            for turn in 0..count(&summed) {
                let steps =
                    [offsets(&axes, task / parts), offsets(&[sides[cut]], first), offsets(&summed, turn)];
                let cells = [0, 1, 2].map(|k| {
                    std::ptr::with_exposed_provenance_mut::<f32>(firsts[k])
                        .wrapping_offset(steps.iter().map(|it| it[k]).sum())
                });
                // SAFETY: `launch` found all cells inside their buffers, and those of the result apart, so no two tasks
                // share one. The queue is held, and a dispatch's result overlaps nothing that it reads.
                unsafe { multiply(cells, part, terms, adds || turn > 0) };
            }
        }
    };
    threads.share(cores - 1, work, work);
    arguments.outcome()
}

unsafe fn multiply(
    [left, right, result]: [*mut f32; 3],
    [rows, columns]: [ContractionAxis; 2],
    terms: ContractionAxis,
    adds: bool,
) {
    let [m, k, n] = [rows, terms, columns].map(|axis| axis.len as usize);
    let step = |axis: ContractionAxis, k: usize| axis.strides[k] as isize;
    // SAFETY: the caller vouches for the cells.
    unsafe {
        matrixmultiply::sgemm(
            m,
            k,
            n,
            1.0,
            left,
            step(rows, LEFT),
            step(terms, LEFT),
            right,
            step(terms, RIGHT),
            step(columns, RIGHT),
            f32::from(adds),
            result,
            step(rows, RESULT),
            step(columns, RESULT),
        );
    }
}
