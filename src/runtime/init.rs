//! Applies the configuration, before the first allocation if the environment is available by then.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8};

use super::config::{Backend, Check, Config, Stats};
use crate::allocator::arena;
use crate::allocator::thread_heap::{current_thread, registry};
use crate::sys::mutex::{Mutex, Rank, new_mutex};
use crate::sys::{self, text::warn};
use crate::tools::mode::{Mode, Modes};
use crate::tools::{alloc_type, diagnostics, fault_injection, heap_check, output, profiler};
use crate::tools::{stats::counter_file, system_backend::MallocFunctions};
use jmalloc_format::process::{self, DebugDescriptor};

pub type CStringArray = *const *const c_char;

#[used]
static DESCRIPTOR: DebugDescriptor = DebugDescriptor::new(
    &raw const DESCRIPTOR,
    registry::HEAP_LIST_HEAD.as_ptr().cast(),
    registry::LINK_OFFSET,
);

static IS_APPLIED: AtomicBool = AtomicBool::new(false);
static STATS_FORMAT: AtomicU8 = AtomicU8::new(Stats::Off as u8);

/// Returns the format of the statistics that are printed at exit.
pub fn get_stats_format() -> Stats {
    let format = STATS_FORMAT.load(Relaxed);
    [Stats::Text, Stats::Json].into_iter().find(|&stats| stats as u8 == format).unwrap_or(Stats::Off)
}

unsafe extern "C" {
    static environ: CStringArray;
}

/// Returns whether the configuration is applied, after applying it if libc has set `environ`.
#[inline(always)]
pub fn ensure_config() -> bool {
    IS_APPLIED.load(Acquire) || apply_environ()
}

#[cold]
#[inline(never)]
fn apply_environ() -> bool {
    // SAFETY: the C library sets the variable before there is a second thread.
    if !unsafe { environ }.is_null() {
        init_config();
    }
    IS_APPLIED.load(Acquire)
}

/// Applies the configuration after libc has initialized, when a null `environ` means an empty environment.
pub fn init_config() {
    // SAFETY: `environ` is null or the process's environment.
    unsafe { apply_once(environ) }
}

/// Applies the configuration in `environment` once. This may run inside malloc, so it registers no handlers.
///
/// # Safety
/// `environment` is null or a null-terminated array of C strings.
#[cold]
pub unsafe fn apply_once(environment: CStringArray) {
    static CONFIG_LOCK: Mutex<()> = new_mutex(Rank::Config, ());
    if current_thread::is_internal_call() {
        return;
    }
    let _guard = CONFIG_LOCK.lock();
    if !IS_APPLIED.load(Acquire) {
        // SAFETY: `environment` is null or a valid array, and its strings outlive `config`.
        let config = unsafe { Config::from_environment(environment) };
        apply_config(&config);
        if let Some(pattern) = config.profile
            && let Some(assignment) = profiler::start_recording(pattern, config.interval_bytes)
        {
            // SAFETY: `environment` has a `JMALLOC_PROFILE` entry, so it is not null. `assignment` is static.
            unsafe { replace_profile_variable(environment, assignment.cast()) };
        }
        if config.backend == Backend::System {
            match current_thread::with_internal_allocations(|| MallocFunctions::find(libc::RTLD_NEXT)) {
                Some(functions) => use_system_backend(functions),
                None => {
                    warn(format_args!("ignoring JMALLOC_BACKEND=system; this program has no other malloc"))
                }
            }
        }
        IS_APPLIED.store(true, Release);
    }
}

/// Replaces each `JMALLOC_PROFILE` entry of `environment` with `assignment`. `putenv` would allocate.
///
/// # Safety
/// `environment` is the process's environment, and `assignment` is a static `JMALLOC_PROFILE=` C string.
unsafe fn replace_profile_variable(environment: CStringArray, assignment: *const c_char) {
    let name_len = jmalloc_format::recording::PROFILE_VARIABLE.len() + 1;
    // SAFETY: `assignment` has at least `name_len` bytes, and the array is writable and null-terminated.
    unsafe {
        let prefix = core::slice::from_raw_parts(assignment.cast::<u8>(), name_len);
        let slots = (0..).map(|index| environment.add(index).cast_mut());
        for slot in slots.take_while(|&slot| !(*slot).is_null()) {
            if CStr::from_ptr(*slot).to_bytes().starts_with(prefix) {
                *slot = assignment;
            }
        }
    }
}

fn apply_config(config: &Config) {
    // Only external readers use the descriptor, so this keeps the linker from discarding it.
    core::hint::black_box(&DESCRIPTOR);
    arena::set_cpu_count(sys::count_cpus());
    crate::allocator::page_heap::address_limit::refresh();
    config.tunables.apply();
    STATS_FORMAT.store(config.stats as u8, Relaxed);
    match config.output {
        Some(pattern) => output::set_path(pattern),
        None if config.trace || config.leaks || config.check != Check::Off || config.stats != Stats::Off => {
            output::save_stderr()
        }
        None => {}
    }
    if let Some(directory) = config.run_directory {
        counter_file::init(directory);
        registry::share_counters();
    }
    if config.limit_bytes.is_some() || config.fail_at.is_some() {
        fault_injection::enable(config.limit_bytes, config.fail_at);
    }
    if let Some(directory) = config.report_directory {
        diagnostics::set_directory(directory);
    }
    if config.leaks {
        Mode::Leaks.set_enabled(true);
    }
    match config.check {
        Check::Off => alloc_type::TRACK_ALLOC_TYPE.store(false, Relaxed),
        check => heap_check::enable(check == Check::GuardPages),
    }
    if config.trace {
        Mode::Trace.set_enabled(true);
    }
}

/// Forwards all later allocations to `functions`, and disables the modes that do not apply to them.
pub fn use_system_backend(functions: MallocFunctions) {
    functions.install();
    Mode::Perturb.set_enabled(false);
    let mut flags = process::SYSTEM_BACKEND;
    // Another copy of the library reads the same configuration, and applies these modes itself.
    if current_thread::with_internal_allocations(|| functions.are_jmalloc()) {
        flags |= process::DUPLICATE;
        STATS_FORMAT.store(Stats::Off as u8, Relaxed);
        for mode in [Mode::Trace, Mode::FaultInjection, Mode::Sample, Mode::Record] {
            mode.set_enabled(false);
        }
    }
    if Modes::load().is_tracking() {
        if flags & process::DUPLICATE == 0 {
            warn(format_args!(
                "ignoring JMALLOC_LEAKS and JMALLOC_CHECK; this program's blocks come from another allocator"
            ));
        }
        Mode::Leaks.set_enabled(false);
        Mode::Check.set_enabled(false);
    }
    DESCRIPTOR.flags.store(flags, Relaxed);
    counter_file::add_flags(flags);
}
