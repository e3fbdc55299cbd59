//! Tests that need a back end of their own.

mod captures;
mod recorder;
mod sabotage;
mod subgraphs;

use graphlaunch_sim::testing::Changes;

use crate::Device;

/// A new simulator with these changes.
fn device_with(changes: impl Changes) -> Device {
    Device::over(changes.into_backend(), None).unwrap()
}
