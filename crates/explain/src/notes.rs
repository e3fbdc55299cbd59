//! What a reader must know about the trace itself, and which questions it cannot answer.

use std::collections::BTreeMap;

use crate::causes::Idle;
use crate::span::Cover;
use crate::timeline::Timeline;
use crate::trace::{Kind, Profiler, Recorder, Role, Shape, Trace};
use crate::units::{bytes, count, percent, time};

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
    if trace.is_rocm() {
        notes.push("This trace is from an AMD GPU. graphlaunch itself runs only on NVIDIA's.".into());
    }
    if trace.has_whole_graphs {
        notes.push("Each replay of a graph counts as one kernel. To see inside, run nsys with --cuda-graph-trace=node.".into());
    }
    let Some((timeline, idle)) = main else {
        notes.extend(why_empty(trace));
        return notes;
    };
    // Profilers do not write events in the order of their times, so a cut can leave holes anywhere.
    let without_calls = if trace.truncated {
        "the trace shows no CUDA call. Those events may be among the missing ones"
    } else {
        "the host did work of its own, outside CUDA. A graph does not shorten that"
    };
    for (lost, reason) in [
        (idle.host_work, without_calls),
        (idle.loading, "kernels were loaded for their first use. That is paid once"),
        (
            idle.stalled,
            "work was queued. Another process may have been using it, or the trace may lack some work",
        ),
        (
            idle.in_replays,
            "one of the program's own CUDA graphs was queued or running. The profiler may have left out kernels of \
             those graphs, or they wait for the host or for another process",
        ),
    ] {
        let share = lost / timeline.steady_span.length();
        if share >= WORTH_A_NOTE {
            notes.push(format!("The GPU was idle for {} ({}) while {reason}.", time(lost), percent(share)));
        }
    }
    notes.extend(of_copies(timeline));
    notes.extend(of_collectives(timeline));
    let share = idle.slow_launches / timeline.steady_span.length();
    if let Some(call) = idle.slowest_launch.map(|call| &trace.calls[call]).filter(|_| share >= WORTH_A_NOTE) {
        notes.push(format!(
            "The GPU was idle for {} ({}) during single slow launches, of which one {} took {}. Such a call is usually \
             loading or compiling code, which is paid once.",
            time(idle.slow_launches),
            percent(share),
            trace.name(call.name),
            time(call.span.length()),
        ));
    }
    notes
}

/// Kernels that wait for other GPUs only seem to keep this one busy.
fn of_collectives(timeline: &Timeline<'_>) -> Option<String> {
    let kernels = timeline.steady_kernels().map(|(_, work)| work);
    let collectives = kernels.filter(|work| timeline.trace.name(work.name).starts_with("nccl"));
    let running = collectives.map(|work| work.span).collect::<Cover>().total();
    let share = running / timeline.steady_span.length();
    (share >= WORTH_A_NOTE).then(|| {
        format!(
            "NCCL's kernels ran for {} ({}). That is communication and waiting for other ranks, which a graph does not \
             shorten.",
            time(running),
            percent(share)
        )
    })
}

/// Says so if the GPU mostly copies, which is no fault in itself.
fn of_copies(timeline: &Timeline<'_>) -> Option<String> {
    let (mut spans, mut by_name) = (Vec::new(), BTreeMap::new());
    for (_, work) in timeline.steady_works() {
        if let Kind::Copy { bytes, .. } = work.kind {
            spans.push(work.span);
            let (taken, moved) = by_name.entry(work.name).or_insert((0.0, 0.0));
            (*taken, *moved) = (*taken + work.span.length(), *moved + bytes as f64);
        }
    }
    let (name, (taken, moved)) = by_name.into_iter().max_by(|(_, a), (_, b)| f64::total_cmp(&a.0, &b.0))?;
    let copying: Cover = spans.iter().copied().collect();
    let alone: f64 = copying.spans.iter().map(|span| span.length() - timeline.kernels.within(*span)).sum();
    let share = alone / timeline.steady_span.length();
    let computing = timeline.kernels.within(timeline.steady_span) / timeline.steady_span.length();
    let overlap =
        if computing >= WORTH_A_NOTE { ", or copy in a stream of its own while kernels run" } else { "" };
    (share >= 0.5).then(|| {
        format!(
            "The GPU only copied for {} ({}), mostly in `{}`, which moves {} at {}/s. A graph does not shorten that. \
             Copy less{overlap}.",
            time(alone),
            percent(share),
            timeline.trace.name(name),
            bytes(moved),
            bytes(moved / f64::max(taken, 1.0) * 1e6),
        )
    })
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

fn why_empty(trace: &Trace) -> Option<String> {
    let launches =
        trace.calls.iter().filter(|call| matches!(call.role, Role::KernelLaunch | Role::GraphLaunch)).count();
    let calls = count(trace.calls.len(), "CUDA call");
    Some(match &trace.recorder {
        Some(recorder) if !recorder.problems.is_empty() => return None,
        Some(recorder) if recorder.processes == 0 => {
            "The program never used CUDA, so there is nothing to explain. If it should have, check that it finds \
             a GPU, and that it passes its environment on to the process that does."
                .into()
        }
        _ if trace.truncated => "That part holds no GPU work.".into(),
        _ if launches > 0 => {
            let reason = if trace.has_counters {
                "The profiler read hardware counters, and so timed no kernel. Record it again without them"
            } else {
                "The launches failed, or the profiler could not time the GPU"
            };
            format!("The trace has {calls}, with {} among them, but none of the GPU's work. {reason}.", count(launches, "launch"))
        }
        Some(_) => "The program started CUDA, but ran no kernel and made no copy.".into(),
        None if !trace.calls.is_empty() => format!("The trace has {calls}, but no kernel ran and nothing was copied."),
        None => {
            let setting = if trace.profiler == Profiler::Nsight { "--trace=cuda" } else { "ProfilerActivity.CUDA" };
            format!("The trace holds no GPU work: the program never used CUDA, or was profiled without {setting}.")
        }
    })
}

pub fn unanswered(timeline: &Timeline<'_>) -> Vec<String> {
    let trace = timeline.trace;
    let kernels = || timeline.works.iter().filter(|work| work.is_kernel());
    let foreign = trace.recorder.is_none();
    let device = &timeline.device;
    let why_no_waves = match device.num_sms {
        0 => "it does not describe the device".into(),
        _ if timeline.is_rocm => "only NVIDIA's GPUs are modelled".into(),
        _ if timeline.occupancy(Shape { threads: 1, ..Shape::default() }).is_none() => {
            format!("compute capability {}.{} is not modelled", device.compute_major, device.compute_minor)
        }
        _ => "a launch's shape is unknown".to_owned(),
    };
    [
        (true, "whether two kernels are independent"),
        (
            timeline.works.iter().all(|work| work.call.is_none()),
            "why the GPU waits: it has no CUDA calls that match the GPU's work",
        ),
        (
            kernels().any(|work| timeline.waves(work).is_none()),
            &format!("whether a kernel fills the GPU: {why_no_waves}"),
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
