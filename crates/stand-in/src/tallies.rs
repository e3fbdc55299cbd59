//! The counts for `--report`. Each process keeps a file of them, which is also renewed as it runs, since a process may
//! end without running its exit handlers.

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use graphlaunch_batcher::tally::{FOLDER_VARIABLE, Tally};

use crate::{lanes, lock, os, process};

const RENEW_EVERY: Duration = Duration::from_millis(200);

/// All but what the live lanes have counted.
static REST: LazyLock<Mutex<Tally>> = LazyLock::new(Mutex::default);

pub fn add(tally: Tally) {
    if process::is_reporting() {
        lock(&REST).add(tally);
    }
}

/// Says what was left undone and why, under the name of a kernel or under "".
pub fn note(kernel: &str, note: &str) {
    if process::is_reporting() {
        lock(&REST).note(kernel, note);
    }
}

pub fn keep_up_to_date() {
    if process::is_reporting() {
        os::spawn(|| {
            loop {
                write();
                std::thread::sleep(RENEW_EVERY);
            }
        });
    }
}

pub fn write() {
    /// The time is in the name because `exec` keeps the process's number.
    static FILE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        Some(
            PathBuf::from(std::env::var_os(FOLDER_VARIABLE)?)
                .join(format!("{}-{time}.tally", std::process::id())),
        )
    });
    static WRITTEN: Mutex<String> = Mutex::new(String::new());

    let Some(file) = FILE.as_ref().filter(|_| process::is_reporting()) else { return };
    let mut written = lock(&WRITTEN);
    let mut tally = lock(&REST).clone();
    tally.counts.skipped_waits = crate::skipping::skipped();
    tally.counts.launches += crate::resting::launches();
    let is_whole = lanes::visit(Duration::from_millis(10), |queue| tally.add(queue.tally()));
    let (text, draft) = (tally.to_text(), file.with_extension("draft"));
    if is_whole
        && text != *written
        && std::fs::write(&draft, &text).and_then(|()| std::fs::rename(draft, file)).is_ok()
    {
        *written = text;
    }
}
