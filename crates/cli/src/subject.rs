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

impl Subject {
    /// Reads the file, and makes the checks that need no device. `is_muted` says that no step will write a file.
    pub fn open(arguments: &JobArguments, is_muted: bool) -> Result<Self> {
        let mut subject = match is_archive(&arguments.plan) {
            true => Self::Archive(Archive::open(&arguments.plan)?),
            false => Self::Plan(Box::new(Plan::open(&arguments.plan)?)),
        };
        for Assignment { name, value } in &arguments.set {
            match &mut subject {
                Self::Plan(plan) => plan.set(name, &value.to_string_lossy())?,
                Self::Archive(archive) => archive.set(name, &value.to_string_lossy())?,
            }
        }
        for Assignment { name, value } in &arguments.input {
            match &mut subject {
                Self::Plan(plan) => plan.input(name, value)?,
                Self::Archive(archive) => archive.input(name, value)?,
            }
        }
        match (&mut subject, &arguments.save_into) {
            (Self::Plan(_), Some(_)) => {
                return Err(Failure::input(
                    "--save-into is for archives; a plan's paths start at its own folder",
                ));
            }
            (Self::Plan(plan), None) => plan.check()?,
            (Self::Archive(archive), _) if is_muted => archive.drop_saves(),
            (Self::Archive(archive), folder) => folder.iter().for_each(|folder| archive.save_into(folder)),
        }
        Ok(subject)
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
        loaded.notes().iter().for_each(console::note);
        Ok(loaded)
    }
}
