//! Scaffolding for tests that need this crate's private parts. None of it is in the library.
//!
//! | Module | Its job |
//! |---|---|
//! | `wrapper` | a device whose back end is the simulator with some calls changed |
//! | `sabotage` | shows with such a device that the random programs can fail |

mod sabotage;
pub(crate) mod wrapper;
