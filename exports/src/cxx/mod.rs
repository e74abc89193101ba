//! The C++ operators.
//!
//! Only the plain and aligned `new` and `delete` allocate and free. Every other overload calls one of
//! those four by its dynamic symbol, so that a program which replaces them sees every call.

#![allow(non_snake_case)]

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[macro_use]
mod arch;

/// The address of a symbol of the C++ library, or 0. The reference makes the linker export the symbol from a
/// program that links that library statically, where `dlsym` would not find it otherwise.
macro_rules! weak_address {
    ($symbol:ident) => {
        address_in_got!($symbol, concat!(".weak ", stringify!($symbol)))
    };
}

mod bad_alloc;

use core::arch::naked_asm;
use core::ffi::{CStr, c_void};
use core::ptr::null_mut;

use allocator::api::c;
use allocator::api::cxx::{self, AllocType};

use crate::c::export;

type Block = *mut c_void;

/// `operator new(size_t)`. The call of `new_loop` compiles to a tail call, which a test checks, so
/// this frame is not on the stack when an exception is thrown.
#[unsafe(no_mangle)]
#[unsafe(link_section = "jmalloc_entries")]
pub extern "C" fn _Znwm(size: usize) -> Block {
    cxx::try_new(size).unwrap_or_else(|| arch::new_loop(size, 0))
}

/// `operator new(size_t, std::align_val_t)`
#[unsafe(no_mangle)]
#[unsafe(link_section = "jmalloc_entries")]
pub extern "C" fn _ZnwmSt11align_val_t(size: usize, align: usize) -> Block {
    cxx::try_new_aligned(size, align).unwrap_or_else(|| arch::new_loop(size, align))
}

export! {
    [_ZdlPv](block: Block) -> () = c::free_typed(block, AllocType::OPERATOR, None);
    [_ZdlPvSt11align_val_t](block: Block, _align: usize) -> () = c::free_typed(block, AllocType::OPERATOR | AllocType::ALIGNED, None);
}

/// Exports operators that jump to `$target`, after `$shuffle` has reordered the arguments for it.
/// If `TRACK_ALLOC_TYPE` is set, they first record their `AllocType`.
macro_rules! forward {
    ($($name:ident => $target:ident, $flags:expr, sized: $is_sized:literal, $shuffle:expr;)+) => {
        const FORWARDED: &str = concat!($(stringify!($name), "\0"),+);
        $(
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            #[unsafe(link_section = "jmalloc_entries")]
            pub unsafe extern "C" fn $name() {
                extern "C" fn body(_: usize, size: usize) -> cxx::Attempt {
                    AllocType::add($flags, $is_sized.then_some(size));
                    cxx::Attempt { block: null_mut(), next_function: jump_to_target as *mut c_void }
                }
                #[unsafe(naked)]
                #[unsafe(link_section = "jmalloc_entries")]
                unsafe extern "C" fn jump_to_target() {
                    naked_asm!($shuffle, jump_through_got!($target))
                }
                naked_asm!(
                    branch_if_tracking!(), $shuffle, jump_through_got!($target), "4:", call_then_jump!(),
                    is_tracking = sym cxx::TRACK_ALLOC_TYPE, body = sym body,
                )
            }
        )+
    };
}

forward! {
    _Znam => _Znwm, AllocType::ARRAY, sized: false, "";
    _ZnamSt11align_val_t => _ZnwmSt11align_val_t, AllocType::ARRAY, sized: false, "";
    _ZdlPvm => _ZdlPv, 0, sized: true, "";
    _ZdlPvRKSt9nothrow_t => _ZdlPv, 0, sized: false, "";
    _ZdaPv => _ZdlPv, AllocType::ARRAY, sized: false, "";
    _ZdaPvm => _ZdaPv, 0, sized: true, "";
    _ZdaPvRKSt9nothrow_t => _ZdaPv, 0, sized: false, "";
    _ZdlPvmSt11align_val_t => _ZdlPvSt11align_val_t, 0, sized: true, move_arg3_to_arg2!();
    _ZdlPvSt11align_val_tRKSt9nothrow_t => _ZdlPvSt11align_val_t, 0, sized: false, "";
    _ZdaPvSt11align_val_t => _ZdlPvSt11align_val_t, AllocType::ARRAY, sized: false, "";
    _ZdaPvmSt11align_val_t => _ZdaPvSt11align_val_t, 0, sized: true, move_arg3_to_arg2!();
    _ZdaPvSt11align_val_tRKSt9nothrow_t => _ZdaPvSt11align_val_t, 0, sized: false, "";
}

/// The NUL-terminated symbol names of all operators.
pub const OPERATORS: [&str; 3] =
    ["_Znwm\0_ZnwmSt11align_val_t\0_ZdlPv\0_ZdlPvSt11align_val_t\0", FORWARDED, NOTHROW];

/// One iteration of the loop that the C++ standard prescribes. `caller` is an address in the calling code.
#[unsafe(link_section = "jmalloc_entries")]
extern "C" fn attempt_new(size: usize, align: usize, caller: usize, is_retry: bool) -> cxx::Attempt {
    if is_retry {
        cxx::prepare_retry(align);
    }
    let block = cxx::new_or_null(size, align);
    let next_function = if block.is_null() { find_failure_handler(size, caller) } else { null_mut() };
    cxx::Attempt { block, next_function }
}

fn find_runtime_function(linked: usize, name: &CStr, caller: usize) -> *mut c_void {
    if linked != 0 { linked as *mut c_void } else { cxx::find_runtime_symbol(name, caller) }
}

fn get_new_handler(caller: usize) -> Option<extern "C" fn()> {
    let get_handler =
        find_runtime_function(weak_address!(_ZSt15get_new_handlerv), c"_ZSt15get_new_handlerv", caller);
    // SAFETY: the symbol is `std::get_new_handler`, which has this signature and does not throw.
    let get_handler: Option<extern "C" fn() -> Option<extern "C" fn()>> =
        unsafe { core::mem::transmute(get_handler) };
    get_handler?()
}

/// Returns the new-handler, or else a function that throws `std::bad_alloc`.
#[cold]
#[inline(never)]
fn find_failure_handler(size: usize, caller: usize) -> *mut c_void {
    if let Some(handler) = get_new_handler(caller) {
        return handler as *mut c_void;
    }
    let throw =
        find_runtime_function(weak_address!(_ZSt17__throw_bad_allocv), c"_ZSt17__throw_bad_allocv", caller);
    if !throw.is_null() {
        return throw;
    }
    bad_alloc::find_thrower().unwrap_or_else(|| cxx::report_missing_runtime(size))
}

/// The body of a `nothrow` overload. If `is_replaced` or allocation fails, it continues in a function that
/// calls the throwing overload and catches: the C++ library's operator `name`, or else `catch_wrapper`.
#[inline(always)]
fn new_nothrow(
    name: &CStr,
    catch_wrapper: Block,
    is_replaced: bool,
    size: usize,
    align: usize,
    caller: usize,
) -> cxx::Attempt {
    let block = if is_replaced { null_mut() } else { cxx::new_or_null(size, align) };
    if !block.is_null() {
        return cxx::Attempt { block, next_function: null_mut() };
    }
    let mut next_function = cxx::find_runtime_symbol(name, caller);
    if next_function.is_null() && (is_replaced || bad_alloc::find_thrower().is_some()) {
        next_function = catch_wrapper;
    }
    if next_function.is_null() {
        return cxx::Attempt { block: retry_with_new_handler(size, align, caller), next_function };
    }
    if !is_replaced {
        cxx::postpone_failure(align);
    }
    cxx::Attempt { block, next_function }
}

/// The standard's retry loop, for a program without exception support, whose new-handler cannot throw.
#[cold]
#[inline(never)]
#[unsafe(link_section = "jmalloc_entries")]
fn retry_with_new_handler(size: usize, align: usize, caller: usize) -> Block {
    let mut block: Block = null_mut();
    while block.is_null()
        && let Some(handler) = get_new_handler(caller)
    {
        handler();
        cxx::prepare_retry(align);
        block = cxx::new_or_null(size, align);
    }
    block
}

/// The directives and exception table that make the call between labels 2 and 3 land at label 4 for any exception.
macro_rules! catch_all_table {
    () => {
        "
        .weak __gxx_personality_v0, __cxa_begin_catch, __cxa_end_catch
        .cfi_personality 0x9b, .Lpersonality{name}
        .cfi_lsda 0x1b, .Ltable{name}
        .pushsection .data.rel.ro,\"aw\"
        .balign 8
    .Lpersonality{name}:
        .quad __gxx_personality_v0
        .popsection
        .pushsection .gcc_except_table,\"a\"
        .balign 4
    .Ltable{name}:
        // Landing pads are relative to the function, and types are 4-byte offsets that end 13 bytes on.
        .byte 0xff, 0x9b, 13
        // One call site, in ULEB128, and one action, which matches type 1: the null type.
        .byte 0x01, 4, 2f - 5b, 3f - 2f, 4f - 5b, 1
        .byte 1, 0, 0
        .long 0
        .popsection
        "
    };
}

/// Whether a dynamic symbol has been bound to a function outside this library.
macro_rules! is_replaced {
    ($symbol:ident) => {{
        unsafe extern "C" {
            static __ehdr_start: u8;
            static _etext: u8;
        }
        !(&raw const __ehdr_start as usize..&raw const _etext as usize)
            .contains(&address_in_got!($symbol, ""))
    }};
}

macro_rules! nothrow {
    ($($name:ident, aligned: $aligned:literal, through $first:ident $(, $second:ident)?;)+) => {
        const NOTHROW: &str = concat!($(stringify!($name), "\0"),+);
        $(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        #[unsafe(link_section = "jmalloc_entries")]
        pub unsafe extern "C" fn $name() {
            #[unsafe(link_section = "jmalloc_entries")]
            extern "C" fn body(size: usize, align: usize, caller: usize) -> cxx::Attempt {
                const NAME: &CStr = allocator::c_name!($name);
                let is_replaced = is_replaced!($first) $(|| is_replaced!($second))?;
                if NAME.to_bytes().starts_with(b"_Zna") {
                    AllocType::add(AllocType::ARRAY, None);
                }
                new_nothrow(NAME, call_and_catch as Block, is_replaced, size, if $aligned { align } else { 0 }, caller)
            }
            #[unsafe(naked)]
            #[unsafe(link_section = "jmalloc_entries")]
            unsafe extern "C" fn call_and_catch() {
                naked_asm!("5: .cfi_startproc", catch_all_table!(), call_and_catch!($first), ".cfi_endproc", name = sym $name)
            }
            naked_asm!(call_then_jump!(), body = sym body)
        }
    )+};
}

nothrow! {
    _ZnwmRKSt9nothrow_t, aligned: false, through _Znwm;
    _ZnamRKSt9nothrow_t, aligned: false, through _Znam, _Znwm;
    _ZnwmSt11align_val_tRKSt9nothrow_t, aligned: true, through _ZnwmSt11align_val_t;
    _ZnamSt11align_val_tRKSt9nothrow_t, aligned: true, through _ZnamSt11align_val_t, _ZnwmSt11align_val_t;
}
