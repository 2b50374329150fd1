//! The extension, in a real kernel.

use std::fs;

use crate::support::{Job, Outcome, built, gpumem, python_with, source};

/// It is not forked, and is sent code that was compiled in the kernel, as joblib's workers are.
const WORKER: &str = "import marshal, subprocess, sys
code = compile('\\n\\nkept = bytes(20 << 20)', sys._getframe().f_code.co_filename, 'exec')
script = 'import marshal, sys; exec(marshal.load(sys.stdin.buffer)); print(flush=True); input()'
worker = subprocess.Popen([sys.executable, '-c', script], stdin=-1, stdout=-1, bufsize=0)
worker.stdin.write(marshal.dumps(code)); worker.stdout.readline()
import glob, time
while not glob.glob(f'gpumem-runs/*/{worker.pid}-*.gpumem'): time.sleep(0.05)
%gpumem";

/// Python, with the extension and the command where it can find them.
fn python() -> Job {
    let path = format!("{}:{}", built("").display(), std::env::var("PATH").unwrap());
    let job = Job::new(python_with("tf-2.22")).without_preload().with_xla_of("2.22");
    job.env("PYTHONPATH", source("python")).env("PATH", path)
}

fn notebook(cells: &[&str]) -> Job {
    python().arg(source("tests/programs/notebook.py")).arg(serde_json::to_string(cells).unwrap())
}

/// What each cell showed, by its number.
fn shown(outcome: &Outcome) -> Vec<String> {
    let shown: Vec<String> = serde_json::from_str(&outcome.stdout).unwrap();
    [String::new()].into_iter().chain(shown).collect()
}

/// Checks that some parts come in this order, whatever the spaces between words.
#[track_caller]
pub fn assert_shows(text: &str, parts: &[&str]) {
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    parts.iter().fold(&words[..], |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in its place in:\n{text}")).1
    });
}

#[test]
fn a_notebook_shows_what_each_cell_holds_and_keeps() {
    let outcome = notebook(&[
        "def load(mib):\n    return bytes(mib << 20)",
        "a = bytes(120 << 20)",
        "b = load(120)",
        "c = load(120)",
        "\n\nd = {'x': (load(60), load(60))}",
        "%gpumem",
        "kept = []",
        "kept.append(load(30))",
        "%gpumem diff\n%gpumem mark",
        "kept.append(load(30))",
        "del a",
        "%gpumem diff",
        "%%gpumem\nimport asyncio\nawait asyncio.sleep(0)\nload(200)\ne = bytes(50 << 20)\n1 / 0",
        "%%gpumem\n%%capture\nf = bytes(40 << 20)\nf = f + f",
        "%gpumem diff absent\n%gpumem --format html -o report.html",
        "%gpumem undo",
        WORKER,
    ])
    .arg("kill")
    .run();
    let shown = shown(&outcome);
    let in_load = "120 MiB In [1]:2 in load return bytes(mib << 20) held by";
    assert_shows(
        &shown[6],
        &[
            "In [2] 120 MiB 120 MiB In [2]:1 in <module> a = bytes(120 << 20) held by a 120 MiB",
            &format!("In [3] 120 MiB {in_load} b 120 MiB"),
            &format!("In [4] 120 MiB {in_load} c 120 MiB"),
            &format!("In [5] 120 MiB {in_load} d['x'] 120 MiB"),
        ],
    );
    assert_shows(&shown[9], &["there is no mark yet", "marked"]);
    let again = "In [10] +30 MiB, including In [8], which ran the same code";
    assert_shows(&shown[12], &[again, "held by kept", "In [2] -120 MiB"]);
    assert!(!shown[12].contains("In [3]"), "{}", shown[12]);
    assert_shows(&shown[13], &["+50 MiB In [13]:5", "held by e 50 MiB", "ZeroDivisionError"]);
    assert!(!shown[13].contains("in load"), "{}", shown[13]);
    assert_shows(&shown[14], &["+80 MiB In [14]:4 in <module> f = f + f held by f 80 MiB"]);
    assert_shows(&shown[15], &["no mark is called absent"]);
    assert_shows(&shown[16], &["use %gpumem", "raised UsageError"]);

    assert_shows(&shown[17], &["In [17]:3 in <module>", "in process", "held by kept 20 MiB"]);

    // The record of a kernel that was killed has the names too.
    for file in [outcome.path("report.html"), outcome.export("csv"), outcome.export("folded")] {
        let text = fs::read_to_string(&file).unwrap();
        assert!(text.contains("In [1]"), "{file:?} does not name the cell");
    }
    let frames = outcome.records().remove(0).python_frames;
    let mut folders = frames.values().filter_map(|frame| frame.file.as_path().parent());
    assert!(!folders.any(|folder| folder.to_string_lossy().contains("ipykernel_")));
}

#[test]
fn the_exit_report_names_cells_that_ran_before_the_extension_was_loaded() {
    let script = "from IPython import InteractiveShell
shell = InteractiveShell.instance()
for cell in ['kept = []', 'for step in range(300):\\n    kept.append(bytes(1 << 20))', '%load_ext gpumem']:
    shell.run_cell(cell, store_history=True).raise_error()";
    let outcome = python().env("LD_PRELOAD", built("libgpumem.so")).args(["-c", script]).run();
    let line = "In [2]:2 in <module> kept.append(bytes(1 << 20))";
    assert_shows(&outcome.stderr, &[line]);
    let later = gpumem().arg("report").arg(outcome.path("gpumem-runs")).run();
    assert_shows(&later.stdout, &[line]);
}

#[test]
fn without_the_preload_it_gives_the_command_and_the_cell_still_runs() {
    let script = "from IPython import InteractiveShell
for cell in ['%load_ext gpumem', '%gpumem', '%%gpumem\\nprint(6 * 7)']:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()";
    let outcome = python().args(["-c", script]).run();
    assert_eq!(outcome.stderr.matches("bin/python -m gpumem install-kernel\n").count(), 2);
    assert_eq!(outcome.stdout, "42\n");
}

#[test]
#[ignore = "make test-matrix runs it"]
fn a_notebook_shows_its_tensors_on_the_gpu() {
    let job = notebook(&[
        "import tensorflow as tf\nkept = []",
        "%%gpumem\nfor step in range(300):\n    kept.append(tf.fill([512, 512], float(step)))",
        "%gpumem",
    ]);
    let shown = shown(&job.on_simulator().run());
    assert_shows(&shown[2], &["+300 MiB on GPU 0", "In [2]:3 in <module>", "held by kept 300 MiB"]);
    assert_shows(&shown[3], &["300 MiB on GPU 0 now", "gpumem: GROWING"]);
}
