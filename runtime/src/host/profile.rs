//! The times that `--profile` asks for.

use super::{Host, output};
use crate::ProfileOutput;
use crate::device::{Device, lock};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Default)]
struct Times {
    /// The device that ran a shader last, or else the first that was opened.
    device: Option<String>,
    by_shader: BTreeMap<String, ShaderTimes>,
}

#[derive(Default)]
struct ShaderTimes {
    /// On the device.
    dispatches: Vec<Duration>,
    /// On the host, for all its variants.
    compiling: Duration,
}

/// A device's own thread adds to them.
type State = Arc<Mutex<Times>>;

/// Has `device` time its shaders, if that is wanted.
pub(super) fn follow(host: &Host, device: &Device) {
    if host.options.profile.is_none() {
        return;
    }
    let (times, name) = (State::clone(&host.state::<State>()), device.info().name.clone());
    lock(&times).device.get_or_insert_with(|| name.clone());
    let compiled = times.clone();
    device.profile_compiler(Box::new(move |shader, time| {
        lock(&compiled).by_shader.entry(shader.into()).or_default().compiling += time;
    }));
    device.profile(Box::new(move |shader, time| {
        let mut times = lock(&times);
        times.device = Some(name.clone());
        times.by_shader.entry(shader.into()).or_default().dispatches.push(time);
    }));
}

pub(super) fn write_profile(host: &Host) -> Result<(), String> {
    let Some(wanted) = &host.options.profile else { return Ok(()) };
    let mut times = std::mem::take(&mut *lock(&host.state::<State>()));
    times.by_shader.values_mut().for_each(|shader| shader.dispatches.sort());
    match wanted {
        ProfileOutput::Table => {
            output::print_error(&times.table());
            Ok(())
        }
        ProfileOutput::Json(path) => dreamc_writes::replace(path, format!("{:#}\n", times.json()).as_bytes())
            .map_err(|error| format!("cannot write {}: {error}", path.display())),
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

impl ShaderTimes {
    fn total(&self) -> Duration {
        self.dispatches.iter().sum()
    }

    /// Of dispatches that are in order.
    fn median(&self) -> Option<Duration> {
        let times = &self.dispatches;
        Some((times[times.len().checked_sub(1)? / 2] + times[times.len() / 2]) / 2)
    }
}

impl Times {
    fn json(&self) -> serde_json::Value {
        let shaders = self.by_shader.iter().filter_map(|(name, times)| {
            let entry = serde_json::json!({
                "dispatches": times.dispatches.len(),
                "median_ms": milliseconds(times.median()?),
                "total_ms": milliseconds(times.total()),
                "compile_ms": milliseconds(times.compiling),
            });
            Some((name.clone(), entry))
        });
        serde_json::json!({ "device": self.device, "shaders": serde_json::Map::from_iter(shaders) })
    }

    /// The costliest shader comes first.
    fn table(&self) -> String {
        let Some(device) = self.device.as_ref().filter(|_| !self.by_shader.is_empty()) else {
            return "profile: no shader ran".into();
        };
        let mut shaders = Vec::from_iter(self.by_shader.iter().map(|(name, times)| (name.as_str(), times)));
        shaders.sort_by_cached_key(|(_, times)| std::cmp::Reverse(times.total()));
        let whole: Duration = shaders.iter().map(|(_, times)| times.total()).sum();
        let width = shaders.iter().map(|(name, _)| name.chars().count()).fold("shader".len(), usize::max);
        let line = |name: &str, [calls, total, share, median, compiling]: [&str; 5]| {
            format!("{name:width$} {calls:>8} {total:>11} {share:>7} {median:>10} {compiling:>11}\n")
        };
        let row =
            |name: &str, calls: usize, total: Duration, median: Option<Duration>, compiling: Duration| {
                let share = if whole.is_zero() { 0.0 } else { 100.0 * total.div_duration_f64(whole) };
                let median = median.map_or(String::new(), |median| format!("{:.4}", milliseconds(median)));
                let (total, compiling) =
                    (format!("{:.3}", milliseconds(total)), format!("{:.1}", milliseconds(compiling)));
                line(name, [&calls.to_string(), &total, &format!("{share:.1}%"), &median, &compiling])
            };
        let mut table = format!("profile on {device}\n");
        table += &line("shader", ["calls", "total ms", "share", "median ms", "compile ms"]);
        for (name, times) in &shaders {
            table += &row(name, times.dispatches.len(), times.total(), times.median(), times.compiling);
        }
        let calls = shaders.iter().map(|(_, times)| times.dispatches.len()).sum();
        table + &row("(all)", calls, whole, None, shaders.iter().map(|(_, times)| times.compiling).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_adds_up() {
        let shader = |name: &str, dispatches: &[u64], compiling| {
            let dispatches = dispatches.iter().copied().map(Duration::from_millis).collect();
            (name.to_string(), ShaderTimes { dispatches, compiling: Duration::from_millis(compiling) })
        };
        let by_shader =
            BTreeMap::from([shader("blur", &[1, 4], 900), shader("render.reverse", &[2, 3, 10], 50)]);
        let expected = "profile on a GPU
shader            calls    total ms   share  median ms  compile ms
render.reverse        3      15.000   75.0%     3.0000        50.0
blur                  2       5.000   25.0%     2.5000       900.0
(all)                 5      20.000  100.0%                  950.0
";
        assert_eq!(Times { device: Some("a GPU".into()), by_shader }.table(), expected);
    }
}
