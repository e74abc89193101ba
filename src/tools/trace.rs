//! `JMALLOC_TRACE`: a line for each call, written before the call returns.

use core::ffi::{CStr, c_char, c_int};
use core::fmt::{self, Write};

use jmalloc_format::counters::CallKind;

use super::call::{Call, Pointer};
use super::mode::Mode;
use super::output;
use crate::sys;
use crate::sys::text::Escaped;
use crate::sys::tls::{self, Slot};
use crate::util::FixedString;

#[derive(Clone, Copy)]
pub struct SourceLocation {
    file: *const c_char,
    line: c_int,
}

/// Runs `call`, and attributes its trace line to `file` and `line`.
///
/// # Safety
/// `file` is a C string that outlives the call.
#[inline(always)]
pub unsafe fn with_location<R>(file: *const c_char, line: c_int, call: impl FnOnce() -> R) -> R {
    let location = SourceLocation { file, line };
    tls::set(Slot::CallSite, &raw const location as usize);
    let result = call();
    tls::set(Slot::CallSite, 0);
    result
}

/// Returns the current call's source location and clears it, so that nested calls have none.
pub fn take_location() -> Option<SourceLocation> {
    // SAFETY: the slot is null except while `with_location` keeps the value alive on this thread's stack.
    let location = unsafe { (tls::get(Slot::CallSite) as *const SourceLocation).as_ref().copied() };
    tls::set(Slot::CallSite, 0);
    location
}

fn format_line(
    out: &mut impl Write,
    call: Call,
    result: usize,
    location: Option<SourceLocation>,
) -> fmt::Result {
    write!(out, "[{}] {call}", sys::get_thread_id())?;
    if call.kind() != CallKind::Free {
        write!(out, " = {}", Pointer(result))?;
    }
    if let Some(SourceLocation { file, line }) = location {
        // SAFETY: `with_location` requires that `file` is a C string that outlives the call.
        let file = unsafe { CStr::from_ptr(file) }.to_bytes();
        // A long path is truncated at the start, because its end is the most specific part.
        let tail = &file[file.len().saturating_sub(Escaped::MAX_CHARS)..];
        write!(out, " at {}{}:{line}", if tail.len() < file.len() { "..." } else { "" }, Escaped(tail))?;
    }
    out.write_char('\n')
}

/// Writes the trace line for `call`. On failure, disables tracing and lets the program continue.
#[inline(never)]
pub fn write(call: Call, result: usize, location: Option<SourceLocation>) {
    let mut line = FixedString::<1024>::new();
    let _ = format_line(&mut line, call, result, location);
    if !output::write(line.as_bytes()) {
        Mode::Trace.set_enabled(false);
    }
}
