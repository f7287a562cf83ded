//! What the choice of shaders depends on, besides the model.

use dreamc_runtime::device::Device;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target {
    /// Whether it is the built-in CPU device.
    pub is_cpu: bool,
    /// On a tape a product is a step of its own, which brings its reverse.
    pub is_taped: bool,
    pub workgroup_bytes: u64,
}

impl Target {
    pub fn of(device: &Device) -> Self {
        let profile = &device.info().profile;
        Self {
            is_cpu: profile.is_cpu(),
            is_taped: device.is_recording(),
            workgroup_bytes: profile.limits.workgroup_bytes,
        }
    }
}
