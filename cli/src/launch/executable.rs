//! Finds a command's executable, and checks whether a preloaded library would intercept its calls.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
use std::path::{Path, PathBuf};

use jmalloc_format::process::DESCRIPTOR_MAGIC;
use nix::unistd::{getgid, getuid};
use object::read::ReadCache;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, FileKind, Object, ObjectSymbol, elf};

use crate::text::format_path;

/// The kernel's limits on the nesting and the length of `#!` lines.
const MAX_INTERPRETER_DEPTH: usize = 4;
const MAX_INTERPRETER_LINE_LEN: u64 = 256;
const ARCHITECTURE: Architecture =
    if cfg!(target_arch = "x86_64") { Architecture::X86_64 } else { Architecture::Aarch64 };

#[derive(Debug)]
pub struct SpawnError {
    pub command: PathBuf,
    pub cause: io::Error,
}

impl SpawnError {
    /// Returns the exit code that a shell uses for this error.
    pub fn exit_code(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

impl Display for SpawnError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let command = format_path(&self.command);
        match self.cause.kind() {
            io::ErrorKind::NotFound if which::which(&self.command).is_ok() => {
                write!(out, "cannot run {command}: its interpreter is not found")
            }
            io::ErrorKind::NotFound => write!(out, "cannot run {command}: command not found"),
            _ => write!(out, "cannot run {command}: {}", self.cause),
        }
    }
}

impl std::error::Error for SpawnError {}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum PreloadError {
    Static,
    Privileged,
    OwnMalloc,
    OtherArchitecture,
}

impl Display for PreloadError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Static => "is statically linked, so nothing can be preloaded; link it with libjmalloc.a",
            Self::Privileged => "is setuid or setgid, so the loader ignores LD_PRELOAD",
            Self::OwnMalloc => "has its own malloc, which takes precedence over a preloaded one",
            Self::OtherArchitecture => "is built for another architecture than the library",
        })
    }
}

/// Returns the file that the kernel would load for `command`, following `#!` lines.
pub fn find_executable(command: &OsStr) -> Result<PathBuf, SpawnError> {
    let is_path = command.as_bytes().contains(&b'/') && Path::new(command).exists();
    let cause = || io::Error::from_raw_os_error(if is_path { libc::EACCES } else { libc::ENOENT });
    let path = which::which(command).map_err(|_| SpawnError { command: command.into(), cause: cause() })?;
    let path = (0..MAX_INTERPRETER_DEPTH).fold(path, |path, _| read_interpreter(&path).unwrap_or(path));
    path.metadata().map(|_| path).map_err(|cause| SpawnError { command: command.into(), cause })
}

fn read_interpreter(script: &Path) -> Option<PathBuf> {
    let line =
        BufReader::new(File::open(script).ok()?.take(MAX_INTERPRETER_LINE_LEN)).split(b'\n').next()?.ok()?;
    let name = line.strip_prefix(b"#!")?.trim_ascii().split(u8::is_ascii_whitespace).next()?;
    (!name.is_empty()).then(|| OsStr::from_bytes(name).into())
}

/// Returns why the library cannot be preloaded into `executable`, if its file shows a reason.
pub fn detect_preload_error(executable: &Path) -> Option<PreloadError> {
    let metadata = executable.metadata().ok()?;
    let changes_user = metadata.mode() & libc::S_ISUID != 0 && metadata.uid() != getuid().as_raw();
    let changes_group = metadata.mode() & libc::S_ISGID != 0 && metadata.gid() != getgid().as_raw();
    if changes_user || changes_group {
        return Some(PreloadError::Privileged);
    }
    let data = &ReadCache::new(File::open(executable).ok()?);
    if FileKind::parse(data).ok()? == FileKind::Elf32 {
        return Some(PreloadError::OtherArchitecture);
    }
    let file = ElfFile64::<Endianness, _>::parse(data).ok()?;
    let (endian, segments) = (file.endian(), file.elf_program_headers());
    let links_jmalloc = || {
        let writable = segments.iter().filter(|segment| segment.p_flags(endian).contains(elf::PF_W));
        let mut contents = writable.filter_map(|segment| segment.data(endian, data).ok());
        contents.any(|bytes| memchr::memmem::find(bytes, &DESCRIPTOR_MAGIC).is_some())
    };
    let defines =
        |name| file.dynamic_symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(name));
    // The loader itself has no interpreter, and can be run as a command.
    let is_dynamic =
        segments.iter().any(|segment| segment.p_type(endian) == elf::PT_INTERP) || defines("_rtld_global");
    if file.architecture() != ARCHITECTURE {
        return Some(PreloadError::OtherArchitecture);
    }
    if (is_dynamic && !defines("malloc")) || links_jmalloc() {
        return None;
    }
    Some(if is_dynamic { PreloadError::OwnMalloc } else { PreloadError::Static })
}
