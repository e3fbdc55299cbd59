//! What a device is, and what it allows.

/// The fixed facts about a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceProfile {
    /// The product name.
    pub name: String,
    /// Whether this is the simulator, whose timings say nothing about a GPU.
    pub simulated: bool,
    /// The compute capability as one number: 90 for 9.0.
    pub architecture: u32,
    /// The CUDA version of the driver, as 13000 for 13.0. The simulator has none.
    pub driver_version: Option<u32>,
    /// The number of multiprocessors.
    pub multiprocessors: u32,
    /// The bytes of device memory.
    pub memory: u64,
    /// The most shared memory that a block can have, static and dynamic together.
    pub max_shared_per_block: u32,
}

impl DeviceProfile {
    /// The most threads in a block, on every supported device.
    pub const MAX_THREADS: u32 = 1024;
    /// The largest block along each axis.
    pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
    /// The largest grid along each axis.
    pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

    /// The simulator, which stands in for an H100.
    pub fn simulator() -> Self {
        Self {
            name: "CPU simulator".into(),
            simulated: true,
            architecture: 90,
            driver_version: None,
            multiprocessors: 132,
            memory: 80 << 30,
            max_shared_per_block: 227 << 10,
        }
    }

    /// Whether a conditional node can have several bodies, which came with CUDA 12.8.
    pub fn has_switch_nodes(&self) -> bool {
        self.driver_version.is_none_or(|version| version >= 12_080)
    }

    /// Whether a kernel can be scheduled while the one before it is still finishing.
    pub fn has_programmatic_launch(&self) -> bool {
        self.architecture >= 90
    }
}
