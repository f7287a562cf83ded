//! Keeps a copy of each layer in the layout that cooperative vectors read fastest.
//!
//! The driver converts on the host only. So it converts a matrix of indices once for each size, and a
//! small shader applies that permutation whenever the layer has changed, with no trip to the host.

use super::transfer::{Allocation, STORAGE};
use super::{State, WgpuDevice};
use crate::device::{GpuError, lock};
use dreamc_plan::Arrangement;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering;

const THREADS: u64 = 256;
/// Indices travel as the bits of normal floats, which any conversion keeps.
const FIRST_CODE: u16 = 0x0400;

#[derive(Default)]
pub(super) struct Arranger {
    pipeline: Option<wgpu::ComputePipeline>,
    /// For each float16 of the copy, its index in the layer.
    tables: FxHashMap<Arrangement, Allocation>,
}

pub(super) struct Arranged {
    copy: Arc<Allocation>,
    bind_group: wgpu::BindGroup,
    pub is_current: bool,
}

impl WgpuDevice {
    /// Makes room for the copy of `layer`.
    pub(super) fn prepare_arranged(
        &self,
        state: &mut State,
        layer: &Allocation,
        arrangement: Arrangement,
    ) -> Result<(), GpuError> {
        let mut copies = lock(&layer.arranged);
        if copies.contains_key(&arrangement) {
            return Ok(());
        }
        let Arranger { pipeline, tables } = &mut state.arranger;
        if let Entry::Vacant(missing) = tables.entry(arrangement) {
            let refused = || GpuError::Validation("the driver could not convert a layer".into());
            let indices = self.indices(arrangement).ok_or_else(refused)?;
            let table = self.new_allocation(size_of_val(&indices[..]) as u64, STORAGE)?;
            self.queue.write_buffer(&table.buffer, 0, bytemuck::cast_slice(&indices));
            missing.insert(table);
        }
        let pipeline = pipeline.get_or_insert_with(|| {
            self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: None,
                module: &self.device.create_shader_module(wgpu::include_wgsl!("arrange.wgsl")),
                entry_point: None,
                compilation_options: wgpu::PipelineCompilationOptions::default(),
                cache: None,
            })
        });
        let table = &tables[&arrangement];
        let copy = Arc::new(self.new_allocation(table.buffer.size() / 2, STORAGE)?);
        let entries = (0..).zip([table, layer, &copy]);
        let entries = entries.map(|(binding, held)| wgpu::BindGroupEntry {
            binding,
            resource: held.buffer.as_entire_binding(),
        });
        let bind_group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &entries.collect::<Vec<_>>(),
        });
        copies.insert(arrangement, Arranged { copy, bind_group, is_current: false });
        Ok(())
    }

    /// The copy of `layer`, after recording what brings it up to date.
    pub(super) fn arranged(
        &self,
        state: &State,
        recording: &mut wgpu::ComputePass,
        layer: &Allocation,
        arrangement: Arrangement,
    ) -> Arc<Allocation> {
        let mut copies = lock(&layer.arranged);
        let arranged = copies.get_mut(&arrangement).expect("it was prepared");
        if !std::mem::replace(&mut arranged.is_current, true) || layer.is_shared.load(Ordering::Relaxed) {
            recording.set_pipeline(state.arranger.pipeline.as_ref().expect("it was prepared"));
            recording.set_bind_group(0, &arranged.bind_group, &[]);
            recording.dispatch_workgroups((arranged.copy.buffer.size() / 4).div_ceil(THREADS) as u32, 1, 1);
        }
        arranged.copy.clone()
    }

    fn indices(&self, arrangement: Arrangement) -> Option<Vec<u32>> {
        let (rows, columns) = (arrangement.outputs(), arrangement.inputs());
        let place = |coordinate: fn(u32, u32) -> u32| {
            let codes: Vec<u16> =
                (0..rows * columns).map(|cell| FIRST_CODE + coordinate(cell, columns) as u16).collect();
            self.converter.as_ref()?.optimal(&self.device, &codes, columns)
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
