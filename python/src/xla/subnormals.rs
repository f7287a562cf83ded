//! XLA's threads flush subnormal floats to zero. A kernel would do so only in the part that such a thread runs, and the threads
//! that dreamc starts from one would inherit that for all later calls.

#[cfg(target_arch = "x86_64")]
mod control {
    pub const FLUSHING: u32 = 1 << 15 | 1 << 6;

    pub fn get() -> u32 {
        let mut bits = 0u32;
        // SAFETY: it writes only `bits`.
        unsafe { std::arch::asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack)) };
        bits
    }

    pub fn set(bits: u32) {
        // SAFETY: the bits are either XLA's own, or nearer to those that Rust assumes.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    pub const FLUSHING: u64 = 1 << 24;

    pub fn get() -> u64 {
        let bits;
        // SAFETY: it writes only `bits`.
        unsafe { std::arch::asm!("mrs {}, fpcr", out(reg) bits, options(nostack)) };
        bits
    }

    pub fn set(bits: u64) {
        // SAFETY: the bits are either XLA's own, or nearer to those that Rust assumes.
        unsafe { std::arch::asm!("msr fpcr, {}", in(reg) bits, options(nostack)) };
    }
}

/// Runs `work` with subnormals.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub fn kept<T>(work: impl FnOnce() -> T) -> T {
    let outer = control::get();
    control::set(outer & !control::FLUSHING);
    let outcome = work();
    control::set(outer);
    outcome
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub fn kept<T>(work: impl FnOnce() -> T) -> T {
    work()
}
