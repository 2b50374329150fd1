//! Which rank of which job a process is, by the variables that its launcher set.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// How each launcher names the rank, the number of ranks, and what tells one job from another.
/// One that runs under another comes first.
const LAUNCHERS: [(&str, &str, &str); 6] = [
    ("RANK", "WORLD_SIZE", "MASTER_ADDR MASTER_PORT"),
    ("HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_GLOO_RENDEZVOUS_ADDR HOROVOD_GLOO_RENDEZVOUS_PORT"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE OMPI_MCA_ess_base_jobid"),
    ("PMI_RANK", "PMI_SIZE", "PMI_KVSNAME PMI_JOBID PMI_PORT"),
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_JOB_ID SLURM_STEP_ID SLURM_RESTART_COUNT"),
    ("PMIX_RANK", "PMIX_SIZE", "PMIX_NAMESPACE"),
];
/// They serve where the launcher's own names are missing, or the same on every machine. One job's
/// ranks may be in several batch jobs.
const BATCH_IDS: &str = "SLURM_JOB_ID PBS_JOBID LSB_JOBID";
/// tf.distribute's kinds of task that run the same code, in the order in which it numbers them.
const TRAINERS: [&str; 3] = ["chief", "master", "worker"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    /// A hash that the ranks of one job share. A later launch of that job may have it too.
    pub job: u64,
    pub index: u32,
    pub count: Option<u32>,
    /// tf.distribute's name for it, such as `worker 1`.
    pub task: Option<String>,
}

impl Rank {
    /// `None` for a process that is the whole of its job.
    pub fn find(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name| variable(name)?.trim().parse().ok();
        let values = |names: &str| Vec::from_iter(names.split(' ').filter_map(&variable)).join(" ");
        let job = |launcher: &str, ids: String| {
            let is_vague = ids.is_empty() || ids.contains("localhost") || ids.contains("127.0.");
            let batch = if is_vague { values(BATCH_IDS) } else { String::new() };
            let text = format!("{launcher} {ids} {batch}");
            u64::from(crc32fast::hash(text.as_bytes())) << 32 | text.len() as u64
        };
        let distributed = variable("TF_CONFIG").and_then(|text| {
            let config: Value = serde_json::from_str(&text).ok()?;
            Self::of_task(&config, job("TF_CONFIG", config["cluster"].to_string()))
        });
        // sbatch gives its script the variables of task 0, but no step.
        let is_batch_script =
            variable("SLURM_TASK_PID").is_some() && variable("SLURM_STEP_ID").is_none();
        let launched = LAUNCHERS.iter().filter(|own| !(is_batch_script && own.0 == "SLURM_PROCID"));
        // When torchrun restarts its workers, it keeps the run's id and may choose another master.
        let run_id = variable("TORCHELASTIC_RUN_ID").filter(|id| id != "none");
        let launched = launched.filter_map(|&(name, count, ids)| {
            let (index, count) = (number(name)?, number(count));
            let ids = run_id.clone().filter(|_| name == "RANK").unwrap_or_else(|| values(ids));
            Some(Self { job: job(&format!("{name} {count:?}"), ids), index, count, task: None })
        });
        distributed.into_iter().chain(launched).find(|rank| rank.count.is_none_or(|all| all > 1))
    }

    fn of_task(config: &Value, job: u64) -> Option<Self> {
        let (kind, index) = (config["task"]["type"].as_str()?, &config["task"]["index"]);
        let index = index.as_str().map_or(index.to_string(), String::from).parse().unwrap_or(0u32);
        let size = |tasks: &Value| match tasks {
            Value::Array(list) => list.len() as u32,
            Value::Object(by_index) => by_index.len() as u32,
            _ => 0,
        };
        let order = |kind: &str| {
            let trainer = TRAINERS.iter().position(|&name| name == kind);
            (trainer.unwrap_or(TRAINERS.len()), kind.to_owned())
        };
        let cluster = config["cluster"].as_object()?;
        // An evaluator need not be listed, and then comes after all that are.
        let comes_before = |other: &str| !cluster.contains_key(kind) || order(other) < order(kind);
        let earlier = cluster.iter().filter(|(other, _)| comes_before(other));
        Some(Self {
            job,
            index: index.saturating_add(earlier.map(|(_, tasks)| size(tasks)).sum()),
            count: Some(cluster.values().map(size).sum()),
            task: Some(format!("{kind} {index}")),
        })
    }

    /// False for a parameter server or an evaluator, which is meant to differ from the rest.
    pub fn trains(&self) -> bool {
        self.task.as_ref().is_none_or(|task| TRAINERS.iter().any(|kind| task.starts_with(kind)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(variables: &str) -> Option<Rank> {
        let pairs: Vec<_> = variables.split(';').filter_map(|pair| pair.split_once('=')).collect();
        Rank::find(|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        let cluster =
            r#"TF_CONFIG={"cluster":{"worker":["a","b"],"ps":["c"],"chief":["d"]},"task":"#;
        let task = |kind, index| format!(r#"{cluster}{{"type":"{kind}","index":{index}}}}}"#);
        for (variables, index) in [
            ("SLURM_PROCID=3;SLURM_NTASKS=4".into(), Some(3)),
            ("SLURM_PROCID=0;SLURM_NTASKS=1".into(), None),
            ("SLURM_PROCID=1;SLURM_NTASKS=2;RANK=9;WORLD_SIZE=16".into(), Some(9)),
            ("SLURM_PROCID=1;SLURM_NTASKS=2;RANK=0;WORLD_SIZE=1".into(), Some(1)),
            ("SLURM_PROCID=0;SLURM_NTASKS=4;SLURM_TASK_PID=9".into(), None),
            ("SLURM_PROCID=0;SLURM_NTASKS=4;SLURM_TASK_PID=9;SLURM_STEP_ID=0".into(), Some(0)),
            ("OMPI_COMM_WORLD_RANK=2;PMIX_RANK=2".into(), Some(2)),
            ("PMI_RANK=5;PMI_SIZE=8".into(), Some(5)),
            ("SLURM_PROCID=1;SLURM_NTASKS=2;HOROVOD_RANK=6;HOROVOD_SIZE=8".into(), Some(6)),
            ("RANK=captain;TF_CONFIG={".into(), None),
            (task("chief", "0"), Some(0)),
            (task("worker", "\"1\""), Some(2)),
            (task("ps", "0"), Some(3)),
            (task("evaluator", "0"), Some(4)),
        ] {
            assert_eq!(find(&variables).map(|rank| rank.index), index, "{variables}");
        }
    }

    #[test]
    fn only_ranks_of_one_job_share_its_hash() {
        let job = |rank, id| find(&format!("SLURM_PROCID={rank};SLURM_JOB_ID={id}")).unwrap().job;
        assert!(job(0, 7) == job(1, 7) && job(0, 7) != job(0, 8));
        let job = |master, id| {
            find(&format!("RANK=0;MASTER_ADDR={master};SLURM_JOB_ID={id}")).unwrap().job
        };
        assert!(job("node1", 7) == job("node1", 8) && job("localhost", 7) != job("localhost", 8));
    }

    #[test]
    fn a_restart_by_torchrun_keeps_the_job() {
        let job = |id, restarts, port| {
            let elastic = format!("TORCHELASTIC_RUN_ID={id};TORCHELASTIC_RESTART_COUNT={restarts}");
            find(&format!("RANK=0;MASTER_ADDR=node1;MASTER_PORT={port};{elastic}")).unwrap().job
        };
        assert!(job("a", 0, 1) == job("a", 1, 2) && job("a", 0, 1) != job("b", 0, 1));
        assert!(job("none", 0, 1) == job("none", 1, 1) && job("none", 0, 1) != job("none", 0, 2));
    }
}
