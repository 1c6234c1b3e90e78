//! One run of one query: its stages, their tasks, and the events that tell of them.

mod context;
mod node;
mod stage;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use context::TaskContext;
pub(crate) use node::Node;
use spillgate_events::{AppliedFix, ExecutionSpec, Operator};
pub(crate) use stage::Stage;
pub use stage::{STACK_BYTES, panic_text};

use crate::settings::Settings;
use crate::{Cancellation, Engine, Error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Execute,
    /// Plans from estimates, and runs no task.
    Estimate,
}

/// The doctor's names for the fixes that the engine applies by itself.
#[derive(Clone, Copy)]
pub(crate) enum Fix {
    Partitions,
    Cores,
    Skew,
    LessData,
    Broadcast,
    Cache,
}

pub(crate) struct Run<'a> {
    pub engine: &'a Engine,
    pub settings: Settings,
    pub mode: Mode,
    pub cancellation: Cancellation,
    execution: Option<u64>,
    /// The finished stages that no later one has read yet, so that every plan update is the whole plan.
    roots: RefCell<Vec<Arc<Node>>>,
}

impl<'a> Run<'a> {
    pub fn begin(
        engine: &'a Engine,
        settings: Settings,
        mode: Mode,
        description: &str,
        modified_configs: BTreeMap<String, String>,
        cancellation: &Cancellation,
    ) -> Self {
        let execution = (mode == Mode::Execute).then(|| {
            let plan = plan_root(&settings, Vec::new());
            let description = description.trim().to_owned();
            engine.recorder.start_execution(ExecutionSpec {
                description,
                plan_text: String::new(),
                plan,
                modified_configs,
            })
        });
        let cancellation = cancellation.clone();
        Self { engine, settings, mode, cancellation, execution, roots: RefCell::default() }
    }

    pub fn end(self, error: Option<&Error>) {
        if let Some(execution) = self.execution {
            self.engine.recorder.end_execution(execution, error.map(Error::to_string).as_deref());
        }
    }

    pub fn slots(&self) -> usize {
        self.engine.budget.slots
    }

    /// Tells, in the plan and in the event log, of a fix applied at `node`.
    pub fn applied(&self, node: &Node, fix: Fix, reason: String) {
        let name = match fix {
            Fix::Partitions => "partitions",
            Fix::Cores => "cores",
            Fix::Skew => "skew",
            Fix::LessData => "less-data",
            Fix::Broadcast => "broadcast",
            Fix::Cache => "cache",
        };
        let applied = AppliedFix { fix: name.to_owned(), reason };
        if let Some(execution) = self.execution {
            self.engine.recorder.fix_applied(execution, None, &applied);
        }
        node.note(applied);
    }

    /// Leaves a stage that only looked at the data out of later plans.
    pub fn forget(&self, top: &Arc<Node>) {
        self.roots.borrow_mut().retain(|root| !Arc::ptr_eq(root, top));
    }

    fn publish_plan(&self, top: &Arc<Node>) {
        let Some(execution) = self.execution else { return };
        let mut roots = self.roots.borrow_mut();
        roots.retain(|root| !top.contains(root));
        roots.push(top.clone());
        let text: String = roots.iter().map(|root| root.text()).collect();
        let plan = plan_root(&self.settings, roots.iter().map(|root| root.operator()).collect());
        self.engine.recorder.update_plan(execution, &format!("== Physical Plan ==\n{text}"), &plan);
    }
}

fn plan_root(settings: &Settings, children: Vec<Operator>) -> Operator {
    let name = if settings.adaptive { "AdaptiveSparkPlan" } else { "SparkPlan" };
    Operator { name: name.to_owned(), description: name.to_owned(), children, metrics: Vec::new() }
}
