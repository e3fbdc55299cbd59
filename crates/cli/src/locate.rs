//! Finds the step that caused a GPU fault. A fault leaves this process's CUDA context unusable, so it uses a
//! new process.

use std::ffi::OsString;
use std::process::Stdio;

use graphlaunch::ErrorKind;

use crate::arguments::JobArguments;
use crate::console;
use crate::failure::Failure;

/// Makes each step wait for the one before. An error that lists several suspects recommends it.
const VARIABLE: &str = "GRAPHLAUNCH_LOCATE_FAULTS";

/// `failure`, with the exact step if it lists several and a second run can tell which.
pub fn sharpen(failure: Failure, arguments: &JobArguments, device: &str) -> Failure {
    let is_second_run = std::env::var_os(VARIABLE).is_some_and(|value| value == "1");
    if failure.kind != ErrorKind::Fault || !failure.message.contains(VARIABLE) || is_second_run {
        return failure;
    }
    console::note("a kernel faulted; running the plan again a step at a time, to learn which");
    let second_run = crate::launcher().and_then(|mut command| {
        command.args(words(arguments, device)).env(VARIABLE, "1").stdin(Stdio::null()).output()
    });
    match second_run {
        Ok(output) => conclude(failure, &output.stdout),
        Err(_) => failure,
    }
}

/// The same work, with no outputs.
fn words(arguments: &JobArguments, device: &str) -> Vec<OsString> {
    let mut words: Vec<OsString> = ["run", "--json", "--mute", "--device", device].map(Into::into).into();
    words.extend(arguments.entry.iter().map(|entry| format!("--entry={entry}").into()));
    for (option, assignments) in [("set", &arguments.set), ("input", &arguments.input)] {
        for assignment in assignments {
            words.push(OsString::from_iter([
                format!("--{option}={}=", assignment.name).as_ref(),
                &*assignment.value,
            ]));
        }
    }
    words.extend(["--".into(), arguments.plan.clone().into()]);
    words
}

fn conclude(failure: Failure, answer: &[u8]) -> Failure {
    let answer: serde_json::Value = serde_json::from_slice(answer).unwrap_or_default();
    let message = match (answer["error"]["kind"].as_str(), answer["error"]["message"].as_str()) {
        (Some("fault"), Some(exact)) => exact.into(),
        (_, Some(other)) => format!("{}\nThe second run failed for another reason: {other}", failure.message),
        _ if answer.is_object() => format!(
            "{}\nIt did not fault a step at a time, so a kernel may touch more than its arguments",
            failure.message
        ),
        _ => failure.message,
    };
    Failure::new(ErrorKind::Fault, message)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::arguments::{self, Arguments};

    fn job(words: impl IntoIterator<Item = OsString>) -> JobArguments {
        match Arguments::parse_from(["graphlaunch".into()].into_iter().chain(words)).command {
            arguments::Command::Run(run) => run.job,
            _ => panic!("not a run"),
        }
    }

    #[test]
    fn the_second_run_has_the_inputs_and_no_outputs() {
        let first = ["run", "--set=n=2 * m", "--input=x=a=b c", "--output=x=out", "--", "-plan.toml"];
        let second = job(words(&job(first.map(Into::into)), "cuda:1"));
        assert_eq!((second.plan.to_str(), &*second.device), (Some("-plan.toml"), "cuda:1"));
        assert_eq!((&*second.set[0].name, second.set[0].value.to_str()), ("n", Some("2 * m")));
        assert_eq!(second.input[0].value, "a=b c");
        assert!(second.output.is_empty());
    }

    #[test]
    fn only_a_second_fault_replaces_the_first() {
        let after =
            |answer: &str| conclude(Failure::new(ErrorKind::Fault, "a or b"), answer.as_bytes()).message;
        assert_eq!(after(r#"{"error": {"kind": "fault", "message": "b"}}"#), "b");
        assert!(after(r#"{"error": {"kind": "input", "message": "no file"}}"#).starts_with("a or b\n"));
        assert!(after(r#"{"launches": 3}"#).contains("did not fault"));
        assert_eq!(after(""), "a or b");
    }
}
