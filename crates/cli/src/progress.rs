//! A progress bar on a terminal, for work that turns out to be long.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

/// Work that is quicker than this shows nothing.
const DELAY: Duration = Duration::from_millis(500);

pub struct Progress {
    unit: &'static str,
    started: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(unit: &'static str) -> Self {
        Self { unit, started: Instant::now(), bar: None }
    }

    pub fn show(&mut self, done: u64, total: Option<u64>) {
        if self.started.elapsed() < DELAY {
            return;
        }
        let bar = self.bar.get_or_insert_with(|| {
            let (bar, template) = match total {
                Some(total) => {
                    (ProgressBar::new(total), "{bar:30} {human_pos} of {human_len} {msg}, {eta} left")
                }
                None => (ProgressBar::no_length(), "{human_pos} {msg}"),
            };
            let style =
                ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
            bar.with_style(style).with_message(self.unit).with_position(done)
        });
        bar.set_position(done);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}
