//! How much data a task handles, and how that data is spread over a stage's partitions.

use super::buffer::Fill;
use crate::units::ratio;

/// The data of one task, or of `count` tasks that are alike.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Load {
    pub count: f64,
    /// Compressed bytes from each shuffle input: the measure that AQE goes by.
    pub inputs: Vec<f64>,
    /// One for each buffer.
    pub fills: Vec<Fill>,
    /// The share of the rows that the most common key has.
    pub largest_key: f64,
}

impl Load {
    pub fn input_bytes(&self) -> f64 {
        self.inputs.iter().sum()
    }

    /// The size by which tasks are compared.
    pub fn weight(&self) -> f64 {
        let buffered: f64 = self.fills.iter().map(|fill| fill.bytes).sum();
        if buffered > 0.0 { buffered } else { self.input_bytes() }
    }

    pub fn times(&self, factor: f64) -> Self {
        Self {
            inputs: self.inputs.iter().map(|bytes| bytes * factor).collect(),
            fills: self.fills.iter().map(|fill| fill.times(factor)).collect(),
            ..*self
        }
    }

    /// `self + factor × other`, with no amount below zero.
    pub fn plus(mut self, factor: f64, other: &Self) -> Self {
        let add = |sum: &mut f64, part: f64| *sum = (*sum + factor * part).max(0.0);
        self.inputs.iter_mut().zip(&other.inputs).for_each(|(sum, part)| add(sum, *part));
        for (sum, part) in self.fills.iter_mut().zip(&other.fills) {
            add(&mut sum.rows, part.rows);
            add(&mut sum.bytes, part.bytes);
        }
        self
    }

    /// All the data of `loads`, as one task.
    pub fn total(loads: &[Self]) -> Self {
        let zero = loads.first().map(|load| Self { count: 1.0, ..load.times(0.0) }).unwrap_or_default();
        loads.iter().fold(zero, |sum, load| sum.plus(load.count, load))
    }
}

/// A partition counts as holding a hot key when it is this far above the typical one.
const HOT_DEVIATIONS: f64 = 5.0;
const HOT_EXCESS: f64 = 0.15;
/// Range bounds come from a sample of about 300 rows a partition, whatever the partition count.
pub(super) const RANGE_VARIATION: f64 = 0.06;

/// A stage's data as an even part, which more partitions divide, and hot keys, which they do not.
#[derive(Debug, Clone, Default)]
pub(crate) struct Spread {
    /// All of the even part.
    pub even: Load,
    /// What each hot partition has beyond a typical one, largest first.
    pub hot: Vec<Load>,
    /// The weight of the median partition, empty ones included, and of the largest.
    pub typical: f64,
    pub largest: f64,
    /// The standard deviation of the even partitions, over their mean.
    pub variation: f64,
    /// How many partitions that was measured on. None are seen where AQE merged them.
    pub seen: f64,
}

impl Spread {
    /// `held[i]` is how many partitions a task of `loads[i]` read; `empty` is how many no task read.
    /// Sets each load's `largest_key`.
    pub fn measure(loads: &mut [Load], held: &[f64], empty: f64, least_variation: f64) -> Self {
        let sizes = loads.iter().zip(held).map(|(load, held)| (load.weight() / held, load.count * held));
        let sizes: Vec<_> = sizes.chain([(0.0, empty)]).collect();
        let typical = median(sizes.clone());
        let deviation = median(sizes.iter().map(|&(size, n)| ((size - typical).abs(), n)).collect());
        // For normal data, 1.48 median deviations are one standard deviation.
        let noise = (1.48 * deviation).max(least_variation * typical);
        let hot_above = (HOT_DEVIATIONS * noise).clamp(HOT_EXCESS * typical, typical);
        let excess = |index: usize| (sizes[index].0 - typical) * held[index];
        let (hot, even): (Vec<usize>, Vec<usize>) =
            (0..loads.len()).partition(|&index| excess(index) > hot_above);

        let per_partition = |&index: &usize| Load {
            count: loads[index].count * held[index],
            ..loads[index].times(1.0 / held[index])
        };
        let even_partitions: Vec<Load> = even.iter().map(per_partition).collect();
        let even_count = even_partitions.iter().map(|load| load.count).sum::<f64>() + empty;
        let mean = Load::total(&even_partitions).times(ratio(1.0, even_count));
        let single = || even.iter().filter(|&&index| held[index] == 1.0).map(|&index| sizes[index]);
        let seen: f64 = single().map(|(_, count)| count).sum();
        let squares: f64 = single().map(|(size, count)| count * (size - mean.weight()).powi(2)).sum();
        let variation = ratio(ratio(squares, seen - 1.0).sqrt(), mean.weight()).max(least_variation);

        // Keys of size s, dealt out at random, give partitions a variance of s times their mean.
        let key = if least_variation > 0.0 { 0.0 } else { variation.powi(2) * mean.weight() };
        for &index in &even {
            loads[index].largest_key = ratio(key, loads[index].weight()).min(1.0);
        }
        let mut excesses = Vec::new();
        for &index in &hot {
            let excess = loads[index].clone().plus(-held[index], &mean);
            loads[index].largest_key = ratio(excess.weight(), loads[index].weight());
            excesses.push(excess);
        }
        excesses.sort_by(|a, b| b.weight().total_cmp(&a.weight()));
        let even = excesses.iter().fold(Load::total(loads), |rest, excess| rest.plus(-excess.count, excess));
        let largest = excesses.first().map_or(0.0, |excess| excess.weight() + typical);
        let largest = sizes.iter().map(|size| size.0).fold(largest, f64::max);
        Self { even, hot: excesses, typical, largest, variation, seen }
    }
}

/// The lower median of values that each occur a number of times.
pub(super) fn median(mut values: Vec<(f64, f64)>) -> f64 {
    values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = values.iter().map(|value| value.1).sum::<f64>() / 2.0;
    let middle = values.into_iter().find(|value| {
        left -= value.1;
        value.1 > 0.0 && left <= 0.0
    });
    middle.map_or(0.0, |value| value.0)
}
