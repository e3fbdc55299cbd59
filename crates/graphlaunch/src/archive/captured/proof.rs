//! The proof of a saved capture: checks that the file gives the same results as the graph, or says why not.

use std::path::Path;
use std::time::{Duration, Instant};

use super::replayer::{self, Answer, Request, digest};
use super::save::{RelocatedCaptures, read};
use crate::archive::SaveOptions;
use crate::loaded::Entry;
use crate::{Error, Mode, Options, Result};

const WITHOUT: &str = "to save without this proof, set `verify` to false";
/// The least speed at which the other process is expected to read the file.
const BYTES_A_SECOND: u64 = 10 << 20;

impl RelocatedCaptures<'_> {
    /// Runs the graph here and the archive at `path` elsewhere, and compares every named buffer.
    pub fn prove(&self, path: &Path, entries: &[Entry], options: &SaveOptions) -> Result<()> {
        let entries: Vec<&Entry> = entries.iter().filter(|entry| !entry.buffer.is_temporary()).collect();
        let started = Instant::now();
        let expected = self
            .results(&entries)
            .map_err(|error| error.within("the graph was run to verify the file, and failed"))?;
        let patience =
            Duration::from_secs(120 + path.metadata()?.len() / BYTES_A_SECOND) + 20 * started.elapsed();

        let is_blank = |entry: &Entry| {
            options.blank.iter().any(|blank| std::sync::Arc::ptr_eq(blank, &entry.buffer.part.allocation))
        };
        let inputs = entries.iter().filter(|entry| entry.is_input && is_blank(entry));
        let inputs = inputs
            .map(|entry| Ok((entry.name.clone(), entry.buffer.to_bytes()?)))
            .collect::<Result<Vec<_>>>()?;
        let request = Request {
            archive: std::path::absolute(path)?.into_os_string(),
            device: self.graph.device.to_string(),
            taken: self.addresses(),
            inputs: inputs.iter().map(|(name, bytes)| (name.clone(), bytes.len())).collect(),
            compared: entries.iter().map(|entry| entry.name.clone()).collect(),
        };
        let finding = match replayer::ask(&request, inputs.iter().map(|(_, bytes)| &bytes[..]), patience) {
            Answer::Digests(found) if found == expected => return Ok(()),
            Answer::CannotTry(cause) => {
                return Err(Error::other(format!(
                    "the file cannot be verified in a fresh process: {cause}; {WITHOUT}"
                )));
            }
            Answer::Failed(cause) => format!("it fails ({})", cause.split(". ").next().unwrap_or_default()),
            Answer::Digests(found) => {
                let differing = |other: &[String]| {
                    let names = entries
                        .iter()
                        .zip(expected.iter().zip(other))
                        .filter(|(_, (one, other))| one != other);
                    names.map(|(entry, _)| format!("`{}`", entry.name)).collect::<Vec<_>>().join(", ")
                };
                let again = self.results(&entries)?;
                if again != expected {
                    return Err(Error::input(format!(
                        "two runs of the graph itself give different bits in {}, so the file cannot be verified; \
                         if captured code passes something new on each call, `check` names it. Otherwise use deterministic kernels or, {WITHOUT}",
                        differing(&again)
                    )));
                }
                format!("it gives other bits in {}", differing(&found))
            }
        };
        let cause = match self.doubts() {
            [] => "A captured kernel depends on something that its arguments do not show: a stored or disguised pointer, \
                   freed or host memory, a texture, or work on a stream that was not captured"
                .into(),
            doubts => format!("The likely cause: {}", doubts.join("; ")),
        };
        Err(Error::input(format!("replayed in a fresh process at other addresses, {finding}. {cause}")))
    }

    /// The digests of `entries` after one plain run, which is then undone.
    fn results(&self, entries: &[&Entry]) -> Result<Vec<String>> {
        let (graph, device) = (self.graph, &self.graph.device);
        let snapshot = graph.snapshot()?;
        let state =
            self.state().map(|range| Ok((range.start, read(device, range)?))).collect::<Result<Vec<_>>>()?;
        let ran =
            graph.compile_with(&Options::new().mode(Mode::Plain)).and_then(|mut executable| executable.run());
        let digests = ran.and_then(|_| entries.iter().map(|entry| digest(&entry.buffer)).collect());
        let restore = |(address, bytes): &(u64, Vec<u8>)| {
            if read(device, *address..address + bytes.len() as u64)? == *bytes {
                return Ok(());
            }
            // SAFETY: the range was read a moment ago, and the run has ended.
            unsafe { device.backend().write(*address, bytes) }.map_err(Error::backend)
        };
        let restored = state.iter().try_for_each(restore).and_then(|()| snapshot.restore());
        digests.and_then(|digests| restored.map(|()| digests))
    }
}
