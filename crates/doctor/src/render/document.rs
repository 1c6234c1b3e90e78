//! Headings, paragraphs and tables. All text is escaped here, on its way out, so that nothing from a log is
//! obeyed by a terminal or by a Markdown viewer.

use crate::report::excerpt;

const TEXT_WIDTH: usize = 100;
const INDENT: &str = "  ";
const LONGEST_TEXT: usize = 2000;

#[derive(Debug, Clone, Default)]
pub struct Document(Vec<Block>);

#[derive(Debug, Clone)]
pub(super) enum Block {
    /// A line that is never wrapped.
    Line(String),
    Title(String),
    Heading(String),
    Label(String),
    Paragraph(String),
    /// A list item, after its marker.
    Item(String, String),
    /// The doctor's own settings or code, which belong to the item before them.
    Code(String),
    /// The first row is the header. The columns in the range hold numbers.
    Table(Vec<Vec<String>>, std::ops::Range<usize>),
}

impl Document {
    pub(super) fn push(&mut self, block: Block) {
        self.0.push(block);
    }

    /// With `colour`, headings are bold.
    pub fn text(&self, colour: bool) -> String {
        let bold = |text: &str| if colour { format!("\x1b[1m{}\x1b[0m", plain(text)) } else { plain(text) };
        self.join(false, |block| match block {
            Block::Line(text) => plain(text),
            Block::Title(text) | Block::Heading(text) => bold(text),
            Block::Label(text) => format!("{INDENT}{}", bold(text)),
            Block::Paragraph(text) => wrap(INDENT, text),
            Block::Item(marker, text) => wrap(&format!("{INDENT}{marker} "), text),
            Block::Code(code) => indented(code, &INDENT.repeat(4)),
            Block::Table(rows, numbers) => indented(&aligned(rows, numbers), INDENT),
        })
    }

    pub fn markdown(&self) -> String {
        self.join(true, |block| match block {
            Block::Line(text) | Block::Paragraph(text) => escaped(text),
            Block::Title(text) => format!("## {}", escaped(text)),
            Block::Heading(text) => format!("### {}", escaped(text)),
            Block::Label(text) => format!("**{}**", escaped(text)),
            Block::Item(marker, text) => format!("{marker} {}", escaped(text)),
            Block::Code(code) => indented(&format!("```\n{code}\n```"), "   "),
            Block::Table(rows, numbers) => {
                let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
                let mut lines: Vec<_> =
                    rows.iter().map(|row| line(row.iter().map(|cell| escaped(cell)).collect())).collect();
                let rule = (0..rows[0].len())
                    .map(|column| if numbers.contains(&column) { "--:" } else { "---" }.to_owned());
                lines.insert(1, line(rule.collect()));
                lines.join("\n")
            }
        })
    }

    /// A blank line parts blocks, except within a list.
    fn join(&self, markdown: bool, write: impl Fn(&Block) -> String) -> String {
        let mut out = String::new();
        for (index, block) in self.0.iter().enumerate() {
            let close = match (index.checked_sub(1).map(|before| &self.0[before]), block) {
                (None, _) | (Some(Block::Item(..) | Block::Code(_)), Block::Item(..) | Block::Code(_)) => {
                    true
                }
                (Some(Block::Label(_)), _)
                | (Some(Block::Title(_) | Block::Line(_)), Block::Paragraph(_)) => !markdown,
                _ => false,
            };
            out.push_str(if close { "" } else { "\n" });
            out.push_str(&write(block));
            out.push('\n');
        }
        out
    }
}

fn plain(text: &str) -> String {
    excerpt(text, LONGEST_TEXT)
}

fn escaped(text: &str) -> String {
    let mut out = String::new();
    for character in plain(text).chars() {
        match character {
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '&' => out.push_str("&amp;"),
            // A zero-width space keeps a name from becoming a mention or a mail link.
            '@' => out.push_str("@&#8203;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => out.extend(['\\', character]),
            _ => out.push(character),
        }
    }
    out.replace("://", "&#58;//").replace("www.", "www&#46;")
}

fn wrap(first_indent: &str, text: &str) -> String {
    let mut lines = vec![first_indent.to_owned()];
    for word in plain(text).split(' ') {
        let width = lines.last().map_or(0, |line| line.chars().count());
        if width > first_indent.len() && width + word.chars().count() > TEXT_WIDTH {
            lines.push(" ".repeat(first_indent.len()));
        }
        lines.last_mut().into_iter().for_each(|line| line.extend([word, " "]));
    }
    lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
}

fn indented(text: &str, indent: &str) -> String {
    text.lines().map(|line| format!("{indent}{line}")).collect::<Vec<_>>().join("\n")
}

fn aligned(rows: &[Vec<String>], numbers: &std::ops::Range<usize>) -> String {
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| plain(cell)).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows[0].len()).map(width).collect();
    let cell = |(column, (cell, &width)): (usize, (&String, &usize))| {
        if numbers.contains(&column) { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
    };
    let line =
        |row: &Vec<String>| row.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("   ");
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

/// A table row from values of any kind.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(super) use row;
