//! gpumem outside its checkout.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Job, build_with, built, compile, gpumem, make, python_with, source};

/// The command finds its library, and both work, from another folder.
fn check_prefix(prefix: &Path) {
    let gpumem = || Job::new(prefix.join("bin/gpumem")).without_preload();
    assert_eq!(
        Path::new(gpumem().arg("path").run().stdout.trim()),
        prefix.canonicalize().unwrap().join("lib/libgpumem.so")
    );
    let job = gpumem().arg("run");
    let program = compile("endings.c", job.folder(), "program", &[]);
    job.arg(program).run_to_status(42).assert_verdict("leaked");
}

#[test]
fn pip_installs_the_command_and_the_library() {
    let (prefix, python) = (TempDir::new().unwrap(), python_with("tf-2.22"));
    let arguments = ["-m", "pip", "install", "--quiet", "--prefix"];
    build_with(Command::new(python).args(arguments).args([prefix.path(), &source("")]));
    check_prefix(prefix.path());
}

#[test]
fn make_installs_them_and_says_how_the_bare_name_works() {
    let prefix = TempDir::new().unwrap();
    let said = make(&["install", &format!("PREFIX={}", prefix.path().display())]);
    assert!(said.contains("export LD_LIBRARY_PATH="), "{said}");
    check_prefix(prefix.path());
    let job = Job::c("endings.c", &[]).env("LD_LIBRARY_PATH", prefix.path().join("lib"));
    job.env("LD_PRELOAD", "libgpumem.so").run_to_status(42).assert_verdict("leaked");
}

#[test]
fn doctor_says_what_will_be_tracked() {
    let doctor = || gpumem().args(["doctor", "--python"]);
    let found =
        doctor().arg(python_with("tf-2.22")).on_simulator().env("CUDA_SIM_VMM", "0").run().stdout;
    for words in [
        "CUDA 12.9",
        "would use slabs",
        "its lines and its heap",
        "yes: tensors",
        "yes: op names",
        "yes: GPUMEM_POOL",
        "TensorFlow 2.22: tracking, simulator",
        "One GPU: tracking, hardware",
    ] {
        assert!(found.contains(words), "{found}");
    }
    let job = doctor()
        .arg(python_with("tf-2.22"))
        .env("LD_PRELOAD", "libjemalloc.so.2")
        .env("GPUMEM_POLL", "on");
    let found = job.run().stdout;
    for words in [
        "libjemalloc.so.2; gpumem must come first",
        "C++ new was not seen",
        "did you mean GPUMEM_POOL",
    ] {
        assert!(found.contains(words), "{found}");
    }
    let found = doctor().arg(python_with("torch-jax")).run().stdout;
    for words in ["PyTorch 2.16: tracking, simulator", "JAX 0.10: tracking, simulator"] {
        assert!(found.contains(words), "{found}");
    }
    assert!(doctor().arg("no-such-python").run().stdout.contains("cannot run"));
}

#[test]
fn bash_takes_the_completions() {
    let script = "source <($0 completions bash); COMP_WORDS=(gpumem run --po); COMP_CWORD=2; _gpumem gpumem --po run; echo ${COMPREPLY[@]}";
    let job = Job::new("bash").without_preload().args(["-c", script]).arg(built("gpumem"));
    assert_eq!(job.run().stdout, "--pool --pool-headroom\n");
}
