//! Columns of text for a terminal.

use cudap_debugger::text::printable;

/// Characters of a name that a line has room for. The JSON has each whole.
const WIDEST: usize = 90;

/// A name from the program, on one line and cut to size.
pub fn short(name: &str) -> String {
    let name = printable(name).replace('\n', "\\n").replace('\t', "\\t");
    match name.char_indices().nth(WIDEST - 1).filter(|_| name.chars().count() > WIDEST) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}

/// Figures aligned to the right, and last a name. Rows past `most` are only counted. It is empty if they are.
pub fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>, most: usize) -> String {
    let mut rows = rows.into_iter();
    let shown: Vec<_> = [heads.map(String::from)].into_iter().chain(rows.by_ref().take(most)).collect();
    let width = |column: usize| shown.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let line = |row: &[String; N]| {
        let figures: String = (0..N - 1).map(|column| format!("  {:>1$}", row[column], width(column))).collect();
        format!("{figures}  {}\n", short(&row[N - 1]))
    };
    match rows.count() {
        _ if shown.len() == 1 => String::new(),
        0 => format!("\n{}", shown.iter().map(line).collect::<String>()),
        more => format!("\n{}  and {more} more\n", shown.iter().map(line).collect::<String>()),
    }
}
