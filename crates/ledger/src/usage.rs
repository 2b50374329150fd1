//! Keeps each space's sums and gauges.

use gpumem_record::{Gauge, Kind, Levels, Space, Totals, Usage};

use crate::history;
use crate::step_traces::Tracer;

#[derive(Debug, Default)]
pub(crate) struct Meter {
    pub usage: Usage,
    /// How often live bytes have reached a new peak.
    pub peaks: u64,
    /// Only a device's is used.
    pub tracer: Tracer,
}

/// There are few, and a list is quicker to search than a map.
#[derive(Debug, Default)]
pub(crate) struct Meters(Vec<(Space, Meter)>);

impl Meters {
    #[inline]
    pub fn get(&self, space: Space) -> Option<&Meter> {
        self.iter().find_map(|(own, meter)| (own == space).then_some(meter))
    }

    #[inline]
    pub fn open(&mut self, space: Space) -> &mut Meter {
        let known = self.0.iter().position(|(own, _)| *own == space);
        let index = known.unwrap_or_else(|| self.add(space));
        &mut self.0[index].1
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Space, &Meter)> {
        self.0.iter().map(|(space, meter)| (*space, meter))
    }

    pub fn tracers(&mut self) -> impl Iterator<Item = &mut Tracer> {
        let devices = self.0.iter_mut().filter(|(space, _)| matches!(space, Space::Device(_)));
        devices.map(|(_, meter)| &mut meter.tracer)
    }

    pub fn usages(&mut self) -> impl Iterator<Item = &mut Usage> {
        self.0.iter_mut().map(|(_, meter)| &mut meter.usage)
    }

    #[cold]
    fn add(&mut self, space: Space) -> usize {
        self.0.push((space, Meter::default()));
        self.0.len() - 1
    }
}

impl Meter {
    /// Follows a callsite that went from `before` to `after`. Returns whether that made a new peak.
    #[inline]
    pub fn post(
        &mut self,
        space: Space,
        kind: Kind,
        [before, after]: [u64; 2],
        period: u16,
        change: impl Fn(&mut Totals),
    ) -> bool {
        let old_peak_bytes = self.usage.totals.peak_bytes;
        if kind != Kind::Carved {
            change(&mut self.usage.served);
        }
        if kind != Kind::Slab {
            change(&mut self.usage.totals);
        }
        if kind.is_tensor() {
            change(&mut self.usage.tensors);
        }
        let gauges: &[Gauge] = match kind {
            Kind::Block => &[Gauge::Live],
            Kind::Mapping => &[Gauge::Live, Gauge::Mapped],
            Kind::Tensor => &[Gauge::Live, Gauge::Tensors],
            Kind::Carved => &[Gauge::Live, Gauge::Tensors, Gauge::Carved],
            Kind::Slab => &[Gauge::Slabs],
        };
        for &gauge in gauges {
            let bytes = self.usage.levels.get(gauge).saturating_add(after).saturating_sub(before);
            self.set(gauge, bytes, period);
        }
        let levels = &mut self.usage.levels;
        if kind == Kind::Carved && levels.get(Gauge::Carved) > levels.get(Gauge::CarvedPeak) {
            levels.set(Gauge::CarvedPeak, levels.get(Gauge::Carved));
        }
        // The host's reserve and fullest moment are the kernel's to say.
        if space != Space::Host {
            self.settle(space, false);
        }
        let is_peak = self.usage.totals.peak_bytes > old_peak_bytes;
        self.peaks += u64::from(is_peak);
        is_peak
    }

    pub fn read(&mut self, space: Space, readings: &[(Gauge, u64)], period: u16) {
        for &(gauge, bytes) in readings {
            // The driver is first asked some time after the start, perhaps after the fullest
            // moment.
            let is_late = matches!(gauge, Gauge::Unseen | Gauge::Neighbours);
            if is_late && space != Space::Host && self.usage.history(gauge).is_empty() {
                self.usage.fullest.set(gauge, bytes);
            }
            self.set(gauge, bytes, period);
        }
        self.settle(space, true);
    }

    #[inline(always)]
    pub fn set(&mut self, gauge: Gauge, bytes: u64, period: u16) {
        let Usage { levels, histories, .. } = &mut self.usage;
        let before = levels.get(gauge);
        levels.set(gauge, bytes);
        if histories.len() <= gauge as usize {
            histories.resize(gauge as usize + 1, Vec::new());
        }
        history::note(
            &mut histories[gauge as usize],
            period,
            before,
            bytes,
            u32::from(bytes > before),
        );
    }

    fn settle(&mut self, space: Space, is_reading: bool) {
        let usage = &mut self.usage;
        let fullness = |levels: &Levels| match space {
            // Live bytes count twice, so that this is not the moment just after they were freed.
            Space::Host => {
                let resident = levels.get(Gauge::Anonymous);
                resident.saturating_add(levels.get(Gauge::Live).min(resident))
            }
            _ => levels.get(Gauge::Live).saturating_add(levels.get(Gauge::Unseen)),
        };
        if fullness(&usage.levels) >= fullness(&usage.fullest) {
            usage.fullest.0.clone_from(&usage.levels.0);
        }
        usage.reserved_bytes = match space {
            Space::Host => {
                usage.levels.get(Gauge::Anonymous).saturating_add(usage.levels.get(Gauge::Files))
            }
            _ => usage.levels.reserved(),
        };
        // A pool's idle bytes are read just after the allocation that used some of them up.
        let certain_bytes = usage.reserved_bytes.saturating_sub(usage.levels.get(Gauge::PoolIdle));
        let bytes = if is_reading { usage.reserved_bytes } else { certain_bytes };
        usage.peak_reserved_bytes = usage.peak_reserved_bytes.max(bytes);
    }
}
