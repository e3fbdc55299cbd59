//! The log: `tracing` events, which `GRAPHLAUNCH_LOG` prints on the standard error.
//!
//! The variable's subscriber is current only while one of our events is emitted. A global one would print the
//! program's own events too, and make the program panic when it installs its own.

use std::sync::LazyLock;

#[doc(hidden)]
pub use tracing;
use tracing::{Dispatch, Level};

const VARIABLE: &str = "GRAPHLAUNCH_LOG";

static OWN_SUBSCRIBER: LazyLock<Option<Dispatch>> = LazyLock::new(|| {
    let level = match std::env::var_os(VARIABLE)?.to_string_lossy().to_lowercase().as_str() {
        "" | "0" | "off" => return None,
        "debug" => Level::DEBUG,
        "trace" => Level::TRACE,
        other => {
            eprintln!(
                "graphlaunch: {VARIABLE} is `{other}`, so nothing is logged; set it to `debug` for each decision, or to `trace` for the form after each phase too"
            );
            return None;
        }
    };
    let builder = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr);
    Some(builder.without_time().finish().into())
});

/// Calls `emit` with the variable's subscriber if it is set, and otherwise with the program's.
#[doc(hidden)]
#[inline]
pub fn with_subscriber<T>(emit: impl FnOnce() -> T) -> T {
    match &*OWN_SUBSCRIBER {
        Some(own) => tracing::dispatcher::with_default(own, emit),
        None => emit(),
    }
}

/// Logs a decision. The arguments are those of `format!`, and are evaluated only if someone listens.
#[macro_export]
macro_rules! debug {
    ($($message:tt)*) => { $crate::with_subscriber(|| $crate::tracing::debug!($($message)*)) };
}

/// The same for what is long or frequent, such as the form after a phase.
#[macro_export]
macro_rules! trace {
    ($($message:tt)*) => { $crate::with_subscriber(|| $crate::tracing::trace!($($message)*)) };
}

/// Whether anyone listens to the calling module at the level `DEBUG` or `TRACE`.
#[macro_export]
macro_rules! enabled {
    ($level:ident) => {
        $crate::with_subscriber(|| $crate::tracing::enabled!($crate::tracing::Level::$level))
    };
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    /// The variable is read once for a process, so the test runs itself again with it set.
    #[test]
    fn a_program_can_install_its_own_subscriber_afterwards() {
        if std::env::var_os(super::VARIABLE).is_some() {
            crate::debug!("ours");
            tracing::debug!("nobody's");
            tracing::subscriber::set_global_default(tracing_subscriber::fmt().finish()).unwrap();
            return;
        }
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again.env(super::VARIABLE, "debug").output().unwrap();
        let logged = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.success() && logged.contains("ours") && !logged.contains("nobody's"),
            "{output:?}"
        );
    }
}
