//! The product, the simulator, virtual environments and C programs, each built on demand.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// With `TEST_AARCH64`, the library and the programs are built for aarch64 and run under qemu. It names
/// the folder that has their system libraries.
pub fn emulated_root() -> Option<PathBuf> {
    std::env::var_os("TEST_AARCH64").map(PathBuf::from)
}

/// The size of a page for the programs under test.
pub fn page_bytes() -> u64 {
    // SAFETY: it takes any name.
    let own = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    std::env::var("TEST_PAGE_BYTES").map_or(own, |bytes| bytes.parse().unwrap())
}

/// A file of the release build, which is brought up to date first.
pub fn built(name: &str) -> PathBuf {
    static BUILD: Once = Once::new();
    if emulated_root().is_some() && name != "gpumem" {
        let folder = "aarch64/aarch64-unknown-linux-gnu/release";
        return Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(folder).join(name);
    }
    BUILD.call_once(|| drop(make(&["simulator"])));
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("release").join(name)
}

pub fn gpu_bundle() -> PathBuf {
    make(&["gpu-bundle"]);
    built("gpu-check")
}

/// The interpreter of the environment that requirements/NAME.txt describes.
pub fn python_with(name: &str) -> PathBuf {
    make(&[&format!(".venvs/{name}/ready")]);
    source(&format!(".venvs/{name}/bin/python"))
}

/// Every supported interpreter on this machine, with its version.
pub fn interpreters() -> Vec<(String, PathBuf)> {
    if let Some(root) = emulated_root() {
        return vec![("3".into(), root.join("usr/bin/python3"))];
    }
    let listed = output_of(&mut Command::new(source("scripts/list-pythons")));
    let found: Vec<_> = listed.lines().filter_map(|line| line.split_once(' ')).collect();
    assert!(!found.is_empty(), "no Python from 3.8 to 3.14 was found");
    found.into_iter().map(|(version, path)| (version.into(), path.into())).collect()
}

/// Compiles a file of c-tests/ into `folder`. The simulator's libraries are there to link to.
pub fn compile(file: &str, folder: &Path, name: &str, flags: &[&str]) -> PathBuf {
    let output = folder.join(name);
    let compiler = match (emulated_root(), file.ends_with(".cpp")) {
        (None, false) => "cc",
        (None, true) => "c++",
        (Some(_), false) => "aarch64-linux-gnu-gcc",
        (Some(_), true) => "aarch64-linux-gnu-g++",
    };
    output_of(
        Command::new(compiler)
            .args(["-O2", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"])
            .args([&output, &source("c-tests").join(file)])
            .args([OsStr::new("-L"), built("cuda-sim").as_os_str()])
            .args(flags)
            .args(other_glibc())
            .arg("-ldl"),
    );
    output
}

/// With `TEST_GLIBC`, programs run on the C library in that folder.
fn other_glibc() -> Option<String> {
    // qemu redirects a path when it is opened, but not when it is only looked at.
    if let Some(root) = emulated_root() {
        return Some(format!(
            "-Wl,--disable-new-dtags,-rpath={}/lib/aarch64-linux-gnu",
            root.display()
        ));
    }
    let folder = std::env::var("TEST_GLIBC").ok()?;
    Some(format!(
        "-Wl,--dynamic-linker={folder}/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath={folder}"
    ))
}

pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn make(arguments: &[&str]) -> String {
    build_with(Command::new("make").args(arguments))
}

/// Tests run side by side, in threads or in processes, so they take turns at this.
pub fn build_with(command: &mut Command) -> String {
    let turn = File::create(Path::new(env!("CARGO_TARGET_TMPDIR")).join("make.lock")).unwrap();
    turn.lock().unwrap();
    // What cargo sets for this test would make the nested cargo rebuild its dependencies.
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANIFEST"))
    {
        command.env_remove(name);
    }
    output_of(command.current_dir(source("")))
}
