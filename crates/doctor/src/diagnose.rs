//! Turns an application's troubled stages into ranked findings.

use std::cmp::Reverse;

use spillgate_events::{Application, Stage};

use crate::cache::Caches;
use crate::cost::Clock;
use crate::failure::driver_failures;
use crate::fixes::{self, Prescriber};
use crate::model::{Count, Model, Rewrite, models};
use crate::query::{Query, stages_by_query};
use crate::report::excerpt;
use crate::{Cost, Diagnosis, Evidence, Failure, Finding, Rule, Totals, Verdict, cause, memory, verdict};

/// Works on a running application too. Its time follows the tasks of the queries that spilled.
pub fn diagnose(app: &Application) -> Diagnosis {
    let (caches, clock) = (Caches::of(app), Clock::of(app));
    let troubled =
        stages_by_query(app).into_iter().filter(|stages| stages.iter().any(|stage| is_troubled(stage)));
    let queries: Vec<Query> = troubled.map(|stages| Query::new(app, &stages)).collect();
    let facts: Vec<_> = queries.iter().flat_map(|query| query.facts(&caches)).collect();
    let stages: Vec<Vec<Model>> = facts.iter().map(models).collect();
    let prescriber = Prescriber::new(&stages);
    let troubled = stages.iter().enumerate().filter_map(|(index, models)| Some((index, models.first()?)));
    let troubled = troubled.filter(|(_, model)| is_troubled(model.facts.stage));
    let mut findings: Vec<_> =
        troubled.map(|(index, model)| finding(model, index, &prescriber, &clock)).collect();

    let fatal = |finding: &Finding| finding.failure.as_ref().is_some_and(|failure| failure.fatal);
    findings.sort_by_key(|finding| {
        (Reverse((fatal(finding), finding.cost.total_ms)), finding.stage_id, finding.attempt_id)
    });
    verdict::excuse_harmless(&mut findings);
    findings.sort_by_key(|finding| finding.verdict == Verdict::Harmless);
    for finding in &mut findings {
        finding.headline = headline(finding);
        if finding.verdict == Verdict::Harmless {
            finding.fixes.clear();
            finding.rejected_fixes = fixes::all_rejected("the spill costs too little to be worth a change");
        }
    }

    let unfinished = (!app.is_complete())
        .then(|| "The log has no end: the application is running, or was cut off.".to_owned());
    Diagnosis {
        id: excerpt(&app.id, 200),
        attempt_id: app.attempt_id.as_deref().map(|attempt| excerpt(attempt, 40)),
        name: excerpt(&app.name, 200),
        spark_version: excerpt(&app.spark_version, 40),
        complete: app.is_complete(),
        local_mode: memory::is_local(app),
        own_engine: memory::is_own_engine(app),
        duration_ms: app.duration(),
        totals: Totals::of(app),
        cost_ms: findings.iter().map(|finding| finding.cost.total_ms).fold(0, u64::saturating_add),
        findings,
        driver_failures: driver_failures(app),
        skipped_lines: app.gaps.skipped_lines,
        gaps: unfinished
            .into_iter()
            .chain(app.gaps.sentences().iter().map(|gap| excerpt(gap, 400)))
            .collect(),
        what_if: None,
    }
}

fn is_troubled(stage: &Stage) -> bool {
    stage.metrics.spilled() || Failure::of(stage).is_some()
}

fn finding(model: &Model, index: usize, prescriber: &Prescriber, clock: &Clock) -> Finding {
    let evidence = Evidence::of(model);
    let (verdict, reading) = verdict::judge(model, &evidence);
    let (operator, cause) = cause::identify(model);
    let (fixes, rejected_fixes) = prescriber.prescribe(index, verdict);
    let unpersisted = Rewrite { unpersisted: true, ..Rewrite::default() };
    let rule = match verdict {
        _ if model.facts.failure.is_some() => Rule::OutOfMemory,
        _ if model.source.shuffle().is_some_and(|shuffle| shuffle.count == Count::Single) => {
            Rule::SinglePartition
        }
        Verdict::Skew => Rule::SkewedPartitions,
        _ if model.executors.cached > 0.0 && model.likely_fits(&[], &unpersisted) => Rule::CachePressure,
        _ if operator == "Exchange" => Rule::ShuffleWriterSpill,
        _ => Rule::ShortOfMemory,
    };
    Finding {
        stage_id: model.facts.stage.key.id,
        attempt_id: model.facts.stage.key.attempt,
        rule,
        verdict,
        headline: String::new(),
        reading,
        operator,
        cause,
        cost: Cost::of(model.facts, verdict, &evidence, clock),
        failure: model.facts.failure.clone(),
        evidence,
        fixes,
        rejected_fixes,
    }
}

fn headline(finding: &Finding) -> String {
    let text = match (finding.rule, finding.verdict) {
        (Rule::ShortOfMemory, _) => "memory shortage: tasks are too big for their share",
        (Rule::SkewedPartitions, _) => "skew: a few tasks are oversized",
        (Rule::SinglePartition, _) => "skew: one task gets every row",
        (Rule::ShuffleWriterSpill, _) => "memory shortage: the shuffle writer's buffer is too small",
        (Rule::CachePressure, _) => "memory shortage: a cache holds what the tasks need",
        (Rule::OutOfMemory, Verdict::Skew) => "skew: an oversized task ran out of memory",
        (Rule::OutOfMemory, _) => "memory shortage: tasks ran out of memory",
        (Rule::HarmlessSpill, _) => "harmless: the spill costs too little to matter",
    };
    text.to_owned()
}
