//! The page, as browse.py uses it in a browser. Each run is browsed once, for many checks.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use gpumem_record::size;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Job, Outcome, gpumem, number, python_with, source, text};

const NAME: &str = "</script><img src=x onerror=alert(1)>";

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// A figure of the JSON report, as the page should have it.
fn shown(bytes: &Value) -> String {
    size(number(bytes) as f64)
}

/// A figure of the page, whether or not it is marked as an estimate.
fn figure(value: &Value) -> &str {
    text(value).trim_start_matches('~')
}

#[track_caller]
fn assert_has(value: &Value, words: &str) {
    assert!(text(value).contains(words), "{words:?} is not in {value}");
}

/// Checks what every page must do, and returns what else was seen.
fn browse(browser: &str, page: &Path, searches: &str) -> Value {
    let python = python_with(if browser == "firefox" { "firefox" } else { "readers" });
    let job = Job::new(python).without_preload().env("BROWSER", browser);
    let job = job.arg(source("tests/programs/browse.py")).arg(page).args([searches, "page.png"]);
    let seen: Value = serde_json::from_str(&job.run().stdout).unwrap();
    let troubles = json!([seen["faults"], seen["requests"], seen["strangers"]]);
    assert_eq!(troubles, json!([[], [], 0]));
    check_narrow_window(&seen["narrow"]);
    check_keyboard(&seen);
    check_colours(list(&seen["themes"]));
    check_peak(&seen);
    seen
}

fn check_narrow_window(narrow: &Value) {
    assert!(narrow["smallest_text"].as_f64() >= Some(11.9), "{narrow}");
    assert!(narrow["overflow"].as_i64().unwrap() <= 0, "{narrow}");
    assert!(
        list(&narrow["cut_off"]).is_empty() && list(&narrow["broken_words"]).is_empty(),
        "{narrow}"
    );
}

/// Tab reached each chart. Enter zooms it, and Escape and Back each undo that.
fn check_keyboard(seen: &Value) {
    for chart in ["timeline", "flame"] {
        let zooms = list(&seen[chart]["zooms"]);
        let (whole, zoomed) = (&zooms[0], &zooms[1]);
        assert_ne!(whole, zoomed, "{chart}");
        assert_eq!(json!(zooms), json!([whole, zoomed, whole, zoomed, whole]), "{chart}");
    }
    assert_eq!(seen["flame"]["zooms"][1], 100);
    let [first, _, last, peak] = list(&seen["timeline"]["keys"]) else { panic!("{seen}") };
    assert_ne!(first, last);
    assert_ne!(seen["timeline"]["places"][0], seen["timeline"]["places"][1]);
    assert_has(peak, "At the peak, ");
}

fn check_colours(themes: &[Value]) {
    assert_ne!(themes[0]["page"], themes[1]["page"]);
    for keys in themes.iter().flat_map(|theme| [list(&theme["keys"]), list(&theme["lines"])]) {
        let distinct = BTreeSet::from_iter(keys.iter().map(text));
        assert!(!keys.is_empty() && distinct.len() == keys.len(), "{keys:?}");
    }
}

/// The peak is marked with its time, the pointer finds it, and each section has one figure for it.
fn check_peak(seen: &Value) {
    let (timeline, root) = (&seen["timeline"], text(&seen["flame"]["frames"][0][0]));
    let (peak, space) = (&timeline["peak"], root.split_once(':').unwrap().0);
    let time = text(&peak["when"]).split(", ").nth(1).unwrap();
    let mark = format!("peak {} at {time}", text(&peak["total"]));
    assert!(time.ends_with(" s") && list(&timeline["marks"]).contains(&mark.into()), "{timeline}");
    assert_eq!(timeline["near_peak"], *peak);
    assert_eq!(root, format!("{space}: {} (100%)", figure(&peak["total"])));
    assert_eq!(row(&seen["spaces"], "Space", space)["Held at the peak"], peak["total"]);
}

/// The first row of a table whose cell in a column starts with some words.
#[track_caller]
fn row<'a>(table: &'a Value, column: &str, start: &str) -> &'a Value {
    let found = list(table).iter().find(|row| text(&row[column]).starts_with(start));
    found.unwrap_or_else(|| panic!("no {start:?} in {table}"))
}

fn check_growth(browser: &str) {
    let outcome = Job::tensorflow("2.22", "tests/programs/awkward_names.py").run();
    let seen = browse(browser, &outcome.export("html"), "ONERROR kept.append|op Fill|tensorflow::");
    for words in ["GROWING", NAME, "kept"] {
        assert_has(&seen["verdict"], words);
    }
    assert_has(
        &seen["marked"][0],
        &format!("+len(kept); kept.append(fill(float(step)))  # {NAME}"),
    );
    assert_has(&seen["verdict"], "for step in range(200):");

    let (host, held) = (outcome.space("host"), &seen["spaces"][0]);
    assert_eq!(figure(&held["Held at the peak"]), shown(&host["peak_live_bytes"]));
    assert_eq!(figure(&held["Left after exit"]), shown(&host["live_bytes"]));

    let timeline = &seen["timeline"];
    assert!(
        list(&timeline["labels"]).iter().any(|own| text(own).starts_with("step ")),
        "{timeline}"
    );
    let gains = timeline["selected"]["figures"].as_object().unwrap();
    let gain = gains.iter().find(|(line, _)| line.ends_with(&format!(".py:4 in {NAME}")));
    let mib = text(gain.unwrap().1).trim_end_matches(" MiB").parse::<u64>().unwrap();
    assert!((150..260).contains(&mib), "{timeline}");
    assert_has(&timeline["dragged"]["when"], "From ");

    let [source, op, native, cleared] = list(&seen["searches"]) else { panic!("{seen}") };
    let [found] = list(&source["rows"]) else { panic!("{source}") };
    assert!(text(&found["Line"]).matches(NAME).count() >= 2 && list(&cleared["rows"]).len() > 1);
    assert_has(&op["frames"][0], "op Fill: ");
    assert_has(&row(&op["rows"], "Line", "script>")["Line"], "op Fill");
    // Native frames are hidden until they are asked for or found.
    assert_has(&native["frames"][0], "tensorflow::");
    assert!(list(&cleared["frames"]).is_empty(), "{cleared}");
}

/// The script is copied, so that it can be changed afterwards.
fn passing_peak() -> Outcome {
    let job = Job::new(python_with("readers"));
    fs::copy(source("tests/programs/passing_peak.py"), job.path("passing_peak.py")).unwrap();
    let script = job.path("passing_peak.py");
    job.arg(script).run()
}

fn check_spike(browser: &str) {
    let outcome = passing_peak();
    outcome.assert_blames("spike", "bytes(mib << 20)");
    let seen = browse(browser, &outcome.export("html"), "load");
    let line = "passing_peak.py:5 in load";
    assert_has(&seen["verdict"], "held 440 MiB at the host peak, which is 400 MiB above its usual");
    assert_eq!(seen["timeline"]["peak"]["figures"][line], "440 MiB");
    assert_has(&seen["searches"][0]["status"], "2 frames found, with 440 MiB");
    let row = row(&seen["lines"], "Line", line);
    assert_eq!([&row["Held at the space's peak"], &row["Its own highest"]], ["440 MiB", "540 MiB"]);
}

fn check_holes(browser: &str) {
    let job = Job::tensorflow("2.22", "examples/gpu_fragmentation.py").on_simulator();
    let outcome = job.run_to_any_end();
    let failure = outcome.records().remove(0).failures.pop().unwrap();
    let largest_bytes = failure.map.iter().map(|stretch| stretch.free_bytes).max();
    assert_eq!(largest_bytes, failure.largest_hole_bytes);
    let seen = browse(browser, &outcome.export("html"), "");
    let largest = size(largest_bytes.unwrap() as f64);
    let [title, request, hole, _, chosen] = list(&seen["map"]) else { panic!("{seen}") };
    assert_has(title, "GPU 0 slabs: 544 MiB of 1.0 GiB was free");
    assert_eq!([request, hole, chosen], ["256 MiB", &largest, &format!("A hole of {largest}")]);
    assert!(number(&seen["holes"]) > 3, "{seen}");
    // The allocator waits for seconds before it refuses, and the peak is over in a moment.
    assert_eq!(seen["timeline"]["before_failure"]["total"], "480 MiB");
    assert_eq!(seen["timeline"]["peak"]["total"], "960 MiB");
}

fn check_step(browser: &str) {
    let folder = TempDir::new().unwrap();
    let (page, record) =
        (folder.path().join("page.html"), source("tests/fixtures/format-3-trace.gpumem"));
    let report = |format| gpumem().arg("report").arg(&record).args(["--format", format]);
    report("html").arg("-o").arg(&page).run();
    let json: Value = serde_json::from_str(&report("json").run().stdout).unwrap();
    let (seen, device) = (browse(browser, &page, ""), &json["spaces"][0]);
    let (step, categories) = (&seen["step"], device["peak_by_category"].as_object().unwrap());
    for (category, bytes) in categories.iter().filter(|own| *own.1 != 0) {
        assert_eq!(step["By category"]["figures"][category], shown(bytes), "{category} in {step}");
    }
    for layer in &list(&device["peak_by_layer"])[..2] {
        assert_eq!(step["By layer"]["figures"][text(&layer["layer"])], shown(&layer["bytes"]));
    }
    assert_has(&step["tensors"][0]["Largest tensors at the cursor"], "float32[128000,6000]");
}

#[test]
fn growth_is_shown_with_what_was_held_and_awkward_names_stay_text() {
    check_growth("chromium");
}

#[test]
fn a_lines_figures_at_a_peak_agree_or_say_how_they_differ() {
    check_spike("chromium");
}

#[test]
fn a_slab_with_no_room_has_a_map_and_a_timeline_that_reads_true() {
    check_holes("chromium");
}

#[test]
fn a_steps_tensors_add_up_to_the_reports_categories_and_layers() {
    check_step("chromium");
}

#[test]
#[ignore = "needs Firefox"]
fn the_page_does_the_same_in_firefox() {
    [check_spike, check_step, check_growth, check_holes].iter().for_each(|check| check("firefox"));
}

#[test]
fn a_file_that_was_changed_after_the_run_lends_no_context() {
    let outcome = passing_peak();
    let page = || fs::read_to_string(outcome.export("html")).unwrap();
    assert!(page().contains("def load(mib):"));
    let script = outcome.path("passing_peak.py");
    let mended = fs::read_to_string(&script).unwrap().replace("def load(mib):", "def mended(mib):");
    fs::write(script, mended).unwrap();
    let page = page();
    assert!(
        page.contains("return bytes(mib &lt;&lt; 20)") && page.contains("The file has changed")
    );
    assert!(!page.contains("mended") && !page.contains("def load"));
}
