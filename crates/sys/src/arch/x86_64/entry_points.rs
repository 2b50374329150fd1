//! The bodies of the naked functions by which calls enter gpumem. Each macro is a whole body.
//!
//! One Rust function serves many names: each entry point puts a number in `r11`, which no argument
//! uses, and jumps to common code.

/// An entry point's index goes in these low bits of a word, below an address.
pub const INDEX_BITS: u32 = 16;
/// The distance between the entry points of [`numbered_stubs`](crate::numbered_stubs).
pub const STUB_BYTES: usize = 16;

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

/// Common code that calls `$route(&mut arguments, number, return_address)`, and jumps to the function
/// that it returns, with the six arguments as it left them.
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
