//! The child process. It replays a trace through its own `malloc` three times: to measure resident memory,
//! checked, and timed. It keeps none of its own data in the heap until the first replay is complete.

use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::process::ExitCode;
use std::{env, io, ptr};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jmalloc_format::text::Sanitized;
use memmap2::{Mmap, MmapMut};

use super::resident::PeakResident;
use crate::check::{self, CheckedReplay, OutOfMemory};
use crate::progress::Progress;
use crate::replay::{self, Allocator, Measurement, NULL, Slot};
use crate::trace::{Operation, Workload};

pub const ARGUMENT: &str = "--lab-replayer";
/// The minimum page size of the supported machines.
const PAGE_SIZE: usize = 4096;

/// This process's allocator. `black_box` prevents the compiler from eliding pairs of calls.
struct ProcessAllocator {
    has_usable_size: bool,
}

impl Allocator for ProcessAllocator {
    fn malloc(&mut self, size: usize) -> usize {
        // SAFETY: `malloc` has no preconditions.
        black_box(unsafe { libc::malloc(size) }) as usize
    }

    fn realloc(&mut self, address: usize, size: usize) -> usize {
        // SAFETY: a `Workload` frees and resizes only null or a live block from this allocator.
        black_box(unsafe { libc::realloc(address as *mut _, size) }) as usize
    }

    fn free(&mut self, address: usize) {
        // SAFETY: a `Workload` frees only null or a live block from this allocator.
        unsafe { libc::free(address as *mut _) }
    }

    /// C requires only the alignment of the types that fit in the block.
    fn alignment(&self, size: usize) -> usize {
        align_of::<libc::max_align_t>().min(1 << size.max(1).ilog2())
    }

    fn payload(&mut self, address: usize, size: usize) -> Option<&mut [u8]> {
        // SAFETY: the block is live and has at least `size` bytes, and the borrow of `self` excludes a second
        // slice. A faulty library can corrupt only this process, whose purpose is to detect that.
        (address != NULL).then(|| unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size) })
    }

    fn footprint(&self, address: usize) -> Option<usize> {
        // SAFETY: the block is live, and `has_usable_size` means that its allocator defines this function.
        self.has_usable_size.then(|| unsafe { libc::malloc_usable_size(address as *mut _) })
    }
}

impl ProcessAllocator {
    /// The loader only warns if it cannot preload `library`, and glibc would then be measured instead.
    fn from_library(library: &OsStr) -> Result<Self> {
        if library.is_empty() {
            return Ok(Self { has_usable_size: true });
        }
        let required_functions = [c"malloc", c"realloc", c"free"];
        if let Some(missing) = required_functions.iter().find(|name| !is_defined_by(library, name)) {
            ensure_loads(library)?;
            bail!("it does not provide {}", missing.to_string_lossy());
        }
        Ok(Self { has_usable_size: is_defined_by(library, c"malloc_usable_size") })
    }

    fn free_all(&mut self, slots: &[Slot]) {
        for slot in slots {
            self.free(slot.address);
        }
    }
}

/// Returns true if `function` resolves to a definition in `library`.
fn is_defined_by(library: &OsStr, function: &CStr) -> bool {
    // SAFETY: `function` is NUL-terminated, and a zeroed `Dl_info` is valid. If `dladdr` succeeds,
    // `dli_fname` is a C string that the loader owns.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(libc::dlsym(libc::RTLD_DEFAULT, function.as_ptr()), &mut info);
        (found != 0).then(|| CStr::from_ptr(info.dli_fname))
    };
    file.is_some_and(|file| Path::new(OsStr::from_bytes(file.to_bytes())).ends_with(library))
}

fn ensure_loads(library: &OsStr) -> Result<()> {
    let name = CString::new(library.as_bytes())?;
    // SAFETY: `name` is NUL-terminated, and the library is one that the user chose to run. After a failure,
    // `dlerror` returns a C string that is valid until its next call.
    let failure = unsafe {
        libc::dlopen(name.as_ptr(), libc::RTLD_LAZY).is_null().then(|| CStr::from_ptr(libc::dlerror()))
    };
    if let Some(message) = failure {
        bail!("it does not load: {}", Sanitized(&message.to_string_lossy()));
    }
    Ok(())
}

/// Touches every page of every block, as a program would, and returns the peak resident bytes.
fn measure_peak_resident(allocator: &mut ProcessAllocator, workload: Workload) -> Result<u64> {
    // The slot table is made resident first, so that its size can be subtracted exactly.
    let mut table = MmapMut::map_anon((workload.slots * size_of::<Slot>() + 1).next_multiple_of(PAGE_SIZE))?;
    table.fill(0);
    let table_bytes = black_box(&table[..]).len() as u64;
    let slots: &mut [Slot] = bytemuck::cast_slice_mut(&mut table);
    let mut peak = PeakResident::new()?;
    for (step, &operation) in (1..).zip(workload.operations) {
        let (old, size) = (slots[operation.slot as usize], operation.size as usize);
        let address = allocator.apply(operation, old.address);
        slots[operation.slot as usize] = Slot { address, size };
        let touched_len = if address == old.address { old.size } else { 0 };
        if size > touched_len {
            let payload = allocator.payload(address, size).context(OutOfMemory(size));
            let payload = payload.with_context(|| format!("operation {step}"))?;
            for offset in (touched_len..size).step_by(PAGE_SIZE).chain([size - 1]) {
                // SAFETY: the pointer comes from a mutable reference, so it is valid and exclusive.
                unsafe { ptr::write_volatile(&mut payload[offset], 1) };
            }
            peak.record_allocation((size - touched_len) as u64)?;
        }
        if step == workload.peak_step {
            peak.sample()?;
        }
    }
    peak.sample()?;
    allocator.free_all(&slots[..workload.slots]);
    Ok(peak.bytes.saturating_sub(table_bytes))
}

fn measure(file: &File, arguments: &[OsString]) -> Result<Measurement> {
    let [peak_step, label, library] = arguments else { bail!("{ARGUMENT} is only for the lab's own use") };
    let allocator = &mut ProcessAllocator::from_library(library)?;
    // SAFETY: the file is unlinked, and the parent does not modify it until this process exits.
    let mapping = unsafe { Mmap::map(file)? };
    let operations: &[Operation] =
        bytemuck::checked::try_cast_slice(&mapping).map_err(|error| anyhow!("bad operations: {error}"))?;
    let slots = operations.iter().map(|operation| operation.slot as usize + 1).max().unwrap_or(0);
    let workload = Workload { operations, slots, peak_step: peak_step.to_string_lossy().parse()? };

    let heap_bytes = measure_peak_resident(allocator, workload)?;
    let progress = &mut Progress::new(label.to_string_lossy().into(), 2 * operations.len());
    let CheckedReplay { footprint, mut slots } = check::run_checked_replay(allocator, workload, progress)?;
    let seconds = replay::measure_fastest(|| {
        allocator.free_all(&slots);
        replay::run_timed_replay(allocator, workload, &mut slots, progress)
    });
    Ok(Measurement { heap_bytes, footprint, examined: None, seconds })
}

/// Runs the replayer if the first argument is `ARGUMENT`. Call it before parsing arguments, which would
/// allocate in the heap under test.
pub fn run_if_requested() -> Option<ExitCode> {
    let mut arguments = env::args_os().skip(1);
    if arguments.next()? != ARGUMENT {
        return None;
    }
    let run = || {
        let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let metadata = file.metadata()?;
        ensure!(metadata.is_file() && metadata.nlink() == 0, "stdin is not an unlinked regular file");
        let result = measure(&file, &arguments.collect::<Vec<_>>()).map_err(|error| format!("{error:#}"));
        file.set_len(0)?;
        Ok(file.write_all_at(&serde_json::to_vec(&result)?, 0)?)
    };
    let Err(error) = run() else { return Some(ExitCode::SUCCESS) };
    let _ = writeln!(io::stderr(), "jmalloc: {error:#}");
    Some(ExitCode::FAILURE)
}
