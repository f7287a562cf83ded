//! Progress bars, on standard error if that is a terminal.

use crate::host::{Host, Object, Registry, output};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

const TEMPLATE: &str = "{prefix}[{bar:24}] {pos}/{len}, {eta} left {wide_msg}";

/// Made with the first bar.
static BARS: OnceLock<MultiProgress> = OnceLock::new();

/// The terminal shows half a line, which a bar would erase.
static LINE_IS_OPEN: AtomicBool = AtomicBool::new(false);

/// Erases the bars that are left when a run ends, as by a panic.
#[derive(Default)]
struct Cleanup(OnceLock<()>);

pub(super) fn register(registry: &mut Registry) {
    registry.add("progress_start", |host: &Host, total: i32, label: String| {
        let bars = BARS.get_or_init(|| MultiProgress::with_draw_target(target()));
        host.state::<Cleanup>().0.get_or_init(|| host.at_exit(|_| bars.clear().or(Ok(()))));
        let style =
            ProgressStyle::with_template(TEMPLATE).expect("the template is valid").progress_chars("=> ");
        let prefix = if label.is_empty() { label } else { one_line(&label) + " " };
        let bar = ProgressBar::with_draw_target(Some(total.max(0) as u64), ProgressDrawTarget::hidden());
        let bar = bar.with_style(style).with_prefix(prefix).with_finish(ProgressFinish::AndClear);
        output::flush().map(|()| {
            let bar = bars.add(bar);
            bar.tick();
            Object::native(bar, 0)
        })
    });
    registry.add("progress_set", |_: &Host, handle: Object, done: i32| {
        bar(&handle).set_position(done.max(0) as u64)
    });
    registry.add("progress_note", |_: &Host, handle: Object, text: String| {
        bar(&handle).set_message(one_line(&text))
    });
    registry.add("progress_finish", |_: &Host, handle: Object| bar(&handle).finish_and_clear());
}

/// Takes the bars off the terminal while `write` writes to it.
pub(in crate::host) fn make_way<R>(ends_line: bool, write: impl FnOnce() -> R) -> R {
    let was_open = LINE_IS_OPEN.swap(!ends_line, Ordering::Relaxed);
    let Some(bars) = BARS.get() else { return write() };
    if ends_line && !was_open {
        return bars.suspend(write);
    }
    let _ = bars.clear();
    bars.set_draw_target(ProgressDrawTarget::hidden());
    let written = write();
    bars.set_draw_target(target());
    written
}

fn target() -> ProgressDrawTarget {
    if LINE_IS_OPEN.load(Ordering::Relaxed) {
        ProgressDrawTarget::hidden()
    } else {
        ProgressDrawTarget::stderr()
    }
}

fn bar(handle: &Object) -> &ProgressBar {
    handle.as_native().expect("the library passes a bar")
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
