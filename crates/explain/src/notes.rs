//! What a reader must know about the trace itself, and which questions it cannot answer.

use crate::causes::Idle;
use crate::timeline::Timeline;
use crate::trace::{Recorder, Trace};
use crate::units::{count, percent, time};

/// Idle time that no cause explains is mentioned from this share of the steady state.
const WORTH_A_NOTE: f64 = 0.2;

pub fn notes(trace: &Trace, main: Option<(&Timeline<'_>, &Idle)>) -> Vec<String> {
    let mut notes = trace.recorder.as_ref().map(of_recording).unwrap_or_default();
    if trace.truncated {
        notes.push("The trace is truncated. This report covers the part that could be read.".into());
    }
    if trace.unreadable > 0 {
        notes.push(format!(
            "{} had no usable time, and had to be left out.",
            count(trace.unreadable, "event")
        ));
    }
    let Some((timeline, idle)) = main else {
        notes.extend(why_empty(trace).map(String::from));
        return notes;
    };
    for (lost, reason) in [
        (idle.host_work, "the host did work of its own, outside CUDA. A graph does not shorten that"),
        (idle.loading, "kernels were loaded for their first use. That is paid once"),
        (idle.stalled, "work was queued. Another process may have been using it"),
    ] {
        let share = lost / timeline.steady_span.length();
        if share >= WORTH_A_NOTE {
            notes.push(format!("The GPU was idle for {} ({}) while {reason}.", time(lost), percent(share)));
        }
    }
    notes
}

fn of_recording(recorder: &Recorder) -> Vec<String> {
    let mut notes: Vec<_> =
        recorder.problems.iter().map(|text| text.replace(char::is_control, " ")).collect();
    if let Some(signal) = recorder.signal {
        notes.push(format!(
            "The program was ended by signal {signal}. This report covers what ran until then."
        ));
    }
    if recorder.dropped > 0 {
        let dropped = count(recorder.dropped, "record");
        notes.push(format!("CUPTI dropped {dropped}, so some gaps may not be real. Trace a shorter run."));
    }
    if recorder.cut_short > 0 {
        let processes = count(recorder.cut_short, "process");
        notes.push(format!(
            "The records of {processes} may be truncated: it was killed, left through _exit, or still runs."
        ));
    }
    if recorder.unfinished > 0 {
        notes.push(format!(
            "{} had not finished when the program ended.",
            count(recorder.unfinished, "launch")
        ));
    }
    notes
}

fn why_empty(trace: &Trace) -> Option<&'static str> {
    Some(match &trace.recorder {
        Some(recorder) if !recorder.problems.is_empty() => return None,
        Some(recorder) if recorder.processes == 0 => {
            "The program never used CUDA, so there is nothing to explain. If it should have, check that it finds \
             a GPU, and that it passes its environment on to the process that does."
        }
        _ if trace.truncated => "That part holds no GPU work.",
        Some(_) => "The program started CUDA, but ran no kernel and made no copy.",
        None => {
            "The trace holds no GPU work: the program never used CUDA, or was profiled without \
             ProfilerActivity.CUDA."
        }
    })
}

pub fn unanswered(timeline: &Timeline<'_>) -> Vec<String> {
    let trace = timeline.trace;
    let kernels = || timeline.works.iter().filter(|work| work.is_kernel());
    let foreign = trace.recorder.is_none();
    [
        (true, "whether two kernels are independent"),
        (
            timeline.works.iter().all(|work| work.call.is_none()),
            "why the GPU waits: it has no CUDA calls that match the GPU's work",
        ),
        (
            kernels().any(|work| timeline.waves(work).is_none()),
            "whether a kernel fills the GPU: a launch shape or the device is unknown",
        ),
        (trace.streams.is_empty(), "whether streams wait for the default stream: it lacks their flags"),
        (foreign && trace.loads.is_empty(), "whether lazy loading held a kernel up: it records no loading"),
        (foreign, "what the profiler itself cost: the launch costs of an H100 are assumed"),
    ]
    .into_iter()
    .filter(|(applies, _)| *applies)
    .map(|(_, question)| question.into())
    .collect()
}
