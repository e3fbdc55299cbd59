//! How a run can end early.

use graphlaunch_ir::StepError;

use crate::backend::BackendError;

/// Why a run, or the preparation for one, failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RunError {
    /// A step cannot run with the present values.
    #[error(transparent)]
    Step(#[from] StepError),
    /// The device failed.
    #[error("{error}")]
    Backend {
        /// What the back end said.
        #[source]
        error: BackendError,
        /// The passes that were running, when that is known.
        position: Option<String>,
    },
    /// The observer asked to stop. The buffers hold the state at this position.
    #[error("stopped {0}")]
    Interrupted(String),
}

impl From<BackendError> for RunError {
    fn from(error: BackendError) -> Self {
        Self::Backend { error, position: None }
    }
}

pub(crate) type Result<T> = std::result::Result<T, RunError>;
