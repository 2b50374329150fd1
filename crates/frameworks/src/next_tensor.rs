//! The type and shape of the tensor that this thread is about to allocate.

use std::cell::Cell;

use gpumem_record::Tensor;
use gpumem_sys::thread_state::ZeroedOption;

const MAX_RANK: usize = 8;

gpumem_sys::thread_state! {
    struct NextTensor {
        /// Its dtype and its rank.
        header: ZeroedOption<(u32, u8)>,
        sides: [Cell<u32>; MAX_RANK],
    }
}

/// `None` says that they are not known.
#[inline]
pub fn set(tensor: Option<(u32, &[u64])>) {
    let own = NextTensor::current();
    own.header.take();
    let fits = |shape: &[u64]| {
        shape.len() <= MAX_RANK && shape.iter().all(|&side| side <= u32::MAX.into())
    };
    if let Some((dtype, shape)) = tensor.filter(|tensor| fits(tensor.1)) {
        own.sides.iter().zip(shape).for_each(|(place, &side)| place.set(side as u32));
        own.header.set((dtype, shape.len() as u8));
    }
}

/// Appends its sides, and returns its dtype.
#[inline]
pub fn get(shape: &mut Vec<u64>) -> Option<u32> {
    let own = NextTensor::current();
    let (dtype, rank) = own.header.get()?;
    shape.extend(own.sides[..rank.into()].iter().map(|side| u64::from(side.get())));
    Some(dtype)
}

/// What its elements take.
#[inline]
pub fn bytes() -> Option<u64> {
    let own = NextTensor::current();
    let ((dtype, rank), sides) =
        (own.header.get()?, own.sides.each_ref().map(|side| side.get().into()));
    Some(Tensor::bytes_of(dtype, &sides[..rank.into()]))
}
