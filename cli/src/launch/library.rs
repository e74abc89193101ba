//! Finds the library that belongs to this command.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use nix::sys::statvfs::{FsFlags, statvfs};

use super::embedded::{self, LIBRARY_NAME};
use crate::text::format_path;

/// The loader splits `LD_PRELOAD` at spaces and colons, expands `$`, and has no quoting.
pub const PRELOAD_SPECIAL_CHARS: &str = " :$";

/// Returns the library in the command's directory, or else the embedded one.
pub fn find_library() -> Result<PathBuf> {
    let command = std::env::current_exe().context("cannot find this command's executable")?;
    let sibling = command.with_file_name(LIBRARY_NAME);
    let library = match sibling.canonicalize() {
        Err(_) if !embedded::CONTENTS.is_empty() => embedded::extract_library(&command)?,
        result => result.with_context(|| format!("cannot find {}", format_path(&sibling)))?,
    };
    // The loader would only warn, and run the program without it.
    if statvfs(&library).is_ok_and(|mount| mount.flags().contains(FsFlags::ST_NOEXEC)) {
        let hint = if sibling.exists() { "" } else { embedded::DIRECTORY_HINT };
        bail!("cannot load {}: its file system is mounted noexec{hint}", format_path(&library));
    }
    Ok(library)
}

pub fn contains_any(path: &Path, special_chars: &str) -> bool {
    path.as_os_str().as_bytes().iter().any(|byte| special_chars.as_bytes().contains(byte))
}

/// Returns `path` if it contains none of `special_chars`. Otherwise creates a symlink at `link`, and returns that.
pub fn make_safe_path(path: &Path, special_chars: &str, link: PathBuf) -> Result<PathBuf> {
    if !contains_any(path, special_chars) {
        return Ok(path.into());
    }
    std::os::unix::fs::symlink(path, &link)?;
    Ok(link)
}
