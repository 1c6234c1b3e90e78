//! `show`, its HTML form, and `tail`: answers that are worked out while the plan is converted.

use std::fmt::Write;

use arrow::array::AsArray;
use spillgate_sql::Result;
use spillgate_sql::ast::{Expr, Node, PlanRef};

use crate::client::Call;
use crate::convert::limit;
use crate::error::illegal_argument;
use crate::outcome::joined;
use crate::{local, proto};

const MIN_WIDTH: usize = 3;

struct Cells {
    names: Vec<String>,
    rows: Vec<Vec<String>>,
    /// Says that there are more rows, or is empty.
    footer: String,
}

fn cells(call: &Call, input: PlanRef, wanted: i32, truncate: i32) -> Result<Cells> {
    let schema = call.schema(&input)?;
    let wanted = wanted.clamp(0, i32::MAX - 1);
    let items = (0..schema.fields().len()).map(|at| Expr::call("to_pretty_string", [Expr::Ordinal(at)]));
    let shown = call.collect(
        "show",
        &Node::Project { input: limit(input, wanted + 1).plan(), items: items.collect() }.plan(),
    )?;
    let row = |row| {
        shown
            .columns()
            .iter()
            .map(move |column| shorten(escape(column.as_string::<i32>().value(row)), truncate))
    };
    let footer = match wanted {
        _ if shown.num_rows() <= wanted as usize => String::new(),
        1 => "only showing top 1 row".into(),
        _ => format!("only showing top {wanted} rows"),
    };
    Ok(Cells {
        names: schema.fields().iter().map(|field| escape(field.name())).collect(),
        rows: (0..shown.num_rows().min(wanted as usize)).map(|at| row(at).collect()).collect(),
        footer,
    })
}

fn escape(text: &str) -> String {
    const CONTROLS: [(char, &str); 7] = [
        ('\n', "\\n"),
        ('\r', "\\r"),
        ('\t', "\\t"),
        ('\x0c', "\\f"),
        ('\x08', "\\b"),
        ('\x0b', "\\v"),
        ('\x07', "\\a"),
    ];
    CONTROLS.iter().fold(text.into(), |text, (control, escaped)| text.replace(*control, escaped))
}

fn shorten(text: String, truncate: i32) -> String {
    match usize::try_from(truncate) {
        Ok(most @ 1..4) => text.chars().take(most).collect(),
        Ok(most @ 4..) if text.chars().count() > most => {
            text.chars().take(most - 3).chain("...".chars()).collect()
        }
        _ => text,
    }
}

/// Columns on a terminal, by Spark's rule.
fn width(text: &str) -> usize {
    let is_wide = |letter: &char| {
        matches!(*letter as u32, 0x1100..=0x115f | 0x2e80..=0xa4cf | 0xac00..=0xd7a3 | 0xf900..=0xfaff
            | 0xfe10..=0xfe19 | 0xfe30..=0xfe6f | 0xff00..=0xff60 | 0xffe0..=0xffe6)
    };
    text.encode_utf16().count() + text.chars().filter(is_wide).count()
}

fn widest<'a>(cells: impl IntoIterator<Item = &'a String>) -> usize {
    cells.into_iter().map(|cell| width(cell)).fold(MIN_WIDTH, usize::max)
}

fn pad(text: &str, to: usize, align_right: bool) -> String {
    let padding = " ".repeat(to - width(text));
    if align_right { padding + text } else { format!("{text}{padding}") }
}

fn table(Cells { names, rows, footer }: &Cells, align_right: bool) -> String {
    let column = |at: usize| rows.iter().chain([names]).map(move |row| &row[at]);
    let widths: Vec<_> = (0..names.len()).map(|at| widest(column(at))).collect();
    let rule = format!("+{}+\n", widths.iter().map(|width| "-".repeat(*width)).collect::<Vec<_>>().join("+"));
    let line = |row: &Vec<String>| {
        let padded: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| pad(cell, *width, align_right)).collect();
        format!("|{}|\n", padded.join("|"))
    };
    format!("{rule}{}{rule}{}{rule}{footer}", line(names), rows.iter().map(line).collect::<String>())
}

fn records(Cells { names, rows, footer }: &Cells) -> String {
    if rows.is_empty() {
        return "(0 rows)".into();
    }
    let (name_width, value_width) = (widest(names), widest(rows.iter().flatten()));
    let mut out = String::new();
    for (at, row) in rows.iter().enumerate() {
        let title = format!("-RECORD {at}");
        _ = writeln!(
            out,
            "{title}{}",
            "-".repeat((name_width + value_width + 5).saturating_sub(title.len()))
        );
        for (name, value) in names.iter().zip(row) {
            _ = writeln!(out, " {} | {} ", pad(name, name_width, false), pad(value, value_width, false));
        }
    }
    out + footer
}

pub fn text(call: &Call, input: PlanRef, request: &proto::ShowString) -> Result<Node> {
    let cells = cells(call, input, request.num_rows, request.truncate)?;
    local::text(
        "show_string",
        if request.vertical { records(&cells) } else { table(&cells, request.truncate > 0) },
    )
}

pub fn html(call: &Call, input: PlanRef, request: &proto::HtmlString) -> Result<Node> {
    let Cells { names, rows, footer } = cells(call, input, request.num_rows, request.truncate)?;
    let header = maud::html! { tr { @for name in &names { th { (name) } } } };
    let body = rows.iter().map(|row| maud::html! { tr { @for cell in row { td { (cell) } } } });
    let lines: String = [header].into_iter().chain(body).map(|line| line.into_string() + "\n").collect();
    let footer = if footer.is_empty() { footer } else { footer + "\n" };
    local::text("html_string", format!("<table border='1'>\n{lines}</table>\n{footer}"))
}

pub fn tail(call: &Call, input: &PlanRef, wanted: i32) -> Result<Node> {
    let wanted =
        usize::try_from(wanted).map_err(|_| illegal_argument("tail needs a count of zero or more."))?;
    let rows = call.run("tail", input)?;
    let (mut batches, mut missing) = (Vec::new(), wanted.min(rows.count()));
    for run in rows.runs(0).into_iter().rev() {
        if missing == 0 {
            break;
        }
        let batch = joined(&rows, run)?;
        let taken = missing.min(batch.num_rows());
        batches.push(batch.slice(batch.num_rows() - taken, taken));
        missing -= taken;
    }
    batches.reverse();
    Ok(Node::Local { schema: rows.schema().clone(), batches })
}
