//! `spark.catalog`, as far as it concerns temporary views.

use std::sync::Arc;

use arrow::array::{BooleanArray, StringArray, new_null_array};
use arrow::datatypes::DataType;
use spillgate_functions::types;
use spillgate_sql::ast::{Node, PlanRef};
use spillgate_sql::{Error, Planner, Result, parse_name};

use crate::client::Call;
use crate::error::invalid_plan;
use crate::local;
use crate::proto::{Catalog, CatalogKind};

/// A view's name, less any backticks.
pub fn view_name(text: &str) -> Result<String> {
    let [name] = parse_name(text)?.try_into().map_err(|_| {
        Error::analysis(
            "TEMP_VIEW_NAME_TOO_MANY_NAME_PARTS",
            format!("A temporary view has a plain name, not {text}."),
        )
    })?;
    Ok(name)
}

pub fn answer(call: &Call, request: &Catalog) -> Result<Node> {
    let view = |name: &str| -> Result<PlanRef> { call.planner().view(&view_name(name)?) };
    match request.kind.as_ref().ok_or_else(|| invalid_plan("The catalog request is empty."))? {
        CatalogKind::CurrentCatalog(_) => return local::text("value", "spark_catalog".into()),
        CatalogKind::CurrentDatabase(_) => return local::text("value", "default".into()),
        CatalogKind::ListTables(_) => return list(call.planner().view_names()),
        CatalogKind::TableExists(table) => return local::flag(view(&table.table_name).is_ok()),
        CatalogKind::IsCached(table) => {
            return local::flag(call.planner().cached(&view(&table.table_name)?).is_some());
        }
        CatalogKind::DropTempView(named) => {
            view(&named.view_name).iter().for_each(|plan| call.session().uncache(plan));
            let drop_view = |name: String| call.session().with_planner(|planner| planner.drop_view(&name));
            return local::flag(view_name(&named.view_name).is_ok_and(drop_view));
        }
        CatalogKind::CacheTable(table) => {
            call.persist(&table.table_name, &view(&table.table_name)?, &table.storage_level)?
        }
        CatalogKind::UncacheTable(table) => call.session().uncache(&view(&table.table_name)?),
        CatalogKind::ClearCache(_) => call.session().with_planner(Planner::clear_cache),
    }
    local::flag(true)
}

fn list(names: Vec<String>) -> Result<Node> {
    let count = names.len();
    local::table([
        ("name", Arc::new(StringArray::from(names))),
        ("catalog", new_null_array(&DataType::Utf8, count)),
        ("namespace", new_null_array(&types::array(DataType::Utf8, true), count)),
        ("description", new_null_array(&DataType::Utf8, count)),
        ("tableType", Arc::new(StringArray::from(vec!["TEMPORARY"; count]))),
        ("isTemporary", Arc::new(BooleanArray::from(vec![true; count]))),
    ])
}
