//! The size of a CUDA array's elements. The driver's padding is private, and is not counted.

use std::mem::offset_of;

use cudarc::driver::sys::{
    CUDA_ARRAY_DESCRIPTOR as Flat, CUDA_ARRAY3D_CUBEMAP, CUDA_ARRAY3D_DEFERRED_MAPPING,
    CUDA_ARRAY3D_DESCRIPTOR as Solid, CUDA_ARRAY3D_LAYERED, CUDA_ARRAY3D_SPARSE,
};

use crate::driver::peek;

const LAYERED_OR_CUBEMAP: u32 = CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP;
/// Such arrays have no memory until some from `cuMemCreate` is mapped into them.
const SPARSE_OR_DEFERRED: u32 = CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING;

struct Shape {
    /// Width, height and depth. Unused ones are zero.
    extent: [u64; 3],
    format: u32,
    channels: u32,
    flags: u32,
    levels: u32,
}

/// The size of the array that the descriptor at an address describes. One that has a number of
/// mipmap levels has three dimensions.
pub fn array_bytes(descriptor: u64, levels: Option<u32>) -> Option<u64> {
    let side = |offset| peek(descriptor, offset).map(u64::from_ne_bytes);
    let field = |offset| peek(descriptor, offset).map(u32::from_ne_bytes);
    let shape = match levels {
        None => Shape {
            extent: [side(offset_of!(Flat, Width))?, side(offset_of!(Flat, Height))?, 0],
            format: field(offset_of!(Flat, Format))?,
            channels: field(offset_of!(Flat, NumChannels))?,
            flags: 0,
            levels: 1,
        },
        Some(levels) => Shape {
            extent: [
                side(offset_of!(Solid, Width))?,
                side(offset_of!(Solid, Height))?,
                side(offset_of!(Solid, Depth))?,
            ],
            format: field(offset_of!(Solid, Format))?,
            channels: field(offset_of!(Solid, NumChannels))?,
            flags: field(offset_of!(Solid, Flags))?,
            levels,
        },
    };
    Some(shape.bytes())
}

impl Shape {
    fn bytes(&self) -> u64 {
        if self.flags & SPARSE_OR_DEFERRED != 0 {
            return 0;
        }
        let [width, height, depth] = self.extent;
        let elements_at = |level: u32| {
            let layers = if self.flags & LAYERED_OR_CUBEMAP == 0 { depth >> level } else { depth };
            [width >> level, height >> level, layers]
                .iter()
                .fold(1u64, |all, n| all.saturating_mul(*n.max(&1)))
        };
        // The driver stops at the level where every side is one.
        let most_levels = width.max(height).max(depth).max(1).ilog2() + 1;
        let elements =
            (0..self.levels.clamp(1, most_levels)).map(elements_at).fold(0, u64::saturating_add);
        elements.saturating_mul(self.element_bits()) / 8
    }

    /// By `CUarray_format`. Video and unknown formats are taken as 32 bits.
    fn element_bits(&self) -> u64 {
        let channels = u64::from(self.channels);
        match self.format {
            0x01 | 0x08 => 8 * channels,
            0x02 | 0x09 | 0x10 => 16 * channels,
            0x03 | 0x0a | 0x20 => 32 * channels,
            // Normalised integers: 8 or 16 bits, in one, two or four channels.
            format @ 0xc0..=0xcb => (8 << ((format - 0xc0) / 3 % 2)) << ((format - 0xc0) % 3),
            // Block compression: BC1 and BC4, then the others.
            0x91 | 0x92 | 0x97 | 0x98 => 4,
            0x93..=0x9e => 8,
            _ => 32,
        }
    }
}
