//! The library that `cargo install` builds into the command, and the file that it is extracted to.
//!
//! The file is named after its contents and never removed, so a process that outlives the command,
//! or an upgrade, can continue to execute programs.

use std::fs::{self, DirBuilder, Permissions};
use std::hash::BuildHasher;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::geteuid;
use rustc_hash::FxBuildHasher;

use crate::text::format_path;

pub const LIBRARY_NAME: &str = "libjmalloc.so";
/// Empty if the command was built without an embedded library.
pub static CONTENTS: &[u8] = include_bytes!(env!("EMBEDDED_LIBRARY"));
/// The suffix of an error message about an unusable directory.
pub const DIRECTORY_HINT: &str = "; set XDG_DATA_HOME to another directory";

/// Writes the library to the data directory unless it is already there, and returns its path.
pub fn extract_library(command: &Path) -> Result<PathBuf> {
    let data = dirs::data_dir().context("cannot unpack the library: set HOME or XDG_DATA_HOME")?;
    let root = std::path::absolute(data)?.join("jmalloc");
    extract_into(&root, CONTENTS, command).map_err(|cause| {
        anyhow!("cannot unpack the library into {}: {cause}{DIRECTORY_HINT}", format_path(&root))
    })
}

/// Each file is created by an atomic rename, so concurrent calls are safe.
fn extract_into(root: &Path, contents: &[u8], command: &Path) -> Result<PathBuf> {
    let directory =
        root.join(format!("{}-{:016x}", env!("CARGO_PKG_VERSION"), FxBuildHasher.hash_one(contents)));
    create_owned_directory(root)?;
    create_owned_directory(&directory)?;

    let library = directory.join(LIBRARY_NAME);
    if !fs::read(&library).is_ok_and(|existing| existing == contents) {
        let readable = Permissions::from_mode(0o644);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(&directory)?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(&library)?;
    }
    // The library symbolizes its reports by running the command in its own directory.
    let link = directory.join("jmalloc");
    if !fs::read_link(&link).is_ok_and(|existing| existing == command) {
        tempfile::Builder::new().make_in(&directory, |path| symlink(command, path))?.persist(&link)?;
    }
    Ok(library)
}

/// Anyone who can write to `directory` can run code in every program that loads the library.
fn create_owned_directory(directory: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
    let (entry, target) = (directory.symlink_metadata()?, directory.metadata()?);
    ensure!([entry.uid(), target.uid()] == [geteuid().as_raw(); 2], "it belongs to another user");
    ensure!(target.mode() & (libc::S_IWGRP | libc::S_IWOTH) == 0, "other users can write to it");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extract_and_verify(root: &Path, contents: &[u8], command: &str) -> PathBuf {
        let library = extract_into(root, contents, command.as_ref()).unwrap();
        assert_eq!(fs::read(&library).unwrap(), contents);
        assert_eq!(fs::read_link(library.with_file_name("jmalloc")).unwrap(), Path::new(command));
        library
    }

    fn extraction_error(root: &Path) -> String {
        extract_into(root, b"code", "/bin/jmalloc".as_ref()).unwrap_err().to_string()
    }

    fn create_home() -> (tempfile::TempDir, PathBuf) {
        let home = tempfile::tempdir().unwrap();
        let root = home.path().join("share/jmalloc");
        (home, root)
    }

    #[test]
    fn upgrade_preserves_the_old_library() {
        let (_home, root) = create_home();
        let old = extract_and_verify(&root, b"old", "/bin/jmalloc");
        extract_and_verify(&root, b"new", "/bin/jmalloc");
        assert_eq!(fs::read(old).unwrap(), b"old");
    }

    #[test]
    fn file_is_rewritten_only_if_it_is_corrupt() {
        let (_home, root) = create_home();
        let library = extract_and_verify(&root, b"code", "/bin/jmalloc");
        let inode = library.metadata().unwrap().ino();
        assert_eq!(extract_and_verify(&root, b"code", "/moved/jmalloc").metadata().unwrap().ino(), inode);
        fs::write(&library, b"co").unwrap();
        assert_eq!(extract_and_verify(&root, b"code", "/moved/jmalloc"), library);
    }

    #[test]
    fn concurrent_extractions_each_see_the_complete_library() {
        let ((_home, root), contents) = (create_home(), vec![7; 1 << 20]);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| extract_and_verify(&root, &contents, "/bin/jmalloc"));
            }
        });
        let library = extract_and_verify(&root, &contents, "/bin/jmalloc");
        assert_eq!(fs::read_dir(library.parent().unwrap()).unwrap().count(), 2);
    }

    #[test]
    fn world_writable_directory_is_rejected() {
        let (_home, root) = create_home();
        fs::create_dir_all(&root).unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o777)).unwrap();
        assert_eq!(extraction_error(&root), "other users can write to it");
    }

    #[test]
    fn directory_of_another_user_is_rejected() {
        if !geteuid().is_root() {
            // Unlike `eprintln!`, this is not captured by the test harness.
            let _ = writeln!(std::io::stderr(), "SKIPPED directory_of_another_user_is_rejected: needs root");
            return;
        }
        let (_home, root) = create_home();
        fs::create_dir_all(&root).unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o777)).unwrap();
        std::os::unix::fs::chown(&root, Some(65534), None).unwrap();
        assert_eq!(extraction_error(&root), "it belongs to another user");
    }
}
