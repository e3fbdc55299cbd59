//! Temporary folders that a process can also remove when a signal is about to end it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The folders that exist. They are created, written and removed under this lock.
static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn folders() -> MutexGuard<'static, Vec<PathBuf>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes every [`Scratch`], for a process that is about to end without running destructors.
///
/// Any thread that then creates, writes or drops one blocks for ever.
pub fn abandon_scratch() {
    let folders = folders();
    for folder in folders.iter() {
        // Nothing more can be done about one that stays.
        let _ = std::fs::remove_dir_all(folder);
    }
    std::mem::forget(folders);
}

/// A temporary folder, which is removed when this is dropped.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// An empty folder under `TMPDIR`.
    pub fn new() -> io::Result<Self> {
        let mut folders = folders();
        let path = tempfile::tempdir()?.keep();
        folders.push(path.clone());
        Ok(Self(path))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Runs `write`, which may make folders inside this one, and so must not run once it is abandoned.
    pub(crate) fn fill<T>(&self, write: impl FnOnce(&Path) -> T) -> T {
        let _folders = folders();
        write(&self.0)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut folders = folders();
        // Nothing more can be done if it stays.
        let _ = std::fs::remove_dir_all(&self.0);
        folders.retain(|folder| *folder != self.0);
    }
}
