//! Whose code an installed package is.

use std::fs;

use crate::support::{Job, python_with, text};

const TRAINER: &str = "def train():
    kept = []
    for _ in range(100):
        kept.append(bytearray(1 << 20))
";

/// The name of the blamed file, when a launcher runs a package with these files as its metadata.
fn blamed(metadata: &[(&str, &str)], variable: &str) -> String {
    let job = Job::new(python_with("tf-2.22")).env(variable, "lab");
    fs::create_dir_all(job.path("site-packages/lab")).unwrap();
    fs::create_dir(job.path("site-packages/lab-1.0.dist-info")).unwrap();
    for (name, text) in [("RECORD", "lab/loop.py,,")].iter().chain(metadata) {
        fs::write(job.path("site-packages/lab-1.0.dist-info").join(name), text).unwrap();
    }
    fs::write(job.path("site-packages/lab/loop.py"), TRAINER).unwrap();
    fs::write(job.path("launch.py"), "from lab.loop import train\ntrain()\n").unwrap();
    let folder = job.path("site-packages");
    let top = job.env("PYTHONPATH", folder).arg("launch.py").run().findings().remove(0);
    text(&top["location"]["file"]).rsplit('/').next().unwrap().into()
}

#[test]
fn a_package_is_the_users_if_it_came_from_a_folder_or_is_a_launched_trainer() {
    let from_folder = [("direct_url.json", "{}"), ("INSTALLER", "pip")];
    assert_eq!(blamed(&from_folder, "UNUSED"), "loop.py");
    assert_eq!(blamed(&[("METADATA", "Requires-Dist: keras>=3")], "UNUSED"), "loop.py");
    assert_eq!(blamed(&[], "UNUSED"), "launch.py");
    assert_eq!(blamed(&[], "GPUMEM_USER_PACKAGES"), "loop.py");
    assert_eq!(blamed(&from_folder, "GPUMEM_LIBRARY_PACKAGES"), "launch.py");
}

#[test]
fn tensorflow_on_the_path_is_not_the_users() {
    let job = Job::tensorflow("2.22", "examples/kept_tensors.py");
    let lib = python_with("tf-2.22").ancestors().nth(2).unwrap().join("lib");
    let installed =
        fs::read_dir(lib).unwrap().next().unwrap().unwrap().path().join("site-packages");
    let folder = job.path("deps");
    std::os::unix::fs::symlink(installed, &folder).unwrap();
    let top = job.env("PYTHONPATH", folder).run().assert_blames("growing", "predict(tokens)");
    assert!(top["stack"].to_string().contains("/deps/tensorflow/python/"), "{}", top["stack"]);
}
