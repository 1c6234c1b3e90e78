//! The fixes that give each task a larger share: fewer cores, less protected cache, more memory.

use super::search::{self, first, sizes, what_is_left};
use super::{Attempt, Proposal, Remedy};
use crate::FailureKind;
use crate::model::{Arena, Model, Rewrite};
use crate::settings::Key;
use crate::units::{GIB, MIB, count, parse_size, setting_size, size};

const LARGEST_HEAP: f64 = (512 * GIB) as f64;
const STORAGE_FRACTIONS: [f64; 10] = [0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.0];

fn in_sparks_pool(model: &Model) -> Result<(), String> {
    match model.arena {
        Arena::Jvm => Ok(()),
        Arena::PythonWorker => {
            Err("each Python worker has a limit of its own, outside Spark's pool".to_owned())
        }
        Arena::Native => Err(
            "this stage runs on a GPU or a native engine, outside Spark's pool; see that engine's settings"
                .to_owned(),
        ),
    }
}

pub(super) fn fewer_cores(model: &Model) -> Attempt {
    in_sparks_pool(model)?;
    if model.layout().running_tasks <= 1 {
        return Err("each task already had the pool to itself".to_owned());
    }
    let cpus = model.settings.get(Key::TaskCpus);
    let remedy = |slots: f64| Remedy::setting(Key::Cores, slots * cpus);
    // Fewer cores also make AQE's and a scan's tasks larger, so fewer is not always better.
    let slots = || (1..model.settings.slots().min(1024.0) as u32).rev().map(f64::from);
    let proposal = search::propose(model, |works| slots().map(remedy).find(|remedy| works(remedy)));
    let proposal =
        proposal.ok_or_else(|| format!("even one task at a time {}", what_is_left(model, &remedy(1.0))))?;
    let action = if model.executors.own_engine {
        "Run fewer tasks at once, so that each gets more of the pool. This is --cores."
    } else if model.executors.local {
        "Run fewer tasks at once, so that each gets more of the pool. In local mode, spark.executor.cores is the N of local[N]."
    } else {
        "Run fewer tasks on each executor, so that each gets more of the pool. It takes more executors to keep the speed."
    };
    Ok(Proposal { action: action.to_owned(), ..proposal })
}

pub(super) fn less_cache(model: &Model) -> Attempt {
    let (held, caches) = (model.layout().protected_cache, &model.facts.caches);
    if held == 0 || model.executors.cached == 0.0 {
        return Err("no cached data held any of the pool".to_owned());
    }
    in_sparks_pool(model)?;
    let now = model.settings.get(Key::StorageFraction);
    let lower: Vec<f64> = STORAGE_FRACTIONS.into_iter().filter(|&fraction| fraction < now).collect();
    let remedy = |fraction| Remedy::setting(Key::StorageFraction, fraction);
    let unpersist = Remedy::in_code(Rewrite { unpersisted: true, ..Rewrite::default() });
    let proposal = search::propose(model, |works| {
        let by_setting = lower.iter().copied().map(remedy).find(|remedy| works(remedy));
        by_setting.or_else(|| works(&unpersist).then(|| unpersist.clone()))
    });
    let proposal = proposal.ok_or_else(|| {
        format!("without the {} of cache it {}", size(held), what_is_left(model, &unpersist))
    })?;

    let unused: Vec<_> = caches
        .iter()
        .filter(|cache| !cache.still_used)
        .map(|cache| format!("RDD {}", cache.rdd_id))
        .collect();
    let holds =
        format!("{} kept {} of each pool from the tasks.", count(caches.len() as u64, "cache"), size(held));
    let in_code = proposal.remedy == unpersist;
    let action = match (in_code, unused.is_empty()) {
        (true, _) => format!("{holds} Drop it before this stage, or keep it on disk only."),
        (false, true) => format!(
            "{holds} Let execution evict more of it; evicted blocks are read from disk or computed again."
        ),
        (false, false) => format!(
            "{holds} Let execution evict more of it, or unpersist {}, which nothing reads again.",
            unused[..unused.len().min(5)].join(", ")
        ),
    };
    Ok(Proposal {
        action,
        code: in_code.then(|| "df.unpersist()".to_owned()),
        removes_cause: !unused.is_empty(),
        ..proposal
    })
}

pub(super) fn more_memory(model: &Model) -> Attempt {
    let heap = model.settings.get(Key::Heap);
    let killed = model.facts.failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Container);
    if killed && !model.executors.local {
        let action = "Double the memory that the container allows outside the heap, for Python workers, network buffers and native code.";
        return Ok(doubled(
            model,
            "spark.executor.memoryOverhead",
            (heap as u64 / 10).max(384 * MIB),
            action,
        ));
    }
    if model.arena == Arena::PythonWorker {
        return Ok(doubled(
            model,
            "spark.python.worker.memory",
            512 * MIB,
            "Double what a Python worker may hold before it spills.",
        ));
    }
    in_sparks_pool(model)?;

    let ran_out_of_heap =
        model.facts.failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Heap);
    let key = if model.layout().off_heap && !ran_out_of_heap { Key::OffHeap } else { Key::Heap };
    let now = model.settings.get(key);
    if ran_out_of_heap {
        // The pool's model sets a floor, but objects that cannot spill are outside it.
        let floor = search::propose(model, |works| {
            first(&sizes(now, LARGEST_HEAP), |size| Remedy::setting(key, size), works)
        });
        let least = floor.map_or(0.0, |floor| floor.remedy.changes[0].value).max(2.0 * now);
        let action =
            format!("Raise the heap from {} to at least this.{}", size(now as u64), local_note(model));
        let unpredictable = Some("It may take more: what filled the heap is not tracked by Spark.");
        return Ok(Proposal {
            remedy: Remedy::setting(key, least),
            action,
            unpredictable,
            ..Proposal::default()
        });
    }
    let proposal = search::propose(model, |works| {
        first(&sizes(now, LARGEST_HEAP), |size| Remedy::setting(key, size), works)
    });
    let proposal = proposal.ok_or_else(|| {
        format!(
            "even {} {}",
            size(LARGEST_HEAP as u64),
            what_is_left(model, &Remedy::setting(key, LARGEST_HEAP))
        )
    })?;
    let what = if key == Key::Heap { "heap" } else { "off-heap pool" };
    let note = if key == Key::Heap { local_note(model) } else { "" };
    Ok(Proposal {
        action: format!("Raise the {what} from {}. This always costs more to run.{note}", size(now as u64)),
        ..proposal
    })
}

fn local_note(model: &Model) -> &'static str {
    match (model.executors.own_engine, model.executors.local) {
        (true, _) => " This is --memory.",
        (_, true) => " In local mode, spark.executor.memory is the driver's.",
        _ => "",
    }
}

fn doubled(model: &Model, key: &'static str, default: u64, action: &str) -> Proposal {
    let now = model.facts.app.property(key).and_then(|text| parse_size(text, MIB)).unwrap_or(default);
    Proposal {
        action: action.to_owned(),
        other_setting: Some((key, setting_size(now.div_ceil(MIB).saturating_mul(2 * MIB)))),
        unpredictable: Some("The log does not show how much memory was used outside Spark's pool."),
        ..Proposal::default()
    }
}
