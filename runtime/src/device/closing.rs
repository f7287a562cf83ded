//! Keeps a Rust program from ending well when work that it never waited for has failed.

use super::Device;

/// When dropped, it waits for the device's work, and panics at a fault.
pub struct Closing(pub Device);

impl Drop for Closing {
    fn drop(&mut self) {
        // An application that shares the device has had each fault at once, and may have closed it by now.
        if self.0.is_busy()
            && !self.0.0.queue.is_eager()
            && let Err(error) = self.0.wait()
            && !std::thread::panicking()
        {
            panic!("work that was enqueued failed, and the device was dropped without a wait: {error}");
        }
    }
}
