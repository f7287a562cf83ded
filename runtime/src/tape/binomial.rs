//! Where checkpoints go. A unit of work is a stretch of commands whose reverses read as many bytes as one checkpoint holds.

/// With less room than allows so few passes, some checkpoints wait in host memory.
const MOST_PASSES: u64 = 8;

/// The units that can be reversed with room for `slots`, if none runs more than `passes` times.
fn reach(slots: u64, passes: u64) -> f64 {
    let (few, many) = (slots.min(passes), slots.max(passes));
    (1..=few).fold(1.0, |ways, k| ways * (many + k) as f64 / k as f64) - 1.0
}

pub(super) fn least_slots(units: f64) -> u64 {
    (1..).find(|&slots| reach(slots, MOST_PASSES) >= units).expect("the reach grows without end")
}

/// How many of `units` to run before the next checkpoint, by Griewank's binomial rule.
pub(super) fn first_stretch(units: f64, slots: u64) -> f64 {
    let slots = slots.max(1);
    let passes = (2..).find(|&passes| reach(slots, passes) >= units).expect("the reach grows without end");
    reach(slots, passes - 1).min(units - reach(slots - 1, passes - 1) - 1.0).max(1.0)
}

/// The checkpoints of a run whose length is not known, by the levels of Wang, Moin and Iaccarino. Whenever the run
/// ends, they allow the fewest passes that its length does.
#[derive(Default)]
pub(super) struct Online {
    /// Times with their levels, which never rise.
    kept: Vec<(usize, u32)>,
    /// Those that a later one of a higher level has made dispensable.
    dispensable: Vec<usize>,
}

impl Online {
    pub fn add(&mut self, time: usize) {
        self.kept.push((time, 0));
    }

    /// Gives up the checkpoint that is missed least. The latest goes last.
    pub fn thin(&mut self) -> Option<usize> {
        if let Some(time) = self.dispensable.pop() {
            return Some(time);
        }
        let (latest, _) = self.kept.pop()?;
        let Some((time, level)) = self.kept.pop() else { return Some(latest) };
        let lower = self.kept.partition_point(|&(_, other)| other > level);
        self.dispensable.extend(self.kept.drain(lower..).map(|(time, _)| time));
        self.kept.push((latest, level + 1));
        Some(time)
    }
}
