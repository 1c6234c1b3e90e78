//! Sliders for the settings that bear on a stage, and the doctor's prediction for where they stand.
//!
//! A served page asks the server for each prediction. A report carries one for each step of each slider,
//! so there one slider moves at a time.

use maud::{Markup, html};
use spillgate_doctor::units::{GIB, MIB, count, parse_size, setting_size, size};
use spillgate_doctor::{Change, MemoryLayout, WhatIf, what_if, what_if_stage};
use spillgate_events::Stage;

use super::charts::Fill;
use super::links::stage_path;
use super::widgets::figures;
use super::{View, fixes};
use crate::reply::Refusal;
use crate::request::Request;

const PARTITIONS: &str = "spark.sql.shuffle.partitions";
const ADVISORY: &str = "spark.sql.adaptive.advisoryPartitionSizeInBytes";
const SPLIT: &str = "spark.sql.files.maxPartitionBytes";
const CORES: &str = "spark.executor.cores";
const MEMORY: &str = "spark.executor.memory";
/// Past this many tasks, a prediction for the whole application is too slow to follow a slider.
const MAX_TASKS_FOR_WHOLE: u64 = 20_000;

struct Slider {
    key: &'static str,
    label: &'static str,
    /// The values as Spark spells them, ascending.
    steps: Vec<String>,
    /// The places in `steps` of the run's own value, and of the one in the URL.
    original: usize,
    chosen: usize,
}

impl Slider {
    fn new(
        key: &'static str,
        label: &'static str,
        original: u64,
        mut values: Vec<u64>,
        request: &Request,
    ) -> Self {
        let is_size = !matches!(key, PARTITIONS | CORES);
        let chosen = request
            .text(key)
            .and_then(|text| parse_size(text, if key == MEMORY { MIB } else { 1 }))
            .unwrap_or(original);
        let spell = |value: &u64| if is_size { setting_size(*value) } else { value.to_string() };
        values.retain(|value| Change::new(key, &spell(value)).is_ok());
        values.extend([original, chosen]);
        values.sort_unstable();
        values.dedup();
        let place = |value| values.partition_point(|step| *step < value);
        Self {
            key,
            label,
            steps: values.iter().map(spell).collect(),
            original: place(original),
            chosen: place(chosen),
        }
    }
}

fn sliders(view: &View, stage: &Stage, layout: &MemoryLayout, request: &Request) -> Vec<Slider> {
    let setting = |key, unit| view.app.stage_property(stage, key).and_then(|value| parse_size(value, unit));
    let around = |value: u64, quarters: &[u64]| {
        quarters.iter().map(|quarters| value.saturating_mul(*quarters) / 4).collect::<Vec<_>>()
    };
    let halvings = |value: u64| {
        (0..10).map(|times| value.saturating_mul(2) >> times).filter(|&size| size >= MIB / 4).collect()
    };
    let mut sliders = Vec::new();
    if stage.metrics.shuffle_read_bytes() > 0 {
        let partitions = setting(PARTITIONS, 1).unwrap_or(200);
        sliders.push(Slider::new(
            PARTITIONS,
            "Shuffle partitions",
            partitions,
            around(partitions, &[1, 2, 6, 8, 12, 16, 32, 64, 128, 256]),
            request,
        ));
        let is_adaptive = view.app.execution_of(stage).is_some_and(|query| {
            query.plan.nodes.iter().any(|node| node.name.starts_with("AdaptiveSparkPlan"))
        });
        if is_adaptive {
            let advisory = setting(ADVISORY, 1).unwrap_or(64 * MIB);
            sliders.push(Slider::new(
                ADVISORY,
                "Size that AQE merges partitions to",
                advisory,
                halvings(advisory),
                request,
            ));
        }
    } else if stage.metrics.input_bytes > 0 {
        let split = setting(SPLIT, 1).unwrap_or(128 * MIB);
        sliders.push(Slider::new(SPLIT, "Size of a scan's partitions", split, halvings(split), request));
    }
    let executors = stage.executors.keys().filter_map(|id| view.app.executors.get(id));
    let cores = u64::from(
        executors.map(|executor| executor.cores).max().filter(|&cores| cores > 0).unwrap_or(layout.slots),
    );
    sliders.push(Slider::new(
        CORES,
        "Cores per executor",
        cores,
        [vec![1], around(cores, &[1, 2, 3, 6, 8])].concat(),
        request,
    ));
    let heap_key = if view.diagnosis.local_mode { "spark.driver.memory" } else { MEMORY };
    let heap = setting(heap_key, MIB).unwrap_or(layout.heap / MIB * MIB).min(1024 * GIB);
    let heaps = around(heap / MIB, &[2, 3, 5, 6, 8, 12, 16, 32])
        .into_iter()
        .map(|mebibytes| mebibytes * MIB)
        .collect();
    sliders.push(Slider::new(MEMORY, "Memory per executor", heap, heaps, request));
    sliders
}

pub(super) fn controls(
    view: &View,
    stage: &Stage,
    layout: &MemoryLayout,
    request: &Request,
) -> Result<Markup, Refusal> {
    let changes = crate::rest::changes(request)?;
    let sliders = sliders(view, stage, layout, request);
    let is_served = view.links.is_served();
    let source = is_served.then(|| view.links.page(&format!("{}/what-if", stage_path(stage.key))));
    let without_slider = Change::keys().filter(|key| sliders.iter().all(|slider| slider.key != *key));
    Ok(html! {
        h2 id=(view.links.section_anchor(stage.key, "what-if")) { "What if" }
        p.muted {
            @if is_served { "Move a slider" } @else { "Move one slider at a time" } " to see what the doctor's model predicts for this stage."
            @if view.diagnosis.local_mode { " This run was local: cores are the N of local[N], and memory is the driver's." }
        }
        form.what-if data-source=[source] {
            div {
                @for slider in &sliders {
                    label {
                        span { (slider.label) ": " strong data-shows { (slider.steps[slider.chosen]) } " " span.muted { "(was " (slider.steps[slider.original]) ")" } }
                        input type="range" min="0" max=(slider.steps.len() - 1) value=(slider.chosen) autocomplete="off" aria-label=(slider.label)
                            aria-valuetext=(slider.steps[slider.chosen]) data-key=(slider.key) data-steps=(slider.steps.join(" ")) data-original=(slider.original);
                    }
                }
                @for key in without_slider { @if let Some(value) = request.text(key) { input type="hidden" name=(key) value=(value); } }
                button type="button" data-resets { "Back to the run's settings" }
            }
            div.prediction aria-live="polite" { (prediction(view, stage, &changes)) }
            @if !is_served { (carried_predictions(view, stage, &sliders)) }
        }
    })
}

fn carried_predictions(view: &View, stage: &Stage, sliders: &[Slider]) -> Markup {
    html! {
        template data-query="" { (prediction(view, stage, &[])) }
        @for slider in sliders { @for step in slider.steps.iter().filter(|step| **step != slider.steps[slider.original]) {
            @if let Ok(change) = Change::new(slider.key, step) {
                template data-query={ (slider.key) "=" (step) } { (prediction(view, stage, &[change])) }
            }
        } }
    }
}

pub(super) fn prediction(view: &View, stage: &Stage, changes: &[Change]) -> Markup {
    let Some(answer) = what_if_stage(view.app, stage.key, changes) else {
        return html! { p { "No task has ended yet." } };
    };
    let (measured, predicted) = (answer.memory_bytes_spilled, &answer.prediction);
    let whole = (!changes.is_empty() && view.app.totals.tasks <= MAX_TASKS_FOR_WHOLE)
        .then(|| what_if(view.app, changes));
    let scale = measured.max(predicted.memory_bytes_spilled);
    let bar = |name: &str, bytes: u64| {
        html! {
            dt { (name) }
            dd { (Fill::Spill.measured(&size(bytes), bytes, scale)) }
        }
    };
    html! {
        p.headline {
            @match predicted.memory_bytes_spilled {
                _ if changes.is_empty() => { "As it ran: " @if measured == 0 { "no spill" } @else { (size(measured)) " of spill" } }
                0 if predicted.at_most == 0 => span.good { "✓ No spill predicted" },
                0 => span.good { "Probably no spill" },
                bytes => span.spill { (size(bytes)) " of spill predicted" },
            }
        }
        dl.bars { (bar("Measured", measured)) @if !changes.is_empty() { (bar("Predicted", predicted.memory_bytes_spilled)) } }
        p {
            (count(answer.tasks, "task")) ", each with a share of " strong { (size(answer.memory.task_share)) } "."
            @if !changes.is_empty() && predicted.at_least != predicted.at_most { " The spill could be from " (size(predicted.at_least)) " to " (size(predicted.at_most)) "." }
            @if let Some(whole) = whole.filter(|whole| whole.prediction.memory_bytes_spilled > predicted.memory_bytes_spilled) {
                " The application as a whole would spill " (size(whole.prediction.memory_bytes_spilled)) "."
            }
            @if !changes.is_empty() { @for doubt in &predicted.doubts { " " (doubt) } }
        }
        (fixes::settings(&spillgate_doctor::conf(changes)))
    }
}

/// The answer to `doctor --what-if`.
pub(super) fn of_application(answer: &WhatIf) -> Markup {
    html! {
        h2 { "What if" }
        (fixes::settings(&answer.conf))
        (figures([("Spill (Memory), measured", size(answer.memory_bytes_spilled)), ("Predicted", size(answer.prediction.memory_bytes_spilled))]))
        p { (answer.prediction.doubts.join(" ")) }
    }
}
