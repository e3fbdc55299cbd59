//! Device profiles and the launch cost model of graphlaunch.

mod profile;

pub use profile::DeviceProfile;
