//! What can go wrong.

/// Why a source did not compile.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no usable NVRTC.
    #[error("{reason}\n{remedy}")]
    NotFound {
        /// What was looked for, and what was passed over.
        reason: String,
        /// How to get one.
        remedy: String,
    },
    /// The source has an error.
    #[error("{name} does not compile:\n{log}")]
    Compile {
        /// The source's name.
        name: String,
        /// The compiler's errors, each starting with `file(line):`, and any advice.
        log: String,
    },
    /// A requested instance names no kernel template of this source.
    #[error("{name} has no kernel template for `{instance}`")]
    UnknownInstance {
        /// The source's name.
        name: String,
        /// The instance as requested.
        instance: String,
    },
    /// The compiler could not be run.
    #[error("cannot run {tool}: {reason}")]
    Tool {
        /// The library or program.
        tool: String,
        /// What it, or the system, said.
        reason: String,
    },
}

impl Error {
    pub(crate) fn no_scratch(error: &std::io::Error) -> Self {
        Self::Tool {
            tool: "NVRTC".into(),
            reason: format!("cannot write temporary files ({error}); set TMPDIR"),
        }
    }
}
