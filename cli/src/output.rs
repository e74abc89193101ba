//! Output destinations. An output flag takes a path, and `-` is stdout.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use jmalloc_format::{counters::Fields, recording::MAGIC};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde::{Serialize, Serializer};

use crate::text::format_path;

/// The exit code for a failure of `jmalloc` itself. `env` and `timeout` use the same value.
pub const INTERNAL_FAILURE: u8 = 125;
/// The capacity of a pipe.
const BUFFER_SIZE: usize = 64 << 10;

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

/// The file that a path resolves to.
#[derive(PartialEq)]
enum Destination {
    Stdout,
    /// A device and an inode.
    File(u64, u64),
    New(PathBuf),
}

impl Destination {
    /// Returns `None` if nothing could be overwritten, as for `/dev/null`.
    fn resolve(path: &Path) -> Option<Self> {
        if is_stdout(path) {
            return Some(Self::Stdout);
        }
        if let Ok(metadata) = path.metadata() {
            return metadata.is_file().then(|| Self::File(metadata.dev(), metadata.ino()));
        }
        let path = std::path::absolute(path).ok()?;
        Some(Self::New(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
    }
}

/// Fails if two outputs resolve to the same file, or one resolves to an input. The error message calls such
/// an input `input_description`.
pub fn ensure_distinct<'a>(
    outputs: impl IntoIterator<Item = &'a Path>,
    inputs: &[impl AsRef<Path>],
    input_description: &str,
) -> Result<()> {
    let inputs = inputs.iter().filter_map(|input| Destination::resolve(input.as_ref()));
    let inputs: Vec<_> = inputs.filter(|input| matches!(input, Destination::File(..))).collect();
    let mut destinations = Vec::new();
    for path in outputs {
        let Some(destination) = Destination::resolve(path) else { continue };
        ensure!(!inputs.contains(&destination), "{} is {input_description}", format_output_name(path));
        ensure!(!destinations.contains(&destination), "two outputs go to {}", format_output_name(path));
        destinations.push(destination);
    }
    Ok(())
}

/// Fails if `output` is a file that `command` names, such as its script.
pub fn ensure_not_named_by(command: &[OsString], output: &Path) -> Result<()> {
    ensure_distinct([output], command, "named in the command, and would be overwritten")
}

/// Returns true if `path` is a regular file that starts with `magic`.
fn file_starts_with(path: &Path, magic: &[u8]) -> bool {
    let read_prefix = |file| crate::pod::read_prefix(file, magic.len());
    path.is_file() && File::open(path).and_then(read_prefix).is_ok_and(|prefix| prefix == magic)
}

pub fn is_recording(path: &Path) -> bool {
    file_starts_with(path, &MAGIC)
}

/// Guards against a flag with a missing value, which consumes the next argument: often a program.
pub fn ensure_not_program(path: &Path) -> Result<()> {
    if file_starts_with(path, &object::elf::ELFMAG) || file_starts_with(path, b"#!") {
        bail!("it is a program; name another file, or remove it first");
    }
    Ok(())
}

/// Returns the name of an output for use in messages.
pub fn format_output_name(path: &Path) -> String {
    if is_stdout(path) { "stdout".into() } else { format_path(path) }
}

pub type Stream = BufWriter<Box<dyn Write>>;

pub struct Output {
    name: String,
    writer: Box<dyn Write>,
    /// A regular file is truncated only when the new contents are ready.
    file_to_truncate: Option<File>,
}

impl Output {
    fn from_stream(name: &str, stream: impl Write + 'static) -> Self {
        Self { name: name.into(), writer: Box::new(stream), file_to_truncate: None }
    }

    pub fn stdout() -> Self {
        Self::from_stream("stdout", io::stdout())
    }

    /// Call this before any long computation, so that an invalid path fails early.
    pub fn create(path: &Path) -> Result<Self> {
        if is_stdout(path) {
            return Ok(Self::stdout());
        }
        if path == Path::new("/dev/stderr") {
            return Ok(Self::from_stream("stderr", io::stderr()));
        }
        let open = || {
            ensure_not_program(path)?;
            ensure!(!is_recording(path), "it is a recording; name another file, or remove it first");
            let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
            let file_to_truncate = file.metadata()?.is_file().then(|| file.try_clone()).transpose()?;
            Ok(Self { name: format_output_name(path), writer: Box::new(file), file_to_truncate })
        };
        open().with_context(|| format!("cannot write to {}", format_output_name(path)))
    }

    pub fn create_optional(path: Option<&Path>) -> Result<Option<Self>> {
        path.map(Self::create).transpose()
    }

    /// Like `create_optional`, but fails if `path` is a file that `command` names.
    pub fn create_for_command(command: &[OsString], path: Option<&Path>) -> Result<Option<Self>> {
        let Some(path) = path else { return Ok(None) };
        ensure_not_named_by(command, path)?;
        Self::create(path).map(Some)
    }

    /// A broken pipe is not an error: a reader such as `head` may exit early.
    pub fn write_with(self, render: impl FnOnce(&mut Stream) -> io::Result<()>) -> Result<()> {
        let truncated = self.file_to_truncate.map_or(Ok(()), |file| file.set_len(0));
        let mut out = BufWriter::with_capacity(BUFFER_SIZE, self.writer);
        match truncated.and_then(|()| render(&mut out)).and_then(|()| out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.with_context(|| format!("cannot write to {}", self.name)),
        }
    }

    pub fn write(self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.write_with(|out| out.write_all(bytes.as_ref()))
    }
}

/// Writes `value` to `output`, if there is one. A single line is easy to separate from a program's output.
pub fn write_json(output: Option<Output>, value: &impl Serialize) -> Result<()> {
    let Some(output) = output else { return Ok(()) };
    output.write_with(|out| {
        serde_json::to_writer(&mut *out, value)?;
        writeln!(out)
    })
}

/// Serializes counters with the schema that the library's own report uses.
#[derive(Default)]
pub struct JsonObject<T>(pub T);

impl<T: Fields> Serialize for JsonObject<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.fields())
    }
}

/// Returns true if stdout is a pipe with no reader.
pub fn is_stdout_closed() -> bool {
    let stdout = io::stdout();
    let mut poll_fds = [PollFd::new(stdout.as_fd(), PollFlags::empty())];
    poll(&mut poll_fds, PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
}

pub fn print_message(message: impl Display) {
    write_stderr(&format!("jmalloc: {message}\n"));
}

pub fn print_error(error: &anyhow::Error) {
    print_message(format_args!("{error:#}"));
}

/// Ignores errors, since a closed or full stderr must not change the exit status.
pub fn write_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
