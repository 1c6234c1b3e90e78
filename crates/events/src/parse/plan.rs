//! Reads a `sparkPlanInfo` tree into a flat plan, without recursion.

use std::collections::HashSet;
use std::sync::Arc;

use super::scanner::Scanner;
use crate::redact::{redact_text, redacted};
use crate::{MetricKind, Plan, PlanMetric, PlanNode};

/// Shares the names of operators and metrics, which every plan repeats.
#[derive(Default)]
pub(super) struct PlanParser {
    names: HashSet<Arc<str>>,
}

/// Scans put table names in their node names, so the set is emptied when it gets this large.
const MAX_SHARED_NAMES: usize = 4096;

impl PlanParser {
    pub fn plan(&mut self, scanner: &mut Scanner) -> Option<Plan> {
        if !scanner.eat(b'{') {
            return scanner.skip().map(|()| Plan::default());
        }
        let mut nodes = vec![PlanNode::default()];
        let mut current = 0;
        loop {
            // Here the scanner is among the members of `current`.
            scanner.eat(b',');
            let child_of = if scanner.eat(b'}') {
                let Some(parent) = nodes[current].parent else {
                    nodes.shrink_to_fit();
                    return Some(Plan { nodes });
                };
                current = parent;
                if scanner.eat(b',') { Some(parent) } else { scanner.expect(b']').map(|()| None)? }
            } else {
                self.member(scanner, &mut nodes[current])?.then_some(current)
            };
            if let Some(parent) = child_of {
                scanner.expect(b'{')?;
                current = nodes.len();
                nodes[parent].children.push(current);
                nodes.push(PlanNode { parent: Some(parent), ..PlanNode::default() });
            }
        }
    }

    /// Reads one member of a node. True if it is a list of children, whose first comes next.
    fn member(&mut self, scanner: &mut Scanner, node: &mut PlanNode) -> Option<bool> {
        match scanner.key()? {
            b"children" if scanner.eat(b'[') => return Some(!scanner.eat(b']')),
            b"nodeName" => {
                let name = scanner.string_or_empty()?.text();
                node.name = self.shared(redacted(&name).as_deref().unwrap_or(&name));
            }
            b"simpleString" => {
                let description = scanner.string_or_empty()?.text();
                node.description = redacted(&description).as_deref().unwrap_or(&description).into();
            }
            b"metadata" => scanner.object(|scanner, key| {
                let mut value = scanner.string_or_empty()?.text().into_owned();
                redact_text(&mut value);
                node.metadata.insert(String::from_utf8_lossy(key).into_owned(), value);
                Some(())
            })?,
            b"metrics" => node.metrics = self.metrics(scanner)?,
            _ => scanner.skip()?,
        }
        Some(false)
    }

    pub fn metrics(&mut self, scanner: &mut Scanner) -> Option<Vec<PlanMetric>> {
        let mut metrics = Vec::new();
        scanner.array(|scanner| {
            let mut metric = PlanMetric::default();
            scanner.object(|scanner, key| {
                match key {
                    b"name" => metric.name = self.shared(&scanner.string_or_empty()?.text()),
                    b"accumulatorId" => metric.accumulator_id = scanner.integer()? as u64,
                    b"metricType" => metric.kind = MetricKind::from_name(&scanner.string_or_empty()?.text()),
                    _ => scanner.skip()?,
                }
                Some(())
            })?;
            metrics.push(metric);
            Some(())
        })?;
        metrics.shrink_to_fit();
        Some(metrics)
    }

    fn shared(&mut self, name: &str) -> Arc<str> {
        if let Some(known) = self.names.get(name) {
            return Arc::clone(known);
        }
        if self.names.len() == MAX_SHARED_NAMES {
            self.names.clear();
        }
        let name: Arc<str> = name.into();
        self.names.insert(Arc::clone(&name));
        name
    }
}
