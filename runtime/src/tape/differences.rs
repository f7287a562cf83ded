//! Checks a tape's gradients against finite differences, by running its commands again on copies of the buffers.

use super::floats::{cells, decode, encode};
use super::ranges::{Ranges, size};
use super::record::Recorder;
use super::step::{Placed, Rule, Span, Step, moved};
use super::store::{Id, Store};
use crate::device::{Buffer, GpuError};
use dreamc_autodiff::gradient_shape;
use dreamc_ir::{LayerShape, Scalar, Shape};
use rustc_hash::FxHashMap;

/// The steps that are tried in turn, as parts of the size of the watched numbers.
const STEPS: [f64; 6] = [1.0 / 16.0, 1.0 / 64.0, 1.0 / 256.0, 1.0 / 1024.0, 1.0 / 4096.0, 1.0 / 16384.0];
const TOLERANCE: f64 = 0.01;
/// The first has the signs of the gradients, which gives the largest difference. The others find what they lack.
const DIRECTIONS: u64 = 3;
/// How many roundings of the output are taken for noise.
const ROUNDINGS: f64 = 4.0;

pub(super) struct Differences {
    output: (Buffer, Span),
    /// What each float of the output counts for.
    weights: Vec<f64>,
    /// The steps of `watch`, with what each watched.
    watches: Vec<(usize, Buffer)>,
    layers: FxHashMap<usize, LayerShape>,
    /// The values that no step made, and those of the steps of `detach`.
    given: FxHashMap<Id, Vec<u8>>,
    detached: FxHashMap<usize, Vec<u8>>,
    /// How far the copy of each allocation reaches.
    sizes: FxHashMap<u64, u64>,
    epsilon: f64,
}

/// A move of the values that one step watches.
#[derive(Clone, Copy)]
struct Nudge<'a> {
    time: usize,
    view: &'a Buffer,
    direction: &'a [f64],
    step: f64,
}

/// From -1 to 1 but for the middle half, and the same on every run.
fn scattered(seed: u64, position: usize) -> f64 {
    let mut bits = (seed << 40 ^ position as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits ^= bits >> 29;
    (0.5 + (bits >> 40) as f64 / (1u64 << 25) as f64) * if bits & 1 << 20 == 0 { 1.0 } else { -1.0 }
}

impl Differences {
    /// Takes what it needs before the sweep drops it. Also gives the seeds for that sweep.
    pub fn new(recorder: &mut Recorder, output: &Buffer) -> Result<(Self, Buffer), GpuError> {
        let span = recorder.read_span(output);
        let Recorder { steps, store, layers, .. } = recorder;
        let (mut given, mut sizes) = (FxHashMap::default(), FxHashMap::<u64, u64>::default());
        for span in steps.iter().flat_map(|step| &step.spans).chain([&span]) {
            sizes
                .entry(span.allocation)
                .and_modify(|end| *end = span.bytes.end.max(*end))
                .or_insert(span.bytes.end);
            for piece in &span.before {
                if store.values[piece.value].producer.is_none() && !given.contains_key(&piece.value) {
                    given.insert(piece.value, store.download(piece.value)?);
                }
            }
        }
        let watches = steps.iter().enumerate().filter(|(_, step)| matches!(step.undo.rule, Rule::Watch(_)));
        let views = steps.iter().flat_map(|step| step.undo.results.iter().chain(&step.undo.sources));
        let scalars: Vec<Scalar> =
            views.chain([output]).flat_map(|view| view.element().leaves()).map(|it| it.scalar).collect();
        let epsilon =
            if scalars.contains(&Scalar::F16) { half::f16::EPSILON.to_f64() } else { f32::EPSILON.into() };

        let (element, count) =
            (gradient_shape(output.element()), output.len() * cells(output.element()).len());
        let seeds = store.device.allocate_dirty(&element, output.len())?;
        let (weights, mut bytes): (Vec<f64>, _) = (
            (0..count).map(|k| if count == 1 { 1.0 } else { scattered(0, k).abs() }).collect(),
            vec![0; size(&seeds.bytes()) as usize],
        );
        encode(&element, &weights, &mut bytes);
        let this = Self {
            output: (output.clone(), span),
            weights: decode(&element, &bytes),
            watches: watches.map(|(time, step)| (time, step.undo.results[0].clone())).collect(),
            layers: layers.clone(),
            given,
            detached: FxHashMap::default(),
            sizes,
            epsilon,
        };
        store.write(&Placed::of(&seeds), bytes)?;
        Ok((this, seeds))
    }

    /// `results` are the sweep's.
    pub fn compare(
        mut self,
        steps: &[Step],
        store: &mut Store,
        results: &[(usize, Id)],
    ) -> Result<(), GpuError> {
        if self.watches.is_empty() {
            return Err(GpuError::Validation(
                "the tape has no gradients to check, since nothing is watched".into(),
            ));
        }
        let (_, size_of_output, _) = self.run(steps, store, None)?;
        for (number, (time, view)) in self.watches.clone().into_iter().enumerate() {
            let gradients = match results.iter().find(|result| result.0 == time) {
                Some(&(_, id)) => decode(&gradient_shape(view.element()), &store.download(id)?),
                None => vec![0.0; view.len() * cells(view.element()).len()],
            };
            for seed in 1..=DIRECTIONS {
                let along = |(k, gradient): (usize, &f64)| match scattered(seed, k) {
                    length if seed == 1 && *gradient != 0.0 => length.copysign(*gradient),
                    length => length,
                };
                let direction: Vec<f64> = gradients.iter().enumerate().map(along).collect();
                let nudge = Nudge { time, view: &view, direction: &direction, step: 0.0 };
                if let Some((claimed, found)) =
                    self.disagreement(steps, store, nudge, &gradients, size_of_output)?
                {
                    return Err(GpuError::Validation(format!(
                        "the gradients of watched buffer {} of {} disagree with finite differences: along one \
                         direction they give a slope of {claimed:.5e}, where differences give {found:.5e}",
                        number + 1,
                        self.watches.len()
                    )));
                }
            }
        }
        Ok(())
    }

    /// The two slopes at the step where they come closest, unless they agree there.
    fn disagreement(
        &mut self,
        steps: &[Step],
        store: &mut Store,
        nudge: Nudge,
        gradients: &[f64],
        size_of_output: f64,
    ) -> Result<Option<(f64, f64)>, GpuError> {
        let mut tried = Vec::new();
        for step in STEPS {
            let (above, _, high) = self.run(steps, store, Some(Nudge { step, ..nudge }))?;
            let (below, _, low) = self.run(steps, store, Some(Nudge { step: -step, ..nudge }))?;
            let terms = gradients
                .iter()
                .zip(high.iter().zip(&low))
                .map(|(gradient, (high, low))| gradient * (high - low));
            let (claimed, found) = (terms.clone().sum::<f64>(), above - below);
            let scale = claimed.abs().max(terms.map(|term| term * term).sum::<f64>().sqrt());
            // At a smaller step, noise would excuse anything, and so would a move that is rounded away.
            let noise = if tried.is_empty() { ROUNDINGS * self.epsilon * size_of_output } else { 0.0 };
            if (claimed - found).abs() <= TOLERANCE * scale + noise && (tried.is_empty() || scale > 0.0) {
                return Ok(None);
            }
            tried.extend(
                (tried.is_empty() || scale > 0.0).then_some((claimed / (2.0 * step), found / (2.0 * step))),
            );
        }
        Ok(tried.into_iter().min_by(|a, b| (a.0 - a.1).abs().total_cmp(&(b.0 - b.1).abs())))
    }

    /// The weighted sum of the output, that of its sizes, and the nudged values.
    fn run(
        &mut self,
        steps: &[Step],
        store: &mut Store,
        nudge: Option<Nudge>,
    ) -> Result<(f64, f64, Vec<f64>), GpuError> {
        let (mut copies, mut nudged) = (Copies::default(), Vec::new());
        for (time, step) in steps.iter().enumerate() {
            let places = step.spans.iter().map(|span| copies.place(self, store, span).map(Some));
            let places = places.collect::<Result<Vec<_>, _>>()?;
            let nothing = store.nothing.clone();
            for part in step.work.iter().flat_map(|work| work.parts()) {
                store.run(&moved(part, &mut |view| step.relocate(view, &places, &nothing))?)?;
            }
            store.end_command()?;
            let (None, [Some(place)]) = (&step.work, &places[..]) else { continue };
            let len = size(&step.spans[0].bytes);
            if let Some(nudge) = nudge.as_ref().filter(|nudge| nudge.time == time) {
                let mut bytes = store.read(place, len)?;
                nudged = match self.layers.get(&time) {
                    Some(&shape) => nudge.apply_to_layer(shape, step.spans[0].bytes.start, &mut bytes),
                    None => nudge.apply(&mut bytes),
                };
                store.write(place, bytes)?;
            } else if let Some(bytes) = self.detached.get(&time) {
                store.write(place, bytes.clone())?;
            } else if !self.watches.iter().any(|watch| watch.0 == time) {
                self.detached.insert(time, store.read(place, len)?);
            }
        }
        let (view, span) = &self.output;
        let place = copies.place(self, store, span)?;
        let numbers = decode(view.element(), &store.read(&place, size(&span.bytes))?);
        let terms = numbers.iter().zip(&self.weights).map(|(number, weight)| number * weight);
        Ok((terms.clone().sum(), terms.map(f64::abs).sum(), nudged))
    }
}

impl Nudge<'_> {
    /// The same as `apply`, for the weights or the biases in a packed layer that lies at `start`.
    fn apply_to_layer(&self, shape: LayerShape, start: u64, packed: &mut [u8]) -> Vec<f64> {
        let (width, are_weights) = (self.view.device_bytes(1) as usize, self.view.bytes().start == start);
        let columns = if are_weights { 0..shape.inputs } else { shape.inputs..shape.inputs + 1 };
        let cells =
            (0..shape.outputs).flat_map(|row| columns.clone().map(move |column| shape.index(row, column)));
        let places = cells.map(|cell| cell as usize * width..(cell as usize + 1) * width);
        let mut bytes: Vec<u8> = places.clone().flat_map(|place| &packed[place]).copied().collect();
        let nudged = self.apply(&mut bytes);
        places.zip(bytes.chunks(width)).for_each(|(place, number)| packed[place].copy_from_slice(number));
        nudged
    }

    /// Moves each float by a part of the size that its leaf has in this buffer. Gives the floats as they then are.
    fn apply(&self, bytes: &mut [u8]) -> Vec<f64> {
        let element = self.view.element();
        let (cells, mut numbers) = (cells(element), decode(element, bytes));
        let leaves = || cells.iter().map(|cell| cell.2).cycle();
        let mut squares = vec![(0.0, 0.0); element.leaves().len()];
        for (number, leaf) in numbers.iter().zip(leaves()).filter(|(number, _)| number.is_finite()) {
            squares[leaf] = (squares[leaf].0 + number * number, squares[leaf].1 + 1.0);
        }
        for ((number, leaf), along) in numbers.iter_mut().zip(leaves()).zip(self.direction) {
            let (sum, count) = squares[leaf];
            *number += self.step * along * if sum > 0.0 { f64::sqrt(sum / count) } else { 1.0 };
        }
        encode(element, &numbers, bytes);
        decode(element, bytes)
            .into_iter()
            .map(|number| if number.is_finite() { number } else { 0.0 })
            .collect()
    }
}

/// For each allocation, its copy and the given values that have been put there.
#[derive(Default)]
struct Copies(FxHashMap<u64, (Buffer, Ranges<Id>)>);

impl Copies {
    fn place(&mut self, known: &Differences, store: &mut Store, span: &Span) -> Result<Placed, GpuError> {
        if !self.0.contains_key(&span.allocation) {
            let words = known.sizes[&span.allocation].div_ceil(4) as usize;
            let memory = store.device.allocate_dirty(&Shape::Scalar(Scalar::U32), words)?;
            self.0.insert(span.allocation, (memory, Ranges::default()));
        }
        let (memory, loaded) = self.0.get_mut(&span.allocation).expect("it was just made");
        for (piece, bytes) in
            span.before.iter().filter_map(|piece| Some((piece, known.given.get(&piece.value)?)))
        {
            let (root, start) = (store.values[piece.value].root, store.values[piece.value].bytes.start);
            for gap in loaded.gaps(&piece.bytes, |other| other == root) {
                let part = bytes[(gap.start - start) as usize..(gap.end - start) as usize].to_vec();
                store.write(&Placed { memory: memory.clone(), offset: gap.start }, part)?;
            }
            loaded.set(piece.bytes.clone(), Some(root));
        }
        Ok(Placed { memory: memory.clone(), offset: span.bytes.start })
    }
}
