//! Looks inside tasks that AQE merged, where a hot key is no longer a task of its own.
//!
//! The log does not say which partitions a task read, but AQE's rule leaves traces. It packs neighbours in
//! order, and never past its target. So a task holds an oversized partition if it is above the target, or
//! if the task before it was closed with room to spare. A hot key that left neither trace stays unseen.

use super::Model;
use super::buffer::Kind;
use super::load::Load;
use super::operators::Gauge;
use super::sample::Sample;
use crate::settings::Key;
use crate::units::ratio;

/// AQE's sizes are rounded, so a merged task can be this far from the target.
const TARGET_TOLERANCE: f64 = 1.15;
/// Room for this many mean partitions would not have been left unused for an ordinary one.
const TELLING_GAP: f64 = 1.5;
/// A side of a join with less of the bytes says nothing about how many partitions a task has.
const TELLING_SIDE: f64 = 0.01;

impl Model<'_> {
    /// How many partitions each task read, and how many went unread because they were empty.
    ///
    /// A task with an oversized partition is taken to be all of that one. The others divide the rest by the
    /// side of a join on which they are smallest, since a hot key swells one side only.
    pub(super) fn partitions_held(&self, gauges: &[Gauge], samples: &[Sample]) -> (Vec<f64>, f64) {
        let shuffle = self.source.shuffle().filter(|shuffle| shuffle.coalesced);
        let Some((shuffle, target)) = shuffle.zip(self.merge_target(&self.settings)) else {
            return (vec![1.0; samples.len()], 0.0);
        };
        let total = Load::total(&self.loads);
        let mean = total.input_bytes() * self.scale / shuffle.partitions;
        let limit = TARGET_TOLERANCE * target + self.settings.get(Key::MinPartitionSize);
        // The real target was at least the fullest merged task, whatever a vendor or the cluster made of it.
        let fullest =
            self.loads.iter().map(Load::input_bytes).filter(|&bytes| bytes <= limit).fold(0.0, f64::max);
        let gap = TELLING_GAP * mean + (TARGET_TOLERANCE - 1.0) * fullest / 2.0;
        let oversized = |task: &Sample, load: &Load| {
            let after_a_gap =
                !shuffle.split && task.bytes_before.is_some_and(|before| fullest.min(target) - before > gap);
            // A window buffers one key at a time, so it spills only for a very large one.
            let windows = gauges.iter().filter(|gauge| gauge.buffer.kind == Kind::WindowRows);
            let large_key = windows.filter_map(|window| task.update(window.spill)).any(|spill| spill > 0.0);
            load.input_bytes() > limit || after_a_gap || large_key
        };
        let share = |(task, load): (&Sample, &Load)| {
            let sides = total
                .inputs
                .iter()
                .zip(&load.inputs)
                .filter(|(all, _)| **all >= TELLING_SIDE * total.input_bytes());
            if oversized(task, load) {
                0.0
            } else {
                sides.map(|(all, own)| ratio(*own, *all)).fold(1.0, f64::min)
            }
        };
        let shares: Vec<f64> = samples.iter().zip(&self.loads).map(share).collect();
        let counted = || shares.iter().zip(samples).map(|(&share, task)| (share, task.count));
        let all_shares: f64 = counted().map(|(share, count)| share * count).sum();
        let single: f64 = counted().filter(|&(share, _)| share == 0.0).map(|(_, count)| count).sum();
        let rest = (shuffle.partitions / self.scale - single).max(0.0);
        let held = shares.iter().map(|&share| rest * ratio(share, all_shares));
        let held = held.map(|held| if held < 1.5 { 1.0 } else { held }).collect();
        (held, if all_shares > 0.0 || self.scale > 1.0 { 0.0 } else { rest })
    }
}
