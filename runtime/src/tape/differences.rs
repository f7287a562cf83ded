//! Checks a tape's gradients against finite differences, by running its commands again on copies of the buffers.

use super::floats::{cells, decode, encode};
use super::ranges::{Ranges, size};
use super::record::Recorder;
use super::step::{Area, Placed, Rule, Step, moved};
use super::store::{Id, Store};
use crate::device::{Buffer, GpuError};
use dreamc_autodiff::gradient_shape;
use dreamc_ir::{LayerShape, Scalar, Shape};
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// The first step, as a part of the size of each watched number. Each further one is a quarter of the last.
const FIRST_STEP: f64 = 1.0 / 16.0;
const STEPS: i32 = 8;
const TOLERANCE: f64 = 0.01;
/// The most that the roundings of `float16` may add to it.
const HALF_TOLERANCE: f64 = 0.04;
/// The first has the signs of the gradients, which gives the largest difference. The others find what they lack.
const DIRECTIONS: u64 = 3;
/// How many roundings of the output are taken for noise.
const ROUNDINGS: f64 = 4.0;

pub(super) struct Differences {
    output: (Buffer, Area),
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
    has_halves: bool,
}

/// What one step up and down does to the output, for each unit of the step.
struct Slopes {
    claimed: f64,
    found: f64,
    /// The size of `claimed`, or of its terms if they cancel.
    scale: f64,
    /// What the rounding of the output may add to `found`.
    noise: f64,
}

/// What the steps in one direction show.
enum Verdict {
    Agrees,
    /// Neither the gradients nor the differences have a slope.
    Flat,
    /// With what to say of the gradients.
    Fails(String),
}

impl Slopes {
    /// Whether the gradients foretell a change that the output can show.
    fn is_visible(&self) -> bool {
        self.scale > 4.0 * self.noise
    }

    /// Whether this step and a larger one find one slope, and that is not the claimed one.
    fn refutes(&self, larger: &Self) -> bool {
        let (gap, drift) = ((self.found - self.claimed).abs(), (self.found - larger.found).abs());
        gap.is_finite()
            && gap > self.noise + TOLERANCE * self.scale
            && drift <= gap.min(self.found.abs()) / 4.0
    }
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
        let area = recorder.read_area(output);
        let Recorder { steps, store, layers, .. } = recorder;
        let (mut given, mut sizes) = (FxHashMap::default(), FxHashMap::<u64, u64>::default());
        for area in steps.iter().flat_map(|step| &step.areas).chain([&area]) {
            sizes
                .entry(area.allocation)
                .and_modify(|end| *end = area.bytes.end.max(*end))
                .or_insert(area.bytes.end);
            for piece in &area.before {
                if store.values[piece.value].producer.is_none() && !given.contains_key(&piece.value) {
                    given.insert(piece.value, store.download(piece.value)?);
                }
            }
        }
        let watches = steps.iter().enumerate().filter(|(_, step)| matches!(step.undo.rule, Rule::Watch(_)));
        let views = steps.iter().flat_map(|step| step.undo.results.iter().chain(&step.undo.sources));
        let scalars: Vec<Scalar> =
            views.chain([output]).flat_map(|view| view.element().leaves()).map(|it| it.scalar).collect();

        let (element, count) =
            (gradient_shape(output.element()), output.len() * cells(output.element()).len());
        let seeds = store.device.allocate_dirty(&element, output.len())?;
        let (weights, mut bytes): (Vec<f64>, _) = (
            (0..count).map(|k| if count == 1 { 1.0 } else { scattered(0, k).abs() }).collect(),
            vec![0; size(&seeds.bytes()) as usize],
        );
        encode(&element, &weights, &mut bytes);
        let this = Self {
            output: (output.clone(), area),
            weights: decode(&element, &bytes),
            watches: watches.map(|(time, step)| (time, step.undo.results[0].clone())).collect(),
            layers: layers.clone(),
            given,
            detached: FxHashMap::default(),
            sizes,
            has_halves: scalars.contains(&Scalar::F16),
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
        let epsilon = if self.has_halves { half::f16::EPSILON.to_f64() } else { f32::EPSILON.into() };
        let (noise, mut has_slope) = (ROUNDINGS * epsilon * self.run(steps, store, None)?.1, false);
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
                match self.judge(steps, store, nudge, &gradients, noise)? {
                    Verdict::Agrees => has_slope = true,
                    Verdict::Flat => {}
                    Verdict::Fails(fault) => {
                        return Err(GpuError::Validation(format!(
                            "the gradients of watched buffer {} of {} {fault}",
                            number + 1,
                            self.watches.len()
                        )));
                    }
                }
            }
        }
        if has_slope {
            return Ok(());
        }
        Err(GpuError::Validation(
            "the tape has no gradients to check, since the output does not change with any watched value; start the \
             tape, and watch each buffer, before the commands that read it"
                .into(),
        ))
    }

    /// Tries smaller and smaller steps. `noise` is that of the output.
    fn judge(
        &mut self,
        steps: &[Step],
        store: &mut Store,
        nudge: Nudge,
        gradients: &[f64],
        noise: f64,
    ) -> Result<Verdict, GpuError> {
        if let Some(position) = gradients.iter().position(|gradient| !gradient.is_finite()) {
            let fault = format!("are not finite: that of float {position} is {}", gradients[position]);
            return Ok(Verdict::Fails(fault));
        }
        let mut tried: Vec<Slopes> = Vec::new();
        for step in (0..STEPS).map(|k| FIRST_STEP / 4f64.powi(k)) {
            let (above, _, high) = self.run(steps, store, Some(Nudge { step, ..nudge }))?;
            let (below, _, low) = self.run(steps, store, Some(Nudge { step: -step, ..nudge }))?;
            let terms = gradients
                .iter()
                .zip(high.iter().zip(&low))
                .map(|(gradient, (high, low))| gradient * (high - low));
            let claimed = terms.clone().sum::<f64>();
            let scale = claimed.abs().max(terms.map(|term| term * term).sum::<f64>().sqrt());
            let [claimed, found, scale, noise] =
                [claimed, above - below, scale, noise].map(|it| it / (2.0 * step));
            let slopes = Slopes { claimed, found, scale, noise };
            if tried.is_empty() && scale == 0.0 && found.abs() <= noise {
                return Ok(Verdict::Flat);
            }
            let slack = if self.has_halves { noise.min(HALF_TOLERANCE * scale) } else { 0.0 };
            if slopes.is_visible() && (claimed - found).abs() <= TOLERANCE * scale + slack {
                return Ok(Verdict::Agrees);
            }
            tried.push(slopes);
        }
        Ok(Verdict::Fails(match tried.windows(2).find(|pair| pair[1].refutes(&pair[0])) {
            Some([_, Slopes { claimed, found, .. }]) => format!(
                "disagree with finite differences: along one direction they give a slope of {claimed:.5e}, where \
                 differences give {found:.5e}"
            ),
            _ if tried[0].found.abs().max(tried[0].scale) * TOLERANCE < tried[0].noise => {
                "cannot be checked: that buffer changes the output by too little to tell from rounding; take any \
                 large constant out of the output, try larger values, or do not watch that buffer"
                    .into()
            }
            _ => "cannot be checked: the differences do not settle as the step shrinks, so the run is not smooth, or \
                  not finite, near these values; try other values, or a shorter run"
                .into(),
        }))
    }

    /// The weighted sum of the output, the length of its terms as a vector, and the nudged values.
    fn run(
        &mut self,
        steps: &[Step],
        store: &mut Store,
        nudge: Option<Nudge>,
    ) -> Result<(f64, f64, Vec<f64>), GpuError> {
        let (mut copies, mut nudged) = (Copies::default(), Vec::new());
        for (time, step) in steps.iter().enumerate() {
            let places = step.areas.iter().map(|area| copies.place(self, store, area).map(Some));
            let places = places.collect::<Result<Vec<_>, _>>()?;
            let nothing = store.nothing.clone();
            for part in step.work.iter().flat_map(|work| work.parts()) {
                store.run(&moved(part, &mut |view| step.relocate(view, &places, &nothing))?)?;
            }
            store.end_command()?;
            let (None, [Some(place)]) = (&step.work, &places[..]) else { continue };
            let len = size(&step.areas[0].bytes);
            if let Some(nudge) = nudge.as_ref().filter(|nudge| nudge.time == time) {
                let mut bytes = store.read(place, len)?;
                nudged = match self.layers.get(&time) {
                    Some(&shape) => nudge.apply_to_layer(shape, step.areas[0].bytes.start, &mut bytes),
                    None => nudge.apply(&mut bytes),
                };
                store.write(place, bytes)?;
            } else if let Some(bytes) = self.detached.get(&time) {
                store.write(place, bytes.clone())?;
            } else if !self.watches.iter().any(|watch| watch.0 == time) {
                self.detached.insert(time, store.read(place, len)?);
            }
        }
        let (view, area) = &self.output;
        let place = copies.place(self, store, area)?;
        let numbers = decode(view.element(), &store.read(&place, size(&area.bytes))?);
        let terms = numbers.iter().zip(&self.weights).map(|(number, weight)| number * weight);
        Ok((terms.clone().sum(), terms.map(|term| term * term).sum::<f64>().sqrt(), nudged))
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

    /// Moves each float by a part of its own size, and a zero by a part of the median of its leaf. Gives the floats as they then are.
    fn apply(&self, bytes: &mut [u8]) -> Vec<f64> {
        let element = self.view.element();
        let (cells, mut numbers) = (cells(element), decode(element, bytes));
        let leaves = || cells.iter().map(|cell| cell.2).cycle();
        let mut sizes = vec![Vec::new(); element.leaves().len()];
        for (number, leaf) in numbers.iter().zip(leaves()).filter(|(number, _)| number.is_normal()) {
            sizes[leaf].push(number.abs());
        }
        sizes.iter_mut().for_each(|sizes| sizes.sort_unstable_by(f64::total_cmp));
        for ((number, leaf), along) in numbers.iter_mut().zip(leaves()).zip(self.direction) {
            let median = sizes[leaf].get(sizes[leaf].len() / 2).unwrap_or(&1.0);
            *number += self.step * along * if number.is_normal() { number.abs() } else { *median };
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
    fn place(&mut self, known: &Differences, store: &mut Store, area: &Area) -> Result<Placed, GpuError> {
        let (memory, loaded) = match self.0.entry(area.allocation) {
            Entry::Occupied(copy) => copy.into_mut(),
            Entry::Vacant(free) => {
                let words = known.sizes[&area.allocation].div_ceil(4) as usize;
                free.insert((
                    store.device.allocate_dirty(&Shape::Scalar(Scalar::U32), words)?,
                    Ranges::default(),
                ))
            }
        };
        for (piece, bytes) in
            area.before.iter().filter_map(|piece| Some((piece, known.given.get(&piece.value)?)))
        {
            let (root, start) = (store.values[piece.value].root, store.values[piece.value].bytes.start);
            for gap in loaded.gaps(&piece.bytes, |other| other == root) {
                let part = bytes[(gap.start - start) as usize..(gap.end - start) as usize].to_vec();
                store.write(&Placed { memory: memory.clone(), offset: gap.start }, part)?;
            }
            loaded.set(piece.bytes.clone(), Some(root));
        }
        Ok(Placed { memory: memory.clone(), offset: area.bytes.start })
    }
}
