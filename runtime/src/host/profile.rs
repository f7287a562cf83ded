//! The device times that `--profile` asks for.

use super::Host;
use crate::device::{Device, lock};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Default)]
struct Times {
    /// The device that ran a shader last, or else the first that was opened.
    device: Option<String>,
    by_shader: BTreeMap<String, Vec<Duration>>,
}

/// A device's own thread adds to them.
type State = Arc<Mutex<Times>>;

/// Has `device` time its dispatches, if they are wanted.
pub(super) fn follow(host: &Host, device: &Device) {
    if host.options.profile.is_none() {
        return;
    }
    let (times, name) = (State::clone(&host.state::<State>()), device.info().name.clone());
    lock(&times).device.get_or_insert_with(|| name.clone());
    device.profile(Box::new(move |shader, time| {
        let mut times = lock(&times);
        times.device = Some(name.clone());
        times.by_shader.entry(shader.into()).or_default().push(time);
    }));
}

pub(super) fn write_profile(host: &Host) -> Result<(), String> {
    let Some(path) = &host.options.profile else { return Ok(()) };
    let Times { device, by_shader } = std::mem::take(&mut *lock(&host.state::<State>()));
    let shaders = by_shader.into_iter().map(|(shader, mut times)| {
        times.sort();
        let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
        (
            shader,
            serde_json::json!({ "dispatches": times.len(), "median_ms": median.as_nanos() as f64 / 1e6 }),
        )
    });
    let shaders: serde_json::Map<_, _> = shaders.collect();
    let report = serde_json::json!({ "device": device, "shaders": shaders });
    dreamc_writes::replace(path, format!("{report:#}\n").as_bytes())
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}
