//! Device code: sources, the modules that they load as, and their kernels.

mod effects;
mod kernel;
mod module;
mod prepared;
mod source;
mod target;

pub use effects::Access;
pub(crate) use effects::LaunchEffects;
pub use kernel::Kernel;
pub(crate) use kernel::{KernelCode, Param};
pub use module::Module;
pub(crate) use module::ModuleCode;
pub(crate) use prepared::Prepared;
pub(crate) use source::Content;
pub use source::Source;
pub(crate) use target::Target;
