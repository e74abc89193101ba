//! A background thread that serves `jmalloc leaks PID`, even while the program is idle.

use core::fmt::Write;

use jmalloc_format::diagnostics::{REQUEST_SIGNAL, RESPONSE_FILE_PREFIX, ReportHeader};

use crate::allocator::thread_heap::current_thread;
use crate::sys::background_thread::{self, BackgroundThread};
use crate::sys::{self, file::OwnedFd, signal};
use crate::tools::mode::{Mode, Modes};
use crate::tools::{diagnostics::Report, leak_check, unwind::caller_context::Boundary};
use crate::util::FixedString;

/// The interval between checks for whether only background threads keep the process alive.
const POLL_INTERVAL_NS: u64 = 100_000_000;
const RESPONSE_LIFETIME_MS: usize = 60_000;

pub fn start() {
    current_thread::with_internal_allocations(|| BackgroundThread::LeakServer.start(run_thread, None));
}

fn create_response(request_id: usize) -> Option<OwnedFd> {
    let (mut report, mut name) = (Report::new(ReportHeader::HAS_METADATA), FixedString::<64>::new());
    // The mode is disabled if the process turns out to use another allocator.
    if Modes::load().has(Mode::Leaks) {
        leak_check::find_leaks(Boundary::Entry, &mut report);
    }
    write!(name, "{RESPONSE_FILE_PREFIX}{request_id}\0").ok()?;
    let file = OwnedFd::create_memfd(name.as_bytes())?;
    report.write_to(file.0)?;
    file.seal();
    Some(file)
}

/// Blocks `REQUEST_SIGNAL` again, because glibc unblocks it in every new thread.
fn run_thread() {
    signal::with_blocked(signal::to_mask(REQUEST_SIGNAL), serve_requests);
}

fn serve_requests() {
    // Each element is (file, request id, creation time in ms). A repeated request id releases the file.
    let mut responses: [Option<(OwnedFd, usize, usize)>; 8] = Default::default();
    while !background_thread::has_only_background_threads() {
        let request_id = signal::dequeue(REQUEST_SIGNAL, POLL_INTERVAL_NS).and_then(|info| info.value());
        let is_expired = |response: &mut (OwnedFd, usize, usize)| {
            Some(response.1) == request_id || sys::now_ms() - response.2 > RESPONSE_LIFETIME_MS
        };
        let was_answered = responses.iter().flatten().any(|response| Some(response.1) == request_id);
        responses.iter_mut().for_each(|response| drop(response.take_if(is_expired)));
        if let Some(request_id) = request_id.filter(|_| !was_answered) {
            responses.rotate_right(1);
            responses[0] = create_response(request_id).map(|file| (file, request_id, sys::now_ms()));
        }
    }
}
