//! Which processes form a run, and which of them print its report.
//!
//! A process that counts names a mapping after its run. Its descendants read the name from
//! /proc/PID/maps. Nothing goes through the environment, which the program can see and may replace.

use std::ffi::CString;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::time::Instant;

use foldhash::quality::FixedState;
use gpumem_record::label;

use gpumem_sys::procfs::{self, Maps};
use gpumem_sys::{kernel, loader, own_heap};

use crate::config::{self, Config};

const LEADS: &str = "leads";

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Standing {
    /// It prints nothing and leaves no file.
    Bystander,
    Counts,
    /// It loaded a framework or called CUDA, so it prints even under a launcher that counts.
    Leads,
}

#[derive(Clone)]
pub struct Membership {
    pub config: &'static Config,
    pub standing: Standing,
    /// The run's folder, if this process turns out to be the topmost that counts.
    folder: PathBuf,
    /// The part that it would have had as a leader when it began to count, if in an ancestor's run.
    first_role: Option<Role>,
}

/// A process's part in its run.
#[derive(Clone)]
pub struct Role {
    pub folder: PathBuf,
    /// The ancestors that count, nearest first.
    pub ancestors: Vec<u32>,
    /// All of them, whether or not they count.
    pub lineage: Vec<u32>,
    pub prints: bool,
}

impl Membership {
    pub fn new(config: &'static Config) -> Self {
        Self { config, standing: Standing::Bystander, folder: PathBuf::new(), first_role: None }
    }

    #[inline]
    pub fn counts(&self) -> bool {
        self.standing != Standing::Bystander
    }

    #[inline]
    pub fn rise_to(&mut self, standing: Standing) {
        if standing > self.standing {
            self.announce(standing);
        }
    }

    #[cold]
    fn announce(&mut self, standing: Standing) {
        if self.standing == Standing::Bystander {
            self.config.supervisor.begin_to_count();
            own_heap::enlarge_reserve();
            self.folder = self.new_folder();
            label::spell(&self.folder).for_each(|part| self.show(&part));
            let role = self.role_as(Standing::Leads);
            self.first_role = (!role.ancestors.is_empty()).then_some(role);
        }
        if standing == Standing::Leads {
            self.show(LEADS);
        }
        self.standing = standing;
    }

    pub fn role(&self) -> Role {
        self.role_as(self.standing)
    }

    fn role_as(&self, standing: Standing) -> Role {
        let prefix = format!("/memfd:{}", self.prefix());
        let mut role = Role {
            folder: self.folder.clone(),
            ancestors: Vec::new(),
            lineage: Vec::new(),
            prints: true,
        };
        for pid in procfs::ancestors() {
            role.lineage.push(pid);
            let maps = Maps::of(pid);
            let labels: Vec<_> = maps
                .regions()
                .filter_map(|region| str::from_utf8(region.path).ok()?.strip_prefix(&prefix))
                .collect();
            if let Some(folder) = label::folder(labels.iter().copied()) {
                role.folder = folder;
                role.ancestors.push(pid);
                role.prints &= standing == Standing::Leads && !labels.contains(&LEADS);
            }
        }
        role
    }

    /// The silent part that it had before its ancestors ended, unless it has begun a run since.
    pub fn former_role(&self, now: &Role) -> Option<Role> {
        let first = self.first_role.as_ref()?;
        let was_silent = self.standing != Standing::Leads || !first.prints;
        (was_silent && now.ancestors.is_empty() && !self.folder.exists())
            .then(|| Role { prints: false, ..first.clone() })
    }

    /// Process ids repeat, above all between containers that share a folder, so the name has a
    /// random part too.
    fn new_folder(&self) -> PathBuf {
        let Config { settings, start_folder, temporary_folder, name, rank, .. } = self.config;
        let place = rank.as_ref().map(|rank| {
            format!("-{}-rank{}", config::file_word(&gpumem_record::host_name()), rank.index)
        });
        let random = FixedState::default().hash_one((Instant::now(), std::ptr::from_ref(self)));
        let run = format!(
            "{name}{}-{}-{:04x}",
            place.unwrap_or_default(),
            std::process::id(),
            random as u16
        );
        match &settings.dir {
            Some(dir) => start_folder.join(dir).join(run),
            None => temporary_folder.join(format!("gpumem-{run}{:08x}", random >> 32)),
        }
    }

    /// A child that was given another folder or report starts a run of its own.
    fn prefix(&self) -> String {
        let settings = &self.config.settings;
        let hash = FixedState::default().hash_one((&settings.dir, &settings.report));
        format!("{}{hash:x}-", label::PREFIX)
    }

    fn show(&self, label: &str) {
        if let Ok(label) = CString::new(self.prefix() + label) {
            kernel::show_label(&label);
        }
    }
}

/// Whether the preload begins with this process, and was not inherited from its parent.
pub fn is_first() -> bool {
    let (own, parents) = (Maps::own(), Maps::of(std::os::unix::process::parent_id()));
    let library = own.regions().find(|region| loader::is_own(region.range.start));
    library.is_none_or(|library| parents.regions().all(|region| region.path != library.path))
}
