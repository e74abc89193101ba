//! The assembly parts of the C++ operators, for x86-64.

use core::ffi::c_void;

macro_rules! jump_through_got {
    ($symbol:ident) => {
        concat!("jmp qword ptr [rip + ", stringify!($symbol), "@GOTPCREL]")
    };
}

/// Jumps to label 4 if the byte at `is_tracking` is nonzero.
macro_rules! branch_if_tracking {
    () => {
        "cmp byte ptr [rip + {is_tracking}], 0\n jne 4f"
    };
}

macro_rules! move_arg3_to_arg2 {
    () => {
        "mov rsi, rdx"
    };
}

/// The address that the loader has bound `$symbol` to.
macro_rules! address_in_got {
    ($symbol:ident, $directive:expr) => {{
        let address: usize;
        // SAFETY: reads one word of the GOT.
        unsafe {
            core::arch::asm!(
                $directive,
                concat!("mov {}, qword ptr [rip + ", stringify!($symbol), "@GOTPCREL]"),
                out(reg) address, options(pure, nomem, nostack, preserves_flags),
            );
        }
        address
    }};
}

/// Calls `body` with the first two arguments and the return address. Jumps to the result's `next_function`
/// with the original arguments, or returns its `block` if `next_function` is null.
macro_rules! call_then_jump {
    () => {
        "
        .cfi_startproc
        push rdi
        push rsi
        push rdx
        .cfi_adjust_cfa_offset 24
        mov rdx, [rsp + 24]
        call {body}
        mov rcx, rdx
        pop rdx
        pop rsi
        pop rdi
        .cfi_adjust_cfa_offset -24
        test rcx, rcx
        jnz 2f
        ret
    2:  jmp rcx
        .cfi_endproc
        "
    };
}

/// Calls `create`, then jumps to `__cxa_throw` with its two results and no destructor.
macro_rules! call_then_throw {
    () => {
        "
        .cfi_startproc
        push rax
        .cfi_adjust_cfa_offset 8
        call {create}
        pop rcx
        .cfi_adjust_cfa_offset -8
        mov rdi, rax
        mov rsi, rdx
        xor edx, edx
        jmp qword ptr [rip + __cxa_throw@GOTPCREL]
        .cfi_endproc
        "
    };
}

/// Calls `$symbol` with the original arguments, and returns its result, or null if it throws.
macro_rules! call_and_catch {
    ($symbol:ident) => {
        concat!(
            "
            push rax
            .cfi_adjust_cfa_offset 8
        2:  call qword ptr [rip + ",
            stringify!($symbol),
            "@GOTPCREL]
        3:  pop rcx
            .cfi_adjust_cfa_offset -8
            ret
            .cfi_adjust_cfa_offset 8
        4:  mov rdi, rax
            call qword ptr [rip + __cxa_begin_catch@GOTPCREL]
            call qword ptr [rip + __cxa_end_catch@GOTPCREL]
            xor eax, eax
            jmp 3b
            "
        )
    };
}

/// Calls `attempt_new`, and its `next_function` after each failure, until it succeeds or that function throws.
#[unsafe(naked)]
#[unsafe(link_section = "jmalloc_entries")]
pub extern "C" fn new_loop(size: usize, align: usize) -> *mut c_void {
    core::arch::naked_asm!(
        "
        .cfi_startproc
        sub rsp, 24
        .cfi_adjust_cfa_offset 24
        mov [rsp], rdi
        mov [rsp + 8], rsi
        xor ecx, ecx
    2:  mov rdx, [rsp + 24]
        call {attempt}
        test rax, rax
        jz 3f
        add rsp, 24
        .cfi_adjust_cfa_offset -24
        ret
        .cfi_adjust_cfa_offset 24
    3:  call rdx
        mov rdi, [rsp]
        mov rsi, [rsp + 8]
        mov ecx, 1
        jmp 2b
        .cfi_endproc
        ",
        attempt = sym super::attempt_new,
    )
}
