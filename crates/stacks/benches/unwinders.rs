//! Times gpumem's unwinder beside framehop, with warm caches, on the same stacks.

#[path = "../tests/common/mod.rs"]
mod common;

use std::hint::black_box;
use std::time::Instant;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, MustNotAllocateDuringUnwind, Unwinder};
use gpumem_stacks::NativeStack;
use gpumem_sys::arch::Registers;
use gpumem_sys::extent::Extent;
use gpumem_sys::image::Image;
use gpumem_sys::procfs::Maps;
use gpumem_sys::thread::ReentrancyGuard;

const DEPTH: u32 = 20;
const STACKS: u64 = 20_000;
const ROUNDS: usize = 31;

fn module(start: usize) -> Option<Module<Vec<u8>>> {
    let image = Image::containing(start)?;
    let index_address = image.unwind_index()?;
    let index = image.bytes_from(index_address)?;
    // Linkers give the tables' address as four bytes, relative to their own place.
    let offset = i32::from_ne_bytes(*index.get(4..)?.first_chunk()?);
    let tables_address = (index_address + 4).wrapping_add_signed(offset as isize);
    let tables = image.bytes_from(tables_address)?;
    let in_file = |address: usize, bytes: &[u8]| {
        let start = (address - image.bias) as u64;
        Some(start..start + bytes.len() as u64)
    };
    let sections = ExplicitModuleSectionInfo {
        eh_frame_hdr_svma: in_file(index_address, index),
        eh_frame_hdr: Some(index.to_vec()),
        eh_frame_svma: in_file(tables_address, tables),
        eh_frame: Some(tables.to_vec()),
        ..Default::default()
    };
    let span = image.span.start as u64..image.span.end as u64;
    Some(Module::new(String::new(), span, image.bias as u64, sections))
}

/// The nanoseconds for each stack.
fn time(varies: bool, unwind: &mut dyn FnMut() -> usize) -> f64 {
    let began = Instant::now();
    for index in 0..STACKS {
        black_box(common::under(DEPTH, if varies { index } else { 0 }, unwind));
    }
    began.elapsed().as_nanos() as f64 / STACKS as f64
}

fn main() {
    let inside = ReentrancyGuard::again();
    let mut unwinder = UnwinderX86_64::<_, MustNotAllocateDuringUnwind>::new();
    let starts = Vec::from_iter(
        Maps::own().regions().filter(|own| own.file_offset == 0).map(|own| own.range.start),
    );
    starts.into_iter().filter_map(module).for_each(|module| unwinder.add_module(module));
    let mut cache = CacheX86_64::new_in();
    let mut theirs = || {
        let (Registers { instruction, stack, frame, .. }, mut extent) =
            (Registers::here(), Extent::new(inside.thread));
        let mut read = |address| extent.word(address as usize).map(|word| word as u64).ok_or(());
        let registers = UnwindRegsX86_64::new(instruction as u64, stack as u64, frame as u64);
        let mut frames = unwinder.iter_frames(instruction as u64, registers, &mut cache, &mut read);
        std::iter::from_fn(|| frames.next().ok()?).map(black_box).count()
    };
    let mut ours = || {
        let mut stack = NativeStack::default();
        common::capture(&inside, &mut stack);
        black_box(&stack).frames().len()
    };
    let depths = [common::under(DEPTH, 0, &mut ours), common::under(DEPTH, 0, &mut theirs)];
    assert!(depths[0] == depths[1] && depths[0] > DEPTH as usize, "{depths:?}");
    for (name, varies) in [("The same stack", false), ("A new stack each time", true)] {
        let mut rounds = [(); ROUNDS].map(|()| {
            let calls_ns = time(varies, &mut || 0);
            let [ours_ns, theirs_ns] =
                [time(varies, &mut ours), time(varies, &mut theirs)].map(|ns| ns - calls_ns);
            (theirs_ns / ours_ns, ours_ns)
        });
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let [(low, _), (ratio, ours_ns), (high, _)] =
            [1, 2, 3].map(|quarter| rounds[quarter * ROUNDS / 4]);
        println!(
            "{name}: gpumem takes {ours_ns:.0} ns, and framehop {ratio:.2} times that ({low:.2} to {high:.2})."
        );
    }
}
