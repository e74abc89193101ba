//! `jmalloc library`: prints the library's path, for `LD_PRELOAD`.

use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::launch::library::{PRELOAD_SPECIAL_CHARS, contains_any, find_library};
use crate::output::Output;
use crate::text::format_path;

pub fn main() -> Result<ExitCode> {
    let library = find_library()?;
    if contains_any(&library, PRELOAD_SPECIAL_CHARS) {
        let path = format_path(&library);
        bail!("LD_PRELOAD cannot name {path}, which has a space, colon or dollar sign; make a link to it");
    }
    Output::stdout().write([library.as_os_str().as_bytes(), b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}
