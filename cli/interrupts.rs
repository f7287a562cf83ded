//! Has Ctrl-C and its kin wait for the writes in progress, so that none is left half done.

/// To be called before any other thread starts, since threads inherit what is blocked.
#[cfg(unix)]
pub fn defer_during_writes() {
    use nix::sys::signal::{SigSet, Signal, raise};

    let signals = SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]);
    // No handler is set, so a signal still does what it would have: under `nohup`, nothing.
    let deliver = move || {
        while let Ok(signal) = signals.wait() {
            let _paused = dreamc_writes::pause();
            _ = signals.thread_unblock().and_then(|()| raise(signal)).and_then(|()| signals.thread_block());
        }
    };
    if signals.thread_block().is_ok() && std::thread::Builder::new().spawn(deliver).is_err() {
        _ = signals.thread_unblock();
    }
}

#[cfg(windows)]
pub fn defer_during_writes() {
    const STATUS_CONTROL_C_EXIT: u32 = 0xC000_013A;

    _ = ctrlc::set_handler(|| {
        let _paused = dreamc_writes::pause();
        std::process::exit(STATUS_CONTROL_C_EXIT.cast_signed())
    });
}
