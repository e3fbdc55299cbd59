//! What the fronts in other languages need. None of it is public API.

pub use graphlaunch_cuda::frameworks;
pub use graphlaunch_ir::Site;
pub use graphlaunch_nvrtc::search_python_packages;

pub use crate::archive::captured::export::{Export, Port, Usage};
pub use crate::archive::captured::replayer::{replay_for_proof, replay_through};
use crate::arguments::Given;
pub use crate::graph::{Body, OpenBody};
pub use crate::options::is_forced_plain;
pub use crate::periodic::{PeriodCheck, PeriodicLoop};
use crate::{Argument, Buffer, Error, View};

/// An error of the kind `Input`.
pub fn input_error(message: impl Into<String>) -> Error {
    Error::input(message)
}

/// The error of a call in [`frameworks`].
pub fn backend_error(error: graphlaunch_runtime::backend::BackendError) -> Error {
    Error::backend(error)
}

#[doc(hidden)]
impl<T> View<T> {
    /// The same view under another type. Its elements keep their own, so as `u8` the host sees their bytes.
    pub fn cast<U>(&self) -> View<U> {
        View::of(self.part.clone())
    }

    /// The view as a buffer, if it is all of one.
    pub fn whole(&self) -> Option<Buffer<T>> {
        let is_whole = self.part.fixed().is_ok_and(|place| place == (0, self.part.allocation.elements()));
        is_whole.then(|| Buffer(self.clone()))
    }

    /// The name that messages use.
    pub fn name(&self) -> String {
        self.part.allocation.name().to_string()
    }

    /// The extents, unless the length varies.
    pub fn extents(&self) -> Option<&[usize]> {
        self.part.shape.as_deref()
    }
}

#[doc(hidden)]
impl Argument {
    /// A struct, byte for byte.
    pub fn bytes(bytes: Vec<u8>) -> Self {
        Self(Given::Bytes(bytes))
    }
}
