//! The lines of one finding.

use gpumem_peak::{forward_name, layer_in};
use gpumem_record::{FilePath, Moment, Stage, Tensor};

use super::pace::Pace;
use super::{advice, holders, step};
use crate::blame::{Frame, Owner};
use crate::failure::Shortage;
use crate::finding::{self, Detail, Finding, Share, Verdict};
use crate::parts::Part;
use crate::site::Site;
use crate::words::{self, count, size};
use crate::{cure, pipeline, steps};

pub(super) const INDENT: &str = "   ";
const NAME_COLUMNS: usize = 56;
const OP_COLUMNS: usize = 36;
const TYPICAL_PART: u64 = 5;
const MAX_HOLDERS: usize = 3;

/// The blamed line, and then what is known of it. `columns` is where long sentences wrap.
pub(super) fn facts(rank: usize, finding: &Finding, columns: usize) -> Vec<String> {
    let mut body = Vec::new();
    match finding.site() {
        Some(site) => {
            body.push(line_of(site, finding.kind == Verdict::Retained));
            // A failure says what asked, on a line of its own.
            let is_shortage = matches!(finding.detail, Detail::Shortage(_));
            // Of a graph's thousands of callsites, even the heaviest says nothing.
            let is_typical = site.stack.tags.kind.is_tensor()
                || site.is_inferred
                || site.totals.peak_bytes >= finding.bytes / TYPICAL_PART;
            body.extend(maker(site).filter(|_| is_typical && !is_shortage));
            let forward = site.defined_at().filter(|_| site.stack.tags.forward_line.is_some());
            body.extend(forward.map(|own| format!("as the gradient of {}", place(own))));
            body.extend(site.callback().map(|own| format!("in the callback {}", place(own))));
            body.extend(context(finding, site));
        }
        None => body.push("no allocation call is to blame".into()),
    }
    match &finding.detail {
        Detail::Shortage(shortage) => body.extend(failure(finding, shortage, columns)),
        Detail::Retained { .. } => {
            body.extend(finding.shares.iter().skip(1).map(|share| holder("also ~", share, false)))
        }
        Detail::Spike { moment, last, .. } if rank == 1 => {
            body.extend(position(moment, last).map(|text| format!("the peak came {text}")));
        }
        _ => {}
    }
    body
}

pub(super) fn lines(rank: usize, finding: &Finding) -> Vec<String> {
    let mut body = facts(rank, finding, super::COLUMNS);
    body.extend(holders::lines(finding, super::COLUMNS));
    if let Some(cure) = cure::of(finding) {
        let advice = format!("advice: {}", advice::sentence(cure, finding.framework()));
        body.extend(words::wrap(&advice, super::COLUMNS - INDENT.len()));
    }
    let head = [String::new(), format!("{rank}. {}", summary(finding))];
    head.into_iter().chain(body.into_iter().map(|line| format!("{INDENT}{line}"))).collect()
}

pub(super) fn summary(finding: &Finding) -> String {
    let (mark, error) = match finding.variance > 0.0 {
        true => ("~", format!(" (estimate, ±{})", size(finding::error_bytes(finding.variance)))),
        false => ("", String::new()),
    };
    let (bytes, space) = (size(finding.bytes as f64), words::in_space(finding.space));
    let what = match (finding.part, finding.site()) {
        (Some(Part::Driver), _) => "in the driver's own figure".into(),
        (Some(Part::Other), _) => "outside the heap and mappings".into(),
        (Some(part), _) => part.name().into(),
        (None, _) if finding.is_resident => "in pages that are written for the first time".into(),
        (None, site) => format!("{mark}{}", blocks(site, finding.blocks)),
    };
    let mut text = match (finding.kind, &finding.detail) {
        (_, Detail::Shortage(shortage)) => {
            let Shortage { failure, requester, .. } = &**shortage;
            let times =
                (failure.count > 1).then(|| format!(" {}", count(failure.count as f64, "time")));
            let when = position(&failure.moment, requester).map(|text| format!(", {text}"));
            format!(
                "{bytes} {space} {}{}{}",
                shortage.outcome(),
                times.unwrap_or_default(),
                when.unwrap_or_default()
            )
        }
        (_, Detail::Retained { live_bytes }) => {
            let rate = rising(finding).map(|rate| format!(", {rate}"));
            format!(
                "~{bytes} {space}, {what}, beside {} live{}",
                size(*live_bytes as f64),
                rate.unwrap_or_default()
            )
        }
        (Verdict::Spike, _) => format!("+{bytes}{error} {space} at the peak, {what}"),
        (Verdict::Leaked, _) => format!("{bytes}{error} {space}, {what}, never freed"),
        (Verdict::Inconclusive, _) => format!("+{bytes}{error} {space}, {what}"),
        _ => {
            let rate = rising(finding).unwrap_or("still rising".into());
            format!("+{bytes}{error} {space}, {what}, {rate}")
        }
    };
    if let ([_, ..], Some(rank)) = (&finding.ranks[..], finding.rank()) {
        text += &format!(", in rank {rank}");
        if finding.ranks.len() > 1 {
            text += &format!(" and {} more", words::number(finding.ranks.len() as f64 - 1.0));
        }
    } else if finding.pids.len() > 1 {
        text += &format!(", in {}", count(finding.pids.len() as f64, "process"));
    } else if !finding.record.process.ancestors.is_empty() {
        text += &format!(", in process {}", finding.record.process.pid);
    }
    text
}

fn rising(finding: &Finding) -> Option<String> {
    let paces = [Pace::in_work(&finding.rate), Pace::in_time(&finding.rate)];
    let paces: Vec<_> = paces.into_iter().flatten().map(Pace::text).collect();
    (!paces.is_empty()).then(|| paces.join(", "))
}

fn blocks(site: Option<&Site>, blocks: f64) -> String {
    let is_tensor = site.is_some_and(|site| site.stack.tags.kind.is_tensor());
    count(blocks.max(1.0), if is_tensor { "tensor" } else { "block" })
}

/// The blamed line and its text.
pub(super) fn line_of(site: &Site, is_inferred: bool) -> String {
    let Some(blamed) = site.blamed else { return "at a callsite whose stack is unknown".into() };
    let mark = if site.is_inferred || is_inferred { " (inferred)" } else { "" };
    let folders = site.file.and_then(|file| file.strip_suffix(blamed.place()?.0.name()));
    let folders = words::fit_end(&String::from_utf8_lossy(folders.unwrap_or_default()), OP_COLUMNS);
    format!(
        "{:<30} {}",
        format!("{folders}{}{mark} ", place(blamed)),
        site.source(blamed).unwrap_or_default()
    )
}

fn maker(site: &Site) -> Option<String> {
    let is_telling = |frame: &Frame| {
        matches!(frame, Frame::Native { symbol: Some(symbol), .. } if !symbol.function.contains("AllocateRaw"))
            && !frame.is_plumbing()
            && !matches!(frame.owner(), Some(Owner::Runtime | Owner::Interpreter | Owner::Cuda))
    };
    let entry =
        || site.frames().take_while(|frame| frame.culprit() != site.culprit()).find(is_telling);
    let by_op = op(site, site.tensor()).map(|op| format!("allocated by {op}"));
    by_op.or_else(|| {
        let (lead, entry) = ("allocated here through", entry()?);
        let whole = Some(format!("{lead} {}", place(entry)))
            .filter(|line| line.len() + INDENT.len() <= super::COLUMNS && !line.contains("..."));
        Some(
            whole.unwrap_or_else(|| format!("{lead} {}", words::short_function(&entry.function()))),
        )
    })
}

/// The pipeline's stages, or the line that called the blamed one.
fn context(finding: &Finding, site: &Site) -> Option<String> {
    if let Some(maker) = site.made_by {
        let keeper = site.kept_by.filter(|keeper| *keeper != maker).map(|keeper| {
            format!(", and kept by the {} above", pipeline::family(site.record.label(keeper.op)))
        });
        return Some(format!(
            "in the tf.data stage {}{}",
            stage(site, maker),
            keeper.unwrap_or_default()
        ));
    }
    let caller = finding.caller()?;
    // The line that calls `main` tells nothing.
    (site.blamed?.function() != "main").then(|| format!("called from {}", place(caller)))
}

/// `op Relu, float32[1024,1024], defined at train.py:33`, or as much of that as is known.
fn op(site: &Site, tensor: Option<&Tensor>) -> Option<String> {
    let name = |name: &str| words::fit_op(name, layer_in(name, &site.record.scopes), OP_COLUMNS);
    let mut text = match (site.function(), site.op()) {
        (Some(function), _) if site.is_compiled() => format!("the XLA function {}", name(function)),
        (_, Some(op)) if site.stack.tags.forward_line.is_some() => {
            format!("op {}", name(forward_name(op).unwrap_or(op)))
        }
        (_, Some(op)) => format!("op {}", name(op)),
        _ => return None,
    };
    if let Some(tensor) = tensor {
        let sides: Vec<_> = tensor.shape.iter().map(u64::to_string).collect();
        text += &format!(", {}[{}]", tensor.dtype_name(), sides.join(","));
    }
    let defined = site.defined_at().filter(|_| site.definition.is_some());
    if let Some(defined) = defined.filter(|frame| frame.culprit() != site.culprit()) {
        let mark = if site.definition_is_inferred { " (inferred)" } else { "" };
        text += &format!(", defined at {}{mark}", file_and_line(defined));
    }
    Some(text)
}

fn stage(site: &Site, stage: &Stage) -> String {
    let line = stage
        .line
        .map(|id| format!(" at {}", file_and_line(Frame::Python(&site.record.python_frames[&id]))));
    format!("{}{}", pipeline::family(site.record.label(stage.op)), line.unwrap_or_default())
}

fn failure(finding: &Finding, shortage: &Shortage, columns: usize) -> Vec<String> {
    let Shortage { failure, requester, .. } = shortage;
    let mut lines = Vec::new();
    let asker = op(requester, shortage.tensor()).map(|op| format!(" by {op}"));
    let elsewhere = requester.blamed.filter(|_| requester.culprit() != finding.culprit());
    let at = elsewhere.map(|frame| format!(" at {}", file_and_line(frame)));
    if (at.is_some() || asker.is_some()) && !failure.is_kill {
        lines.push(format!("asked for{}{}", at.unwrap_or_default(), asker.unwrap_or_default()));
    }
    if let Some(limit) = failure.limit {
        let [bytes, own] = [limit.bytes, limit.own_bytes].map(|bytes| size(bytes as f64));
        let others = limit
            .others_bytes
            .map(|bytes| format!(", and the rest of its group {}", size(bytes as f64)));
        let variable = words::limit_variable(finding.space);
        lines.push(format!(
            "{variable} is {bytes}; this process held {own}{}",
            others.unwrap_or_default()
        ));
    }
    let is_told = failure.limit.is_some() && failure.largest_hole_bytes.is_none();
    let figures =
        [
            shortage.free_bytes.filter(|_| !is_told).zip(shortage.budget_bytes).map(
                |(free, all)| format!("{} of {} was free", size(free as f64), size(all as f64)),
            ),
            failure
                .largest_hole_bytes
                .map(|bytes| format!("the largest hole was {}", size(bytes as f64))),
            shortage
                .unclaimed_bytes
                .filter(|&bytes| bytes > 0)
                .map(|bytes| format!("{} was never claimed", size(bytes as f64))),
        ];
    let figures: Vec<_> = figures.into_iter().flatten().collect();
    lines.extend((!figures.is_empty()).then(|| figures.join("; ")));
    lines.extend(shortage.other.map(|own| {
        let [slabs, used] = [own.slab_bytes, own.tensor_bytes].map(|bytes| size(bytes as f64));
        format!("{} had reserved {slabs}, and was using {used}", own.framework.name())
    }));
    if let Some(peak) = &shortage.step {
        lines = [step::lines(peak, shortage.imbalance.as_ref(), columns), lines].concat();
        if peak.is_compiled {
            return lines;
        }
    }
    lines.extend(shortage.pool_room_bytes.map(|room_bytes| {
        let gap = size(room_bytes.abs_diff(failure.bytes) as f64);
        match room_bytes >= failure.bytes {
            true if !shortage.pool_would_cure() => {
                "gpumem's pool would have fitted this request, but perhaps not the rest of the step"
                    .into()
            }
            true => format!("gpumem's pool would have fitted this request, with {gap} to spare"),
            false => format!("gpumem's pool would not have fitted this request: it is {gap} short"),
        }
    }));
    let has_layers = shortage.step.as_ref().is_some_and(|step| step.top_layer().is_some());
    lines.extend(
        finding
            .shares
            .iter()
            .take(if has_layers { 0 } else { MAX_HOLDERS })
            .map(|share| holder("live: ", share, true)),
    );
    lines
}

fn holder(lead: &str, share: &Share, with_blocks: bool) -> String {
    let site = &share.sites[0];
    let blocks = with_blocks.then(|| format!(" in {}", blocks(Some(site), share.blocks)));
    let source = site.blamed.and_then(|frame| site.source(frame)).unwrap_or_default();
    let at = site.blamed.map_or("an unknown stack".into(), file_and_line);
    format!("{lead}{}{} from {at}  {source}", size(share.bytes as f64), blocks.unwrap_or_default())
}

fn position(moment: &Moment, site: &Site) -> Option<String> {
    let position = steps::position(moment, site)?;
    let lead = position.share.map_or("in".into(), |share| format!("{:.0}% into", 100.0 * share));
    let pass = position.pass.map(|pass| format!(", in the {pass} pass"));
    Some(format!("{lead} step {}{}", words::number(position.step as f64), pass.unwrap_or_default()))
}

fn file_name(path: &FilePath) -> String {
    words::fit(&String::from_utf8_lossy(path.name()), NAME_COLUMNS)
}

pub(super) fn file_and_line(frame: Frame) -> String {
    frame.place().map_or_else(|| place(frame), |(file, line)| format!("{}:{line}", file_name(file)))
}

/// `train.py:41 in main`, or as much of that as is known.
pub(super) fn place(frame: Frame) -> String {
    let function = words::fit(&words::short_function(&frame.function()), NAME_COLUMNS);
    match (frame.place(), frame) {
        (Some(_), _) => format!("{} in {function}", file_and_line(frame)),
        (None, Frame::Native { module, symbol: Some(_), .. }) => {
            format!("{function} in {}", file_name(&module.path))
        }
        (None, _) => function,
    }
}
