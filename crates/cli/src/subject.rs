//! What a command is given: a plan or an archive, with the command line's changes.

use graphlaunch::fronts_only::{ArchiveExt, is_archive};
use graphlaunch::{Archive, Device, LoadedPlan, Plan};

use crate::arguments::{Assignment, JobArguments};
use crate::console;
use crate::failure::{Failure, Result};

pub enum Subject {
    Plan(Box<Plan>),
    Archive(Archive),
}

/// The archive with its parameters set, and without inputs.
pub fn open_archive(arguments: &JobArguments, is_muted: bool) -> Result<Archive> {
    let mut archive = Archive::open(&arguments.plan)?;
    arguments
        .set
        .iter()
        .try_for_each(|Assignment { name, value }| archive.set(name, &value.to_string_lossy()))?;
    match &arguments.save_into {
        _ if is_muted => archive.drop_saves(),
        folder => folder.iter().for_each(|folder| archive.save_into(folder)),
    }
    Ok(archive)
}

impl Subject {
    /// Reads the file, and makes the checks that need no device. `is_muted` says that no step will write a file.
    pub fn open(arguments: &JobArguments, is_muted: bool) -> Result<Self> {
        if is_archive(&arguments.plan) {
            let mut archive = open_archive(arguments, is_muted)?;
            match &arguments.entry[..] {
                [] => {}
                [entry] => archive.choose_entry(entry),
                _ => return Err(Failure::input("only `run` takes more than one --entry")),
            }
            arguments.input.iter().try_for_each(|Assignment { name, value }| archive.input(name, value))?;
            return Ok(Self::Archive(archive));
        }
        let mut plan = Plan::open(&arguments.plan)?;
        arguments
            .set
            .iter()
            .try_for_each(|Assignment { name, value }| plan.set(name, &value.to_string_lossy()))?;
        arguments.input.iter().try_for_each(|Assignment { name, value }| plan.input(name, value))?;
        if arguments.save_into.is_some() {
            return Err(Failure::input(
                "--save-into is for archives; a plan's paths start at its own folder",
            ));
        }
        if !arguments.entry.is_empty() {
            return Err(Failure::input("--entry is for archives; a plan runs its graph `main`"));
        }
        plan.check()?;
        Ok(Self::Plan(Box::new(plan)))
    }

    pub fn skip_contents(&mut self) {
        match self {
            Self::Plan(plan) => plan.skip_contents(),
            Self::Archive(archive) => archive.skip_contents(),
        }
    }

    pub fn load(&self, device: &Device) -> Result<LoadedPlan> {
        // SAFETY: whoever names a plan or an archive vouches for it, as for any program.
        let loaded = unsafe {
            match self {
                Self::Plan(plan) => plan.load(device)?,
                Self::Archive(archive) => archive.load(device)?,
            }
        };
        let [reshaped, _] = self.input_warnings();
        for note in loaded.notes() {
            console::remark(if reshaped.contains(note) { "warning" } else { "note" }, note);
        }
        Ok(loaded)
    }

    /// Of the marked inputs whose files have another shape, and of those that have no file.
    pub fn input_warnings(&self) -> [Vec<String>; 2] {
        match self {
            Self::Plan(_) => Default::default(),
            Self::Archive(archive) => archive.input_warnings(),
        }
    }
}
