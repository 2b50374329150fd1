//! One run of a program under the preload, in a folder of its own and with a timeout.

use std::env::join_paths;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use wait_timeout::ChildExt;

use super::{Outcome, built, compile, emulated_root, page_bytes, python_with, source};

const TIMEOUT: Duration = Duration::from_secs(300);
const CUDA_LIBRARIES: &[&str] = &["-lcuda", "-lcudart", "-lcublas", "-lcudnn"];

pub struct Job {
    command: Command,
    folder: TempDir,
    timeout: Duration,
}

impl Job {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self::in_folder(TempDir::new().unwrap(), program)
    }

    /// A program of c-tests/.
    pub fn c(file: &str, flags: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let program = compile(file, folder.path(), "program", flags);
        Self::in_folder(folder, program)
    }

    /// A program of c-tests/, linked to the simulator.
    pub fn cuda(file: &str) -> Self {
        Self::c(file, CUDA_LIBRARIES).on_simulator()
    }

    /// A script of this repository, run with the packages of a TensorFlow environment.
    pub fn tensorflow(version: &str, script: &str) -> Self {
        let job = Self::new(python_with(&format!("tf-{version}"))).arg(source(script));
        job.with_xla_of(version)
    }

    /// A script of tests/programs, with PyTorch and JAX on the simulator. `environment` has the interpreter.
    pub fn torch_and_jax(environment: &str, script: &str) -> Self {
        let (simulator, packages) = (built("cuda-sim"), packages_of(&python_with("torch-jax")));
        let job = Self::new(python_with(environment)).on_simulator();
        job.env("LD_LIBRARY_PATH", join_paths([&simulator, &simulator.join("13")]).unwrap())
            .env("PYTHONPATH", join_paths([simulator, packages]).unwrap())
            .env("XLA_FLAGS", "--xla_gpu_autotune_level=0")
            .env("TF_CPP_MIN_LOG_LEVEL", "3")
            .arg(source("tests/programs").join(script))
    }

    /// Quietens TensorFlow, and lets its XLA run on the simulator.
    pub fn with_xla_of(self, version: &str) -> Self {
        let compiler = packages_of(&python_with(&format!("tf-{version}"))).join("nvidia/cuda_nvcc");
        let job = self.env("TF_CPP_MIN_LOG_LEVEL", "3");
        if !compiler.exists() {
            return job;
        }
        // Autotuning triples the time that a compile takes.
        let flags =
            format!("--xla_gpu_cuda_data_dir={} --xla_gpu_autotune_level=0", compiler.display());
        job.env("XLA_FLAGS", flags)
    }

    /// Leaves autotuning on, as it is by default.
    pub fn autotuned(self) -> Self {
        let (_, flags) = self.command.get_envs().find(|(name, _)| *name == "XLA_FLAGS").unwrap();
        let flags = flags.unwrap().to_str().unwrap().replace(" --xla_gpu_autotune_level=0", "");
        self.env("XLA_FLAGS", flags).env("TF_CUDNN_USE_AUTOTUNE", "")
    }

    fn in_folder(folder: TempDir, program: impl AsRef<OsStr>) -> Self {
        let mut command = command_for(program.as_ref());
        command.current_dir(folder.path()).env("PATH", std::env::var_os("PATH").unwrap());
        // A real GPU on this machine stays out of the tests.
        command.envs([
            ("LANG", "C.UTF-8"),
            ("PYTHONDONTWRITEBYTECODE", "1"),
            ("CUDA_VISIBLE_DEVICES", "-1"),
        ]);
        command.envs([("HOME", folder.path()), ("LD_PRELOAD", &built("libgpumem.so"))]);
        Self { command, folder, timeout: TIMEOUT }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn args(self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        arguments.into_iter().fold(self, Self::arg)
    }

    /// An empty value unsets the variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        match value.as_ref().is_empty() {
            true => self.command.env_remove(name),
            false => self.command.env(name, value),
        };
        self
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn exact(self) -> Self {
        self.env("GPUMEM_SAMPLE", "0")
    }

    pub fn without_preload(self) -> Self {
        self.env("LD_PRELOAD", "")
    }

    pub fn on_simulator(mut self) -> Self {
        self.command.env_remove("CUDA_VISIBLE_DEVICES").env("CUDA_SIM_COUNTS", self.folder.path());
        self.env("LD_LIBRARY_PATH", built("cuda-sim"))
    }

    /// The job's processes share the simulator's devices, which keep their joint peak.
    pub fn on_shared_simulator(self) -> Self {
        let file = self.path("devices");
        self.on_simulator().env("CUDA_SIM_SHARED", file)
    }

    /// Runs a program that should succeed.
    pub fn run(self) -> Outcome {
        self.run_to_status(0)
    }

    pub fn run_to_status(self, expected: i32) -> Outcome {
        let outcome = self.run_to_any_end();
        assert_eq!(outcome.status.code(), Some(expected), "{}\n{}", outcome.status, outcome.stderr);
        outcome
    }

    pub fn run_to_any_end(mut self) -> Outcome {
        let stdout = File::create(self.path("stdout")).unwrap();
        self.command.stdin(Stdio::null()).stdout(stdout).stderr(Stdio::piped()).process_group(0);
        // SAFETY: the closure calls only `signal`, which is safe between `fork` and `exec`.
        unsafe { self.command.pre_exec(heed_terminal_signals) };
        let mut child = self.command.spawn().unwrap();
        let mut pipe = child.stderr.take().unwrap();
        let reader = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            pipe.read_to_end(&mut bytes).map(|_| String::from_utf8_lossy(&bytes).into_owned())
        });
        let status = child.wait_timeout(self.timeout).unwrap();
        // SAFETY: this only signals the job's own process group, for whatever it left running.
        unsafe { libc::killpg(child.id() as i32, libc::SIGKILL) };
        child.wait().unwrap();
        let stderr = reader.join().unwrap().unwrap();
        let status = status.unwrap_or_else(|| panic!("{:?} timed out:\n{stderr}", self.command));
        Outcome {
            status,
            stdout: fs::read_to_string(self.path("stdout")).unwrap(),
            stderr,
            folder: self.folder,
        }
    }
}

fn packages_of(python: &Path) -> PathBuf {
    let mut versions = fs::read_dir(python.ancestors().nth(2).unwrap().join("lib")).unwrap();
    versions.next().unwrap().unwrap().path().join("site-packages")
}

/// A command with an empty environment, under qemu if the program is for aarch64.
fn command_for(program: &OsStr) -> Command {
    let is_foreign = |_: &PathBuf| program != built("gpumem") && Path::new(program).is_absolute();
    let Some(root) = emulated_root().filter(is_foreign) else {
        let mut command = Command::new(program);
        command.env_clear();
        return command;
    };
    // It is linked statically, so LD_PRELOAD reaches only the program.
    let mut command = Command::new("qemu-aarch64-static");
    // With larger pages, qemu 7 refuses SVE's loads from the end of the loader's data.
    let processor = if page_bytes() == 4096 { "max,pauth-impdef=on" } else { "neoverse-n1" };
    command
        .env_clear()
        .args(["-cpu", processor, "-p", &page_bytes().to_string(), "-L"])
        .arg(root)
        .arg(program);
    command
}

/// Tests that run in the background or under nohup would hand these on as ignored.
fn heed_terminal_signals() -> std::io::Result<()> {
    for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
        // SAFETY: the default action is no handler of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    Ok(())
}

/// The command, with no preload.
pub fn gpumem() -> Job {
    Job::new(built("gpumem")).without_preload()
}
