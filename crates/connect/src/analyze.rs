//! Questions about a plan, which the protocol also uses for `persist` and `unpersist`.

use spillgate_sql::ast::{Node, PlanRef};
use spillgate_sql::{Result, parse_type};

use crate::client::Call;
use crate::convert::{Converter, types};
use crate::error::{from_engine, invalid_plan};
use crate::proto::*;

/// The release whose behaviour spillgate follows.
const SPARK_VERSION: &str = "4.3.0";

pub fn answer(call: &Call, question: Option<Question>) -> Result<Answer> {
    let convert = Converter::new(call);
    let checked = |plan: &Plan| convert.root(plan).and_then(|plan| call.schema(&plan).map(|_| plan));
    Ok(match question.ok_or_else(|| invalid_plan("The request asks nothing."))? {
        Question::Schema(of) => {
            let schema = call.schema(&convert.root(&of.plan)?)?;
            Answer::Schema(SchemaAnswer { schema: types::schema_to_proto(schema.fields())? })
        }
        Question::Explain(of) => {
            let query = call.planner().query(&convert.root(&of.plan)?)?;
            let explain_string = call.session().explain(&query, &call.cancellation).map_err(from_engine)?;
            Answer::Explain(ExplainAnswer { explain_string })
        }
        Question::IsLocal(of) => Answer::IsLocal(LocalAnswer { is_local: is_local(&checked(&of.plan)?) }),
        Question::IsStreaming(of) => checked(&of.plan).map(|_| Answer::IsStreaming(Empty {}))?,
        Question::SparkVersion(_) => Answer::SparkVersion(VersionAnswer { version: SPARK_VERSION.into() }),
        Question::DdlParse(ddl) => {
            Answer::DdlParse(ParseAnswer { parsed: types::to_proto(&parse_type(&ddl.ddl_string)?)? })
        }
        Question::Persist(persist) => {
            call.persist("DataFrame", &convert.plan(&persist.relation)?, &persist.storage_level)?;
            Answer::Persist(Empty {})
        }
        Question::Unpersist(of) => {
            call.session().uncache(&convert.plan(&of.relation)?);
            Answer::Unpersist(Empty {})
        }
        Question::GetStorageLevel(of) => Answer::GetStorageLevel(StorageAnswer {
            storage_level: call.storage_level(&convert.plan(&of.relation)?),
        }),
    })
}

fn is_local(plan: &PlanRef) -> bool {
    match &plan.node {
        Node::Pinned { input, .. } => is_local(input),
        node => matches!(node, Node::Local { .. }),
    }
}
