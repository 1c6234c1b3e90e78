//! Gathers what is known about the stages of one query, which share a plan and its settings.

use std::collections::BTreeMap;

use spillgate_events::{Application, Execution, Stage};

use crate::cache::{Cache, Caches};
use crate::failure::Failure;
use crate::memory::Executors;
use crate::plan::{Fragment, RECORDS_WRITTEN, Sums};
use crate::settings::Settings;

/// The stages of one SQL execution, or a stage that belongs to none.
pub(crate) struct Query<'a> {
    app: &'a Application,
    execution: Option<&'a Execution>,
    stages: Vec<(&'a Stage, Sums)>,
    /// Over all stages and the driver.
    sums: Sums,
}

/// The stages that ran tasks, query by query.
pub(crate) fn stages_by_query(app: &Application) -> Vec<Vec<&Stage>> {
    let mut queries: BTreeMap<_, Vec<&Stage>> = BTreeMap::new();
    for stage in app.stages.values().filter(|stage| !stage.tasks.is_empty()) {
        queries.entry(stage.execution_id.ok_or(stage.key)).or_default().push(stage);
    }
    queries.into_values().collect()
}

impl<'a> Query<'a> {
    pub fn new(app: &'a Application, stages: &[&'a Stage]) -> Self {
        let execution = stages.first().and_then(|stage| app.execution_of(stage));
        let stages: Vec<_> = stages.iter().map(|&stage| (stage, stage.sql_totals())).collect();
        let of_driver = execution.iter().flat_map(|execution| &execution.driver_updates);
        let mut sums: Sums = of_driver.map(|(&id, &value)| (id, value.max(0) as u64)).collect();
        for (&id, &value) in stages.iter().flat_map(|(_, sums)| sums) {
            let sum = sums.entry(id).or_default();
            *sum = sum.saturating_add(value);
        }
        Self { app, execution, stages, sums }
    }

    pub fn facts(&'a self, caches: &Caches) -> Vec<StageFacts<'a>> {
        let facts = |(stage, sums): &'a (&'a Stage, Sums)| {
            let mut settings = Settings::of_stage(self.app, stage);
            StageFacts {
                app: self.app,
                stage,
                query: self,
                sums,
                query_sums: &self.sums,
                fragment: self
                    .execution
                    .and_then(|execution| Fragment::of_stage(&execution.plan.nodes, stage, sums)),
                executors: Executors::of_stage(self.app, stage, &mut settings),
                settings,
                caches: caches.during(stage, self.stages[0].0.key.id),
                failure: Failure::of(stage),
            }
        };
        self.stages.iter().map(facts).collect()
    }
}

pub(crate) struct StageFacts<'a> {
    pub app: &'a Application,
    pub stage: &'a Stage,
    query: &'a Query<'a>,
    pub sums: &'a Sums,
    pub query_sums: &'a Sums,
    pub fragment: Option<Fragment<'a>>,
    pub settings: Settings,
    pub executors: Executors,
    pub caches: Vec<Cache>,
    pub failure: Option<Failure>,
}

impl StageFacts<'_> {
    pub fn execution(&self) -> Option<&Execution> {
        self.query.execution
    }

    /// Whether an attempt of the task with this index ran out of memory.
    pub fn died(&self, index: u32) -> bool {
        self.failure.as_ref().is_some_and(|failure| failure.indices.contains(&index))
    }

    /// How many tasks wrote a shuffle in the plan; without limit if the log does not show them.
    pub fn map_tasks(&self, shuffle: usize) -> f64 {
        let id =
            self.fragment.as_ref().and_then(|fragment| fragment.nodes[shuffle].metric_id(RECORDS_WRITTEN));
        let writer = self.query.stages.iter().find(|(_, sums)| id.is_some_and(|id| sums.contains_key(&id)));
        writer.map_or(f64::INFINITY, |(stage, _)| stage.num_tasks.max(1).into())
    }
}
