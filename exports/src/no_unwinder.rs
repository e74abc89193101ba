//! Stubs for the unwinder, which std refers to although a panic here aborts. Loading
//! `libgcc_s` for them would more than double the library's process startup cost.

/// `_URC_END_OF_STACK`: a panic's backtrace is empty. Nothing else is ever called.
extern "C" fn end_of_stack() -> core::ffi::c_int {
    5
}

// Hidden visibility, so that these do not override the program's own unwinder.
core::arch::global_asm!(
    ".irp name, Backtrace, GetDataRelBase, GetIP, GetIPInfo, GetLanguageSpecificData, GetRegionStart, GetTextRelBase, Resume, SetGR, SetIP",
    ".globl _Unwind_\\name",
    ".hidden _Unwind_\\name",
    ".set _Unwind_\\name, {stub}",
    ".endr",
    stub = sym end_of_stack,
);
