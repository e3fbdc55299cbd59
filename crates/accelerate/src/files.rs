//! Keeps the stand-in, its front and the aliases where they can be loaded.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use graphlaunch_batcher::calls::MOST_SYMBOLS;
use tempfile::{NamedTempFile, TempDir};

use crate::driver::Driver;
use crate::front;

/// Empty on a machine that it cannot be built for.
pub const STAND_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stand-in.so"));
/// The file's own name has no `libcuda` in it, so that debuggers and profilers go on finding the real driver.
pub const FRONT: &str = "graphlaunch-front.so";

#[derive(Debug)]
pub struct Files {
    folder: PathBuf,
    temporary: Option<TempDir>,
}

impl Files {
    /// Prefers the cache, since nothing may run from the temporary folder on many systems.
    pub fn unpack(driver: &Driver, cache: Option<&Path>) -> io::Result<Self> {
        if let Some(cache) = cache
            && let Ok(folder) = std::path::absolute(cache.join("accelerate").join(version_for(driver)?))
            && place(driver, &folder).is_ok()
        {
            return Ok(Self { folder, temporary: None });
        }
        let temporary = tempfile::tempdir()?;
        let folder = std::path::absolute(temporary.path())?;
        place(driver, &folder)?;
        Ok(Self { folder, temporary: Some(temporary) })
    }

    pub fn front(&self) -> PathBuf {
        self.folder.join(FRONT)
    }

    pub fn are_temporary(&self) -> bool {
        self.temporary.is_some()
    }
}

/// A name for this build with this driver. Machines with different drivers may share one cache.
fn version_for(driver: &Driver) -> io::Result<String> {
    let file = fs::metadata(&driver.file)?;
    let facts = format!(
        "{} {driver:?} {} {} {}",
        env!("STAND_IN_BUILD"),
        file.len(),
        file.mtime(),
        file.mtime_nsec()
    );
    Ok(blake3::hash(facts.as_bytes()).to_hex()[..16].into())
}

/// Writes each file that is missing or damaged, the front last, since it needs the others.
fn place(driver: &Driver, folder: &Path) -> io::Result<()> {
    if folder.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(io::Error::other(format!("the loader cannot take the path {}", folder.display())));
    }
    fs::create_dir_all(folder)?;
    check_may_hold_programs(folder)?;
    let mut needed = vec![folder.join("graphlaunch-stand-in.so")];
    keep(&needed[0], STAND_IN)?;
    for (index, alias) in driver.aliases.iter().enumerate() {
        needed.push(folder.join(format!("graphlaunch-alias-{index}.so")));
        keep(&needed[index + 1], &front::alias(alias.as_os_str().as_bytes()))?;
    }
    let entry_points = driver.entry_points()?;
    if !(1..=MOST_SYMBOLS).contains(&entry_points.len()) {
        return Err(io::Error::other(format!(
            "{} has {} entry points",
            driver.file.display(),
            entry_points.len()
        )));
    }
    let needed: Vec<&[u8]> = needed.iter().map(|path| path.as_os_str().as_bytes()).collect();
    keep(
        &folder.join(FRONT),
        &front::front(&entry_points, driver.private_path().as_os_str().as_bytes(), &needed),
    )
}

/// A preloaded library that cannot be mapped would make every process of the command complain.
fn check_may_hold_programs(folder: &Path) -> io::Result<()> {
    let path = std::ffi::CString::new(folder.as_os_str().as_bytes())?;
    // SAFETY: all zeros is a valid `statvfs`, and both pointers are valid.
    let is_forbidden = unsafe {
        let mut mount: libc::statvfs = std::mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut mount) == 0 && mount.f_flag & libc::ST_NOEXEC != 0
    };
    if is_forbidden {
        Err(io::Error::other(format!("nothing may run from {}", folder.display())))
    } else {
        Ok(())
    }
}

/// A file is replaced whole: another run may be using the old one.
fn keep(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|there| there == bytes) {
        return Ok(());
    }
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(0o755))?;
    Ok(file.into_temp_path().persist(path)?)
}
