//! Writes files whole or not at all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::NamedTempFile;

/// The kernel's own limit on a chain of symbolic links.
const MAX_LINKS: usize = 40;

/// The paths of the drafts that exist. Drafts are created and committed under this lock.
static DRAFTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn drafts() -> MutexGuard<'static, Vec<PathBuf>> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Deletes every draft, for a process that is about to end without running destructors.
///
/// Any thread that then creates, commits or drops a draft blocks for ever, so no file changes afterwards.
pub fn abandon_drafts() {
    let drafts = drafts();
    for path in drafts.iter() {
        // Nothing more can be done about one that stays.
        let _ = fs::remove_file(path);
    }
    std::mem::forget(drafts);
}

/// A draft's entry in [`DRAFTS`].
struct Listed(PathBuf);

impl Drop for Listed {
    fn drop(&mut self) {
        drafts().retain(|path| *path != self.0);
    }
}

enum Destination {
    /// Shared with whatever else the process prints, even if the shell sent it to a file.
    Stdout,
    Stderr,
    /// A pipe, a device or an inherited descriptor, which cannot be replaced.
    Stream(PathBuf),
    /// A regular file, or nothing yet.
    File(PathBuf),
}

/// A file that takes the place of another, as [`write()`](crate::write) does it, once it is committed.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
    listed: Listed,
}

impl Draft {
    /// An empty file beside `path`, which must be a regular file or nothing yet.
    pub fn new(path: &Path) -> io::Result<Self> {
        match destination(path)? {
            Destination::File(path) => Self::beside(path),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    fn beside(path: PathBuf) -> io::Result<Self> {
        let mut drafts = drafts();
        let file = draft_for(&path)?;
        drafts.push(file.path().into());
        Ok(Self { listed: Listed(file.path().into()), file, path })
    }

    /// The file to write to.
    pub fn file(&mut self) -> &mut File {
        self.file.as_file_mut()
    }

    /// Where the draft can be read.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Puts the draft in its place. Dropping it instead leaves no trace.
    pub fn commit(self) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        Batch(vec![self]).replace_all().map_err(|(_, error)| error)
    }
}

/// Files that take their places together, and only once all of them are on the disk.
#[derive(Default)]
pub(crate) struct Batch(Vec<Draft>);

impl Batch {
    /// Adds the file that `content` writes. A pipe or a device cannot wait for the others, and is written at once.
    pub fn add(
        &mut self,
        path: &Path,
        content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let fill = |out: &mut dyn Write| {
            let mut buffered = BufWriter::with_capacity(1 << 16, out);
            content(&mut buffered)?;
            buffered.flush()
        };
        match destination(path)? {
            Destination::Stdout => fill(&mut io::stdout().lock()),
            Destination::Stderr => fill(&mut io::stderr().lock()),
            Destination::Stream(path) => fill(&mut OpenOptions::new().append(true).open(path)?),
            Destination::File(path) => {
                let mut draft = Draft::beside(path)?;
                fill(draft.file())?;
                draft.file().sync_all()?;
                self.0.push(draft);
                Ok(())
            }
        }
    }

    /// Puts every file in its place. Dropping the batch instead leaves no trace.
    pub fn commit(self) -> Result<(), crate::Error> {
        self.replace_all().map_err(|(path, error)| crate::unwritable(&path, &error))
    }

    fn replace_all(self) -> Result<(), (PathBuf, io::Error)> {
        let (files, _listed): (Vec<_>, Vec<_>) =
            self.0.into_iter().map(|draft| ((draft.file, draft.path), draft.listed)).unzip();
        // A signal's clean-up waits for this lock, so it finds all the files replaced or none.
        let _drafts = drafts();
        files.into_iter().try_for_each(|(file, path)| {
            file.persist(&path).map(drop).map_err(|failure| (path, failure.error))
        })
    }
}

/// Writes the file that `content` writes, whole or not at all, as [`write()`](crate::write) does an array.
pub fn write_file(path: &Path, content: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut batch = Batch::default();
    batch.add(path, content)?;
    batch.replace_all().map_err(|(_, error)| error)
}

pub(crate) fn check(path: &Path) -> io::Result<()> {
    match destination(path)? {
        Destination::File(path) => Draft::beside(path).map(drop),
        // Opening a pipe would wait for its reader, and closing it would end the reader's input.
        Destination::Stream(path) => fs::metadata(path).map(drop),
        Destination::Stdout | Destination::Stderr => Ok(()),
    }
}

/// Follows links one at a time, since the last may dangle and one in `/proc` must not be followed.
fn destination(path: &Path) -> io::Result<Destination> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let names_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let Some(name) = path.file_name().filter(|_| !names_folder) else {
            return Err(io::Error::other("it is a folder; name a file in it"));
        };
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folder = folder.canonicalize().map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                io::Error::other(format!("the folder {} does not exist", folder.display()))
            }
            _ => error,
        })?;
        let resolved = folder.join(name);
        if fs::canonicalize("/proc/self/fd").is_ok_and(|descriptors| descriptors == folder) {
            return Ok(match name.to_str() {
                Some("1") => Destination::Stdout,
                Some("2") => Destination::Stderr,
                _ => Destination::Stream(resolved),
            });
        }
        match fs::symlink_metadata(&resolved) {
            Ok(found) if found.is_symlink() => path = folder.join(fs::read_link(&resolved)?),
            Ok(found) if !found.is_file() => return Ok(Destination::Stream(resolved)),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => return Ok(Destination::File(resolved)),
        }
    }
    Err(io::Error::other("its symbolic links form a loop"))
}

/// An empty file beside `path` that can take its place, and vanishes if it does not.
fn draft_for(path: &Path) -> io::Result<NamedTempFile> {
    // A rename would replace a file that its owner has made read-only.
    let existing = match File::options().write(true).open(path) {
        Ok(file) => Some(file.metadata()?),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let mode = existing.as_ref().map_or(0o666, MetadataExt::mode);
    let folder = path.parent().unwrap_or(path);
    let draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder)
        .map_err(|error| {
            io::Error::other(format!("cannot create a file in {}: {}", folder.display(), error.kind()))
        })?;
    if let Some(existing) = existing {
        // Only root may give a file away, and some file systems have no modes: neither is worth losing a result for.
        let _ = fchown(draft.as_file(), Some(existing.uid()), Some(existing.gid()));
        let _ = draft.as_file().set_permissions(existing.permissions());
    }
    Ok(draft)
}
