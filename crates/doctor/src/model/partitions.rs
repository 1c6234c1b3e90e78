//! The tasks that a stage would have under other settings: partition counts, AQE and split sizes.

use super::load::{Load, RANGE_VARIATION, median};
use super::source::{Count, Shuffle, Source};
use super::{Model, Rewrite};
use crate::settings::{Key, Settings};
use crate::units::ratio;

/// AQE goes by block sizes that are rounded up by 0 to 10%.
const STATISTICS_ROUNDING: f64 = 1.05;
/// AQE lets a piece of a skewed partition pass its target by this factor.
const SPLIT_OVERSHOOT: f64 = 1.2;
/// Advice assumes this much variation between partitions where AQE hid the real figure.
const UNSEEN_VARIATION: f64 = 0.03;
/// Standard normal values that each stand for a fifth of the partitions.
const QUINTILES: [f64; 5] = [1.28, 0.52, 0.0, -0.52, -1.28];

impl Model<'_> {
    /// The stage's tasks under `settings`, or nothing if they are the ones that ran.
    /// With `cautious`, what the log leaves open is taken at its worst.
    pub(super) fn repartition(
        &self,
        settings: &Settings,
        rewrite: &Rewrite,
        cautious: bool,
    ) -> Option<Vec<Load>> {
        let parallelism = |settings| self.executors.parallelism(settings);
        let mut loads = match &self.source {
            _ if self.sizes_own_buckets(settings) && !rewrite.salted => return None,
            Source::Shuffle(shuffle) => self.reshuffle(shuffle, settings, rewrite, cautious)?,
            _ if rewrite.salted => self.even_partitions(
                &self.total(),
                rewrite.partitions.unwrap_or(self.all_tasks()),
                0.0,
                false,
            ),
            _ if rewrite.partitions.is_some() => self.resize(self.all_tasks() / rewrite.partitions?)?,
            Source::Files(files) => {
                let before = files.task_bytes(&self.settings, parallelism(&self.settings), false);
                let after = files.task_bytes(settings, parallelism(settings), false);
                let rounded = files.task_bytes(settings, parallelism(settings), cautious);
                self.resize(if after < before { rounded.min(before) } else { after } / before)?
            }
            Source::Parallelism => self.resize(parallelism(&self.settings) / parallelism(settings))?,
            Source::Fixed(_) => return None,
        };
        self.saturate(&mut loads);
        Some(loads)
    }

    /// Every task `factor` times as large, with the total unchanged.
    fn resize(&self, factor: f64) -> Option<Vec<Load>> {
        let factor = factor.min(self.all_tasks());
        let resized = |load: &Load| Load { count: load.count * self.scale / factor, ..load.times(factor) };
        (factor != 1.0).then(|| self.loads.iter().map(resized).collect())
    }

    /// The size up to which AQE merges partitions, if it does.
    pub(crate) fn merge_target(&self, settings: &Settings) -> Option<f64> {
        let shuffle = self.source.shuffle()?;
        let tasks =
            if settings.is_on(Key::ParallelismFirst) { self.executors.parallelism(settings) } else { 1.0 };
        let total: f64 = self.loads.iter().map(|load| load.count * self.scale * load.input_bytes()).sum();
        let target = (settings.get(Key::Advisory) / STATISTICS_ROUNDING).min(total / tasks);
        (shuffle.count == Count::Setting && settings.coalesces() && !self.executors.own_engine)
            .then(|| target.max(settings.get(Key::MinPartitionSize)))
    }

    fn reshuffle(
        &self,
        shuffle: &Shuffle,
        settings: &Settings,
        rewrite: &Rewrite,
        cautious: bool,
    ) -> Option<Vec<Load>> {
        let partitions = match shuffle.count {
            Count::Setting => settings.get(settings.partitions_key()),
            _ => rewrite.partitions.unwrap_or(shuffle.partitions),
        };
        let before = match shuffle.count {
            Count::Setting => self.settings.get(self.settings.partitions_key()),
            _ => shuffle.partitions,
        };
        let target = self.merge_target(settings);
        let splits = |settings| {
            self.spread.hot.iter().map(|hot| self.split(hot, settings, partitions)).collect::<Vec<_>>()
        };
        let same_splits = splits(settings) == splits(&self.settings);
        let same_merges = target == self.merge_target(&self.settings)
            && (target.is_none()
                || settings.get(Key::MinPartitionSize) == self.settings.get(Key::MinPartitionSize));
        let smallest = self.loads.iter().map(Load::input_bytes).fold(f64::MAX, f64::min);
        let never_merged = !shuffle.coalesced
            && target.is_none_or(|target| {
                target < 2.0 * smallest && smallest >= settings.get(Key::MinPartitionSize)
            });
        if partitions == before && same_splits && (same_merges || never_merged) && !rewrite.salted {
            return None;
        }

        let (even, hot) = if rewrite.salted {
            (self.total(), &[][..])
        } else {
            (self.spread.even.clone(), &self.spread.hot[..])
        };
        let variation = match self.spread.seen {
            _ if shuffle.by_range => RANGE_VARIATION,
            seen if seen > 1.0 && cautious => self.spread.variation * (1.0 + (seen - 1.0).sqrt().recip()),
            seen if seen <= 1.0 && cautious => UNSEEN_VARIATION,
            _ => self.spread.variation,
        };
        // Hashing fewer keys into each partition makes the partitions less alike.
        let variation =
            if shuffle.by_range { variation } else { variation * (partitions / shuffle.partitions).sqrt() };
        let mean = even.times(1.0 / partitions);
        let hot_partitions: f64 = hot.iter().map(|excess| excess.count).sum();
        let even_count = (partitions - hot_partitions).max(0.0);
        let mut loads =
            self.even_partitions(&mean.times(even_count), even_count, variation, !shuffle.by_range);
        if let Some(target) = target {
            loads = merge(loads, &mean, target, settings.get(Key::MinPartitionSize), cautious);
        }
        for excess in hot {
            let room =
                target.map_or(0.0, |target| ratio(target - excess.input_bytes(), mean.input_bytes()).floor());
            let mut load = excess.clone().plus(room.clamp(1.0, partitions), &mean);
            load.largest_key = ratio(excess.weight(), load.weight());
            loads.push(self.split(excess, settings, partitions).unwrap_or(load));
        }
        Some(loads)
    }

    /// `total` dealt out over `count` partitions: the largest one, and the rest in five sizes.
    fn even_partitions(&self, total: &Load, count: f64, variation: f64, hashed: bool) -> Vec<Load> {
        if count < 1.0 {
            return Vec::new();
        }
        // With variation v, a partition holds 1/v² keys on average, and never less than one whole key.
        let key = if hashed { variation.powi(2) } else { 0.0 };
        let at = |deviations: f64, count: f64, size: f64| {
            let size =
                size.max(1.0 + variation * deviations + key * (deviations.powi(2) - 1.0).max(0.0) / 6.0);
            Load { count, largest_key: ratio(key, size).min(1.0), ..total.times(size) }
        };
        let mut loads = vec![at(expected_maximum(count), 1.0, key.min(count))];
        if count > 1.0 {
            let reach = expected_maximum(count).min(QUINTILES[0]) / QUINTILES[0];
            loads.extend(QUINTILES.map(|deviations| at(deviations * reach, (count - 1.0) / 5.0, 0.0)));
        }
        loads.into_iter().map(|load| load.times(1.0 / count)).collect()
    }

    /// The pieces into which AQE cuts the partition of a hot key, if it does.
    pub(crate) fn split(&self, excess: &Load, settings: &Settings, partitions: f64) -> Option<Load> {
        let sides = self.source.shuffle()?.splittable.as_ref().ok()?;
        if self.executors.own_engine || !settings.is_on(Key::Adaptive) || !settings.is_on(Key::SkewJoin) {
            return None;
        }
        let mean = self.spread.even.times(1.0 / partitions);
        let mut load = excess.clone().plus(1.0, &mean);
        let whole = load.count;
        for side in (0..load.inputs.len()).filter(|&side| sides.get(side) == Some(&true)) {
            let (size, typical) = (load.inputs[side], mean.inputs[side]);
            // With two partitions the median is the mean of both.
            let median = if partitions > 2.0 { typical } else { (size + typical) / 2.0 };
            if size <= settings.get(Key::SkewThreshold).max(settings.get(Key::SkewFactor) * median) {
                continue;
            }
            // A piece is a range of map outputs, so it is at least one of them.
            let piece =
                (settings.get(Key::Advisory).max(typical) * SPLIT_OVERSHOOT).max(size / self.map_tasks[side]);
            let share = (piece / size).min(1.0);
            load.inputs[side] *= share;
            load.count /= share;
            for (fill, buffer) in load.fills.iter_mut().zip(&self.buffers) {
                if buffer.input.is_none_or(|input| input == side) {
                    *fill = fill.times(share);
                }
            }
        }
        (load.count > whole).then_some(load)
    }

    /// Corrects the groups of partial aggregates, which the scaling of rows took to be proportional.
    fn saturate(&self, loads: &mut [Load]) {
        for (index, buffer) in self.buffers.iter().enumerate() {
            let Some(kept) = buffer.saturation else { continue };
            let usual = median(self.loads.iter().map(|load| (load.fills[index].rows, load.count)).collect());
            for fill in loads
                .iter_mut()
                .map(|load| &mut load.fills[index])
                .filter(|fill| fill.rows > 0.0 && usual > 0.0)
            {
                let factor = fill.rows / usual;
                *fill = fill.times(groups(kept, factor) / factor);
            }
        }
    }
}

/// Neighbours are merged while they fit in `target`, and a task under `least` joins a neighbour anyway.
fn merge(mut loads: Vec<Load>, mean: &Load, target: f64, least: f64, cautious: bool) -> Vec<Load> {
    let (count, size) = (loads.iter().map(|load| load.count).sum::<f64>(), mean.input_bytes());
    let smallest = loads.iter().map(Load::input_bytes).fold(f64::MAX, f64::min);
    let pair = if cautious { size } else { 2.0 * smallest };
    if size <= 0.0 || (pair > target && size >= least) {
        return loads;
    }
    let merged = (target / size + 1e-6).floor().max((least / size).ceil()).clamp(1.0, count.max(1.0));
    let tail = count % merged;
    let joined = if cautious && size < least {
        least / size
    } else if tail * size < least {
        tail
    } else {
        0.0
    };
    let key = loads.first().map_or(0.0, |load| load.largest_key * ratio(load.input_bytes(), size));
    let task =
        |count: f64, held: f64| Load { count, largest_key: ratio(key, held).min(1.0), ..mean.times(held) };
    let mut tasks = vec![task(1.0, (merged.max(target / size) + joined).min(count))];
    tasks.push(task((count / merged).floor() - 1.0, merged));
    tasks.push(task(f64::from(joined == 0.0 && tail > 0.0), tail));
    // A partition that is larger than the target by itself stays as it is.
    loads.retain(|load| load.input_bytes() > target);
    tasks[1].count -= loads.iter().map(|load| load.count).sum::<f64>();
    tasks.extend(loads);
    tasks.retain(|load| load.count > 0.0);
    tasks
}

/// How many standard deviations above the mean the largest of `count` normal values is expected to lie.
fn expected_maximum(count: f64) -> f64 {
    // Tukey's approximation of the normal quantile, at Blom's position for the largest value.
    let position = (count - 0.375) / (count + 0.25);
    4.91 * (position.powf(0.14) - (1.0 - position).powf(0.14))
}

/// How the number of distinct keys changes when a task reads `factor` times the rows, given that it now has
/// `kept` keys for each row. Keys are taken to be drawn evenly: n rows over d keys meet d(1 - e^(-n/d)).
fn groups(kept: f64, factor: f64) -> f64 {
    if kept >= 0.999 {
        return factor;
    }
    let rows_per_key = (0..64).fold(1.0 / kept, |guess: f64, _| -(-guess).exp_m1() / kept);
    (-rows_per_key * factor).exp_m1() / (-rows_per_key).exp_m1()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_of_many_is_within_a_tenth_of_the_tables() {
        for (count, expected) in [(1.0, 0.0), (2.0, 0.56), (10.0, 1.54), (100.0, 2.51), (1000.0, 3.24)] {
            assert!((expected_maximum(count) - expected).abs() < 0.1, "{count}: {}", expected_maximum(count));
        }
    }

    #[test]
    fn halving_a_task_halves_its_groups_only_if_keys_are_unique() {
        assert_eq!(groups(1.0, 0.5), 0.5);
        assert!(groups(0.01, 0.5) > 0.99);
        // A million rows over a million keys meet 632,121 of them, and half as many rows meet 393,469.
        assert!((groups(0.632_121, 0.5) - 393_469.0 / 632_121.0).abs() < 1e-3);
    }
}
