//! The bodies of the naked functions by which calls enter gpumem. Each macro is a whole body.
//!
//! One Rust function serves many names: each entry point puts a number in `r11`, which no argument
//! uses, and jumps to common code.

use crate::loader::{Code, as_function};

/// The registers that [`route_by_number`](crate::route_by_number) saves.
#[repr(C)]
pub struct SavedArguments {
    pub integers: [usize; 6],
    /// The first double and the return address, and then the first two arguments on the stack.
    beyond: [usize; 4],
}

impl SavedArguments {
    /// The arguments of a function that returns a large value, after the place for that value.
    #[inline(always)]
    pub fn with_result(&self) -> [usize; 6] {
        self.integers
    }

    /// The seventh integer argument of such a function, not counting that place.
    #[inline(always)]
    pub fn seventh_after_result(&self) -> usize {
        self.beyond[3]
    }
}

/// Calls a function with what [`SavedArguments::with_result`] gave.
///
/// # Safety
/// The function takes these arguments and no others.
pub unsafe fn forward_with_result(code: Code, [result, a, b, c, d, e]: [usize; 6]) {
    type Function = unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize);
    // SAFETY: the caller's contract.
    unsafe { as_function::<Function>(code)(result, a, b, c, d, e) }
}

/// Calls a function that returns a large value, which it makes at `result`.
///
/// # Safety
/// The value fits there. The function takes these arguments, or only the first of them.
pub unsafe fn call_with_result<R, A, B, C>(code: Code, result: *mut R, a: A, b: B, c: C) {
    // SAFETY: the caller's contract. The place is a hidden first argument.
    unsafe { as_function::<unsafe extern "C-unwind" fn(*mut R, A, B, C)>(code)(result, a, b, c) }
}

/// Jumps to `$common` with `$index` as the number.
#[macro_export]
macro_rules! jump_with_index {
    ($index:expr, $common:path) => {
        ::std::arch::naked_asm!(
            "mov r11d, {index}",
            "jmp {common}",
            index = const $index,
            common = sym $common,
        )
    };
}

/// Jumps to `$common` with the return address and `$index` as the number.
#[macro_export]
macro_rules! jump_with_caller_and_index {
    ($index:expr, $common:path) => {
        ::std::arch::naked_asm!(
            "mov r11, [rsp]",
            "shl r11, {bits}",
            "or r11, {index}",
            "jmp {common}",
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
            "2: endbr64",
            "mov r11d, offset gpumem_stub",
            "jmp {common}",
            ".org 2b + {bytes}, 0xcc",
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
        ::std::arch::naked_asm!(
            ".cfi_startproc",
            "push r11",
            ".cfi_adjust_cfa_offset 8",
            "call {then}",
            "pop r11",
            ".cfi_adjust_cfa_offset -8",
            "ret",
            ".cfi_endproc",
            then = sym $then,
        )
    };
}

/// Common code that calls `$route(&mut saved, number, return_address)`, and jumps to the function that
/// it returns, with the six integers as it left them and the first double as it was.
#[macro_export]
macro_rules! route_by_number {
    ($route:path) => {
        ::std::arch::naked_asm!(
            ".cfi_startproc",
            "sub rsp, 56",
            ".cfi_adjust_cfa_offset 56",
            "mov [rsp], rdi",
            "mov [rsp + 8], rsi",
            "mov [rsp + 16], rdx",
            "mov [rsp + 24], rcx",
            "mov [rsp + 32], r8",
            "mov [rsp + 40], r9",
            "movsd [rsp + 48], xmm0",
            "mov rdi, rsp",
            "mov esi, r11d",
            "mov rdx, [rsp + 56]",
            "call {route}",
            "mov rdi, [rsp]",
            "mov rsi, [rsp + 8]",
            "mov rdx, [rsp + 16]",
            "mov rcx, [rsp + 24]",
            "mov r8, [rsp + 32]",
            "mov r9, [rsp + 40]",
            "movsd xmm0, [rsp + 48]",
            "add rsp, 56",
            ".cfi_adjust_cfa_offset -56",
            "jmp rax",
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
            "mov rdx, [rsp]",
            "sub rsp, 24",
            ".cfi_adjust_cfa_offset 24",
            "mov [rsp], rdi",
            "mov [rsp + 8], rsi",
            "call {decide}",
            "mov rdi, [rsp]",
            "mov rsi, [rsp + 8]",
            "add rsp, 24",
            ".cfi_adjust_cfa_offset -24",
            "test rdx, rdx",
            "jz 2f",
            "jmp rdx",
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
        ::std::arch::naked_asm!(concat!("jmp qword ptr [rip + ", $name, "@GOTPCREL]"))
    };
}
