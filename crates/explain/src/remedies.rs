//! What graphlaunch itself can do about each cause.

use crate::timeline::Timeline;
use crate::trace::Trace;

/// The command that runs the traced program with its launches batched.
pub fn accelerate(trace: &Trace, skip_waits: bool) -> String {
    let option = if skip_waits { " --skip-waits" } else { "" };
    format!("`graphlaunch accelerate{option} -- {}`", trace.command.as_deref().unwrap_or("COMMAND"))
}

/// The whole remedy for `cause`: graphlaunch's part, and then `by_hand`.
pub fn with_graphlaunch(timeline: &Timeline<'_>, cause: &str, by_hand: &str) -> String {
    if timeline.is_rocm {
        return by_hand.into();
    }
    let (plain, skipping) = (accelerate(timeline.trace, false), accelerate(timeline.trace, true));
    let is_python = timeline.trace.is_python;
    let ours = match cause {
        "launch-bound" if is_python => format!(
            "Wrap the function in `graphlaunch.graphed`, or the loop in `graphlaunch.repeat`, which skip its Python \
             too. With no change at all, run {plain}."
        ),
        "launch-bound" => format!("Run {plain}, which batches the launches with no change to the program."),
        "host-sync" if timeline.waits_are_needless(timeline.steady_span) => format!(
            "Nothing is read back after these waits, so run {skipping}. The program's own timers then read wrong."
        ),
        "host-sync" if is_python => "Give the loop to `graphlaunch.repeat`, whose `until` tests a value on the GPU, and \
                                     take `.item()` and `print` out of its step."
            .into(),
        "host-sync" => format!(
            "{plain} batches the launches between the waits, but must keep the waits. Read results back less often, or \
             let a `Graph` or a plan end the loop on a flag on the GPU."
        ),
        "implicit-sync" if is_python => "`graphlaunch.graphed` and `graphlaunch.repeat` replay a step without allocating.".into(),
        "implicit-sync" | "pageable-copy" => format!("Mend this first: {plain} cannot batch across these calls."),
        "graph-rebuilt" | "graph-too-small" if is_python => {
            "`graphlaunch.repeat` builds a loop's graphs once and sizes them, and `graphlaunch.graphed` keeps one for \
             each shape."
                .into()
        }
        "graph-rebuilt" | "graph-too-small" => format!(
            "Launch the kernels plainly and run {plain}, which sizes its graphs, keeps them, and patches what changes."
        ),
        "same-stream" | "default-stream" => "A graphlaunch `Graph` or plan finds which kernels are independent, and runs \
                                             those side by side."
            .into(),
        "lazy-loading" => "`graphlaunch accelerate` does not change when kernels are loaded.".into(),
        "copy-engine" => "Neither streams nor `graphlaunch accelerate` can widen the link.".into(),
        "gpu-full" => "These kernels wait for room on the GPU, which `graphlaunch accelerate` cannot make.".into(),
        _ => "The GPU is not idle, so `graphlaunch accelerate` will gain little.".into(),
    };
    format!("{ours} {by_hand}")
}
