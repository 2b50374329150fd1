//! Runs the real programs under the preload. Their truth is in their own comments.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gpumem_record::store;

use crate::score::{Table, Truth};

const TIMEOUT: Duration = Duration::from_secs(300);
const COPY_EVERY: Duration = Duration::from_millis(500);
/// A healthy program is also judged by what a kill at these shares of its run would have left.
const CUTS: [f64; 3] = [0.5, 0.7, 0.9];

pub struct Runner {
    pub python: PathBuf,
    pub library: PathBuf,
    pub simulator: Option<PathBuf>,
    pub runs: PathBuf,
    pub reuses: bool,
}

pub fn scripts(folder: &Path) -> Vec<PathBuf> {
    let mut scripts = store::list(folder);
    scripts.retain(|script| script.extension().is_some_and(|own| own == "py"));
    scripts.sort();
    scripts
}

impl Runner {
    pub fn score(&self, folder: &Path) -> Result<Table> {
        let mut table = Table::default();
        for script in scripts(folder) {
            self.add(&script, &mut table).with_context(|| script.display().to_string())?;
        }
        Ok(table)
    }

    fn add(&self, script: &Path, table: &mut Table) -> Result<()> {
        let text = fs::read_to_string(script)?;
        let mark =
            |key: &str| text.lines().find_map(|line| line.strip_prefix(&format!("# {key}: ")));
        let name = script.file_stem().unwrap_or_default().to_string_lossy();
        let family = mark("family").context("it has no family")?;
        let blamed = (1..).zip(text.lines()).filter(|(_, line)| line.ends_with("# blame"));
        let truth = match mark("truth") {
            Some("growing") => Truth::Grows {
                lines: blamed.map(|(number, _)| number).collect(),
                cures: mark("advice").unwrap_or_default().split(' ').map(Into::into).collect(),
            },
            Some("healthy") => Truth::Healthy,
            other => bail!("its truth is {other:?}"),
        };
        let folder = self.run(script, &name, None)?;
        table.add(family, &name, &truth, &gpumem_report::load(&folder.join("whole"), false)?);
        if mark("cured").is_some() {
            let name = format!("{name}-cured");
            let whole = self.run(script, &name, Some("--cured"))?.join("whole");
            table.add("cured", &name, &Truth::Healthy, &gpumem_report::load(&whole, false)?);
        }
        if matches!(truth, Truth::Healthy) && mark("fills").is_none() {
            let copies = store::list(&folder.join("copies")).len();
            for cut in CUTS {
                let copy = folder.join(format!("copies/{}", (cut * copies as f64) as usize));
                // A program that ends before its first save leaves nothing to a kill.
                if let Ok(run) = gpumem_report::load(&copy, false) {
                    table.add("cut short", &format!("{name} cut at {cut}"), &truth, &run);
                }
            }
        }
        Ok(())
    }

    /// Returns a folder with the run in `whole`, and its records as time went by in `copies`.
    pub fn run(&self, script: &Path, name: &str, flag: Option<&str>) -> Result<PathBuf> {
        let folder = self.runs.join(name);
        if self.reuses && folder.join("done").exists() {
            return Ok(folder);
        }
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        let log = File::create(folder.join("log"))?;
        let has_gpu = fs::read_to_string(script)?.lines().any(|line| line == "# device: gpu");
        let mut command = Command::new(&self.python);
        if has_gpu {
            command.env("XLA_FLAGS", "--xla_gpu_autotune_level=0");
        }
        // PyTorch's build for CUDA needs the simulator's libraries even on the CPU.
        if let Some(simulator) = &self.simulator {
            let folders = std::env::join_paths([simulator.clone(), simulator.join("13")])?;
            command.env("LD_LIBRARY_PATH", folders).env("PYTHONPATH", simulator);
        }
        let mut child = command
            .arg(script)
            .args(flag)
            .current_dir(&folder)
            .env("LD_PRELOAD", &self.library)
            .envs([
                ("GPUMEM_DIR", "whole"),
                ("CUDA_VISIBLE_DEVICES", if has_gpu { "0" } else { "-1" }),
            ])
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let began = Instant::now();
        for number in 0.. {
            match child.try_wait()? {
                Some(status) if status.success() => break,
                Some(status) => bail!("it ended with {status}; see {}/log", folder.display()),
                None if began.elapsed() > TIMEOUT => child.kill()?,
                None => std::thread::sleep(COPY_EVERY),
            }
            let copy = folder.join(format!("copies/{number}"));
            fs::create_dir_all(&copy)?;
            let runs = store::list(&folder.join("whole"));
            // A record is replaced and never rewritten, so a link keeps it as it is now.
            for file in runs.iter().flat_map(|run| store::record_files(run)) {
                fs::hard_link(&file, copy.join(file.file_name().unwrap_or_default()))?;
            }
        }
        File::create(folder.join("done"))?;
        Ok(folder)
    }
}
