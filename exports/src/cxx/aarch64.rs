//! The assembly parts of the C++ operators, for aarch64. `x86_64.rs` documents each.

use core::ffi::c_void;

macro_rules! load_from_got {
    ($register:literal, $symbol:ident) => {
        concat!(
            concat!("adrp ", $register, ", :got:", stringify!($symbol), "\n"),
            concat!("ldr ", $register, ", [", $register, ", :got_lo12:", stringify!($symbol), "]\n"),
        )
    };
}

macro_rules! jump_through_got {
    ($symbol:ident) => {
        concat!(load_from_got!("x16", $symbol), "br x16")
    };
}

macro_rules! branch_if_tracking {
    () => {
        "adrp x16, {is_tracking}\n ldrb w16, [x16, :lo12:{is_tracking}]\n cbnz w16, 4f"
    };
}

macro_rules! move_arg3_to_arg2 {
    () => {
        "mov x1, x2"
    };
}

macro_rules! address_in_got {
    ($symbol:ident, $directive:expr) => {{
        let address: usize;
        // SAFETY: reads one word of the GOT.
        unsafe {
            core::arch::asm!(
                $directive,
                load_from_got!("{0}", $symbol),
                out(reg) address, options(pure, nomem, nostack, preserves_flags),
            );
        }
        address
    }};
}

macro_rules! call_then_jump {
    () => {
        "
        .cfi_startproc
        stp x2, x30, [sp, -32]!
        .cfi_adjust_cfa_offset 32
        .cfi_offset x30, -24
        stp x0, x1, [sp, 16]
        mov x2, x30
        bl {body}
        mov x16, x1
        ldp x3, x1, [sp, 16]
        ldp x2, x30, [sp], 32
        .cfi_adjust_cfa_offset -32
        .cfi_restore x30
        cbnz x16, 2f
        ret
    2:  mov x0, x3
        br x16
        .cfi_endproc
        "
    };
}

macro_rules! call_then_throw {
    () => {
        concat!(
            "
            .cfi_startproc
            str x30, [sp, -16]!
            .cfi_adjust_cfa_offset 16
            .cfi_offset x30, -16
            bl {create}
            ldr x30, [sp], 16
            .cfi_adjust_cfa_offset -16
            .cfi_restore x30
            mov x2, 0
            ",
            jump_through_got!(__cxa_throw),
            "\n.cfi_endproc"
        )
    };
}

macro_rules! call_and_catch {
    ($symbol:ident) => {
        concat!(
            "str x30, [sp, -16]!\n .cfi_adjust_cfa_offset 16\n .cfi_offset x30, -16\n",
            load_from_got!("x16", $symbol),
            "2: blr x16\n 3: ldr x30, [sp], 16\n .cfi_remember_state\n .cfi_adjust_cfa_offset -16\n .cfi_restore x30\n",
            "ret\n .cfi_restore_state\n 4:\n",
            load_from_got!("x16", __cxa_begin_catch),
            "blr x16\n",
            load_from_got!("x16", __cxa_end_catch),
            "blr x16\n mov x0, 0\n b 3b"
        )
    };
}

#[unsafe(naked)]
#[unsafe(link_section = "jmalloc_entries")]
pub extern "C" fn new_loop(size: usize, align: usize) -> *mut c_void {
    core::arch::naked_asm!(
        "
        .cfi_startproc
        stp x0, x1, [sp, -32]!
        .cfi_adjust_cfa_offset 32
        str x30, [sp, 16]
        .cfi_offset x30, -16
        mov w3, 0
    2:  ldr x2, [sp, 16]
        bl {attempt}
        cbnz x0, 3f
        blr x1
        ldp x0, x1, [sp]
        mov w3, 1
        b 2b
    3:  ldr x30, [sp, 16]
        add sp, sp, 32
        .cfi_adjust_cfa_offset -32
        .cfi_restore x30
        ret
        .cfi_endproc
        ",
        attempt = sym super::attempt_new,
    )
}
