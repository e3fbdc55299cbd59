//! Captures some of the loop's steps, and says in the words of CUDA C++ why that failed.

use std::ops::Range;

use graphlaunch_cuda::{BatchStream, CapturedBatch, Uncapturable};

use super::{Enqueue, in_words};
use crate::Result;

const PAGEABLE: &str = "a copy to or from ordinary host memory, which a graph would make only later. \
                        Use memory from cudaMallocHost, or pass the value as a kernel's argument";
const UNJOINED: &str = "another stream that waits for the loop's. \
                        Make the loop's stream wait for it in turn, with cudaStreamWaitEvent, before the step ends";
const SOME_CALL: &str = "a call such as cudaDeviceSynchronize, cudaStreamSynchronize, cudaMemcpy, cudaMalloc or cudaFree, \
                         or a launch on the default stream";
const CALL_REMEDY: &str = "A step may only queue work on the loop's stream: do the rest in the host callback, \
                           or run the program under `graphlaunch accelerate`, where a step may do anything";

/// The start of a function's name in the driver, and what the runtime calls it. The first that fits counts.
const RUNTIME_NAMES: [(&str, &str); 10] = [
    ("cuCtxSynchronize", "cudaDeviceSynchronize"),
    ("cuMemAllocManaged", "cudaMallocManaged"),
    ("cuMemHostAlloc", "cudaMallocHost"),
    ("cuMemAlloc", "cudaMalloc"),
    ("cuMemFreeHost", "cudaFreeHost"),
    ("cuMemFree", "cudaFree"),
    ("cuMemcpy", "cudaMemcpy"),
    ("cuMemset", "cudaMemset"),
    ("cuStream", ""),
    ("cuEvent", ""),
];

/// What became of some steps under capture.
pub(super) struct Attempt {
    /// Those that the function was called for. It is not called again after a failure.
    pub steps: Range<u64>,
    /// What it gave for the last.
    pub called: Result<(), String>,
    /// Their work, or which of them cannot be captured and why.
    pub batch: Result<CapturedBatch, String>,
}

pub(super) fn capture(stream: &BatchStream, enqueue: &Enqueue, steps: Range<u64>) -> Result<Attempt> {
    let (capture, mut called, mut last) = (stream.begin()?, Ok(()), steps.start);
    for step in steps.clone() {
        (called, last) = (enqueue(step), step);
        if called.is_err() || !capture.is_valid() {
            break;
        }
    }
    let steps = steps.start..last + 1;
    let fault =
        |culprit, what: &str| Err(format!("{} cannot be captured, because of {what}", in_words(culprit)));
    let batch = match capture.end()? {
        Ok(batch) if batch.uses_pageable_memory => fault(&steps, PAGEABLE),
        Ok(batch) => Ok(batch),
        Err(Uncapturable::Unjoined) => fault(&steps, UNJOINED),
        Err(Uncapturable::Call(call)) => {
            let call = call.map_or(SOME_CALL.into(), |call| as_written(&call));
            fault(&(last..last + 1), &format!("{call}. {CALL_REMEDY}"))
        }
    };
    Ok(Attempt { steps, called, batch })
}

/// A call of the driver's `function`, as most programs would have written it.
fn as_written(function: &str) -> String {
    if function.starts_with("cuLaunchKernel") {
        return format!("a launch on the default stream ({function})");
    }
    let ending = if function.ends_with("Async") { "Async" } else { "" };
    match RUNTIME_NAMES.iter().find(|(start, _)| function.starts_with(start)) {
        Some((_, "")) => format!("a call of cuda{} ({function})", &function["cu".len()..]),
        Some((_, name)) => format!("a call of {name}{ending} ({function})"),
        None => format!("a call of {function}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_named_as_the_runtime_names_it() {
        for (function, expected) in [
            ("cuCtxSynchronize", "a call of cudaDeviceSynchronize (cuCtxSynchronize)"),
            ("cuStreamSynchronize", "a call of cudaStreamSynchronize (cuStreamSynchronize)"),
            ("cuMemcpyDtoHAsync", "a call of cudaMemcpyAsync (cuMemcpyDtoHAsync)"),
            ("cuMemFreeHost", "a call of cudaFreeHost (cuMemFreeHost)"),
            ("cuLaunchKernelEx", "a launch on the default stream (cuLaunchKernelEx)"),
            ("cuModuleUnload", "a call of cuModuleUnload"),
        ] {
            assert_eq!(as_written(function), expected);
        }
    }
}
