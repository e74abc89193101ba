//! Measures an allocator library, in a child process that preloads it.

pub mod replayer;
mod resident;

use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, ensure};

use super::replay::Measurement;
use super::trace::Workload;

pub struct PreloadedAllocator {
    pub name: String,
    /// The value of `LD_PRELOAD`. Empty for the system's allocator.
    preload: PathBuf,
    /// The resident bytes of a replayer with no trace and no library: its stack and its own data.
    baseline: u64,
}

impl PreloadedAllocator {
    /// Fails if the library at `preload` does not load or is not an allocator.
    pub fn new(name: String, preload: PathBuf) -> Result<Self> {
        // The loader's warning is discarded, since the replayer reports the cause.
        run_replayer(&preload, Workload::default(), "", Stdio::null())?;
        let baseline = run_replayer(Path::new(""), Workload::default(), "", Stdio::null())?.heap_bytes;
        Ok(Self { name, preload, baseline })
    }

    pub(crate) fn measure(&self, workload: Workload, label: &str) -> Result<Measurement> {
        let measurement = run_replayer(&self.preload, workload, label, Stdio::inherit())?;
        Ok(Measurement { heap_bytes: measurement.heap_bytes.saturating_sub(self.baseline), ..measurement })
    }
}

/// The operations are written to a file that is the replayer's stdin, and its result overwrites them. stdout
/// and stderr are left to the library, which may print. The current executable must call
/// `replayer::run_if_requested`.
fn run_replayer(preload: &Path, workload: Workload, label: &str, stderr: Stdio) -> Result<Measurement> {
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    file.write_all(bytemuck::cast_slice(workload.operations)).context("cannot write a temporary file")?;
    let mut command = Command::new(std::env::current_exe().context("cannot find this command's executable")?);
    command.args([replayer::ARGUMENT, &workload.peak_step.to_string(), label]).arg(preload);
    command.env("LD_PRELOAD", preload).stdin(file.try_clone()?).stdout(io::stderr()).stderr(stderr);
    let status = command.status().context("cannot start a process")?;
    // The C library calls `calloc` before `main`, and would pass its own block to this library's `free`.
    let calloc_hint = "; does it provide calloc, as well as malloc, realloc and free?";
    let hint = if workload.operations.is_empty() { calloc_hint } else { "" };
    ensure!(status.success(), "the replay process exited with {status}{hint}");
    file.rewind()?;
    let result: Result<Measurement, String> = serde_json::from_reader(io::BufReader::new(file))
        .context("the replay process exited without a result")?;
    result.map_err(|message| anyhow!(message))
}
