//! Where libgpumem.so is.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const NAME: &str = "libgpumem.so";

/// The library lies beside this program, or in the `lib` folder next to its own.
pub fn path() -> Result<PathBuf> {
    let program = env::current_exe().context("cannot find the gpumem command's own path")?;
    let places = [program.with_file_name(NAME), program.with_file_name("../lib").join(NAME)];
    let library = places.iter().find_map(|place| place.canonicalize().ok());
    let library = library.with_context(|| {
        format!("cannot find {:?}; `cargo build --release` makes it", places[0])
    })?;
    let has_separator =
        library.as_os_str().as_encoded_bytes().iter().any(|byte| b" :".contains(byte));
    ensure!(
        !has_separator,
        "LD_PRELOAD cannot hold {library:?}, because of the space or colon in it"
    );
    Ok(library)
}

/// The value for `LD_PRELOAD`. gpumem goes first, so that an allocator which is preloaded already
/// serves beneath it.
pub fn preload() -> Result<OsString> {
    let mut preload = path()?.into_os_string();
    if let Some(others) = env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
        preload.extend([":".into(), others]);
    }
    Ok(preload)
}

/// Starts this command again without the preload, if it inherited that from a notebook or a shell.
/// It would otherwise leave a run of its own, or join the one that it is reading.
pub fn shed() {
    let is_preloaded =
        env::var_os("LD_PRELOAD").is_some_and(|list| list.to_string_lossy().contains(NAME));
    if let (true, Ok(program)) = (is_preloaded, env::current_exe()) {
        let _ = Command::new(program).args(env::args_os().skip(1)).env_remove("LD_PRELOAD").exec();
    }
}
