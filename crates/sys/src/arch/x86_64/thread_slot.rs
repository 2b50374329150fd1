//! The ABI's sequences for initial-exec thread-local variables.

/// The address of this thread's copy of the variable with this symbol. It must be used in an
/// `unsafe` block.
#[doc(hidden)]
#[macro_export]
macro_rules! thread_slot_address {
    ($symbol:expr) => {{
        let slot: usize;
        ::std::arch::asm!(
            "mov {0}, qword ptr fs:[0]",
            concat!("add {0}, qword ptr [rip + ", $symbol, "@GOTTPOFF]"),
            out(reg) slot,
            options(pure, nomem, nostack),
        );
        slot
    }};
}

/// Subtracts from the first word of a variable, and runs `$if_spent` if that took it to zero or past
/// it. It must be used in an `unsafe` block.
#[doc(hidden)]
#[macro_export]
macro_rules! count_down_thread_slot {
    ($symbol:expr, $amount:expr, $if_spent:block) => {
        ::std::arch::asm!(
            concat!("mov rax, qword ptr [rip + ", $symbol, "@GOTTPOFF]"),
            "sub qword ptr fs:[rax], {amount}",
            "jbe {if_spent}",
            amount = in(reg) $amount,
            if_spent = label $if_spent,
            out("rax") _,
            options(nostack),
        )
    };
}
