//! Connect's relations, as the planner's unresolved plans.
//!
//! Most are one node of the same meaning. Those that Spark builds from a schema or from data
//! (`fillna`, `describe`, a pivot with no values) are built here from plain nodes in the same way.

mod expressions;
mod missing;
mod reshape;
mod sources;
mod statistics;
pub mod types;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use spillgate_sql::ast::{self, Distribution, Expr, JoinCondition, JoinKind, Node, Plan, PlanRef};
use spillgate_sql::{Error, Result};

use crate::client::Call;
use crate::error::{illegal_argument, invalid_plan};
use crate::proto::{self, JoinType, RelationKind, SetOpType};
use crate::{catalog, show};

pub use sources::{PINNED_TYPE, options};

pub struct Converter<'a> {
    call: &'a Call,
    /// The DataFrames that subqueries here may name.
    references: Vec<PlanRef>,
    /// The depth and kind of each relation met, in order.
    outline: RefCell<Vec<(usize, &'static str)>>,
    depth: Cell<usize>,
}

impl<'a> Converter<'a> {
    pub fn new(call: &'a Call) -> Self {
        Self { call, references: Vec::new(), outline: RefCell::default(), depth: Cell::new(0) }
    }

    pub fn root(&self, plan: &proto::Plan) -> Result<PlanRef> {
        match &plan.kind {
            Some(proto::PlanKind::Root(relation)) => self.plan(relation),
            _ => Err(invalid_plan("The plan is not a relation.")),
        }
    }

    pub fn plan(&self, from: &proto::Relation) -> Result<PlanRef> {
        let kind = from.kind.as_ref().ok_or_else(|| invalid_plan("A relation is empty."))?;
        let depth = self.depth.replace(self.depth.get() + 1);
        self.outline.borrow_mut().push((depth, kind.name()));
        let node = self.node(kind, from.common.plan_id)?;
        self.depth.set(depth);
        Ok(Arc::new(Plan { node, id: from.common.plan_id }))
    }

    /// The relations that were converted, as a tree.
    pub fn outline(&self) -> String {
        self.outline.borrow().iter().map(|(depth, kind)| format!("{}{kind}\n", "  ".repeat(*depth))).collect()
    }

    fn typed(&self, from: &proto::Relation) -> Result<(PlanRef, SchemaRef)> {
        let plan = self.plan(from)?;
        let schema = self.call.schema(&plan)?;
        Ok((plan, schema))
    }

    fn node(&self, kind: &RelationKind, id: Option<i64>) -> Result<Node> {
        use RelationKind::*;
        match kind {
            Read(read) => self.read(read),
            Sql(sql) => self.query(sql),
            LocalRelation(local) => sources::local(local),
            ChunkedCachedLocalRelation(uploaded) => self.uploaded(uploaded),
            CachedRemoteRelation(remote) => self.call.client.checkpoint(&remote.relation_id),
            Range(range) => sources::range(range),
            UnresolvedTableValuedFunction(function) => {
                self.call(&function.function_name, &function.arguments).map(Node::TableFunction)
            }
            WithRelations(with) => self.with_relations(with),
            Extension(extension) => self.pinned(extension),
            Catalog(request) => catalog::answer(self.call, request),

            Project(project) => self.project(project),
            Filter(filter) => self.over(&filter.input, |input| {
                Ok(Node::Filter { input, condition: self.expr(&filter.condition)? })
            }),
            WithColumns(with) => self.over(&with.input, |input| self.with_columns(input, &with.aliases)),
            WithColumnsRenamed(with) => self.over(&with.input, |input| {
                let names =
                    with.renames.iter().map(|rename| (rename.col_name.clone(), rename.new_col_name.clone()));
                Ok(Node::Rename { input, names: names.collect() })
            }),
            Drop(drop) => self.over(&drop.input, |input| {
                Ok(Node::Drop {
                    input,
                    names: drop.column_names.clone(),
                    columns: self.exprs(&drop.columns)?,
                })
            }),
            ToDf(to) => self.over(&to.input, |input| {
                Ok(Node::Alias { input, name: None, columns: to.column_names.clone() })
            }),
            SubqueryAlias(alias) => self.over(&alias.input, |input| {
                Ok(Node::Alias { input, name: Some(alias.alias.clone()), columns: Vec::new() })
            }),
            Hint(hint) => self.over(&hint.input, |input| {
                Ok(Node::Hint { input, name: hint.name.clone(), parameters: self.exprs(&hint.parameters)? })
            }),
            ToSchema(to) => self.to_schema(to),

            Join(join) => self.join(join),
            LateralJoin(join) => self.lateral_join(join),
            SetOp(operation) => self.set_operation(operation),
            Aggregate(aggregate) => self.aggregate(aggregate, id),
            Unpivot(unpivot) => self.unpivot(unpivot),
            Deduplicate(distinct) if distinct.within_watermark => Err(Error::unsupported(proto::STREAMING)),
            Deduplicate(distinct) => self.over(&distinct.input, |input| {
                Ok(Node::Distinct {
                    input,
                    on: (!distinct.all_columns_as_keys).then(|| distinct.column_names.clone()),
                })
            }),

            Sort(sort) => self.over(&sort.input, |input| {
                Ok(Node::Sort { input, keys: self.sort_keys(&sort.order)?, global: sort.is_global })
            }),
            Limit(first) => self.over(&first.input, |input| Ok(limit(input, first.limit))),
            Offset(offset) => self.over(&offset.input, |input| {
                Ok(Node::Limit { input, skip: Some(Expr::literal(offset.offset)), fetch: None })
            }),
            Tail(tail) => self.over(&tail.input, |input| show::tail(self.call, &input, tail.limit)),
            Sample(sample) => self.sample(sample),
            Repartition(repartition) => self.over(&repartition.input, |input| {
                let how = if repartition.shuffle { Distribution::RoundRobin } else { Distribution::Coalesce };
                Ok(Node::Repartition {
                    input,
                    how,
                    partitions: Some(partitions(repartition.num_partitions)?),
                })
            }),
            RepartitionByExpression(repartition) => self.repartition(repartition),

            ShowString(request) => self.over(&request.input, |input| show::text(self.call, input, request)),
            HtmlString(request) => self.over(&request.input, |input| show::html(self.call, input, request)),
            FillNa(fill) => self.fill(fill),
            DropNa(drop) => self.drop_missing(drop),
            Replace(replace) => self.replace(replace),
            Summary(summary) => self.summary(summary),
            Describe(describe) => self.describe(describe),
            Crosstab(pair) => self.crosstab(pair, id),
            Cov(pair) => self.covariance(pair),
            Corr(corr) => self.correlation(corr),
            ApproxQuantile(quantile) => self.quantiles(quantile),
            FreqItems(items) => self.frequent_items(items),
            SampleBy(sample) => self.sample_by(sample),
        }
    }

    fn over(&self, input: &proto::Relation, node: impl FnOnce(PlanRef) -> Result<Node>) -> Result<Node> {
        node(self.plan(input)?)
    }

    fn project(&self, project: &proto::Project) -> Result<Node> {
        let input =
            project.input.as_ref().map_or_else(|| Ok(Node::OneRow.plan()), |input| self.plan(input))?;
        Ok(Node::Project { input, items: self.exprs(&project.expressions)? })
    }

    fn with_columns(&self, input: PlanRef, aliases: &[proto::Alias]) -> Result<Node> {
        let columns = aliases.iter().map(|alias| {
            types::refuse_metadata(alias.metadata.as_deref())?;
            let [name] = alias.name.as_slice() else {
                return Err(invalid_plan("A new column needs one name."));
            };
            Ok((name.clone(), self.expr(&alias.expr)?))
        });
        Ok(Node::WithColumns { input, columns: columns.collect::<Result<_>>()? })
    }

    fn join(&self, join: &proto::Join) -> Result<Node> {
        let condition = match (&join.join_condition, join.using_columns.is_empty()) {
            (None, false) => JoinCondition::Using(join.using_columns.clone()),
            (on, true) => self.join_on(on)?,
            (Some(_), false) => return Err(invalid_plan("A join has both a condition and columns to use.")),
        };
        let (left, right, kind) =
            (self.plan(&join.left)?, self.plan(&join.right)?, join_kind(join.join_type));
        Ok(Node::Join(ast::Join { left, right, kind, condition, lateral: false }))
    }

    fn lateral_join(&self, join: &proto::LateralJoin) -> Result<Node> {
        let (left, right, kind) =
            (self.plan(&join.left)?, self.plan(&join.right)?, join_kind(join.join_type));
        Ok(Node::Join(ast::Join {
            left,
            right,
            kind,
            condition: self.join_on(&join.join_condition)?,
            lateral: true,
        }))
    }

    fn join_on(&self, condition: &Option<proto::Expression>) -> Result<JoinCondition> {
        condition.as_ref().map_or(Ok(JoinCondition::None), |on| self.expr(on).map(JoinCondition::On))
    }

    fn set_operation(&self, operation: &proto::SetOperation) -> Result<Node> {
        let operator = match operation.set_op_type {
            SetOpType::Union => ast::SetOperator::Union,
            SetOpType::Intersect => ast::SetOperator::Intersect,
            SetOpType::Except => ast::SetOperator::Except,
            SetOpType::Unspecified => return Err(invalid_plan("A set operation has no operator.")),
        };
        let matching = match operation.by_name {
            true => ast::Matching::Name { allow_missing: operation.allow_missing_columns },
            false => ast::Matching::Position,
        };
        let (left, right) = (self.plan(&operation.left_input)?, self.plan(&operation.right_input)?);
        Ok(Node::SetOperation { left, right, operator, all: operation.is_all, matching })
    }

    fn sample(&self, sample: &proto::Sample) -> Result<Node> {
        let mut input = self.plan(&sample.input)?;
        if sample.with_replacement {
            return self.resample(input, sample.upper_bound - sample.lower_bound, sample.seed);
        }
        if sample.deterministic_order {
            // The parts of a `randomSplit` are disjoint only if each run draws for the rows in one order.
            let schema = self.call.schema(&input)?;
            let orderable =
                |&at: &usize| spillgate_functions::types::is_orderable(schema.field(at).data_type());
            let keys: Vec<_> = (0..schema.fields().len()).filter(orderable).map(Expr::Ordinal).collect();
            if keys.is_empty() {
                return Err(Error::unsupported(
                    "randomSplit of a DataFrame with no column that can be sorted",
                ));
            }
            input =
                Node::Sort { input, keys: keys.into_iter().map(Expr::ascending).collect(), global: false }
                    .plan();
        }
        let proto::Sample { lower_bound: lower, upper_bound: upper, with_replacement, seed, .. } = *sample;
        Ok(Node::Sample { input, lower, upper, with_replacement, seed })
    }

    fn repartition(&self, repartition: &proto::RepartitionByExpression) -> Result<Node> {
        let (mut hashed, mut sorted) = (Vec::new(), Vec::new());
        for key in self.exprs(&repartition.partition_exprs)? {
            match key {
                Expr::Sorted(key) => sorted.push(*key),
                key => hashed.push(key),
            }
        }
        let how = match (hashed.is_empty(), sorted.is_empty()) {
            (true, true) => Distribution::RoundRobin,
            (false, true) => Distribution::Hash(hashed),
            (true, false) => Distribution::Range(sorted),
            (false, false) => {
                return Err(illegal_argument("To partition by a sort order, use repartitionByRange."));
            }
        };
        let partitions = repartition.num_partitions.map(partitions).transpose()?;
        Ok(Node::Repartition { input: self.plan(&repartition.input)?, how, partitions })
    }
}

fn join_kind(from: JoinType) -> JoinKind {
    match from {
        JoinType::Unspecified | JoinType::Inner | JoinType::Cross => JoinKind::Inner,
        JoinType::FullOuter => JoinKind::Full,
        JoinType::LeftOuter => JoinKind::Left,
        JoinType::RightOuter => JoinKind::Right,
        JoinType::LeftAnti => JoinKind::Anti,
        JoinType::LeftSemi => JoinKind::Semi,
    }
}

fn partitions(count: i32) -> Result<usize> {
    let positive = usize::try_from(count).ok().filter(|count| *count > 0);
    positive
        .ok_or_else(|| illegal_argument(format!("The number of partitions must be positive, not {count}.")))
}

pub fn limit(input: PlanRef, rows: i32) -> Node {
    Node::Limit { input, skip: None, fetch: Some(Expr::literal(rows)) }
}

fn text(value: &str) -> Expr {
    Expr::literal(value)
}

fn as_string(expr: Expr) -> Expr {
    expr.cast(DataType::Utf8)
}
