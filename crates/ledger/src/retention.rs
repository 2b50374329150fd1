//! Splits the resident memory that is not live into what the allocator keeps and the rest.
//!
//! The allocator can say how much it has free, but only by walking its lists, and it counts pages
//! that it has given back. So it is asked only when the estimate outgrows its last answer, and the
//! answer serves as a bound: whatever exceeds it is something else, such as stacks.

/// Less than this is not worth a question.
const FIRST_QUESTION_BYTES: i64 = 16 << 20;

/// Its methods take the surplus: anonymous resident memory less live bytes. That is negative when
/// enough live blocks are untouched, as a BLAS library's buffers are.
#[derive(Debug, Default)]
pub struct Retention {
    /// The part of the surplus that is known not to be the allocator's.
    other_bytes: i64,
    /// `other_bytes` after the imports. The libraries' data stays, whatever later readings suggest.
    settled_other_bytes: i64,
    free_bytes: i64,
    /// What the last answer left unexplained.
    unexplained_bytes: i64,
}

impl Retention {
    /// What a process starts with, as a forked child does with its parent's, is not the allocator's.
    pub fn new(surplus_bytes: i64) -> Self {
        let (other_bytes, unexplained_bytes) = (surplus_bytes, surplus_bytes);
        Self { other_bytes, settled_other_bytes: other_bytes, free_bytes: 0, unexplained_bytes }
    }

    pub fn needs_free_bytes(&self, surplus_bytes: i64) -> bool {
        surplus_bytes - self.other_bytes > self.bound_bytes()
    }

    /// After the imports, it takes two answers to show that memory is not the allocator's. One may fall between the
    /// release of a large block and the kernel's taking of its pages.
    pub fn set_free_bytes(&mut self, free_bytes: u64, surplus_bytes: i64) {
        self.free_bytes = free_bytes as i64;
        let before_bytes =
            std::mem::replace(&mut self.unexplained_bytes, surplus_bytes - self.free_bytes);
        self.other_bytes = self.other_bytes.max(before_bytes.min(self.unexplained_bytes));
    }

    /// What the allocator keeps, and what is resident for some other reason.
    pub fn split(&mut self, surplus_bytes: i64, is_warm_up: bool) -> [u64; 2] {
        if is_warm_up {
            self.other_bytes = self.other_bytes.max(self.unexplained_bytes).min(surplus_bytes);
            (self.settled_other_bytes, self.unexplained_bytes) =
                (self.other_bytes, self.other_bytes);
        }
        self.other_bytes = self.other_bytes.min(surplus_bytes.max(self.settled_other_bytes));
        let kept_bytes = (surplus_bytes - self.other_bytes).clamp(0, self.bound_bytes());
        let other_bytes = surplus_bytes - kept_bytes - self.settled_other_bytes.min(0);
        [kept_bytes, other_bytes.max(0)].map(|bytes| bytes as u64)
    }

    fn bound_bytes(&self) -> i64 {
        FIRST_QUESTION_BYTES.max(self.free_bytes + self.free_bytes / 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_resident_free_memory_is_kept() {
        let (mut retention, mut questions) = (Retention::default(), 0);
        let mut read = |surplus_mib: i64, free_mib: i64, is_warm_up| {
            if retention.needs_free_bytes(surplus_mib << 20) {
                questions += 1;
                retention.set_free_bytes((free_mib << 20) as u64, surplus_mib << 20);
            }
            retention.split(surplus_mib << 20, is_warm_up)[0] as i64 >> 20
        };
        assert_eq!(read(120, 0, true), 0, "the libraries' data");
        assert!((0..=1000).all(|kept| read(120 + kept, kept, false) == kept));
        assert_eq!(read(0, 1000, false), 0, "a large block that is not touched yet");
        assert_eq!(read(125, 1000, false), 5, "after a trim");
        assert!(questions < 25, "{questions}");
    }

    #[test]
    fn one_answer_during_a_large_release_does_not_disown_what_the_allocator_keeps() {
        let mut retention = Retention::new(0);
        retention.set_free_bytes(100 << 20, 800 << 20);
        assert_eq!(retention.split(100 << 20, false), [100 << 20, 0]);
    }
}
