//! The console, the process and the clock.

use super::allocated;
use crate::host::{Host, Object, Registry, Session, Stop, faults, output};
use dreamc_cranelift::abi::Fault;
use std::io::BufRead;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// How often a sleeping test looks at its timeout.
const NAP: Duration = Duration::from_millis(10);

pub(super) fn register(registry: &mut Registry) {
    registry.add("print", |host: &Host, text: Object, newline: bool| {
        if host.caller.borrow().is_repeat {
            return Ok(());
        }
        let characters = char::decode_utf16(text.units().iter().copied());
        output::print(
            characters
                .map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER))
                .chain(newline.then_some('\n')),
        )
    });
    registry.add("print_error", |host: &Host, text: String| {
        if !host.caller.borrow().is_repeat {
            output::print_error(&text);
        }
    });
    registry.impure("reads standard input", |registry| registry.add("read_line", |_: &Host| read_line()));
    registry.add("exit", |_: &Host, status: i32| Err::<(), _>(Stop::Exit(status)));
    registry.add("panic", |_: &Host, message: String| Err::<(), _>(Stop::panic(message)));
    registry.add("index_out_of_range", |_: &Host, index: i32, length: i32| {
        Err::<(), _>(faults::describe(&Fault::Index, [index, length, 0].map(|operand| operand as u64)))
    });
    registry.impure("reads the environment", |registry| {
        registry.add("environment_variable", |_: &Host, name: String| {
            let value = std::env::var_os(name);
            (value.is_some(), value.unwrap_or_default().to_string_lossy().into_owned())
        });
    });
    registry.add("arguments", |host: &Host| {
        let words: Option<Vec<Object>> = host.options.args.iter().map(|word| Object::text(word)).collect();
        allocated(words.and_then(Object::object_array))
    });
    registry.impure("reads the clock", |registry| {
        registry.add("nano_time", |_: &Host| {
            static START: LazyLock<Instant> = LazyLock::new(Instant::now);
            START.elapsed().as_nanos() as i64
        });
    });
    registry
        .add("sleep", |_: &Host, milliseconds: i64| sleep(Duration::from_millis(milliseconds.max(0) as u64)));
}

fn read_line() -> Result<String, Stop> {
    output::flush()?;
    let mut line = Vec::new();
    let read = std::io::stdin().lock().read_until(b'\n', &mut line);
    read.map_err(|error| Stop::panic(format!("cannot read standard input: {error}")))?;
    let line = line.strip_suffix(b"\n").map_or(&line[..], |line| line.strip_suffix(b"\r").unwrap_or(line));
    Ok(String::from_utf8_lossy(line).into_owned())
}

fn sleep(duration: Duration) -> Result<(), Stop> {
    output::flush()?;
    let (start, interrupt) = (Instant::now(), Session::with_running(Session::interrupt_flag).flatten());
    while let Some(left) = duration.checked_sub(start.elapsed()).filter(|left| !left.is_zero()) {
        match &interrupt {
            Some(flag) if flag.load(Ordering::Relaxed) => return Err(Stop::Interrupted),
            Some(_) => std::thread::sleep(left.min(NAP)),
            None => std::thread::sleep(left),
        }
    }
    Ok(())
}
