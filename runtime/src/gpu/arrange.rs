//! Keeps a copy of each shader's layers in the layout that cooperative vectors read fastest.
//!
//! The driver converts on the host only. So it converts a matrix of indices once for each size, and a
//! small shader applies that permutation whenever the layer has changed, with no trip to the host.

use super::pipeline::Bound;
use super::transfer::{Allocation, STORAGE};
use super::{State, WgpuDevice};
use crate::device::{GpuError, lock};
use dreamc_plan::Arrangement;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

const THREADS: u64 = 256;
/// Indices travel as the bits of normal floats, which any conversion keeps.
const FIRST_CODE: u16 = 0x0400;

#[derive(Default)]
pub(super) struct Arranger {
    pipeline: Option<wgpu::ComputePipeline>,
    /// For each float16 of the copy, its index in the layer.
    tables: FxHashMap<Arrangement, Allocation>,
}

/// By the id, the offset and the arrangement of each layer.
pub(super) type Copies = FxHashMap<Vec<(u64, u64, Arrangement)>, Arranged>;

pub(super) struct Arranged {
    copy: Arc<Allocation>,
    parts: Vec<Part>,
}

struct Part {
    bind_group: wgpu::BindGroup,
    words: u64,
    version: Weak<AtomicU64>,
    copied_version: Option<u64>,
}

pub(super) type Layer<'a> = (Bound<'a>, Arrangement);

/// There is at least one.
type Layers<'a> = [Layer<'a>];

fn key(layers: &Layers) -> Vec<(u64, u64, Arrangement)> {
    layers.iter().map(|&(layer, arrangement)| (layer.allocation.id, layer.offset, arrangement)).collect()
}

impl WgpuDevice {
    /// Makes room for the copy of `layers`.
    pub(super) fn prepare_arranged(&self, state: &mut State, layers: &Layers) -> Result<(), GpuError> {
        let mut copies = lock(&layers[0].0.allocation.arranged);
        if copies.contains_key(&key(layers)) {
            return Ok(());
        }
        copies.retain(|_, known| known.parts.iter().all(|part| part.version.strong_count() > 0));
        let copy = Arc::new(self.new_allocation(layers[layers.len() - 1].1.end().into(), STORAGE)?);
        let parts = layers.iter().map(|&(layer, arrangement)| self.part(state, layer, arrangement, &copy));
        let parts = parts.collect::<Result<_, _>>()?;
        copies.insert(key(layers), Arranged { copy, parts });
        Ok(())
    }

    fn part(
        &self,
        state: &mut State,
        layer: Bound,
        arrangement: Arrangement,
        copy: &Allocation,
    ) -> Result<Part, GpuError> {
        let Arranger { pipeline, tables } = &mut state.arranger;
        let anywhere = Arrangement { offset: 0, ..arrangement };
        if let Entry::Vacant(missing) = tables.entry(anywhere) {
            let refused = || GpuError::Validation("the driver could not convert a layer".into());
            let fits = |indices: &Vec<u32>| indices.len() * size_of::<u16>() <= anywhere.end() as usize;
            let indices = self.indices(anywhere).filter(fits).ok_or_else(refused)?;
            let table = self.new_allocation(size_of_val(&indices[..]) as u64, STORAGE)?;
            self.queue.write_buffer(&table.buffer, 0, bytemuck::cast_slice(&indices));
            missing.insert(table);
        }
        let pipeline = pipeline.get_or_insert_with(|| {
            super::pipeline::built_in(&self.device, wgpu::include_wgsl!("arrange.wgsl"))
        });
        let table = &tables[&anywhere].buffer;
        let room =
            wgpu::BufferBinding { buffer: &copy.buffer, offset: arrangement.offset.into(), size: None };
        let resources = [table.as_entire_binding(), layer.resource(), wgpu::BindingResource::Buffer(room)];
        let entries =
            (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });
        let bind_group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries.collect::<Vec<_>>(),
        });
        Ok(Part {
            bind_group,
            words: table.size() / 8,
            version: Arc::downgrade(&layer.allocation.version),
            copied_version: None,
        })
    }

    /// The copy of `layers`, after recording what brings it up to date.
    pub(super) fn arranged(
        &self,
        state: &State,
        recording: &mut wgpu::ComputePass,
        layers: &Layers,
    ) -> Arc<Allocation> {
        let mut copies = lock(&layers[0].0.allocation.arranged);
        let arranged = copies.get_mut(&key(layers)).expect("it was prepared");
        for (part, (layer, _)) in arranged.parts.iter_mut().zip(layers) {
            // A recording that was refused has brought nothing up to date.
            let version = layer.allocation.version.load(Ordering::Relaxed) + state.refusals;
            if part.copied_version.replace(version) != Some(version)
                || layer.allocation.is_shared.load(Ordering::Relaxed)
            {
                recording.set_pipeline(state.arranger.pipeline.as_ref().expect("it was prepared"));
                recording.set_bind_group(0, &part.bind_group, &[]);
                recording.dispatch_workgroups(part.words.div_ceil(THREADS) as u32, 1, 1);
            }
        }
        arranged.copy.clone()
    }

    fn indices(&self, arrangement: Arrangement) -> Option<Vec<u32>> {
        let (rows, columns) = (arrangement.outputs(), arrangement.inputs());
        let place = |coordinate: fn(u32, u32) -> u32| {
            let codes: Vec<u16> =
                (0..rows * columns).map(|cell| FIRST_CODE + coordinate(cell, columns) as u16).collect();
            self.extensions.converter.as_ref()?.optimal(&self.device, &codes, columns)
        };
        let (row_codes, column_codes) =
            (place(|cell, columns| cell / columns)?, place(|cell, columns| cell % columns)?);
        let mut indices: Vec<u32> =
            (0..rows).map(|row| arrangement.bias_index(row).unwrap_or(u32::MAX)).collect();
        indices.resize(arrangement.matrix_offset() as usize / size_of::<u16>(), u32::MAX);
        indices.extend(row_codes.into_iter().zip(column_codes).map(|(row, column)| {
            let cell = row.checked_sub(FIRST_CODE).zip(column.checked_sub(FIRST_CODE));
            cell.map_or(u32::MAX, |(row, column)| arrangement.weight_index(row.into(), column.into()))
        }));
        indices.resize(indices.len().next_multiple_of(8), u32::MAX);
        Some(indices)
    }
}
