use datafusion_expr::LogicalPlan;
use spillgate_sql::nodes::SparkNode;

use crate::query;

/// The operators other than projections, as `Parent(Child, ...)`.
fn shape(plan: &LogicalPlan) -> String {
    let inputs = plan.inputs().into_iter().map(shape).collect::<Vec<_>>().join(", ");
    match plan {
        LogicalPlan::Projection(_) => inputs,
        LogicalPlan::TableScan(scan) => scan.table_name.to_string(),
        LogicalPlan::Join(join) if join.on.is_empty() => format!("Keyless({inputs})"),
        LogicalPlan::Join(join) => format!("{}({inputs})", join.join_type),
        other => format!("{}({inputs})", other.display().to_string().split(':').next().unwrap()),
    }
}

#[test]
fn operators_end_up_where_they_do_least_work() {
    let cases = [
        (
            "a filter passes a repartition and a sort, and neither is dropped",
            "SELECT count(*) FROM (SELECT /*+ REPARTITION(4, shop) */ * FROM sales SORT BY id) WHERE item = 1",
            "Aggregate(LocalSort(Repartition(Filter(sales))))",
        ),
        (
            "a filter on a generated column stays above the generator",
            "SELECT id FROM sales LATERAL VIEW explode(tags) AS tag WHERE tag = 'a' AND id = 1",
            "Filter(Generate(Filter(sales)))",
        ),
        (
            "a filter does not change which rows a random number falls to",
            "SELECT * FROM (SELECT id, rand(1) AS r FROM sales DISTRIBUTE BY id) JOIN items ON id = item WHERE r < 0.5",
            "Inner(Repartition(Filter(sales)), items)",
        ),
        (
            "tables with no key between them are not joined first, and the most selective is",
            "SELECT id FROM items, shops, sales WHERE sales.item = items.item AND sales.shop = shops.shop AND city = 'x'",
            "Inner(Inner(sales, Filter(shops)), items)",
        ),
        (
            "a hint keeps the written order",
            "SELECT /*+ MERGE(items) */ id FROM sales JOIN items USING (item) JOIN shops USING (shop) WHERE city = 'x'",
            "Inner(Inner(sales, JoinHint(items)), Filter(shops))",
        ),
        (
            "a key that every arm of an OR has is the join's key",
            "SELECT id FROM sales s, items i WHERE (s.item = i.item AND id = 1 AND kind = 'a') OR (s.item = i.item AND id = 2)",
            "Inner(Filter(sales), items)",
        ),
        (
            "a small semi join goes below an inner join",
            "SELECT id FROM sales JOIN items USING (item) WHERE shop IN (SELECT shop FROM shops)",
            "Inner(LeftSemi(sales, shops), items)",
        ),
        (
            "distinct counts become plain aggregates",
            "SELECT count(DISTINCT shop), count(DISTINCT item) FROM sales",
            "Aggregate(Aggregate(Expand(sales)))",
        ),
    ];
    for (name, sql, expected) in cases {
        assert_eq!(shape(&query(sql).unwrap().plan), expected, "{name}");
    }
}

#[test]
fn a_shuffle_carries_only_the_fields_that_are_used_after_it() {
    let plan =
        query("SELECT info.a FROM (SELECT * FROM sales WHERE note <> '' DISTRIBUTE BY shop)").unwrap().plan;
    let shuffle = std::iter::successors(Some(&plan), |plan| plan.inputs().first().copied())
        .find_map(SparkNode::of)
        .unwrap();
    let carried: Vec<_> = shuffle
        .input
        .schema()
        .fields()
        .iter()
        .map(|field| spillgate_sql::types::name(field.data_type()))
        .collect();
    assert_eq!(carried, ["int", "bigint"]);
}
