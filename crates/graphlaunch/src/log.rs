//! `GRAPHLAUNCH_LOG`, which prints the library's `tracing` events on the standard error.

use std::sync::Once;

use tracing::Level;

const VARIABLE: &str = "GRAPHLAUNCH_LOG";

/// Starts the log if the environment asks for it. A subscriber that the program has installed keeps its place.
pub(crate) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let Some(value) = std::env::var_os(VARIABLE) else { return };
        let level = match value.to_string_lossy().to_lowercase().as_str() {
            "" | "0" | "off" => return,
            "debug" => Level::DEBUG,
            "trace" => Level::TRACE,
            other => {
                return eprintln!(
                    "graphlaunch: {VARIABLE} is `{other}`, so nothing is logged; set it to `debug` for each decision, or to `trace` for the form after each phase too"
                );
            }
        };
        let subscriber = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).without_time().finish();
        let _ = tracing::subscriber::set_global_default(subscriber);
    });
}
