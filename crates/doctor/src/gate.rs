//! The conditions of `--fail-on`.

use std::str::FromStr;

use crate::units::{duration, parse_size, percent, ratio, size};
use crate::{Diagnosis, Error, Finding, Rule, Verdict};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gate {
    /// Any spill, harmless or not.
    Spill,
    /// Anything that is not harmless.
    Finding,
    Verdict(Verdict),
    Rule(Rule),
    Incomplete,
    MemorySpillAbove(u64),
    DiskSpillAbove(u64),
    CostAbove {
        ms: u64,
    },
    CostShareAbove(f64),
}

impl Gate {
    pub const FORMS: &str = "spill, finding, memory, skew, oom, incomplete, a rule's code or name, \
        'spill>SIZE', 'disk>SIZE', 'cost>30s' or 'cost>5%'";

    /// Why the gate trips, if it does.
    pub fn tripped_by(&self, diagnosis: &Diagnosis) -> Option<String> {
        let totals = &diagnosis.totals;
        let finding = |matches: &dyn Fn(&Finding) -> bool| {
            let found = diagnosis.findings.iter().find(|finding| matches(finding))?;
            Some(format!("stage {} has {} {}", found.stage_id, found.rule.code(), found.rule.name()))
        };
        let in_driver = || diagnosis.driver_failures.first().cloned();
        let above = |name, bytes, limit| {
            (bytes > limit).then(|| format!("{name} is {}, above {}", size(bytes), size(limit)))
        };
        let in_memory = |limit| above("Spill (Memory)", totals.memory_bytes_spilled, limit);
        let on_disk = |limit| above("Spill (Disk)", totals.disk_bytes_spilled, limit);
        let share = ratio(diagnosis.cost_ms as f64, totals.task_time_ms as f64);
        match *self {
            Self::Spill => in_memory(0).or_else(|| on_disk(0)),
            Self::Finding => finding(&|finding| finding.verdict != Verdict::Harmless).or_else(in_driver),
            Self::Verdict(verdict) => finding(&|finding| finding.verdict == verdict),
            Self::Rule(Rule::OutOfMemory) => finding(&|finding| finding.failure.is_some()).or_else(in_driver),
            Self::Rule(rule) => finding(&|finding| finding.rule == rule),
            Self::Incomplete => diagnosis.gaps.first().cloned(),
            Self::MemorySpillAbove(limit) => in_memory(limit),
            Self::DiskSpillAbove(limit) => on_disk(limit),
            Self::CostAbove { ms } => {
                (diagnosis.cost_ms > ms).then(|| format!("spill cost about {}", duration(diagnosis.cost_ms)))
            }
            Self::CostShareAbove(limit) => {
                (share > limit).then(|| format!("spill cost about {} of the task time", percent(share)))
            }
        }
    }

    fn named(name: &str) -> Option<Self> {
        let verdict = [Verdict::Memory, Verdict::Skew, Verdict::Harmless]
            .into_iter()
            .find(|verdict| verdict.name() == name);
        let rule =
            Rule::ALL.into_iter().find(|rule| rule.code().eq_ignore_ascii_case(name) || rule.name() == name);
        match name {
            "spill" => Some(Self::Spill),
            "finding" => Some(Self::Finding),
            "oom" => Some(Self::Rule(Rule::OutOfMemory)),
            "incomplete" => Some(Self::Incomplete),
            _ => verdict.map(Self::Verdict).or(rule.map(Self::Rule)),
        }
    }

    fn above(name: &str, limit: &str) -> Option<Self> {
        let number =
            |suffix| limit.strip_suffix(suffix)?.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
        let units = [("ms", 1.0), ("s", 1e3), ("m", 6e4), ("min", 6e4), ("h", 3.6e6)];
        let time = || units.into_iter().find_map(|(suffix, ms)| Some((number(suffix)? * ms) as u64));
        match name {
            "spill" => parse_size(limit, 1).map(Self::MemorySpillAbove),
            "disk" => parse_size(limit, 1).map(Self::DiskSpillAbove),
            "cost" => number("%")
                .map(|percent| Self::CostShareAbove(percent / 100.0))
                .or(time().map(|ms| Self::CostAbove { ms })),
            _ => None,
        }
    }
}

impl FromStr for Gate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let condition = text.trim().to_lowercase();
        let gate = match condition.split_once('>') {
            Some((name, limit)) => Self::above(name.trim(), limit.trim()),
            None => Self::named(&condition),
        };
        gate.ok_or_else(|| Error::BadCondition(text.to_owned()))
    }
}
