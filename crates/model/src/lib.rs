//! Device profiles, occupancy and the launch cost model of graphlaunch: pure arithmetic.

mod batching;
mod costs;
mod flags;
mod occupancy;
mod profile;

pub use batching::{Demand, MAX_BATCH_NODES, choose_batching};
pub use costs::{Batching, LaunchCosts, PassShape, Timeline};
pub use flags::{Driver, flag_loop_block};
pub use occupancy::{Limiter, Occupancy, occupancy};
pub use profile::DeviceProfile;

/// Where this crate's source lies, for the build script that compiles the stand-in for the driver.
pub const FOLDER: &str = env!("CARGO_MANIFEST_DIR");
