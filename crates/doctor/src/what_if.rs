//! Predicts the spill of an application, or of one stage, under other settings.

use std::collections::BTreeMap;

use serde::Serialize;
use spillgate_events::{Application, Stage, StageKey};

use crate::cache::Caches;
use crate::model::{Rewrite, models};
use crate::query::{Query, StageFacts, stages_by_query};
use crate::settings::conf;
use crate::{Change, MemoryLayout, Prediction};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WhatIf {
    pub conf: BTreeMap<String, String>,
    /// As it was measured.
    pub memory_bytes_spilled: u64,
    #[serde(flatten)]
    pub prediction: Prediction,
    /// The stages that spilled, or might.
    pub stages: Vec<StageWhatIf>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StageWhatIf {
    pub stage_id: u32,
    pub attempt_id: u32,
    /// As it was measured.
    pub memory_bytes_spilled: u64,
    #[serde(flatten)]
    pub prediction: Prediction,
    /// The task count and the layout under the new settings.
    pub tasks: u64,
    pub memory: MemoryLayout,
}

pub fn what_if(app: &Application, changes: &[Change]) -> WhatIf {
    let caches = Caches::of(app);
    let mut answer = WhatIf {
        conf: conf(changes),
        memory_bytes_spilled: app.totals.metrics.memory_bytes_spilled,
        ..WhatIf::default()
    };
    for stages in stages_by_query(app) {
        let query = Query::new(app, &stages);
        for stage in query.facts(&caches).iter().filter_map(|facts| predict(facts, changes)) {
            answer.prediction.add(&stage.prediction);
            if stage.memory_bytes_spilled > 0 || stage.prediction.at_most > 0 {
                answer.stages.push(stage);
            }
        }
    }
    answer.stages.sort_by_key(|stage| (stage.stage_id, stage.attempt_id));
    answer
}

/// Nothing for a stage that is unknown, or of which no task has ended.
pub fn what_if_stage(app: &Application, key: StageKey, changes: &[Change]) -> Option<StageWhatIf> {
    let has_key = |stage: &Stage| stage.key == key;
    let stages = stages_by_query(app).into_iter().find(|stages| stages.iter().any(|stage| has_key(stage)))?;
    let query = Query::new(app, &stages);
    predict(query.facts(&Caches::of(app)).iter().find(|facts| has_key(facts.stage))?, changes)
}

/// The layout that a stage's executors had, whether or not it spilled.
pub fn memory_layout(app: &Application, key: StageKey) -> Option<MemoryLayout> {
    what_if_stage(app, key, &[]).map(|stage| stage.memory)
}

fn predict(facts: &StageFacts, changes: &[Change]) -> Option<StageWhatIf> {
    let (models, rewrite) = (models(facts), Rewrite::default());
    let mut stage = StageWhatIf {
        stage_id: facts.stage.key.id,
        attempt_id: facts.stage.key.attempt,
        memory_bytes_spilled: facts.stage.metrics.memory_bytes_spilled,
        memory: models.first()?.layout_after(changes),
        ..StageWhatIf::default()
    };
    for model in &models {
        stage.prediction.add(&model.predict(changes, &rewrite));
        stage.tasks = stage.tasks.saturating_add(model.tasks_after(changes, &rewrite));
    }
    Some(stage)
}
