//! One stage on the cluster: where its tasks left their output, and how to make that again.
//!
//! Later tasks may have taken their share of an output by position, as the parts of a skewed partition and a
//! round robin do. So an output that is made again must have its old fingerprint. If not, the query starts over.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use spillgate_engine::remote::{Accept, Failure, OutputId, RemoteStage, StageOutputs};
use spillgate_events::BlockPlace;
use spillgate_spill::{Block, BlockWriter, MapOutputs, Result};
use spillgate_wire::{Bytes, encode};

use super::round::{Attempt, Finished, spec_of};
use super::{Owner, Query};
use crate::protocol::{Kept, Key, Round, ToScheduler};

/// How often one stage, or one read of a result, is tried while output keeps being lost.
const MAX_ATTEMPTS: usize = 8;

/// What becomes of a stage whose query has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Afterlife {
    /// Its output has been freed.
    Freed,
    Cached,
    Checkpoint,
}

#[derive(Default)]
struct State {
    /// `None` for a task that has yet to run, or to run again.
    tasks: Vec<Option<Finished>>,
    /// Of each task's output when the stage first finished.
    fingerprints: Option<Vec<Option<u32>>>,
    attempts: u32,
    afterlife: Option<Afterlife>,
}

pub struct Produced {
    query: Arc<Query>,
    id: OutputId,
    stage: RemoteStage,
    previous: Option<Arc<Produced>>,
    state: Mutex<State>,
    changed: AtomicBool,
}

impl State {
    fn kept(&self) -> impl Iterator<Item = Option<&Kept>> {
        self.tasks.iter().map(|task| task.as_ref()?.kept.as_ref())
    }
}

impl Produced {
    pub(super) fn new(query: &Arc<Query>, stage: RemoteStage, previous: Option<Arc<Self>>) -> Arc<Self> {
        let id = OutputId {
            query: query.number,
            stage: previous.as_ref().map_or(0, |previous| previous.id.stage + 1),
        };
        let state =
            Mutex::new(State { tasks: stage.order.iter().map(|_| None).collect(), ..State::default() });
        let produced = Arc::new(Self {
            query: query.clone(),
            id,
            stage,
            previous,
            state,
            changed: AtomicBool::new(false),
        });
        query.connection.produced.lock().insert(id, Arc::downgrade(&produced));
        produced
    }

    pub(super) fn run(&self, accept: Accept) -> Result<()> {
        let mut state = self.state.lock();
        let outcome = self.complete(&mut state, &self.query.owner);
        let mut results: Vec<Bytes> = Vec::new();
        for (task, finished) in state.tasks.iter_mut().enumerate() {
            if let Some(finished) = finished {
                accept(task, &finished.result)?;
                results.push(std::mem::take(&mut finished.result));
            }
        }
        outcome?;
        let results = encode(&(self.stage.fingerprint, results)).map_err(Failure::from)?;
        Ok(self.query.put(Key::Results(self.id.stage), results)?)
    }

    /// Runs the tasks that have no output, as one job of the event log, and tells executors where all of it is.
    fn complete(&self, state: &mut State, owner: &Owner) -> Result<(), Failure> {
        let recorder = self.query.engine.recorder();
        let job =
            recorder.start_job(Some(owner.execution), &[spec_of(&self.stage, state.attempts, &state.tasks)]);
        let outcome = self.attempt_until_complete(state, owner);
        recorder.end_job(job, outcome.as_ref().err().map(Failure::to_string).as_deref());
        outcome?;
        let fingerprints: Vec<_> = state.kept().map(|kept| kept.map(|kept| kept.fingerprint)).collect();
        if *state.fingerprints.get_or_insert_with(|| fingerprints.clone()) != fingerprints {
            return Err(self.give_up("lost shuffle output came back with other rows or in another order"));
        }
        self.query.put(Key::Places(self.id.stage), encode(&state.kept().collect::<Vec<_>>())?)
    }

    fn attempt_until_complete(&self, state: &mut State, owner: &Owner) -> Result<(), Failure> {
        let mut trouble = "its executors kept leaving".to_owned();
        for _ in 0..MAX_ATTEMPTS {
            let epoch = match state.attempts {
                0 => self.query.epoch.load(Relaxed),
                _ => self.query.epoch.fetch_add(1, Relaxed) + 1,
            };
            let round = Round { stage: self.id, fingerprint: self.stage.fingerprint, epoch };
            let attempt = Attempt::new(&self.query, &self.stage, state.attempts, &mut state.tasks);
            state.attempts += 1;
            match attempt.run(round, &owner.cancellation) {
                Err(Failure::Lost { output, executor, cause }) => {
                    self.query.connection.produced(output)?.recover(executor.as_deref(), owner)?;
                    trouble = cause;
                }
                Ok(()) if state.tasks.iter().any(Option::is_none) => {}
                outcome => return outcome,
            }
        }
        Err(Failure::Other(format!(
            "stage {} failed {MAX_ATTEMPTS} times: {trouble}",
            self.stage.spec.key.id
        )))
    }

    fn give_up(&self, reason: &str) -> Failure {
        self.changed.store(true, Relaxed);
        Failure::Changed(reason.to_owned())
    }

    /// Makes again the output that `executor` held, or all of it.
    fn recover(&self, executor: Option<&str>, owner: &Owner) -> Result<(), Failure> {
        let mut state = self.state.lock();
        if self.is_lost() || state.afterlife == Some(Afterlife::Checkpoint) {
            return Err(self.give_up("a cached table or a checkpoint was lost"));
        }
        let all = executor.is_none() || state.afterlife.take_if(|life| *life == Afterlife::Freed).is_some();
        let is_lost = |kept: &Kept| all || executor == Some(&kept.place.executor.id);
        for task in &mut state.tasks {
            task.take_if(|task| task.kept.as_ref().is_some_and(is_lost));
        }
        // Another query that reads this cached table may have been here first.
        if state.tasks.iter().all(Option::is_some) {
            return Ok(());
        }
        let outcome = self.complete(&mut state, owner);
        if state.afterlife == Some(Afterlife::Cached) {
            // Its files may be gone, or the like. A query that starts over fills the table anew, or says why not.
            outcome.map_err(|failure| match failure {
                Failure::Cancelled => failure,
                _ => self.give_up(&failure.to_string()),
            })?;
            return self.free_earlier();
        }
        outcome
    }

    pub(super) fn rest(&self, recoverable: bool) -> Result<(), Failure> {
        self.state.lock().afterlife =
            Some(if recoverable { Afterlife::Cached } else { Afterlife::Checkpoint });
        if !recoverable {
            self.query.inputs.lock().clear();
        }
        self.free_earlier()
    }

    fn free_earlier(&self) -> Result<(), Failure> {
        for earlier in std::iter::successors(self.previous.as_ref(), |stage| stage.previous.as_ref()) {
            earlier.state.lock().afterlife = Some(Afterlife::Freed);
        }
        self.query.connection.scheduler.call_blocking::<usize>(&ToScheduler::Rest(self.id)).map(drop)
    }

    fn copy(&self, maps: Range<usize>, buckets: Range<usize>) -> Result<Vec<Block>> {
        let places: Vec<Kept> =
            self.state.lock().kept().take(maps.end).skip(maps.start).flatten().cloned().collect();
        let mut copy = BlockWriter::new(self.query.engine.new_store("rows"));
        let (fetcher, places) = (&self.query.fetcher, Vec::from_iter(&places));
        for block in fetcher.blocks(&places, fetcher.ask_for(self.id, &places, buckets))? {
            self.query.owner.cancellation.check()?;
            copy.copy(&block)?;
        }
        Ok(copy.finish())
    }
}

impl MapOutputs for Produced {
    /// The driver reads only results. It copies them, so that they outlast the query and its executors.
    fn blocks(&self, maps: Range<usize>, buckets: Range<usize>) -> Result<Vec<Block>> {
        for _ in 1..MAX_ATTEMPTS {
            let copied = self.copy(maps.clone(), buckets.clone());
            match copied.as_ref().err().and_then(Failure::inside) {
                Some(Failure::Lost { executor, .. }) => {
                    self.recover(executor.as_deref(), &self.query.owner)?
                }
                _ => return copied,
            }
        }
        self.copy(maps, buckets)
    }
}

impl StageOutputs for Produced {
    fn id(&self) -> Option<OutputId> {
        Some(self.id)
    }

    fn place(&self, task: usize) -> Option<BlockPlace> {
        Some(self.state.lock().tasks[task].as_ref()?.kept.as_ref()?.place.clone())
    }

    fn is_lost(&self) -> bool {
        self.changed.load(Relaxed) || self.query.lease.is_finished()
    }
}
