//! The bodies of the naked functions by which calls enter gpumem. Each macro is a whole body.
//!
//! One Rust function serves many names: each entry point puts a number in `x9`, which neither an
//! argument nor a linker's veneer uses, and jumps to common code.

use std::arch::naked_asm;

use crate::loader::{Code, as_function};

/// The registers that [`route_by_number`](crate::route_by_number) saves.
#[repr(C)]
pub struct SavedArguments {
    pub integers: [usize; 6],
    /// `x8`, which is where a large value is to be returned.
    result: usize,
    x6: usize,
}

impl SavedArguments {
    /// The arguments of a function that returns a large value, after the place for that value.
    #[inline(always)]
    pub fn with_result(&self) -> [usize; 6] {
        let [a, b, c, d, e, _] = self.integers;
        [self.result, a, b, c, d, e]
    }

    /// The seventh integer argument of such a function, not counting that place.
    #[inline(always)]
    pub fn seventh_after_result(&self) -> usize {
        self.x6
    }
}

/// Calls a function with what [`SavedArguments::with_result`] gave.
///
/// # Safety
/// The function takes these arguments and no others.
pub unsafe fn forward_with_result(code: Code, [result, a, b, c, d, e]: [usize; 6]) {
    #[unsafe(naked)]
    unsafe extern "C" fn jump() {
        naked_asm!("mov x8, x5", "mov x16, x6", "br x16")
    }
    type Jump = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, Code);
    if let Some(jump) = Code::new((jump as *const ()).addr()) {
        // SAFETY: the caller's contract. The jump leaves the first five registers alone.
        unsafe { as_function::<Jump>(jump)(a, b, c, d, e, result, code) }
    }
}

/// Calls a function that returns a large value, which it makes at `result`.
///
/// # Safety
/// The value fits there. The function takes these arguments, or only the first of them, and each is
/// passed in one integer register.
pub unsafe fn call_with_result<R, A, B, C>(code: Code, result: *mut R, a: A, b: B, c: C) {
    #[unsafe(naked)]
    unsafe extern "C" fn jump() {
        naked_asm!("mov x8, x3", "mov x16, x4", "br x16")
    }
    type Jump<R, A, B, C> = unsafe extern "C-unwind" fn(A, B, C, *mut R, Code);
    if let Some(jump) = Code::new((jump as *const ()).addr()) {
        // SAFETY: the caller's contract. The jump leaves the first three registers alone.
        unsafe { as_function::<Jump<R, A, B, C>>(jump)(a, b, c, result, code) }
    }
}

/// Jumps to `$common` with `$index` as the number.
#[macro_export]
macro_rules! jump_with_index {
    ($index:expr, $common:path) => {
        ::std::arch::naked_asm!("mov x9, {index}", "b {common}", index = const $index, common = sym $common)
    };
}

/// Jumps to `$common` with the return address and `$index` as the number.
#[macro_export]
macro_rules! jump_with_caller_and_index {
    ($index:expr, $common:path) => {
        ::std::arch::naked_asm!(
            "lsl x9, x30, {bits}",
            "movk x9, {index}",
            "b {common}",
            bits = const $crate::arch::INDEX_BITS,
            index = const $index,
            common = sym $common,
        )
    };
}

/// `$count` entry points in a row. Each jumps to `$common` with its place in the row as the number.
#[macro_export]
macro_rules! numbered_stubs {
    ($count:expr, $common:path) => {
        ::std::arch::naked_asm!(
            ".set gpumem_stub, 0",
            ".rept {count}",
            "2: bti c",
            "movz x9, gpumem_stub",
            "b {common}",
            ".org 2b + {bytes}",
            ".set gpumem_stub, gpumem_stub + 1",
            ".endr",
            count = const $count,
            bytes = const $crate::arch::STUB_BYTES,
            common = sym $common,
        )
    };
}

/// Common code that calls `$then` with the caller's six integer arguments, and the number.
#[macro_export]
macro_rules! call_with_number {
    ($then:path) => {
        ::std::arch::naked_asm!("mov x6, x9", "b {then}", then = sym $then)
    };
}

/// Common code that calls `$route(&mut saved, number, return_address)`, and jumps to the function that
/// it returns, with the six integers as it left them and the other arguments as they were.
#[macro_export]
macro_rules! route_by_number {
    ($route:path) => {
        ::std::arch::naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, -96]!",
            ".cfi_adjust_cfa_offset 96",
            ".cfi_offset x29, -96",
            ".cfi_offset x30, -88",
            "stp x0, x1, [sp, 16]",
            "stp x2, x3, [sp, 32]",
            "stp x4, x5, [sp, 48]",
            "stp x8, x6, [sp, 64]",
            "str x7, [sp, 80]",
            "str d0, [sp, 88]",
            "add x0, sp, 16",
            "mov x1, x9",
            "mov x2, x30",
            "bl {route}",
            "mov x16, x0",
            "ldp x0, x1, [sp, 16]",
            "ldp x2, x3, [sp, 32]",
            "ldp x4, x5, [sp, 48]",
            "ldp x8, x6, [sp, 64]",
            "ldr x7, [sp, 80]",
            "ldr d0, [sp, 88]",
            "ldp x29, x30, [sp], 96",
            ".cfi_adjust_cfa_offset -96",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "br x16",
            ".cfi_endproc",
            route = sym $route,
        )
    };
}

/// Calls `$decide(first, second, return_address)`, which returns an answer and a function. If the
/// function is not null, it jumps there with the stack as the caller left it.
#[macro_export]
macro_rules! answer_or_jump {
    ($decide:path) => {
        ::std::arch::naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, -32]!",
            ".cfi_adjust_cfa_offset 32",
            ".cfi_offset x29, -32",
            ".cfi_offset x30, -24",
            "stp x0, x1, [sp, 16]",
            "mov x2, x30",
            "bl {decide}",
            "mov x16, x1",
            "ldp x2, x1, [sp, 16]",
            "ldp x29, x30, [sp], 32",
            ".cfi_adjust_cfa_offset -32",
            ".cfi_restore x29",
            ".cfi_restore x30",
            "cbz x16, 2f",
            "mov x0, x2",
            "br x16",
            "2: ret",
            ".cfi_endproc",
            decide = sym $decide,
        )
    };
}

/// Jumps to the first definition of a symbol in the process, which may not be gpumem's own.
#[macro_export]
macro_rules! jump_to_global {
    ($name:literal) => {
        ::std::arch::naked_asm!(
            concat!("adrp x16, :got:", $name),
            concat!("ldr x16, [x16, :got_lo12:", $name, "]"),
            "br x16",
        )
    };
}
