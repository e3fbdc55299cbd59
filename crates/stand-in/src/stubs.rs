//! The machine code through which a call reaches the real driver with its arguments untouched, whatever they are.
//!
//! Each entry point has a *slot*. The driver's symbols take the first, and the spare ones serve the pointers that
//! `cuGetProcAddress` gives.

use std::sync::atomic::AtomicUsize;

use graphlaunch_batcher::calls::MOST_SYMBOLS;

pub const SLOTS: usize = MOST_SYMBOLS + 2048;
const SPARE_STUB_BYTES: usize = 11;

/// For each slot that needs nothing done before its call: where to jump.
pub static SHORTCUTS: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];

/// Takes the shortcut of slot `r11`, or else jumps to what `route` gives.
///
/// # Safety
/// Only a stub may jump here. No entry point is variadic, so `rax` is free.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn graphlaunch_stand_in_enter() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "lea rax, [rip + {shortcuts}]",
        "mov rax, [rax + 8 * r11]",
        "test rax, rax",
        "jnz 2f",
        // Room for the registers that carry arguments, which also aligns the stack for a call.
        "sub rsp, 184",
        ".cfi_adjust_cfa_offset 184",
        "mov [rsp], rdi; mov [rsp + 8], rsi; mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx; mov [rsp + 32], r8; mov [rsp + 40], r9",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        r"movups [rsp + 48 + 16 * \n], xmm\n",
        ".endr",
        "mov edi, r11d; mov rsi, r10; mov rdx, rsp",
        "call {route}",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        r"movups xmm\n, [rsp + 48 + 16 * \n]",
        ".endr",
        "mov rdi, [rsp]; mov rsi, [rsp + 8]; mov rdx, [rsp + 16]",
        "mov rcx, [rsp + 24]; mov r8, [rsp + 32]; mov r9, [rsp + 40]",
        "add rsp, 184",
        ".cfi_adjust_cfa_offset -184",
        "2:",
        "jmp rax",
        ".cfi_endproc",
        shortcuts = sym SHORTCUTS,
        route = sym crate::entry::route,
    )
}

/// A stub for each spare slot, one after the other.
///
/// # Safety
/// It is not a function, and only its parts may be called.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn spare_stubs() {
    std::arch::naked_asm!(
        ".set .Lslot, {first}",
        ".rept {count}",
        // `mov r11d, slot` and `jmp 2f`, spelt out so that all stubs have one size.
        ".byte 0x41, 0xbb; .long .Lslot",
        ".byte 0xe9; .long 2f - . - 4",
        ".set .Lslot, .Lslot + 1",
        ".endr",
        "2:",
        "jmp {enter}",
        first = const MOST_SYMBOLS,
        count = const SLOTS - MOST_SYMBOLS,
        enter = sym graphlaunch_stand_in_enter,
    )
}

/// The library is built only for x86-64. Elsewhere this crate only has to compile.
#[cfg(not(target_arch = "x86_64"))]
unsafe extern "C" fn spare_stubs() {}

/// The address of a spare slot's stub.
pub fn spare_stub(slot: usize) -> usize {
    spare_stubs as *const () as usize + (slot - MOST_SYMBOLS) * SPARE_STUB_BYTES
}
