//! Devices that several processes share, through the file that `CUDA_SIM_SHARED` names.
//!
//! The file is rows of little-endian words: a process id, and the bytes that it holds of each
//! device. The first row has no process, and holds the most that all of them together have held.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::FileExt;

const MAX_DEVICES: usize = 7;
const MAX_ROWS: usize = 64;

type Row = [u64; 1 + MAX_DEVICES];

pub struct Sharing(File);

impl Sharing {
    pub fn from_environment() -> Option<Self> {
        let path = std::env::var_os("CUDA_SIM_SHARED")?;
        let file =
            OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path);
        Some(Self(file.expect("CUDA_SIM_SHARED is a writable file")))
    }

    /// Sets what this process holds of a device, unless the device would then hold more than
    /// `most_bytes`. It returns what all the processes hold.
    pub fn hold(&self, ordinal: usize, bytes: u64, most_bytes: u64, is_asked: bool) -> Option<u64> {
        let (pid, column) = (u64::from(std::process::id()), 1 + ordinal);
        self.0.lock().expect("the file can be locked");
        let mut rows = self.read();
        let own = (1..rows.len()).find(|&row| rows[row][0] == pid);
        let is_new = own.is_none();
        let own = own.unwrap_or_else(|| {
            rows.push([pid, 0, 0, 0, 0, 0, 0, 0]);
            rows.len() - 1
        });
        rows[own][column] = bytes;
        let sum =
            |rows: &[Row]| rows[1..].iter().map(|row| row[column]).fold(0, u64::saturating_add);
        // Looking for the dead is slow, so it waits until they could make a difference.
        if is_asked || is_new || sum(&rows) > rows[0][column] {
            rows.retain(|row| row[0] == 0 || row[0] == pid || has_memory(row[0]));
        }
        let all_bytes = Some(sum(&rows)).filter(|&all| all <= most_bytes);
        if let Some(all_bytes) = all_bytes {
            rows[0][column] = rows[0][column].max(all_bytes);
            self.write(rows);
        }
        self.0.unlock().expect("the file can be unlocked");
        all_bytes
    }

    fn read(&self) -> Vec<Row> {
        let mut bytes = [0; MAX_ROWS * size_of::<Row>()];
        self.0.read_at(&mut bytes, 0).expect("the file can be read");
        let words: Vec<_> =
            bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let rows = words.as_chunks().0.iter().enumerate();
        rows.take_while(|(index, row): &(usize, &Row)| *index == 0 || row[0] != 0)
            .map(|(_, row)| *row)
            .collect()
    }

    /// One page is written whole, even by a process that is being killed.
    fn write(&self, mut rows: Vec<Row>) {
        assert!(rows.len() < MAX_ROWS, "too many processes share the devices");
        rows.push(Row::default());
        let bytes: Vec<_> = rows.iter().flatten().flat_map(|word| word.to_le_bytes()).collect();
        self.0.write_all_at(&bytes, 0).expect("the file can be written");
    }
}

/// A dying process loses its memory before it loses its files and their locks.
fn has_memory(pid: u64) -> bool {
    fs::read(format!("/proc/{pid}/statm"))
        .is_ok_and(|sizes| sizes.first().is_some_and(|&digit| digit != b'0'))
}
