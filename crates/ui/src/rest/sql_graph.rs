//! A plan as Spark's API draws it: wrappers are left out, a generated-code stage is a label on its
//! operators and not their parent, and a reused exchange or subquery appears once.

use std::collections::{HashMap, HashSet};

use spillgate_events::{Plan, PlanNode};

#[derive(Default)]
pub(super) struct Graph<'a> {
    /// A node's id is its place here.
    pub nodes: Vec<Node<'a>>,
    /// From child to parent.
    pub edges: Vec<(usize, usize)>,
}

pub(super) struct Node<'a> {
    pub operator: &'a PlanNode,
    pub codegen_id: Option<u64>,
}

impl<'a> Graph<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let shapes = shapes(plan);
        let mut graph = Self::default();
        let mut reusable: HashMap<usize, usize> = HashMap::new();
        // Each entry is an operator, the node above it, and the generated-code stage around it.
        let mut pending: Vec<(usize, Option<usize>, Option<u64>)> =
            plan.nodes.first().map(|_| (0, None, None)).into_iter().collect();
        while let Some((place, parent, codegen_id)) = pending.pop() {
            let operator = &plan.nodes[place];
            let child = operator.children.first().copied();
            let name = &*operator.name;
            let reused = match name {
                "BroadcastQueryStage" | "ShuffleQueryStage" | "ReusedExchange" => child,
                "Subquery" | "SubqueryBroadcast" => Some(place),
                _ => None,
            };
            if let Some(&node) = reused.and_then(|reused| reusable.get(&shapes[reused])) {
                graph.edges.extend(parent.map(|parent| (node, parent)));
                continue;
            }
            match name {
                "InputAdapter"
                | "BroadcastQueryStage"
                | "ShuffleQueryStage"
                | "TableCacheQueryStage"
                | "ResultQueryStage" => {
                    pending.extend(child.map(|child| (child, parent, None)));
                }
                "ReusedSubquery" => pending.extend(child.map(|child| (child, parent, codegen_id))),
                _ if name.starts_with("WholeStageCodegen") => {
                    graph.nodes.push(Node { operator, codegen_id: None });
                    let id = name.split(['(', ')']).nth(1).and_then(|id| id.parse().ok());
                    pending.extend(child.map(|child| (child, parent, id)));
                }
                _ => {
                    let node = graph.nodes.len();
                    let is_subquery = matches!(name, "Subquery" | "SubqueryBroadcast");
                    let codegen_id = codegen_id.filter(|_| !is_subquery);
                    graph.nodes.push(Node { operator, codegen_id });
                    if is_subquery || name.contains("Exchange") {
                        reusable.insert(shapes[place], node);
                    }
                    graph.edges.extend(parent.map(|parent| (node, parent)));
                    pending
                        .extend(operator.children.iter().rev().map(|&child| (child, Some(node), codegen_id)));
                }
            }
        }
        let mut seen = HashSet::new();
        graph.edges.retain(|edge| seen.insert(*edge));
        graph
    }
}

/// Numbers the operators so that two get the same number if their whole subtrees read the same.
fn shapes(plan: &Plan) -> Vec<usize> {
    let mut shapes = vec![0; plan.nodes.len()];
    let mut known = HashMap::new();
    for (place, node) in plan.nodes.iter().enumerate().rev() {
        let children: Vec<usize> = node.children.iter().map(|&child| shapes[child]).collect();
        shapes[place] = *known.entry((&node.name, &node.description, children)).or_insert(place);
    }
    shapes
}
