//! The C++ side of a call to one of JAX's executables.

use gpumem_frameworks::jax::dispatch::{self, Call};
use gpumem_frameworks::jax::symbols::Symbol;
use gpumem_sys::{arch, loader, memory, vtable};

use super::found;

/// What an `absl::StatusOr` begins with if it has a value.
const OK: usize = 1;
/// The vector of outputs lies within this many words of the result.
const RESULT_WORDS: usize = 12;
const MAX_OUTPUTS: usize = 4096;
const MAX_RANK: usize = 16;

/// The place for the result, the executable and its other arguments.
struct Execution([usize; 6]);

/// A `std::string_view` of libstdc++.
#[repr(C)]
struct Text {
    length: usize,
    start: usize,
}

pub unsafe extern "C-unwind" fn execute(
    result: usize,
    this: usize,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
) -> usize {
    dispatch::execute(&Execution([result, this, a, b, c, d]));
    result
}

fn word(address: usize) -> Option<usize> {
    memory::try_read(address).map(usize::from_ne_bytes)
}

fn is_array(address: usize) -> bool {
    found(Symbol::ArrayTable)
        .is_some_and(|table| word(address) == Some(table.get() + vtable::HEADER_BYTES))
}

/// An array's `DType` and `Shape`. The second is, or points to, an `absl::InlinedVector`. The lowest bit of
/// that says that its items are on the heap.
fn describe(array: usize) -> Option<(i32, Vec<u64>)> {
    is_array(array).then_some(())?;
    let (dtype, shape) = (found(Symbol::ArrayType)?, found(Symbol::ArrayShape)?);
    // SAFETY: the object is of the class that these two methods are of, and they only read a field.
    let (dtype, shape) = unsafe {
        let dtype = loader::as_function::<unsafe extern "C" fn(usize) -> i32>(dtype)(array);
        (dtype, loader::as_function::<unsafe extern "C" fn(usize) -> usize>(shape)(array))
    };
    let is_vector = |&place: &usize| word(place).is_some_and(|header| header / 2 <= MAX_RANK);
    let shape = [shape, word(shape)?].into_iter().find(is_vector)?;
    let header = word(shape)?;
    let sides = if header & 1 == 0 { shape + 8 } else { word(shape + 8)? };
    let side = |index: usize| word(sides.wrapping_add(8 * index)).map(|side| side as u64);
    Some((dtype, (0..header / 2).map(side).collect::<Option<_>>()?))
}

impl Call for Execution {
    fn executable(&self) -> usize {
        self.0[1]
    }

    fn name(&self) -> Option<&str> {
        // SAFETY: this is the method's signature. The name lives as long as the executable.
        unsafe {
            let ask: unsafe extern "C-unwind" fn(usize) -> Text =
                loader::as_function(found(Symbol::ExecutableName)?);
            // libc++ has the two in the other order, and an address is no length.
            let Text { length, start } = ask(self.executable());
            (1..start)
                .contains(&length)
                .then(|| str::from_utf8(memory::bytes(start, length)).ok())?
        }
    }

    fn run(&self) {
        // SAFETY: these are the arguments that JAX passed. The function was found before it was hooked.
        found(Symbol::Execute)
            .inspect(|&original| unsafe { arch::forward_with_result(original, self.0) });
    }

    fn outputs(&self) -> Vec<(i32, Vec<u64>)> {
        let result = self.0[0];
        let vector = |index: usize| {
            let (start, end) = (word(result + 8 * index)?, word(result + 8 * index + 8)?);
            (start < end && is_array(word(start)?)).then_some(start..end)
        };
        let places =
            (word(result) == Some(OK)).then(|| (1..RESULT_WORDS).find_map(vector)).flatten();
        let places = places.unwrap_or_default().step_by(8).take(MAX_OUTPUTS);
        places.map_while(|place| describe(word(place)?)).collect()
    }
}
