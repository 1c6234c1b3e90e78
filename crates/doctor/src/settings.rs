//! The Spark settings that the model knows: their keys, their defaults and the values that they accept.

use std::collections::BTreeMap;
use std::str::FromStr;

use spillgate_events::{Application, Stage};

use crate::Error;
use crate::units::{GIB, MIB, parse_size, setting_size};

/// Nothing runs in less. Spark's own floor is higher than that of spillgate's engine.
const MIN_HEAP: u64 = 64 * MIB;

/// How a value is spelled, and which values Spark accepts.
#[derive(Clone, Copy)]
enum Kind {
    Count,
    Switch,
    Bytes,
    /// Bytes, or -1 for "never".
    Threshold,
    /// A bare number is MiB.
    Heap,
    Fraction,
    Factor,
}

macro_rules! keys {
    ($($variant:ident: $kind:ident $name:literal = $default:expr,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Key { $($variant),* }

        impl Key {
            const ALL: &[Key] = &[$(Key::$variant),*];

            /// The name, the kind of value and the default. NaN stands for "unset".
            fn spec(self) -> (&'static str, Kind, f64) {
                match self { $(Key::$variant => ($name, Kind::$kind, $default as f64)),* }
            }
        }
    };
}

keys! {
    Partitions: Count "spark.sql.shuffle.partitions" = 200,
    Adaptive: Switch "spark.sql.adaptive.enabled" = 1,
    Advisory: Bytes "spark.sql.adaptive.advisoryPartitionSizeInBytes" = 64 * MIB,
    Coalesce: Switch "spark.sql.adaptive.coalescePartitions.enabled" = 1,
    InitialPartitions: Count "spark.sql.adaptive.coalescePartitions.initialPartitionNum" = f64::NAN,
    MinPartitionSize: Bytes "spark.sql.adaptive.coalescePartitions.minPartitionSize" = MIB,
    ParallelismFirst: Switch "spark.sql.adaptive.coalescePartitions.parallelismFirst" = 1,
    SkewJoin: Switch "spark.sql.adaptive.skewJoin.enabled" = 1,
    SkewFactor: Factor "spark.sql.adaptive.skewJoin.skewedPartitionFactor" = 5,
    SkewThreshold: Bytes "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes" = 256 * MIB,
    Broadcast: Threshold "spark.sql.autoBroadcastJoinThreshold" = 10 * MIB,
    AdaptiveBroadcast: Threshold "spark.sql.adaptive.autoBroadcastJoinThreshold" = f64::NAN,
    SplitSize: Bytes "spark.sql.files.maxPartitionBytes" = 128 * MIB,
    OpenCost: Bytes "spark.sql.files.openCostInBytes" = 4 * MIB,
    Bypass: Count "spark.shuffle.sort.bypassMergeThreshold" = 200,
    Parallelism: Count "spark.default.parallelism" = f64::NAN,
    Cores: Count "spark.executor.cores" = 1,
    TaskCpus: Count "spark.task.cpus" = 1,
    Heap: Heap "spark.executor.memory" = GIB,
    OffHeap: Bytes "spark.memory.offHeap.size" = 0,
    Fraction: Fraction "spark.memory.fraction" = 0.6,
    StorageFraction: Fraction "spark.memory.storageFraction" = 0.5,
    PageSize: Bytes "spark.buffer.pageSize" = f64::NAN,
}

impl Key {
    pub fn name(self) -> &'static str {
        self.spec().0
    }

    fn parse(self, text: &str) -> Result<f64, &'static str> {
        let text = text.trim();
        let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
        let size = |unit, least| parse_size(text, unit).filter(|&size| size >= least).map(|size| size as f64);
        match self.spec().1 {
            Kind::Count => {
                let count = text.parse::<i32>().ok().filter(|&count| count > 0);
                count.map(f64::from).ok_or("a whole number above 0")
            }
            Kind::Switch => text.to_ascii_lowercase().parse::<bool>().map(f64::from).or(Err("true or false")),
            Kind::Bytes => size(1, 1).ok_or("a size such as 64m"),
            Kind::Threshold if text.starts_with("-1") => Ok(-1.0),
            Kind::Threshold => size(1, 0).ok_or("a size such as 64m, or -1"),
            Kind::Heap => size(MIB, MIN_HEAP).ok_or("a size of at least 64m, such as 4g"),
            Kind::Fraction => {
                let allowed =
                    |share: &f64| (0.0..=1.0).contains(share) && (*share > 0.0 || self != Key::Fraction);
                number.filter(allowed).ok_or("a number between 0 and 1")
            }
            Kind::Factor => number.filter(|&factor| factor >= 0.0).ok_or("a number such as 5"),
        }
    }

    pub fn spell(self, value: f64) -> String {
        match self.spec().1 {
            Kind::Switch => (value > 0.0).to_string(),
            Kind::Bytes | Kind::Threshold | Kind::Heap if value >= 0.0 => setting_size(value as u64),
            _ => value.to_string(),
        }
    }
}

/// A new value for one setting, read from `KEY=VALUE`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Change {
    pub(crate) key: Key,
    pub(crate) value: f64,
}

impl Change {
    /// The keys that a prediction can be asked about.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        Key::ALL.iter().map(|key| key.name())
    }

    pub fn new(name: &str, value: &str) -> Result<Self, Error> {
        let key = Key::ALL.iter().copied().find(|key| key.name().eq_ignore_ascii_case(name.trim()));
        let key = key.ok_or_else(|| Error::UnknownSetting(name.to_owned()))?;
        let bad = |expected| Error::BadValue { key: key.name(), value: value.to_owned(), expected };
        Ok(Self { key, value: key.parse(value).map_err(bad)? })
    }

    pub(crate) fn to(key: Key, value: impl Into<f64>) -> Self {
        Self { key, value: value.into() }
    }
}

impl FromStr for Change {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, value) = text.split_once('=').ok_or_else(|| Error::NotASetting(text.to_owned()))?;
        Self::new(name, value)
    }
}

/// Changes as they would be given to Spark. The last value of a key wins.
pub fn conf(changes: &[Change]) -> BTreeMap<String, String> {
    changes.iter().map(|change| (change.key.name().to_owned(), change.key.spell(change.value))).collect()
}

/// A value for every key.
#[derive(Debug, Clone)]
pub(crate) struct Settings([f64; Key::ALL.len()]);

impl Default for Settings {
    fn default() -> Self {
        Self(std::array::from_fn(|index| Key::ALL[index].spec().2))
    }
}

impl Settings {
    /// What was in force for a stage. A value that cannot be read, such as a vendor's `auto`, is the default.
    pub fn of_stage(app: &Application, stage: &Stage) -> Self {
        let mut settings = Self::default();
        if app.version().is_some_and(|version| version < (3, 2)) {
            settings.set(Key::Adaptive, 0.0);
            settings.set(Key::MinPartitionSize, 1.0);
        }
        for &key in Key::ALL {
            if let Some(value) = app.stage_property(stage, key.name()).and_then(|text| key.parse(text).ok()) {
                settings.set(key, value);
            }
        }
        if !app.property("spark.memory.offHeap.enabled").is_some_and(|on| on.eq_ignore_ascii_case("true")) {
            settings.set(Key::OffHeap, 0.0);
        }
        settings
    }

    pub fn get(&self, key: Key) -> f64 {
        self.0[key as usize]
    }

    /// For a key that has no default.
    pub fn given(&self, key: Key) -> Option<f64> {
        Some(self.get(key)).filter(|value| !value.is_nan())
    }

    pub fn is_on(&self, key: Key) -> bool {
        self.get(key) > 0.0
    }

    pub fn set(&mut self, key: Key, value: f64) {
        self.0[key as usize] = value;
    }

    pub fn with(&self, changes: &[Change]) -> Self {
        let mut settings = self.clone();
        for change in changes {
            settings.set(change.key, change.value);
        }
        settings
    }

    pub fn spell(&self, key: Key) -> String {
        key.spell(self.get(key))
    }

    pub fn coalesces(&self) -> bool {
        self.is_on(Key::Adaptive) && self.is_on(Key::Coalesce)
    }

    /// The setting that gives a shuffle its partition count.
    pub fn partitions_key(&self) -> Key {
        let initial = self.coalesces() && self.given(Key::InitialPartitions).is_some();
        if initial { Key::InitialPartitions } else { Key::Partitions }
    }

    /// How many tasks an executor runs at once.
    pub fn slots(&self) -> f64 {
        (self.get(Key::Cores) / self.get(Key::TaskCpus)).floor().max(1.0)
    }
}
