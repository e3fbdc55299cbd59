//! The proof of a saved capture: checks that the file gives the same results as the graph, or says why not.

use std::path::Path;
use std::time::{Duration, Instant};

use super::replayer::{self, Answer, Request, Run, digest};
use super::save::{RelocatedCaptures, read};
use crate::archive::save::Callable;
use crate::loaded::Named;
use crate::{Error, Mode, Options, Result};

const WITHOUT: &str = "to save without this proof, set `verify` to false";
/// The least speed at which the other process is expected to read the file.
const BYTES_A_SECOND: u64 = 10 << 20;

/// The buffers to compare, each with the position of the graph after whose run it is compared.
type Compared<'a> = [(usize, &'a Named)];

fn of<'a>(position: usize, compared: &Compared<'a>) -> impl Iterator<Item = &'a Named> {
    compared.iter().filter(move |(own, _)| *own == position).map(|(_, named)| *named)
}

impl RelocatedCaptures<'_> {
    /// Runs each of `callables` here and from the archive at `path` elsewhere, each from the saved state, and compares
    /// its named buffers and the `shared` ones.
    pub(in crate::archive) fn prove(
        &self,
        path: &Path,
        callables: &[Callable<'_>],
        shared: &[Named],
    ) -> Result<()> {
        let compared = callables.iter().enumerate().flat_map(|(position, callable)| {
            let lasting = callable.names.iter().chain(shared).filter(|named| !named.buffer.is_temporary());
            lasting.map(move |named| (position, named))
        });
        let compared: Vec<_> = compared.collect();
        let started = Instant::now();
        let expected = self
            .results(callables, &compared)
            .map_err(|error| error.within("the graph was run to verify the file, and failed"))?;
        let patience =
            Duration::from_secs(120 + path.metadata()?.len() / BYTES_A_SECOND) + 20 * started.elapsed();

        let run = |(position, callable): (usize, &Callable<'_>)| Run {
            inputs: callable.examples.iter().map(|(name, bytes)| (name.clone(), bytes.len())).collect(),
            compared: of(position, &compared).map(|named| named.name.clone()).collect(),
        };
        let request = Request {
            archive: std::path::absolute(path)?.into_os_string(),
            device: self.graph.device.to_string(),
            taken: self.addresses(),
            runs: callables.iter().enumerate().map(run).collect(),
        };
        let inputs: Vec<_> =
            callables.iter().flat_map(|callable| callable.examples).map(|(_, bytes)| &bytes[..]).collect();
        let finding = match replayer::ask(&request, inputs.into_iter(), patience) {
            Answer::Digests(found) if found == expected => return Ok(()),
            Answer::CannotTry(cause) => {
                return Err(Error::other(format!(
                    "the file cannot be verified in a fresh process: {cause}; {WITHOUT}"
                )));
            }
            Answer::Failed(cause) => format!("it fails ({})", cause.split(". ").next().unwrap_or_default()),
            Answer::Digests(found) => {
                let differing = |other: &[String]| {
                    let names = compared
                        .iter()
                        .zip(expected.iter().zip(other))
                        .filter(|(_, (one, other))| one != other);
                    let title =
                        |((position, named), _): (&(usize, &Named), _)| match callables[*position].entry {
                            Some(entry) => format!("`{}` of `{entry}`", named.name),
                            None => format!("`{}`", named.name),
                        };
                    names.map(title).collect::<Vec<_>>().join(", ")
                };
                let again = self.results(callables, &compared)?;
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

    /// The digests of the buffers after one plain run of each graph, which is undone before the next.
    fn results(&self, callables: &[Callable<'_>], compared: &Compared<'_>) -> Result<Vec<String>> {
        let device = &self.graph.device;
        let snapshot = self.graph.snapshot()?;
        let state =
            self.state().map(|range| Ok((range.start, read(device, range)?))).collect::<Result<Vec<_>>>()?;
        let run = |position, callable: &Callable<'_>| {
            for (name, bytes) in callable.examples {
                let mut inputs = of(position, compared).filter(|named| named.name == *name);
                inputs.try_for_each(|input| input.buffer.write_bytes(bytes))?;
            }
            callable.graph.compile_with(&Options::new().mode(Mode::Plain))?.run()?;
            of(position, compared).map(|named| digest(&named.buffer)).collect::<Result<Vec<_>>>()
        };
        let restore = |(address, bytes): &(u64, Vec<u8>)| {
            if read(device, *address..address + bytes.len() as u64)? == *bytes {
                return Ok(());
            }
            // SAFETY: the range was read a moment ago, and the run has ended.
            unsafe { device.backend().write(*address, bytes) }.map_err(Error::backend)
        };
        let mut digests = Vec::new();
        for (position, callable) in callables.iter().enumerate() {
            let ran = run(position, callable);
            let restored = state.iter().try_for_each(restore).and_then(|()| snapshot.restore());
            digests.extend(ran?);
            restored?;
        }
        Ok(digests)
    }
}
