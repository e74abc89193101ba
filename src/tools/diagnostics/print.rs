//! Prints a report. Symbols and suppressions need the command, which is searched for next to the library.

use core::fmt::{self, Display, Write};
use core::ptr::null;

use jmalloc_format::diagnostics::{BlockTotals, GUARDS_MISSING_WARNING, Renderer, ReportHeader, ScanError};

use super::Report;
use crate::sys::file::{OwnedFd, PATH_MAX};
use crate::sys::{procfs::smaps, spawn::Program, text::Escaped};
use crate::tools::{output, unwind, unwind::stack_depot::STACK_DEPOT};
use crate::util::FixedString;

/// Paths of the command relative to the library's directory: after `make install`, after `make`, and in a
/// prefix with `lib` and `bin`.
const COMMAND_PATHS: [&[u8]; 3] = [b"jmalloc/jmalloc\0", b"jmalloc\0", b"../bin/jmalloc\0"];
const MAX_UNSYMBOLIZED_LEAKS: usize = 20;

fn find_library_directory(directory: &mut FixedString<PATH_MAX>) -> Option<()> {
    let library_address = unwind::get_library_address()?;
    smaps::for_each_mapping(|mapping, name| {
        if (mapping.start..mapping.end).contains(&library_address)
            && let Some(slash_index) = name.iter().rposition(|&byte| byte == b'/')
            && let Some(prefix) = name.get(..=slash_index)
        {
            let _ = directory.push(prefix);
        }
    })?;
    directory.as_bytes().starts_with(b"/").then_some(())
}

/// Prints `report` through `jmalloc symbolize`. Returns whether it has unsuppressed errors or leaks, or
/// `None` if the command could not be run.
pub fn print_symbolized(report: &Report) -> Option<bool> {
    // SAFETY: `getauxval` has no preconditions.
    if unsafe { crate::sys::glibc::getauxval(libc::AT_SECURE) } != 0 {
        return None;
    }
    let mut path = FixedString::new();
    find_library_directory(&mut path)?;
    let (directory_len, input) = (path.as_bytes().len(), OwnedFd::create_memfd(b"diagnostics\0")?);
    report.write_to(input.0)?;
    let name = c"LSAN_OPTIONS";
    // SAFETY: `getenv` returns null or a pointer to the value within a `NAME=value` C string, so the string
    // starts `NAME=` bytes earlier.
    let value = unsafe { libc::getenv(name.as_ptr()) };
    let options = if value.is_null() { null() } else { value.wrapping_sub(name.count_bytes() + 1) };
    COMMAND_PATHS.iter().find_map(|command| {
        path.truncate(directory_len);
        path.push(command).ok()?;
        let arguments = &[path.as_bytes().as_ptr().cast(), c"symbolize".as_ptr(), null()];
        let text = OwnedFd::create_memfd(b"report\0")?;
        let program =
            Program { arguments, environment: &[options, null()], input_fd: input.0, output_fd: text.0 };
        // SAFETY: both arrays are null-terminated, and their other elements point to live C strings.
        let status @ ..=1 = (unsafe { program.run() }) else { return None };
        let (mut offset, buffer) = (0, &mut [0; 4096]);
        while let Some(len @ 1..) = text.read_at(offset, buffer) {
            output::write(buffer.get(..len)?);
            offset += len;
        }
        Some(status == 1)
    })
}

/// Writes each line to the report's destination with one system call.
struct LineWriter(FixedString<1024>);

impl Write for LineWriter {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let result = self.0.write_str(text);
        if text.ends_with('\n') {
            output::write(self.0.as_bytes());
            self.0.clear();
        }
        result
    }
}

/// Renders each frame as a module path and an offset.
struct Unsymbolized;

impl Renderer for Unsymbolized {
    fn visit_frames(&self, stack: u64, mut visit: impl FnMut(&dyn Display) -> fmt::Result) -> fmt::Result {
        for frame in (0..).map_while(|depth| STACK_DEPOT.lock().iterate_frames(stack as u32).nth(depth)) {
            // The frame is formatted into a buffer, so that the lock is not held during output.
            let (depot, mut text) = (STACK_DEPOT.lock(), FixedString::<1000>::new());
            let (module, address) = depot.get_location(frame);
            // Module 0 is code that is outside every module.
            let path =
                depot.modules().nth((module as usize).wrapping_sub(1)).map_or(&[][..], |(path, _)| path);
            write!(text, "{}+{address:#x}", Escaped(path))?;
            drop(depot);
            visit(&str::from_utf8(text.as_bytes()).map_err(|_| fmt::Error)?)?;
        }
        Ok(())
    }
}

pub fn print_unsymbolized(report: &Report) -> fmt::Result {
    let ReportHeader { pid, scan_error, flags, .. } = report.header;
    let out = &mut LineWriter(FixedString::new());
    for error in report.errors.iter() {
        Unsymbolized.write_error(out, error, None)?;
    }
    let mut leaked = BlockTotals::default();
    for (index, leak) in report.leaks.iter().filter(|leak| leak.direct.blocks > 0).enumerate() {
        leaked += leak.leaked();
        if index < MAX_UNSYMBOLIZED_LEAKS {
            Unsymbolized.write_leak(out, leak, None)?;
        }
    }
    if leaked.blocks > 0 {
        writeln!(out, "jmalloc: process {pid} has lost {leaked}")?;
    }
    if scan_error != ScanError::NONE {
        writeln!(out, "jmalloc: {scan_error}")?;
    }
    if flags & ReportHeader::GUARDS_MISSING != 0 {
        writeln!(out, "jmalloc: {GUARDS_MISSING_WARNING}")?;
    }
    Ok(())
}
