//! Devices open and close one at a time. NVIDIA's driver can deadlock when threads do so at once.

use super::{Backend, lock};
use std::ops::Deref;
use std::sync::Mutex;

static TURN: Mutex<()> = Mutex::new(());

pub(crate) fn in_turn<T>(open_or_close: impl FnOnce() -> T) -> T {
    let _turn = lock(&TURN);
    open_or_close()
}

/// A back end that waits for its turn to close.
pub(super) struct ClosedInTurn(Option<Box<dyn Backend>>);

impl ClosedInTurn {
    pub(super) fn new(backend: Box<dyn Backend>) -> Self {
        Self(Some(backend))
    }
}

impl Deref for ClosedInTurn {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        self.0.as_deref().expect("it is taken only when dropped")
    }
}

impl Drop for ClosedInTurn {
    fn drop(&mut self) {
        in_turn(|| self.0 = None);
    }
}
