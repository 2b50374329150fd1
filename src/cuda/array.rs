//! The size of a CUDA array's elements. The driver's padding is private, and is not counted.

use super::{Call, Operation};

const LAYERED_OR_CUBEMAP: u32 = 0x01 | 0x04;
/// Such arrays have no memory until some from `cuMemCreate` is mapped into them.
const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

pub struct Shape {
    /// Width, height and depth. Unused ones are zero.
    pub extent: [u64; 3],
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
    pub levels: u32,
}

impl Call {
    /// Reads a `CUDA_ARRAY_DESCRIPTOR` or a `CUDA_ARRAY3D_DESCRIPTOR`.
    pub(super) fn array_shape(&self) -> Option<Shape> {
        let is_flat = self.hook.operation == Operation::CreateArray;
        let sides = if is_flat { 2 } else { 3 };
        let side = |index: usize| self.peek(1, 8 * index).map(u64::from_le_bytes);
        let field = |index: usize| self.peek(1, 8 * sides + 4 * index).map(u32::from_le_bytes);
        let is_mipmapped = self.hook.operation == Operation::CreateMipmappedArray;
        Some(Shape {
            extent: [side(0)?, side(1)?, if is_flat { 0 } else { side(2)? }],
            format: field(0)?,
            channels: field(1)?,
            flags: if is_flat { 0 } else { field(2)? },
            levels: if is_mipmapped { self.arguments[2] as u32 } else { 1 },
        })
    }
}

impl Shape {
    pub fn bytes(&self) -> u64 {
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
