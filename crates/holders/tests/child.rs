//! Searches a CPython from outside, through a reader that can be made to lie.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};

use gpumem_holders::*;
use gpumem_record::Holders;

struct Program {
    child: Child,
    memory: File,
    interpreter: Interpreter,
    blocks: Vec<Block>,
}

impl Memory for Program {
    fn read(&self, address: Address, buffer: &mut [u8]) -> bool {
        self.memory.read_exact_at(buffer, address).is_ok()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        self.child.wait().unwrap();
    }
}

impl Program {
    fn start() -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/program.py");
        let mut command = Command::new("python3");
        let mut child =
            command.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let (version, numbers) = line.trim().split_once(' ').unwrap();
        let numbers: Vec<u64> = numbers.split(' ').map(|word| word.parse().unwrap()).collect();
        let bytes = numbers[1];
        let block = |&address| Block {
            address,
            bytes,
            weight: bytes,
            group: 0,
            origin: Origin::Heap,
            is_newest: false,
        };
        Self {
            memory: File::open(format!("/proc/{}/mem", child.id())).unwrap(),
            child,
            interpreter: Interpreter { layout: Layout::of(version).unwrap(), runtime: numbers[0] },
            blocks: numbers[2..].iter().map(block).collect(),
        }
    }

    fn search(&self, memory: &dyn Memory, bounds: Bounds) -> Result<Holders, Unreadable> {
        let request = Request {
            memory,
            interpreter: self.interpreter,
            heap_is_glibcs: true,
            is_users: &|file| file.ends_with("program.py"),
            blocks: &self.blocks,
            groups: 1,
            still_live: &|| vec![true; self.blocks.len()],
            least_share: 0.1,
            is_growth: false,
            reach: Reach::Everything,
            bounds,
        };
        search(&request).map(|mut outcome| outcome.groups.remove(0).holders)
    }
}

const UNBOUNDED: Bounds = Bounds { most_bytes: usize::MAX, must_stop: &|| false };

#[test]
fn another_process_can_be_searched() {
    let program = Program::start();
    let holders = program.search(&program, UNBOUNDED).unwrap();
    let mut paths: Vec<_> =
        holders.paths.iter().map(|own| (&own.path[..], own.length, own.bytes)).collect();
    paths.sort();
    let each = |path| (path, Some(100), 100 * 4096);
    assert_eq!(
        paths,
        ["recorders[1].outputs", "waiting.gi_frame.f_locals['kept'].outputs"].map(each)
    );
}

#[test]
fn a_search_that_reaches_a_bound_blames_nothing_that_it_did_not_see() {
    let program = Program::start();
    for bounds in
        [Bounds { most_bytes: 0, ..UNBOUNDED }, Bounds { must_stop: &|| true, ..UNBOUNDED }]
    {
        let holders = program.search(&program, bounds).unwrap();
        assert!(holders.is_cut_short && holders.native_bytes == 0 && holders.garbage.is_none());
    }
}

#[test]
fn memory_that_cannot_be_read_is_an_error() {
    struct Forbidden;
    impl Memory for Forbidden {
        fn read(&self, _: Address, _: &mut [u8]) -> bool {
            false
        }
    }
    assert!(Program::start().search(&Forbidden, UNBOUNDED).is_err());
}

/// Fails some reads, and in the others changes one word in so many.
struct Corrupt<'a>(&'a Program, RefCell<fastrand::Rng>, usize);

impl Memory for Corrupt<'_> {
    fn read(&self, address: Address, buffer: &mut [u8]) -> bool {
        let (Self(program, _, spacing), rng) = (self, &mut *self.1.borrow_mut());
        let is_read = program.read(address, buffer) && rng.usize(..*spacing) > 0;
        let words = buffer.as_chunks_mut::<8>().0;
        let mut at = rng.usize(..*spacing);
        while at < words.len() {
            let odd = [0, 1, u64::MAX, u64::MAX - 7, 1 << 31, 1 << 63, rng.u64(..), address];
            let flipped = u64::from_le_bytes(words[at]) ^ 1 << rng.u32(..64);
            let choices = [
                odd[rng.usize(..odd.len())].to_le_bytes(),
                flipped.to_le_bytes(),
                words[rng.usize(..words.len())],
            ];
            words[at] = choices[rng.usize(..choices.len())];
            at += 1 + rng.usize(..2 * spacing);
        }
        is_read
    }
}

#[test]
fn corrupt_memory_never_panics_or_hangs_a_search() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let (program, mut searched) = (Program::start(), 0);
    for seed in 0..rounds {
        let memory = Corrupt(&program, fastrand::Rng::with_seed(seed).into(), 32 << (seed % 6));
        let checks = Cell::new(0);
        let must_stop = &|| checks.replace(checks.get() + 1) > 1000;
        if let Ok(holders) = program.search(&memory, Bounds { must_stop, ..UNBOUNDED }) {
            assert!(holders.named_bytes() + holders.native_bytes <= holders.sought_bytes);
            searched += 1;
        }
    }
    assert!(searched > 0);
}
