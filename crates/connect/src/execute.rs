//! Carries out a plan: a query, or a command.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use spillgate_engine::{Destination, Rows};
use spillgate_files::SaveMode;
use spillgate_sql::ast::Node;
use spillgate_sql::{Error, Result, Statement, StatementKind};

use crate::catalog::view_name;
use crate::client::Call;
use crate::convert::{Converter, PINNED_TYPE, options, types};
use crate::error::{from_engine, illegal_argument, invalid_plan};
use crate::outcome::{Outcome, arrow_stream, joined};
use crate::proto::{self, CommandKind, PlanKind, Relation, RelationKind, ResponseKind};

/// Whether a plan is a query or a write, and not a matter of names alone.
pub fn runs_tasks(call: &Call, plan: &proto::Plan) -> bool {
    use StatementKind::{Cache, InsertDirectory};
    match &plan.kind {
        Some(PlanKind::Command(command)) => match &command.kind {
            Some(CommandKind::SqlCommand(sql)) => matches!(
                Converter::new(call).command(&sql.input),
                Ok(Some(Statement { kind: Cache { lazy: false, .. } | InsertDirectory { .. }, .. }))
            ),
            kind => matches!(kind, Some(CommandKind::WriteOperation(_) | CommandKind::CheckpointCommand(_))),
        },
        Some(PlanKind::Root(relation)) => !matches!(relation.kind, Some(RelationKind::Catalog(_))),
        None => false,
    }
}

pub fn execute(call: &Call, plan: &proto::Plan) -> Result<Outcome> {
    let convert = Converter::new(call);
    let Some(PlanKind::Command(command)) = &plan.kind else {
        let plan = convert.root(plan)?;
        let rows = match &plan.node {
            // The text of a `show` is no job of its own.
            Node::Local { batches, .. } if batches.len() == 1 => Rows::of_batch(batches[0].clone()),
            _ => call.run("collect", &plan)?,
        };
        return Ok(Outcome::of_rows(rows, &call.session().engine().budget()));
    };
    Ok(Outcome::Reply(match command.kind.as_ref().ok_or_else(|| invalid_plan("The command is empty."))? {
        CommandKind::WriteOperation(request) => write(call, request).map(|()| None)?,
        CommandKind::CreateDataframeView(view) if view.is_global => {
            return Err(Error::unsupported(proto::GLOBAL_VIEWS));
        }
        CommandKind::CreateDataframeView(view) => {
            let (name, plan) = (view_name(&view.name)?, convert.plan(&view.input)?);
            call.session().with_planner(|planner| planner.create_view(&name, plan, view.replace))?;
            None
        }
        CommandKind::SqlCommand(sql) => {
            let kind = match convert.command(&sql.input)? {
                Some(statement) => run_statement(call, &statement)?,
                None => pin(call, &sql.input)?,
            };
            let relation = Relation { kind: Some(kind), ..Relation::default() };
            Some(ResponseKind::SqlCommandResult(proto::OfRelation { relation }))
        }
        CommandKind::CheckpointCommand(checkpoint) => {
            let relation_id = uuid::Uuid::new_v4().to_string();
            let kept = call.keep("checkpoint", &convert.plan(&checkpoint.relation)?, !checkpoint.local)?;
            call.client.checkpoints.lock().insert(relation_id.clone(), kept);
            let relation = proto::CachedRemoteRelation { relation_id };
            Some(ResponseKind::CheckpointCommandResult(proto::Checkpointed { relation }))
        }
        CommandKind::RemoveCachedRemoteRelationCommand(remove) => {
            call.client.checkpoints.lock().remove(&remove.relation.relation_id);
            None
        }
    }))
}

/// Checks a relation, and gives it back bound to the views, or the inferred schema, that it has now.
fn pin(call: &Call, relation: &Relation) -> Result<RelationKind> {
    let (planner, plan) = (call.planner(), Converter::new(call).plan(relation)?);
    let mut pinned = proto::Pinned { relation: relation.clone(), views: 0, schema: None };
    if let Node::Read(read) = &plan.node {
        let schema = planner.schema(&plan)?;
        let inferred = read.schema.is_none() && read.format != "parquet";
        pinned.schema = inferred.then(|| types::schema_to_proto(schema.fields())).transpose()?;
    } else if let Node::Pinned { views, .. } = &planner.pin(plan)?.node {
        pinned.views = call.client.pin_views(views);
    }
    Ok(RelationKind::Extension(Box::new(proto::Extension {
        type_url: PINNED_TYPE.into(),
        value: proto::Opaque(pinned),
    })))
}

/// Carries out a SQL command, and returns its few rows as local data.
fn run_statement(call: &Call, statement: &Statement) -> Result<RelationKind> {
    use spillgate_engine::Outcome::*;
    let rows = match call.session().execute(statement, &call.cancellation).map_err(from_engine)? {
        Query(query) => {
            call.session().collect(&query, &statement.text, &call.cancellation).map_err(from_engine)?
        }
        Rows(rows) => rows,
        Ignored(_) | Done => {
            spillgate_engine::Rows::of_batch(RecordBatch::new_empty(Arc::new(Schema::empty())))
        }
    };
    let batch = joined(&rows, 0..usize::MAX)?;
    Ok(RelationKind::LocalRelation(Box::new(proto::LocalRelation {
        data: Some(arrow_stream(&batch)?),
        schema: None,
    })))
}

fn write(call: &Call, request: &proto::Write) -> Result<()> {
    let query = call.planner().query(&Converter::new(call).plan(&request.input)?)?;
    let format = call.format(request.source.as_deref())?;
    let mut options = options(&request.options);
    let path = match (&request.path, options.remove("path")) {
        (Some(path), None) => path.clone(),
        (None, Some(path)) => path,
        _ => return Err(illegal_argument("A write needs one path, as an argument or as an option.")),
    };
    let mode = match request.mode {
        proto::SaveMode::Unspecified | proto::SaveMode::ErrorIfExists => SaveMode::Error,
        proto::SaveMode::Append => SaveMode::Append,
        proto::SaveMode::Overwrite => SaveMode::Overwrite,
        proto::SaveMode::Ignore => SaveMode::Ignore,
    };
    let description = call.description(&format!("save to {path}"));
    let partition_by = request.partitioning_columns.clone();
    let destination =
        Destination { path: path.into(), format, mode, options, partition_by, lossless_text: false };
    call.session()
        .write(&query, &destination, &description, &call.cancellation)
        .map(drop)
        .map_err(from_engine)
}
