//! `gpumem doctor`, which tries the real library on the real interpreter.

mod support;

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsString, c_int};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use gpumem_record::store;
use gpumem_settings::Settings;
use object::{Object, ObjectSymbol, ReadCache};

use crate::{library, output};

const HAS_VMM: c_int = 102;
/// It prints where each framework is, and imports none.
const FIND_FRAMEWORKS: &str = "import importlib.util as u
for name in 'tensorflow', 'torch', 'jaxlib': s = u.find_spec(name); s and s.origin and print(s.origin)";
/// What each of TensorFlow's symbols gives, by a part of its name.
const FEATURES: [(&str, &str); 3] = [
    ("12BFCAllocator11AllocateRaw", "tensors inside its slab"),
    ("MemoryDebugAnnotation", "op names and shapes"),
    ("15GPUBFCAllocatorC1", "GPUMEM_POOL for its tensors"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// The interpreter that will run the job
    #[arg(long, default_value = "python3")]
    python: OsString,
}

pub fn doctor(arguments: &Arguments) -> Result<ExitCode> {
    let library = library::path()?;
    let mut lines = vec![("library", library.display().to_string())];
    match Settings::read(env::vars_os()) {
        Ok(settings) => {
            lines.extend(settings.warnings.into_iter().map(|warning| ("settings", warning)))
        }
        Err(error) => lines.push(("settings", format!("no program will start: {error}"))),
    }
    let preloads = [
        env::var("LD_PRELOAD").unwrap_or_default(),
        fs::read_to_string("/etc/ld.so.preload").unwrap_or_default(),
    ];
    let others: Vec<_> = preloads
        .iter()
        .flat_map(|list| list.split([':', ' ', '\n']))
        .filter(|name| !name.is_empty())
        .collect();
    lines.push(match others.is_empty() {
        true => ("preloads", "none".into()),
        false => (
            "preloads",
            format!("{}; gpumem must come first, as `gpumem run` puts it", others.join(", ")),
        ),
    });
    let mut subjects = vec![env::consts::ARCH.replace('_', "-")];
    lines.extend(driver(&mut subjects).into_iter().map(|line| ("driver", line)));
    match python(&arguments.python, &mut subjects) {
        Ok((findings, folders)) => {
            lines.extend(findings.into_iter().map(|line| ("Python", line)));
            let packages = folders.iter().filter_map(|folder| folder.parent());
            subjects.extend(BTreeSet::from_iter(packages.flat_map(support::frameworks)));
            let folder = folders.iter().find(|folder| folder.ends_with("tensorflow"));
            lines.extend(tensorflow(&library, folder).into_iter().map(|line| ("TensorFlow", line)));
        }
        Err(error) => {
            lines.push(("Python", format!("{error:#}; native programs are still tracked")))
        }
    }
    lines.extend(subjects.iter().map(|subject| ("tested", support::of(subject))));
    let text: String = lines
        .iter()
        .map(|(topic, line)| format!("{topic:<12}{}\n", gpumem_report::inert(line)))
        .collect();
    output::print(&text).map(|()| ExitCode::SUCCESS)
}

/// Like [`python`], it adds to the rows of the support table that apply here.
fn driver(subjects: &mut Vec<String>) -> Vec<String> {
    // SAFETY: it is NVIDIA's driver, and each call passes the integers that cuda.h lists.
    let Ok(driver) = (unsafe { libloading::Library::new("libcuda.so.1") }) else {
        return vec!["no libcuda.so.1 was found, so only the host will be tracked".into()];
    };
    let driver = &*Box::leak(Box::new(driver));
    let ask = |name: &str, second: c_int, third: c_int| {
        let mut answer = 0;
        // SAFETY: as above.
        let status = unsafe {
            driver.get::<unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int>(name).ok()?(
                &mut answer,
                second,
                third,
            )
        };
        (status == 0).then_some(answer)
    };
    // SAFETY: as above.
    let status = unsafe {
        driver.get::<unsafe extern "C" fn(u32) -> c_int>("cuInit").map_or(-1, |start| start(0))
    };
    let version = ask("cuDriverGetVersion", 0, 0).unwrap_or(0);
    let name = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    if status != 0 {
        return vec![format!(
            "{name} does not start (error {status}), so only the host will be tracked"
        )];
    }
    let count = ask("cuDeviceGetCount", 0, 0).unwrap_or(0);
    let uuid = |form: &str| {
        let mut id = [0u8; 16];
        // SAFETY: as above. Both forms fill in 16 bytes.
        let status = unsafe {
            driver.get::<unsafe extern "C" fn(&mut [u8; 16], c_int) -> c_int>(form).ok()?(
                &mut id, 0,
            )
        };
        (status == 0).then_some(id)
    };
    let is_instance = uuid("cuDeviceGetUuid")
        .zip(uuid("cuDeviceGetUuid_v2"))
        .is_some_and(|(card, own)| card != own);
    let kinds = [(count == 1, "One GPU"), (count > 1, "Several GPUs"), (is_instance, "MIG")];
    subjects.extend(kinds.into_iter().filter(|kind| kind.0).map(|kind| kind.1.into()));
    let devices = (0..count).map(|device| match ask("cuDeviceGetAttribute", HAS_VMM, device) {
        Some(1..) => format!("GPU {device} will be tracked, and the pool can map its pages"),
        _ => format!(
            "GPU {device} will be tracked; it cannot map pages, so the pool would use slabs"
        ),
    });
    [name].into_iter().chain(devices).collect()
}

/// What the library makes of an interpreter, and the folders of its frameworks.
fn python(python: &OsString, subjects: &mut Vec<String>) -> Result<(Vec<String>, Vec<PathBuf>)> {
    let runs = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut command = Command::new(python);
    let settings = env::vars_os()
        .map(|(name, _)| name)
        .filter(|name| name.as_encoded_bytes().starts_with(b"GPUMEM_"));
    settings.for_each(|name| _ = command.env_remove(name));
    command
        .env("LD_PRELOAD", library::preload()?)
        .env("GPUMEM_DIR", runs.path())
        .env("GPUMEM_REPORT", "none");
    let output = command
        .args(["-c", FIND_FRAMEWORKS])
        .output()
        .with_context(|| format!("cannot run {python:?}"))?;
    let records = store::load(runs.path()).map(|run| run.records).unwrap_or_default();
    let seen = records.into_iter().map(|record| record.coverage).find(|seen| seen.python.is_some());
    let seen =
        seen.with_context(|| format!("{python:?} was not seen to be CPython under the preload"))?;
    let version = seen.python.unwrap_or_default();
    subjects.push(format!("Python {}", support::minor_release(&version)));
    let first = if seen.gaps.is_empty() {
        format!("{version}: its lines and its heap will be tracked")
    } else {
        version
    };
    let files = String::from_utf8_lossy(&output.stdout);
    let folders = files.lines().filter_map(|file| Some(Path::new(file).parent()?.into()));
    Ok(([first].into_iter().chain(seen.gaps).collect(), folders.collect()))
}

fn tensorflow(library: &Path, folder: Option<&PathBuf>) -> Vec<String> {
    let Some(folder) = folder else {
        return vec!["not installed for this interpreter".into()];
    };
    let (hooks, exports) =
        (exports(library), exports(&folder.join("libtensorflow_framework.so.2")));
    let features = FEATURES.map(|(part, feature)| {
        // A variable is hooked through its initialiser, whose name has `TH` in it.
        let is_hooked =
            |name: &String| hooks.contains(name) || hooks.contains(&name.replacen("_Z", "_ZTH", 1));
        match exports.iter().any(|name| name.contains(part) && is_hooked(name)) {
            true => format!("yes: {feature}"),
            false => format!("no: {feature}, since this build lacks the symbol that gpumem knows"),
        }
    });
    [folder.display().to_string()].into_iter().chain(features).collect()
}

/// Empty for a file that cannot be read.
fn exports(library: &Path) -> BTreeSet<String> {
    let read = || {
        let bytes = ReadCache::new(File::open(library).ok()?);
        let file = object::File::parse(&bytes).ok()?;
        let defined = file.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        Some(defined.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())).collect())
    };
    read().unwrap_or_default()
}
