use spillgate_sql::ast::{Expr, Node, PlanRef};

use crate::{planner, query};

fn chain(length: usize, step: impl Fn(PlanRef, usize) -> Node) -> PlanRef {
    (1..=length).fold(Node::Table { name: vec!["sales".into()], at: None }.plan(), |input, index| {
        step(input, index).plan()
    })
}

fn with_column(input: PlanRef, name: String, from: String) -> Node {
    Node::WithColumns {
        input,
        columns: vec![(name, Expr::call("+", [Expr::column(from), Expr::literal(1)]))],
    }
}

#[test]
fn a_thousand_added_columns_are_ordinary() {
    let previous = |index: usize| if index == 1 { "id".into() } else { format!("c{}", index - 1) };
    let cases = [
        (
            "independent",
            chain(1000, |input, index| with_column(input, format!("c{index}"), "id".into())),
            1006,
        ),
        (
            "each from the last",
            chain(1000, |input, index| with_column(input, format!("c{index}"), previous(index))),
            1006,
        ),
        ("one column replaced", chain(1000, |input, _| with_column(input, "id".into(), "id".into())), 6),
    ];
    for (name, plan, columns) in cases {
        assert_eq!(planner().query(&plan).unwrap().plan.schema().fields().len(), columns, "{name}");
    }
}

#[test]
fn long_generated_queries_are_ordinary() {
    let repeated = |count, separator, each: fn(usize) -> String| {
        (0..count).map(each).collect::<Vec<_>>().join(separator)
    };
    query(&format!("SELECT id FROM sales WHERE {}", repeated(1000, " OR ", |n| format!("note = 'n{n}'"))))
        .unwrap();
    query(&format!("SELECT id FROM sales WHERE id IN ({})", repeated(20_000, ", ", |n| n.to_string())))
        .unwrap();
    query(&repeated(500, " UNION ALL ", |n| format!("SELECT {n}, 'x'"))).unwrap();
}

#[test]
fn plans_do_not_double_with_each_step() {
    let step = |n| format!("t{n} AS (SELECT if(id > 5, id - 1, id + 1) AS id FROM t{} WHERE id <> 0)", n - 1);
    let steps: Vec<_> = (1..14).map(step).collect();
    let guards: String = (0..16).map(|n| format!("({n} / id > 0 {} ", ["AND", "OR"][n % 2])).collect();
    for sql in [
        format!("WITH t0 AS (TABLE sales), {} SELECT * FROM t13", steps.join(", ")),
        format!("SELECT {guards}true{} AS r FROM sales", ")".repeat(16)),
    ] {
        let printed = query(&sql).unwrap().plan.display_indent().to_string().len();
        assert!(printed < 1 << 20, "{printed} bytes for {sql}");
    }
}

#[test]
fn a_query_past_a_limit_is_refused() {
    let doubling: Vec<_> = (1..40)
        .map(|n| format!("t{n} AS (SELECT * FROM t{0} UNION ALL SELECT * FROM t{0})", n - 1))
        .collect();
    let cases = [
        ("nesting", format!("SELECT {}1{}", "(".repeat(100_000), ")".repeat(100_000))),
        ("nesting", format!("SELECT 1{}", " + 1".repeat(100_000))),
        ("nesting", format!("{}sales{}", "SELECT * FROM (".repeat(5_000), ")".repeat(5_000))),
        ("nesting of a type", format!("SELECT NULL::{}INT{}", "ARRAY<".repeat(200), ">".repeat(200))),
        ("operators", format!("WITH t0 AS (SELECT 1), {} SELECT * FROM t39", doubling.join(", "))),
        ("size", format!("SELECT {}id{} FROM sales", "nullif(".repeat(40), ", 0)".repeat(40))),
        (
            "size",
            format!(
                "SELECT {}id{} FROM sales",
                "CASE ".repeat(40),
                " WHEN 1 THEN 1 WHEN 2 THEN 2 END".repeat(40)
            ),
        ),
        ("grouping sets", format!("SELECT 1 FROM sales GROUP BY CUBE (id{})", ", id".repeat(40))),
        ("bytes", " ".repeat(9 << 20)),
    ];
    for (limit, sql) in cases {
        let error = query(&sql).unwrap_err();
        assert!(error.class == "QUERY_TOO_LARGE" && error.message.contains(limit), "{limit}: {error}");
    }
    let deep = chain(3001, |input, _| Node::Limit { input, skip: None, fetch: Some(Expr::literal(1)) });
    assert!(planner().schema(&deep).unwrap_err().message.contains("depth"));
}
