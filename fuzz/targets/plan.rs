//! Reads a plan and makes every check that needs no device. None of the files that it names is opened.

#![no_main]

use graphlaunch::Plan;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut plan = match Plan::parse(text, "fuzz.toml", "") {
        Ok(plan) => plan,
        Err(error) => return assert!(error.to_string().starts_with("fuzz.toml"), "{error}"),
    };
    let _ = plan.check();
    // A comment on the first line is a value for `n`.
    if let Some(value) = text.lines().next().and_then(|line| line.strip_prefix('#')) {
        let _ = plan.set("n", value).and_then(|()| plan.check());
    }
});
