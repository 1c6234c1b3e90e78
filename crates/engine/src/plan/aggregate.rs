//! Plans an aggregate as a partial step, a shuffle by key and a final step, over DataFusion's accumulators.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_common::DFSchema;
use datafusion_expr::expr::{AggregateFunction, NullTreatment};
use datafusion_expr::{Aggregate, AggregateUDF, EmitTo, Expr, ExprSchemable, GroupsAccumulator};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::GroupsAccumulatorAdapter;
use datafusion_physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion_physical_expr::{PhysicalExpr, expressions};
use spillgate_columns::adapt;
use spillgate_events::FixKind;
use spillgate_operators::CollectList;
use spillgate_operators::aggregate::{Accumulator, Aggregation, Function, Input};
use spillgate_spill::{Error, Result};

use super::clustering::Clustering;
use super::exchange::HASH_BUCKET_BYTES;
use super::expressions::{Form, in_form, joined, listed, plain_type};
use super::narrow::{column_of, plain_columns};
use super::relation::{Piece, Traits, physical_types};
use super::runtime_filter::RuntimeFilter;
use super::{Column, Relation, row_width};
use crate::error::InTask;
use crate::run::{Run, Stage};

/// Aggregates that keep every value. A partial step would only wrap each one in a list.
const UNREDUCING: &[&str] = &["collect_list"];
/// A group's slot and key in the table, beyond the size of its packed state.
const GROUP_OVERHEAD: usize = 48;
/// Below this, sampling the keys costs more than it can save.
const MIN_SAMPLED_ROWS: usize = 1 << 22;

/// Binds an aggregate function to its arguments' types. Constants stay visible to it.
pub(super) fn bind(
    function: &Arc<AggregateUDF>,
    args: &[Expr],
    schema: &DFSchema,
    ignore_nulls: bool,
) -> Result<Arc<AggregateFunctionExpr>> {
    let field = |(index, arg): (usize, &Expr)| {
        Ok(Field::new(format!("#{index}"), plain_type(&arg.get_type(schema).in_task()?), true))
    };
    let fields: Vec<Field> = args.iter().enumerate().map(field).collect::<Result<_>>()?;
    let argument = |(index, arg): (usize, &Expr)| -> Arc<dyn PhysicalExpr> {
        match arg.clone().unalias() {
            Expr::Literal(value, _) => Arc::new(expressions::Literal::new(value)),
            _ => Arc::new(expressions::Column::new(fields[index].name(), index)),
        }
    };
    let builder =
        AggregateExprBuilder::new(function.clone(), args.iter().enumerate().map(argument).collect());
    builder
        .schema(Arc::new(Schema::new(fields)))
        .alias(function.name())
        .with_ignore_nulls(ignore_nulls)
        .build()
        .map(Arc::new)
        .in_task()
}

/// Its inputs are the function's arguments and, if there is one more, a filter.
struct Stock {
    inner: Box<dyn GroupsAccumulator>,
    /// The function, until the first row arrives.
    unused: Option<Arc<AggregateFunctionExpr>>,
    arguments: usize,
    state_types: Arc<[DataType]>,
    result_type: DataType,
}

impl Stock {
    fn typed(&self, states: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        Ok(states
            .iter()
            .zip(&*self.state_types)
            .map(|(state, data_type)| adapt(state, data_type))
            .collect::<Result<_, _>>()?)
    }
}

impl Accumulator for Stock {
    fn update(&mut self, inputs: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        let filter = inputs.get(self.arguments).map(|filter| filter.as_boolean());
        self.unused = None;
        self.inner.update_batch(&inputs[..self.arguments], groups, filter, count).in_task()
    }

    fn merge(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.unused = None;
        self.inner.merge_batch(states, groups, count).in_task()
    }

    fn row_states(&self, inputs: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let filter = inputs.get(self.arguments).map(|filter| filter.as_boolean());
        self.typed(self.inner.convert_to_state(&inputs[..self.arguments], filter).in_task()?)
    }

    fn into_states(mut self: Box<Self>, _: usize) -> Result<Vec<ArrayRef>> {
        let states = self.inner.state(EmitTo::All).in_task()?;
        self.typed(states)
    }

    fn into_results(mut self: Box<Self>, _: usize) -> Result<ArrayRef> {
        let results = match self.unused {
            Some(function) => function.create_accumulator().and_then(|mut none| none.evaluate()?.to_array()),
            None => self.inner.evaluate(EmitTo::All),
        };
        Ok(adapt(&results.in_task()?, &self.result_type)?)
    }

    /// Emitting a state that varies in size copies it.
    fn memory(&self) -> usize {
        self.inner.size() * if self.state_types.iter().all(DataType::is_primitive) { 1 } else { 2 }
    }
}

fn function(
    call: &AggregateFunction,
    inputs: Vec<usize>,
    schema: &DFSchema,
    result: &DataType,
) -> Result<Function> {
    if call.params.distinct || !call.params.order_by.is_empty() {
        return Err(Error::Unsupported(format!("DISTINCT or ORDER BY in this use of {}", call.func.name())));
    }
    if let ("collect_list", DataType::List(element)) = (call.func.name(), result) {
        let element = element.clone();
        return Ok(Function {
            make: Box::new(move || Ok(Box::new(CollectList::new(element.clone())))),
            inputs,
            state_types: vec![result.clone()],
        });
    }
    let bound = bind(
        &call.func,
        &call.params.args,
        schema,
        call.params.null_treatment == Some(NullTreatment::IgnoreNulls),
    )?;
    let state_types: Vec<DataType> =
        bound.state_fields().in_task()?.iter().map(|field| field.data_type().clone()).collect();
    let (arguments, shared_types, result_type) =
        (call.params.args.len(), Arc::<[DataType]>::from(state_types.clone()), result.clone());
    let make = move || -> Result<Box<dyn Accumulator>> {
        let each = bound.clone();
        let inner = match bound.groups_accumulator_supported() {
            true => bound.create_groups_accumulator().in_task()?,
            false => Box::new(GroupsAccumulatorAdapter::new(move || each.create_accumulator())),
        };
        Ok(Box::new(Stock {
            inner,
            unused: Some(bound.clone()),
            arguments,
            state_types: shared_types.clone(),
            result_type: result_type.clone(),
        }))
    };
    Ok(Function { make: Box::new(make), inputs, state_types })
}

impl Run<'_> {
    /// Whether rows are no wider than their states, and a sample shows that a partial step would merge few.
    fn rows_shuffle_cheaper(&self, input: &Relation, aggregation: &Aggregation) -> Result<bool> {
        let (rows, states) = (physical_types(&input.columns), aggregation.state_types());
        let is_large = input.traits.streams
            && input.total().rows >= MIN_SAMPLED_ROWS
            && !aggregation.key_types.is_empty();
        if !is_large || !self.settings.adaptive || row_width(rows.iter()) > row_width(states.iter()) {
            return Ok(false);
        }
        let (top, middle) = (self.node("Sample", "", &[&input.node]), input.pieces.len() / 2);
        let stage = Stage { top: &top, tasks: vec![(0, input.pieces[middle].memory)], cache: None };
        let verdicts = self.stage(stage, |context, task| {
            spillgate_sql::task::begin(task);
            aggregation.barely_reduces(&mut |emit| input.read(context, middle..middle + 1, emit))
        })?;
        self.forget(&top);
        if verdicts == [true] {
            let reason =
                "nearly every row has a key of its own, so rows are shuffled instead of their states";
            self.applied(&input.node, FixKind::LessData, reason.to_owned());
        }
        Ok(verdicts == [true])
    }

    pub(super) fn aggregate(&self, plan: &Aggregate, filters: &[RuntimeFilter]) -> Result<Relation> {
        let (schema, key_count) = (plan.input.schema(), plan.group_expr.len());
        let filters = RuntimeFilter::moved(filters, |column| column_of(plan.group_expr.get(column)?, schema));
        let filters = RuntimeFilter::passing(&filters, plan.group_expr.iter().chain(&plan.aggr_expr));
        let results = plain_columns(&plan.schema).split_off(key_count);
        let mut exprs = in_form(&plan.group_expr, Form::Key);
        let (mut functions, mut reduces) = (Vec::new(), true);
        for (expr, result) in plan.aggr_expr.iter().zip(&results) {
            let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
                return Err(Error::Unsupported(format!("the aggregate {expr}")));
            };
            let mut position = |input: &Expr| {
                let wanted = (input.clone(), Form::Values);
                exprs.iter().position(|other| *other == wanted).unwrap_or_else(|| {
                    exprs.push(wanted);
                    exprs.len() - 1
                })
            };
            let inputs =
                call.params.args.iter().chain(call.params.filter.as_deref()).map(&mut position).collect();
            functions.push(function(&call, inputs, schema, &result.data_type)?);
            reduces &= !UNREDUCING.contains(&call.func.name());
        }
        let mut input = self.project(self.lower_filtered(&plan.input, filters)?, schema, &exprs)?;
        let keys = input.columns[..key_count].to_vec();
        let aggregation = Arc::new(Aggregation { key_types: physical_types(&keys), functions });
        let name = if reduces { "HashAggregate" } else { "ObjectHashAggregate" };
        let arguments = |step: &str| {
            format!("(keys={}, functions={}, {step})", listed(&plan.group_expr), listed(&plan.aggr_expr))
        };

        let small = input.partitions.len() == 1
            && !input.traits.may_grow
            && input.total().bytes <= 4 * HASH_BUCKET_BYTES;
        let mut kind = Input::Rows;
        let key_columns: Vec<usize> = (0..key_count).collect();
        if small && self.settings.adaptive && !self.settings.force_spill {
            input = input.whole_partitions();
        } else if !self.skips_shuffle(&input, &key_columns) {
            if reduces && !self.rows_shuffle_cheaper(&input, &aggregation)? {
                let (node, aggregation) =
                    (self.node(name, arguments("partial"), &[&input.node]), aggregation.clone());
                let states = keys
                    .iter()
                    .cloned()
                    .chain(aggregation.state_types()[key_count..].iter().map(Column::plain))
                    .collect();
                input =
                    input.whole_partitions().map_pieces(node.clone(), states, move |context, feed, emit| {
                        context.with_memory(&node, |memory| aggregation.partial(feed, memory, emit))
                    });
                kind = Input::States;
            }
            let buckets = self.hash_buckets(input.total().bytes, if input.traits.may_grow { 64 } else { 1 });
            let exchange =
                self.hash_exchange(input, &key_columns, &joined(&plan.group_expr), buckets, None)?;
            let groups =
                self.pieces_of(exchange.bucket_bytes(), HASH_BUCKET_BYTES.min(self.settings.advisory_bytes));
            let pieces: Vec<Piece> = groups.iter().map(|group| exchange.size(group.clone())).collect();
            let (read, partitions) = self.reduce_tasks(&exchange.node, exchange.shuffle.buckets(), &pieces);
            let clustered =
                Clustering::hashed(key_columns.clone(), &keys, exchange.shuffle.buckets(), &groups);
            input = self.read_exchange(exchange, read, groups, partitions).clustered_by(clustered);
        }
        for piece in &mut input.pieces {
            piece.memory += if reduces {
                piece.bytes * 3 / 2 + piece.rows * GROUP_OVERHEAD
            } else {
                piece.bytes + piece.rows * 10
            };
        }
        let expected = if reduces { input.total().rows / input.pieces.len().max(1) } else { 0 };
        let node = self.node(name, arguments("final"), &[&input.node]);
        let clustered = if input.holds_groups(&key_columns, usize::MAX) {
            input.clustered.clone()
        } else {
            Clustering::by(key_columns)
        };
        let mut output = input.map_pieces(
            node.clone(),
            keys.into_iter().chain(results).collect(),
            move |context, feed, emit| {
                context.with_memory(&node, |memory| aggregation.complete(feed, kind, expected, memory, emit))
            },
        );
        if key_count == 0 {
            output.pieces[0].rows = 1;
        }
        Ok(output.with_traits(Traits::default()).clustered_by(clustered))
    }
}
