//! A query as the driver describes it, and an executor replays it.

use std::hash::Hasher;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion_expr::{LogicalPlan, TableSource};
use serde::{Deserialize, Serialize};
use spillgate_spill::{Error, Result};
use spillgate_sql::{Planner, Query, Recipe};
use spillgate_wire::{Bytes, decode, encode};

use super::{Driver, Failure, OutputId, Replica, Shape, Site};
use crate::Engine;
use crate::error::InTask;
use crate::output::{Stored, Writing};
use crate::plan::Column;
use crate::run::Run;
use crate::settings::Settings;
use crate::sources::{Catalog, ListedFiles, Table};

/// What is done with a query's rows.
#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    Collect,
    Cache,
    Explain,
    Write(Box<Writing>),
}

#[derive(Serialize, Deserialize)]
struct Description {
    recipe: Bytes,
    tables: Vec<SentTable>,
    /// Of the logical plan.
    fingerprint: u64,
    settings: Settings,
    shape: Shape,
    work: Work,
}

#[derive(Serialize, Deserialize)]
enum SentTable {
    Files(Box<ListedFiles>),
    Stored {
        name: String,
        #[serde(with = "spillgate_wire::ipc")]
        schema: SchemaRef,
        /// The types in which the columns are stored.
        #[serde(with = "spillgate_wire::ipc")]
        types: SchemaRef,
        sizes: Vec<(usize, usize)>,
        output: OutputId,
    },
    Chunks {
        #[serde(with = "spillgate_wire::ipc")]
        schema: SchemaRef,
        rows: usize,
        count: usize,
    },
}

#[derive(Serialize, Deserialize)]
struct Chunk(#[serde(with = "spillgate_wire::ipc")] Vec<RecordBatch>);

fn follow(recipe: &[u8], tables: Vec<Arc<dyn TableSource>>) -> Result<(Query, u64)> {
    let query = Planner::follow(Arc::new(Catalog::new(1)), Recipe::from_bytes(recipe, tables).in_task()?)
        .in_task()?;
    let mut hasher = twox_hash::XxHash64::default();
    hasher.write(query.plan.display_indent().to_string().as_bytes());
    Ok((query, hasher.finish()))
}

impl Run<'_> {
    /// The plan to lower. A cluster's driver first describes the query, and plans it again as its replicas will.
    pub fn announce(&self, query: &Query, work: Work) -> Result<LogicalPlan> {
        let Site::Driver(driver) = &self.site else { return Ok(query.plan.clone()) };
        let (recipe, mut sources) = query.recipe.to_bytes().in_task()?;
        let send = |(number, source)| self.send_table(driver.as_ref(), number, source);
        let tables: Vec<SentTable> = sources.iter_mut().enumerate().map(send).collect::<Result<_>>()?;
        let cached = |table: &SentTable| {
            if let SentTable::Stored { output, .. } = table { Some(*output) } else { None }
        };
        let inputs: Vec<OutputId> = tables.iter().filter_map(cached).collect();
        let (query, fingerprint) = follow(&recipe, sources.clone())?;
        let description = Description {
            recipe,
            tables,
            fingerprint,
            settings: self.settings.clone(),
            shape: driver.shape(),
            work,
        };
        driver.describe(encode(&description).in_task()?, &inputs)?;
        Ok(query.plan)
    }

    /// A cached table is filled first, and `source` becomes its rows.
    fn send_table(
        &self,
        driver: &dyn Driver,
        number: usize,
        source: &mut Arc<dyn TableSource>,
    ) -> Result<SentTable> {
        let schema = source.schema();
        match Table::of(source.clone().as_ref()) {
            Table::Files(files) => Ok(SentTable::Files(Box::new(files.listed.clone()))),
            Table::Cached(table) => {
                let (name, fill) = (table.name.clone(), |run: &Run| run.cached(table));
                let stored =
                    table.filled().map_or_else(|| self.run(&format!("CACHE TABLE {name}"), fill), Ok)?;
                let field = |column: &Column| Field::new("", column.data_type.clone(), true);
                let types = Arc::new(Schema::new(stored.columns.iter().map(field).collect::<Vec<_>>()));
                let (sizes, output) =
                    (stored.sizes.clone(), stored.outputs.id().expect("the cluster made it"));
                *source = Arc::new(Table::Stored { name: name.clone(), schema: schema.clone(), stored });
                Ok(SentTable::Stored { name, schema, types, sizes, output })
            }
            &Table::Chunks { rows, count, ref load, .. } => {
                for chunk in 0..count {
                    self.cancellation.check()?;
                    driver.upload(number, chunk, encode(&Chunk(load(chunk)?)).in_task()?)?;
                }
                Ok(SentTable::Chunks { schema, rows, count })
            }
            Table::Local { .. } | Table::Range { .. } | Table::Stored { .. } => {
                unreachable!("no recipe holds it")
            }
        }
    }
}

fn receive_table(
    replica: &Arc<dyn Replica>,
    number: usize,
    table: SentTable,
) -> Result<Arc<dyn TableSource>> {
    Ok(Arc::new(match table {
        SentTable::Files(listed) => {
            listed.listing.files.iter().try_for_each(|file| file.check_present()).map_err(|cause| {
                Failure::Other(format!(
                    "an executor does not see the files that the client does: {cause}\n\
                     help: use an object store, or a file system that every executor has at the same path"
                ))
            })?;
            Table::Files(Arc::new(listed.open().in_task()?))
        }
        SentTable::Stored { name, schema, types, sizes, output } => {
            let columns = types.fields().iter().map(|field| Column::plain(field.data_type())).collect();
            Table::Stored {
                name,
                schema,
                stored: Arc::new(Stored::new(columns, sizes, replica.outputs(output))?),
            }
        }
        SentTable::Chunks { schema, rows, count } => {
            let replica = replica.clone();
            let load = move |chunk| Ok(decode::<Chunk>(&replica.chunk(number, chunk)?).in_task()?.0);
            Table::Chunks { schema, rows, count, load: Arc::new(load) }
        }
    }))
}

/// Runs a replica, on a thread with a stack of `STACK_BYTES`, until it is stopped or fails.
pub fn replay(engine: &Arc<Engine>, replica: Arc<dyn Replica>) -> Result<()> {
    let Description { recipe, tables, fingerprint, settings, shape, work } =
        decode(&replica.description()?).in_task()?;
    let tables = tables.into_iter().enumerate().map(|(number, table)| receive_table(&replica, number, table));
    let (query, own_fingerprint) = follow(&recipe, tables.collect::<Result<_>>()?)?;
    if own_fingerprint != fingerprint {
        return Err(Error::from(Failure::astray()));
    }
    let run = Run::replica(engine, settings, shape, replica);
    match work {
        Work::Collect => run.collect(&query).map(drop),
        Work::Cache => run.fill_cache(&query, None).map(drop),
        Work::Explain => run.explain(&query).map(drop),
        Work::Write(writing) => run.write_parts(&query, *writing, |_| {}).map(drop),
    }
}
