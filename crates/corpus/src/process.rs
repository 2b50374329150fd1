//! A made-up process, whose allocations go through the real sampler and the real ledger.

use fastrand::Rng;
use gpumem_ledger::sampling::Sampler;
use gpumem_ledger::{Accounts, Charge, Residency, StackRef};
use gpumem_record::store::Run;
use gpumem_record::{FilePath, Kind, LabelId, PythonFrame, PythonFrameId, Record, Space, Tags};

/// The frames below this are lines of the user's. This one is where Keras builds a layer.
const KERAS_FRAME: u32 = 16;

/// `None` if it was not sampled.
pub type Block = Option<Charge>;

pub struct Process {
    pub random: Rng,
    accounts: Accounts,
    residency: Residency,
    sampler: Sampler,
    sample_bytes: u64,
    space: Space,
    now_ns: u64,
    /// How many times slower than usual the machine is just now.
    slowness: f64,
}

impl Process {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (space, sample_bytes) = match random.u32(..4) {
            0 => (Space::Device(0), 0),
            1 => (Space::Host, 512 << 10),
            _ => (Space::Host, 128 << 10),
        };
        let (accounts, residency, sampler) = Default::default();
        Self { random, accounts, residency, sampler, sample_bytes, space, now_ns: 0, slowness: 1.0 }
    }

    /// A number whose logarithm is uniform.
    pub fn between(&mut self, least: f64, most: f64) -> f64 {
        least * (most / least).powf(self.random.f64())
    }

    pub fn wait(&mut self, seconds: f64) {
        if self.random.u32(..100) == 0 {
            self.slowness = self.between(1.0, 3.0);
        }
        self.now_ns += (1e9 * seconds * self.slowness * self.between(0.8, 1.25)) as u64;
    }

    pub fn step(&mut self) {
        self.accounts.count_steps(|steps| steps.function_called(LabelId(0), self.now_ns));
    }

    pub fn allocate(&mut self, line: u32, bytes: f64) -> Block {
        self.charge(self.space, &[line], bytes)
    }

    /// The small blocks of graphs and layers, as one call into Keras makes them.
    pub fn set_up(&mut self, line: u32, bytes: f64, seconds: f64) -> Vec<Block> {
        let pieces = 0..200;
        let piece = |_| {
            self.wait(seconds / 200.0);
            self.charge(Space::Host, &[KERAS_FRAME, line], bytes / 200.0)
        };
        pieces.map(piece).collect()
    }

    /// A block of the host's at address zero, none of whose pages is resident yet.
    pub fn reserve(&mut self, line: u32, bytes: u64) -> Block {
        let block = self.charge(Space::Host, &[line], bytes as f64);
        block.inspect(|charge| self.residency.watch(0, charge, &self.accounts, self.now_ns))
    }

    pub fn touch(&mut self, reserved_bytes: u64, resident_bytes: u64) {
        if self.residency.note(0..reserved_bytes, resident_bytes, &mut self.accounts) {
            self.accounts.tick(self.now_ns);
        }
    }

    pub fn free(&mut self, blocks: impl IntoIterator<Item = Block>) {
        blocks.into_iter().flatten().for_each(|charge| self.accounts.refund(charge));
    }

    fn charge(&mut self, space: Space, lines: &[u32], bytes: f64) -> Block {
        let uniform = || self.random.f64();
        let weight = self.sampler.decide(bytes as u64, self.sample_bytes, 0, uniform)?;
        let python = &Vec::from_iter(lines.iter().copied().map(PythonFrameId));
        let kind = if space == Space::Host { Kind::Block } else { Kind::Tensor };
        let stack =
            StackRef { python, tags: Tags { kind, ..Tags::default() }, ..Default::default() };
        Some(self.accounts.charge(space, stack, weight, self.now_ns))
    }

    pub fn run(&self, has_ended: bool) -> Run {
        let mut record = Record::default();
        self.accounts.export(&mut record);
        (record.process.has_ended, record.process.elapsed_ns) = (has_ended, self.now_ns);
        (record.coverage.python, record.coverage.sample_bytes) =
            (Some("3".into()), self.sample_bytes);
        let frame = |line| {
            let (file, function) = match line {
                KERAS_FRAME => ("/site-packages/keras/layer.py", "build"),
                _ => ("/train.py", "main"),
            };
            (PythonFrameId(line), PythonFrame::new(FilePath(file.into()), function.into(), line))
        };
        record.python_frames = (1..=KERAS_FRAME).map(frame).collect();
        Run::of(Default::default(), vec![record])
    }
}
