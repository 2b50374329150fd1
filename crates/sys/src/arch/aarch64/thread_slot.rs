//! The ABI's sequences for initial-exec thread-local variables.

/// The address of this thread's copy of the variable with this symbol. It must be used in an
/// `unsafe` block.
#[doc(hidden)]
#[macro_export]
macro_rules! thread_slot_address {
    ($symbol:expr) => {{
        let slot: usize;
        ::std::arch::asm!(
            concat!("adrp {offset}, :gottprel:", $symbol),
            concat!("ldr {offset}, [{offset}, :gottprel_lo12:", $symbol, "]"),
            "mrs {slot}, tpidr_el0",
            "add {slot}, {slot}, {offset}",
            slot = out(reg) slot,
            offset = out(reg) _,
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
    ($symbol:expr, $amount:expr, $if_spent:block) => {{
        let word = $crate::thread_slot_address!($symbol) as *mut usize;
        let before = word.replace(word.read().wrapping_sub($amount));
        if before <= $amount $if_spent
    }};
}
