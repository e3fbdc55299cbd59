//! `graphlaunch check`.

use graphlaunch::Verdict;
use serde::Serialize;

use crate::failure::Result;
use crate::job::{Job, Origin};
use crate::{Status, console};

#[derive(Serialize)]
struct Outcome<'a> {
    #[serde(flatten)]
    origin: Origin,
    verdict: &'static str,
    message: &'a str,
    difference: Option<Difference<'a>>,
    warnings: &'a [String],
}

#[derive(Serialize)]
struct Difference<'a> {
    step: &'a str,
    buffer: &'a str,
    element: &'a [usize],
}

pub fn check(job: &Job<'_>) -> Result<Status> {
    let options = job.arguments.options(job.arguments.mode.unwrap_or_default());
    let check = job.graph().check(&options)?;
    let (verdict, status) = match check.verdict() {
        Verdict::Same => ("same", Status::Done),
        Verdict::NotDeterministic => ("not_deterministic", Status::Done),
        _ => ("different", Status::Failed),
    };
    // The check leaves the buffers as it found them.
    if status == Status::Done && !job.arguments.output.is_empty() {
        job.run(&mut job.graph().compile_with(&options)?)?;
        job.write_outputs()?;
    }
    check.warnings().iter().for_each(|warning| console::remark("warning", warning));
    let text = check.to_string();
    let outcome = Outcome {
        origin: job.origin(),
        verdict,
        message: text.split("\nwarning: ").next().unwrap_or_default(),
        difference: check.difference().map(|found| Difference {
            step: found.step(),
            buffer: found.buffer(),
            element: found.element(),
        }),
        warnings: check.warnings(),
    };
    console::result(&outcome, || format!("{}\n", outcome.message))?;
    Ok(status)
}
