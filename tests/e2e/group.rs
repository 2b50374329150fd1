//! `GPUMEM_GROUP`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use crate::support::{Job, MIB, compile, python_with, source};

/// A group that no other test shares, whose file is removed afterwards.
struct Group {
    name: String,
    file: PathBuf,
}

impl Group {
    fn new(test: &str) -> Self {
        let name = format!("gpumem test/{test} {}", std::process::id());
        let job = Job::new("cat").arg("/proc/self/maps").env("GPUMEM_HOST_LIMIT", "1G");
        let maps = job.env("GPUMEM_GROUP", &name).run().stdout;
        let file = maps
            .split_whitespace()
            .find(|word| word.starts_with("/dev/shm/gpumem"))
            .unwrap()
            .into();
        Self { name, file }
    }

    fn add(&self, job: Job) -> Job {
        job.env("GPUMEM_GROUP", &self.name)
    }

    fn members(&self, space: &str) -> Job {
        let variable = format!("GPUMEM_{}_LIMIT", space.to_uppercase());
        self.add(Job::cuda("group_members.c")).env(&variable, "1GiB").arg(space)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
    }
}

#[test]
fn racing_members_that_are_killed_at_random_never_pass_the_cap_and_lose_nothing() {
    let group = Group::new("race");
    let job = group
        .add(Job::cuda("group_race.c"))
        .on_shared_simulator()
        .env("GPUMEM_DEVICE_LIMIT", "512MiB");
    let outcome = job.env("GPUMEM_DIR", "none").env("GPUMEM_REPORT", "none").run();
    assert_eq!(outcome.simulators_peak_bytes(), 512 * MIB);
    let [refusals, kills] = outcome.numbers();
    assert!(refusals > 1000 && kills > 5, "{}", outcome.stdout);
}

#[test]
fn a_member_that_the_others_left_no_room_is_not_told_to_shrink() {
    let group = Group::new("starved");
    let job = Job::new(python_with("tf-2.22")).arg(source("tests/programs/held_while_idle.py"));
    let outcome = group.add(job).arg("group").env("GPUMEM_HOST_LIMIT", "400MiB").run();
    assert_eq!(outcome.findings()[0]["failure"]["cause"], "group");
    outcome.assert_advises("fewer of the group's jobs");
}

#[test]
fn a_stopped_member_blocks_nobody_and_a_killed_ones_share_comes_back() {
    let group = Group::new("members");
    for space in ["device", "pinned", "host"] {
        let outcome = group.members(space).run();
        assert!(outcome.stderr.contains("and the rest of its group 60"), "{}", outcome.stderr);
    }
    assert_eq!(fs::metadata(&group.file).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn nvml_shows_what_the_group_holds() {
    let group = Group::new("nvml");
    let job = group.members("device");
    let reader = compile("nvml_reader.c", job.folder(), "reader", &[]);
    assert_eq!(job.arg(format!("{} 1", reader.display())).run().stdout, "1024 600\n");
}

#[test]
fn a_member_with_a_higher_limit_is_told_and_keeps_to_the_groups() {
    let group = Group::new("dissent");
    let job = group.members("device");
    let filler = compile("capped_routes.c", job.folder(), "filler", &["-lcuda", "-lcudart"]);
    let outcome = job.arg(format!("GPUMEM_DEVICE_LIMIT=2G {} plain", filler.display())).run();
    assert_eq!(outcome.stdout, "424 of 1024\n");
    let message = "disagree: GPUMEM_DEVICE_LIMIT is 2.0 GiB here and 1.0 GiB in process";
    assert_eq!(outcome.stderr.matches(message).count(), 1, "{}", outcome.stderr);
}

#[test]
fn a_planted_file_is_left_alone_and_the_limit_still_holds() {
    let (group, folder) = (Group::new("planted"), tempfile::tempdir().unwrap());
    let target = folder.path().join("precious");
    let plant_link = || symlink(&target, &group.file).unwrap();
    let plant_open_file = || {
        fs::write(&group.file, "precious").unwrap();
        fs::set_permissions(&group.file, Permissions::from_mode(0o666)).unwrap();
    };
    fs::write(&target, "precious").unwrap();
    for plant in [&plant_link as &dyn Fn(), &plant_open_file] {
        fs::remove_file(&group.file).unwrap();
        plant();
        let outcome = group
            .add(Job::cuda("capped_routes.c"))
            .env("GPUMEM_DEVICE_LIMIT", "1G")
            .arg("plain")
            .run();
        assert_eq!(outcome.stdout, "1024 of 1024\n");
        assert_eq!(outcome.stderr.matches("cannot join GPUMEM_GROUP").count(), 1);
        assert_eq!(fs::read(&group.file).unwrap(), b"precious");
    }
}

#[test]
#[ignore = "make test-matrix runs it"]
fn two_tensorflow_jobs_share_one_device() {
    let group = Group::new("tensorflow");
    let job =
        group.add(Job::tensorflow("2.22", "tests/programs/sharing_job.py")).on_shared_simulator();
    let job = job.env("GPUMEM_DEVICE_LIMIT", "2112MiB").env("CUDA_SIM_CONTEXT_MIB", "200");
    let outcome = job.env("TF_GPU_ALLOCATOR", "cuda_malloc_async").args(["8", "8", "9"]).run();
    assert_eq!(outcome.stdout, "fitted\nfitted\nexhausted\n");
    assert!((2000 * MIB..=2112 * MIB).contains(&outcome.simulators_peak_bytes()));
}
