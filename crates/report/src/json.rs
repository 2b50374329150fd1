//! The report for programs. docs/report-json.md describes every field.

use gpumem_record::{
    Bound, FrameworkId, Moment, Reservation, Shape, Space, Stage, Tensor, Termination, Totals,
    Unnamed,
};
use serde_json::{Map, Value, json};

use crate::blame::Frame;
use crate::doubt::Doubt;
use crate::finding::{Detail, Finding, Share, Verdict, error_bytes};
use crate::holders::Holding;
use crate::processes::Joint;
use crate::ranks::{self, Member};
use crate::site::Site;
use crate::step_peak::{Batch, StepPeak};
use crate::{Report, cure, parts, pool, slabs, steps, text, view, words};

const SCHEMA: u32 = 1;

impl Report<'_> {
    pub fn to_json(&self) -> String {
        let processes = self.records.iter().map(|record| {
            json!({
                "pid": record.process.pid,
                "name": record.process.name,
                "host": record.process.host,
                "rank": record.process.rank_index(),
                "seconds": record.process.elapsed_ns as f64 / 1e9,
                "ended": record.process.has_ended,
                "fate": record.process.termination.map(|fate| match fate {
                    Termination::Stopped(_) | Termination::Killed(_) => "signal",
                    Termination::OomKilled => "oom-killer",
                    Termination::Vanished => "vanished",
                }),
                "signal": record.process.termination.and_then(|fate| match fate {
                    Termination::Stopped(signal) | Termination::Killed(signal) => Some(signal),
                    Termination::OomKilled => Some(9),
                    Termination::Vanished => None,
                }),
                "exit_status": record.process.exit_status,
                "epochs": record.periods.last().map(|last| last.epochs).filter(|&count| count > 0),
                "python": record.coverage.python,
                "sample_bytes": record.coverage.sample_bytes,
                "steps": steps::count(record),
                "step_unit": steps::source(record).map(steps::unit),
            })
        });
        let report = json!({
            "schema": SCHEMA,
            "verdict": self.verdict,
            "findings": Value::from_iter(self.findings.iter().map(|finding| self.finding(finding))),
            "doubt": self.doubt.as_ref().map(|doubt| self.doubt_fields(doubt)),
            "spaces": Value::from_iter(self.spaces.iter().map(|(&space, joint)| join([figures(space, joint), self.step_peak(space)]))),
            "batch": self.batch_in(self.step_peaks()).map(batch),
            "processes": Value::from_iter(processes),
            "ranks": Value::from_iter(self.ranks.iter().map(member)),
            "odd_ranks": Value::from_iter(ranks::odd_ones(&self.ranks).iter().map(|own| own.rank.index)),
            "notes": self.notes,
        });
        format!("{report:#}\n")
    }

    fn step_peak(&self, space: Space) -> Value {
        let Some(peak) = self.step_peaks().iter().find(|own| own.space == space) else {
            return json!({ "peak_by_category": null, "peak_by_layer": null, "peak_is_lower_bound": null, "savings": [] });
        };
        let layers = peak.plan.layers.iter().map(|own| {
            json!({
                "layer": named(&own.name),
                "bytes": own.bytes,
                "location": peak.line_of(own).map(frame),
                "op": own.op,
                "dtype": named(&own.dtype),
                "shape": named(&own.dtype).map(|_| &own.shape),
            })
        });
        let savings = peak.savings().into_iter();
        let savings = savings
            .map(|own| join([json!(own.cure), json!({ "bytes": own.bytes, "layer": own.layer })]));
        json!({
            "peak_by_category": Map::from_iter(peak.by_category().map(|(own, bytes)| (own.name().into(), bytes.into()))),
            "peak_by_layer": Value::from_iter(layers),
            "peak_is_lower_bound": peak.is_lower_bound,
            "savings": Value::from_iter(savings),
        })
    }

    fn doubt_fields(&self, doubt: &Doubt) -> Value {
        let (reason, held) = match doubt {
            Doubt::Crashed { .. } => ("crashed", None),
            Doubt::Unsettled(finding) => ("unsettled", Some(self.finding(finding))),
            Doubt::Unrecognised(_) => ("unrecognised", None),
            Doubt::FewSteps(_) => ("few-steps", None),
            Doubt::NoRepeatedWork => ("no-repeated-work", None),
        };
        json!({ "reason": reason, "held": held, "next_run": text::next_run(doubt) })
    }

    fn finding(&self, finding: &Finding) -> Value {
        let outlook = (finding.kind == Verdict::Growing).then(|| self.outlook(finding));
        let outlook = outlook.as_ref();
        let site = finding.site();
        let (cure, repeat) = (cure::of(finding), finding.rate.bytes_per_repeat);
        let is_retained = finding.kind == Verdict::Retained;
        let fields = json!({
            "kind": finding.kind,
            "bytes": finding.bytes,
            "estimated": finding.variance > 0.0 || is_retained && finding.space == Space::Host,
            "error_bytes": whole(error_bytes(finding.variance)),
            "blocks": whole(finding.blocks),
            "part": finding.part,
            "bytes_per_minute": finding.rate.bytes_per_minute.map(whole),
            "bytes_per_step": finding.rate.bytes_per_step.map(whole),
            "steps_left": outlook.and_then(|outlook| outlook.left(outlook.rate.bytes_per_step)).map(whole),
            "bytes_per_repeat": repeat.map(|(bytes, _)| whole(bytes)),
            "repeat_unit": repeat.map(|(_, unit)| unit),
            "repeats_left": outlook.and_then(|own| own.left(Some(own.rate.bytes_per_repeat?.0))).map(whole),
            "resident": finding.is_resident,
            "layer": finding.step_peak().and_then(StepPeak::top_layer).and_then(|own| named(&own.name)).or_else(|| site?.module()),
            "called_from": finding.caller().map(frame),
            "callback": site.and_then(Site::callback).map(frame),
            "seconds_left": outlook.and_then(|outlook| outlook.seconds_left()),
            "bound": outlook.and_then(|outlook| outlook.room).map(|(_, kind)| bound(kind)),
            "advice": cure.map(|own| text::sentence(own, finding.framework())),
            "cure": json!(cure)["cure"],
            "pids": finding.pids,
            "rank": finding.rank(),
            "host": finding.record.process.host,
            "ranks": finding.ranks,
            "stack": Value::from_iter(site.into_iter().flat_map(Site::frames).map(frame)),
            "contributors": Value::from_iter(finding.shares.iter().map(share)),
        });
        let mut fields = join([
            origin(site, site.and_then(Site::tensor)),
            fields,
            detail(finding),
            holders(finding),
            space(finding.space),
        ]);
        if is_retained && site.is_some() {
            fields["inferred"] = true.into();
        }
        fields
    }
}

fn member(member: &Member) -> Value {
    json!({
        "rank": member.rank.index,
        "task": member.rank.task,
        "host": member.host(),
        "verdict": member.verdict,
        "peak_rss_bytes": member.peaks[0],
        "peak_device_bytes": member.peaks[1],
        "differences": Value::from_iter(member.differences.iter().map(text::clause)),
    })
}

fn figures(of: Space, joint: &Joint) -> Value {
    let totals = |totals: &Totals| {
        json!({
            "live_bytes": totals.live_bytes,
            "peak_live_bytes": totals.peak_bytes,
            "total_bytes": totals.total_bytes,
            "live_blocks": whole(totals.live_blocks),
            "total_blocks": whole(totals.total_blocks),
        })
    };
    let (parts, usage) = (parts::of(joint.largest, of), &joint.largest.spaces[&of]);
    let name = |part| json!(part).as_str().unwrap_or_default().to_owned();
    let fields = json!({
        "live_error_bytes": whole(error_bytes(joint.totals.live_variance)),
        "peak_error_bytes": whole(error_bytes(joint.totals.peak_variance)),
        "reserved_bytes": joint.reserved_bytes,
        "peak_reserved_bytes": joint.peak_reserved_bytes,
        "served": totals(&joint.served),
        "tensors": totals(&joint.tensors),
        "capacity_bytes": usage.capacity.map(|capacity| capacity.bytes),
        "limit_bytes": usage.limit.map(|limit| limit.bytes),
        "tensor_limit_bytes": usage.tensor_limit_bytes,
        "slabs": Value::from_iter(slabs::at_peak(joint.largest, of).iter().map(reservation)),
        "pool": usage.pool.map(|state| pool::json(joint.largest, &state)),
        "parts": Map::from_iter(parts.iter().map(|&(part, bytes)| (name(part), bytes.into()))),
        "parts_total_bytes": parts.iter().map(|part| part.1).fold(0, u64::saturating_add),
        "parts_pid": joint.largest.process.pid,
    });
    join([totals(&joint.totals), fields, space(of)])
}

fn framework(own: FrameworkId) -> String {
    own.name().to_lowercase()
}

fn reservation(own: &Reservation) -> Value {
    json!({ "framework": framework(own.framework), "bytes": own.slab_bytes, "tensor_bytes": own.tensor_bytes })
}

fn named(name: &str) -> Option<&str> {
    Some(name).filter(|own| !own.is_empty())
}

fn batch(own: Batch) -> Value {
    json!({
        "size": own.size,
        "largest_that_fits": own.largest,
        "largest_with_pool": own.largest_with_pool,
        "replicas": own.replicas,
        "accumulation": own.accumulation.map(|(steps, size)| json!({ "steps": steps, "size": size })),
    })
}

/// The line to blame, and what allocated there.
fn origin(site: Option<&Site>, tensor: Option<&Tensor>) -> Value {
    let blamed = site.and_then(|site| site.blamed);
    let location = blamed.filter(|frame| frame.is_users() && frame.place().is_some());
    let stage = |stage: Option<&Stage>| {
        let (record, stage) = (site?.record, stage?);
        let location = stage.line.map(|id| frame(Frame::Python(&record.python_frames[&id])));
        Some(json!({ "op": record.label(stage.op), "location": location }))
    };
    json!({
        "function": blamed.map(Frame::function),
        "location": location.map(frame),
        "source": location.and_then(|frame| site?.source(frame)),
        "inferred": site.is_some_and(|site| site.is_inferred),
        "framework": site.and_then(|site| site.stack.tags.framework).map(framework),
        "op": site.and_then(Site::op),
        "op_type": site.and_then(Site::op_type),
        "dtype": tensor.map(Tensor::dtype_name),
        "shape": tensor.map(|tensor| &tensor.shape),
        "defined_at": site.and_then(Site::defined_at).map(frame),
        "tf_function": site.and_then(Site::function),
        "xla": site.is_some_and(Site::is_compiled),
        "stage": stage(site.and_then(|site| site.made_by)),
        "kept_by": stage(site.and_then(|site| site.kept_by)),
    })
}

fn share(share: &Share) -> Value {
    let site = &share.sites[0];
    join([
        origin(Some(site), site.tensor()),
        json!({ "bytes": share.bytes, "blocks": whole(share.blocks) }),
    ])
}

fn holders(finding: &Finding) -> Value {
    let Some(holding) = Holding::of(finding) else {
        return json!({ "held_by": [], "search": null });
    };
    let paths = holding.paths().into_iter().map(|path| {
        json!({
            "path": path.path,
            "bytes": holding.scaled_bytes(path.bytes),
            "stored_at": holding.stored_at(path).map(frame),
            "share": holding.share(path.bytes),
            "function": path.function,
            "type": path.type_name,
            "length": path.length,
            "objects": if let Shape::Siblings(count) = path.shape { count } else { 1 },
            "autograd_graph": path.is_through_graph,
            "chain": path.shape == Shape::Chain,
            "same_bytes_as": Value::from_iter(holding.twins(path).map(|own| &own.path[..])),
        })
    });
    let unnamed =
        |own: &Unnamed| json!({ "bytes": holding.scaled_bytes(own.bytes), "type": own.type_name });
    let native = holding.native_bytes().map(|bytes| {
        let code = finding.site().and_then(text::native_code);
        json!({ "bytes": holding.scaled_bytes(bytes), "allocated_in": code.map(frame) })
    });
    let search = json!({
        "seconds": holding.search.at_ns as f64 / 1e9,
        "sought_bytes": holding.search.holders.sought_bytes,
        "cut_short": holding.search.holders.is_cut_short,
        "garbage": holding.garbage().map(unnamed),
        "unnamed": holding.unnamed().map(unnamed),
        "native": native,
    });
    json!({ "held_by": Value::from_iter(paths), "search": search })
}

fn detail(finding: &Finding) -> Value {
    let when = |moment: &Moment, site: &Site| {
        let position = steps::position(moment, site);
        json!({
            "seconds": moment.at_ns as f64 / 1e9,
            "step": position.as_ref().map(|position| position.step),
            "share_of_step": position.as_ref().and_then(|position| position.share),
            "pass": position.and_then(|position| position.pass),
        })
    };
    match &finding.detail {
        Detail::None => json!({}),
        Detail::Retained { live_bytes } => json!({ "live_bytes": live_bytes }),
        Detail::Spike { peak_bytes, usual_bytes, moment, last } => {
            json!({ "peak": join([json!({ "bytes": peak_bytes, "usual_bytes": usual_bytes }), when(moment, last)]) })
        }
        Detail::Shortage(shortage) => {
            let (failure, requester) = (shortage.failure, &shortage.requester);
            let fields = json!({
                "cause": shortage.cause,
                "killed": failure.is_kill,
                "request_bytes": failure.bytes,
                "request": origin(Some(requester), shortage.tensor()),
                "count": failure.count,
                "budget_bytes": shortage.budget_bytes,
                "free_bytes": shortage.free_bytes,
                "largest_hole_bytes": failure.largest_hole_bytes,
                "unclaimed_bytes": shortage.unclaimed_bytes,
                "slabs": Value::from_iter(failure.reservations.iter().map(reservation)),
                "pool_would_fit": shortage.pool_would_fit(),
                "pool_room_bytes": shortage.pool_room_bytes,
                "limit": failure.limit.map(|limit| json!({
                    "variable": words::limit_variable(finding.space),
                    "bytes": limit.bytes,
                    "own_bytes": limit.own_bytes,
                    "others_bytes": limit.others_bytes,
                })),
            });
            json!({ "failure": join([fields, when(&failure.moment, requester)]) })
        }
    }
}

fn frame(frame: Frame) -> Value {
    let mut fields = json!({
        "function": frame.function(),
        "file": frame.place().map(|(file, _)| file.to_text()),
        "line": frame.place().map(|(_, line)| line),
    });
    if let Some(module) = frame.module() {
        fields["module"] = module.path.to_text().into();
    }
    fields
}

pub(crate) fn space(space: Space) -> Value {
    let (name, device) = view::space_key(space);
    json!({ "space": name, "device": device })
}

pub(crate) fn bound(bound: Bound) -> &'static str {
    match bound {
        Bound::Device => "device",
        Bound::Cgroup => "cgroup",
        Bound::Machine => "machine",
        Bound::Ulimit => "ulimit",
        Bound::Limit => "limit",
    }
}

/// One object with the fields of several.
pub(crate) fn join<const N: usize>(objects: [Value; N]) -> Value {
    let fields = objects.into_iter().filter_map(|object| match object {
        Value::Object(fields) => Some(fields),
        _ => None,
    });
    Value::Object(fields.flatten().collect())
}

fn whole(number: f64) -> u64 {
    number.round() as u64
}
