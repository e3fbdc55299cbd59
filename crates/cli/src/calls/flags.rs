//! Sorts the options of `run` into calls: each belongs to the `--entry` before it.

use std::path::Path;

use clap::{ArgMatches, Args, value_parser};
use graphlaunch::fronts_only::{ArchiveExt, CallExt, until_text};
use graphlaunch::{Archive, Call};

use crate::arguments::{Assignment, JobArguments, assignments};
use crate::failure::{Failure, Result};

#[derive(Args)]
pub struct StepArguments {
    /// Run the entry N times, in a loop on the device
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    steps: Vec<u64>,
    /// Make each step's output the next one's input. The first step takes it from the entry before
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = assignments())]
    feed: Vec<Assignment>,
    /// End the steps after one in which every element of the output has this value
    #[arg(long, value_name = "OUTPUT=VALUE", value_parser = assignments())]
    until: Vec<Assignment>,
    #[arg(skip)]
    owners: Owners,
}

/// For each use of an option, how many `--entry` stand before it.
#[derive(Default)]
struct Owners {
    input: Vec<usize>,
    steps: Vec<usize>,
    feed: Vec<usize>,
    until: Vec<usize>,
}

/// A call, as far as the command line says.
pub struct Planned<'a> {
    pub entry: &'a str,
    pub call: Call<'a>,
    /// What `--steps` gave it.
    pub steps: Option<u64>,
}

impl StepArguments {
    /// Notes where the options stood among the `matches` of `run`.
    pub fn note_order(&mut self, matches: &ArgMatches) {
        let places = |id: &str| matches.indices_of(id).into_iter().flatten();
        let owners =
            |id| places(id).map(|place| places("entry").filter(|entry| *entry < place).count()).collect();
        self.owners = Owners {
            input: owners("input"),
            steps: owners("steps"),
            feed: owners("feed"),
            until: owners("until"),
        };
    }

    pub fn are_given(&self) -> bool {
        !(self.steps.is_empty() && self.feed.is_empty() && self.until.is_empty())
    }

    /// The calls to make of `archive`, in order.
    pub fn calls<'a>(&self, job: &'a JobArguments, archive: &'a Archive) -> Result<Vec<Planned<'a>>> {
        let mut entries: Vec<&str> = job.entry.iter().map(String::as_str).collect();
        if entries.is_empty() {
            entries.push(archive.only_entry()?);
        }
        let Owners { steps, feed, until, .. } = &self.owners;
        if entries.len() > 1 && [steps, feed, until].iter().any(|owners| owners.contains(&0)) {
            return Err(Failure::input(
                "put --steps, --feed and --until behind the --entry that they are for",
            ));
        }
        let inputs = self.inputs(job, archive, &entries)?;
        let plan = |(position, (entry, inputs)): (usize, (&&'a str, Vec<&'a Assignment>))| {
            let call = inputs
                .iter()
                .fold(Call::new(entry), |call, input| call.input_file(&input.name, Path::new(&input.value)));
            let steps = owned_by(position, &self.steps, steps).last().copied();
            let feeds = owned_by(position, &self.feed, feed);
            let call = feeds.fold(call.steps(steps.unwrap_or(1)), |call, feed| {
                call.feed(&feed.name, feed.value.to_string_lossy().trim())
            });
            let call = match owned_by(position, &self.until, until).collect::<Vec<_>>()[..] {
                [] => call,
                [_] if steps.is_none() => {
                    return Err(Failure::input("--until needs --steps, the most steps to make"));
                }
                [until] => with_until(call, until)?,
                _ => {
                    return Err(Failure::input(format!(
                        "`{entry}` has several --until, and can test only one output"
                    )));
                }
            };
            Ok(Planned { entry, call, steps })
        };
        entries.iter().zip(inputs).enumerate().map(plan).collect()
    }

    /// The inputs of each of `entries`. One that the entry before it does not have goes to those that have it, and are
    /// not given their own.
    fn inputs<'a>(
        &self,
        job: &'a JobArguments,
        archive: &Archive,
        entries: &[&str],
    ) -> Result<Vec<Vec<&'a Assignment>>> {
        let variants = entries.iter().map(|entry| archive.manifest().variants_of(entry));
        let variants = variants.collect::<std::result::Result<Vec<_>, _>>();
        let variants =
            variants.map_err(|cause| Failure::input(format!("{}: {cause}", job.plan.display())))?;
        let takes = |call: usize, input: &Assignment| {
            variants[call].iter().any(|variant| variant.fillable(&input.name).is_some())
        };
        let (mut inputs, mut spare) = (vec![Vec::<&Assignment>::new(); entries.len()], Vec::new());
        for (input, before) in job.input.iter().zip(&self.owners.input) {
            let call = before.saturating_sub(1);
            if (*before == 0 || !takes(call, input)) && (0..entries.len()).any(|call| takes(call, input)) {
                spare.push(input);
            } else {
                // The last file for a name counts, as it does for a plan.
                inputs[call].retain(|earlier| earlier.name != input.name);
                inputs[call].push(input);
            }
        }
        for input in spare.into_iter().rev() {
            for (call, own) in inputs.iter_mut().enumerate().filter(|(call, _)| takes(*call, input)) {
                let mut feeds = owned_by(call, &self.feed, &self.owners.feed);
                let is_fed = call > 0 && feeds.any(|feed| feed.value == *input.name);
                if !is_fed && own.iter().all(|given| given.name != input.name) {
                    own.push(input);
                }
            }
        }
        Ok(inputs)
    }
}

/// The uses of an option that are for the call at `position`. Those before any `--entry` are for the first.
fn owned_by<'a, T>(position: usize, uses: &'a [T], owners: &[usize]) -> impl Iterator<Item = &'a T> {
    uses.iter()
        .zip(owners)
        .filter(move |(_, before)| before.saturating_sub(1) == position)
        .map(|(value, _)| value)
}

fn with_until<'a>(call: Call<'a>, Assignment { name, value }: &Assignment) -> Result<Call<'a>> {
    let text = value.to_string_lossy();
    let refuse = |cause| Failure::input(format!("--until {name}={text}: {cause}"));
    until_text(call, name, &text).map_err(refuse)
}
