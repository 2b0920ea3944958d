//! The lines of a lowered kernel's PTX that the conditions pass replaces.

use cudap_ptx::Module;

use crate::ids::SiteId;
use crate::symbols::{MARKER_FILE, MARKER_LINES, Points};

/// What the code at a hook has to do.
pub(crate) enum HookKind {
    /// Sets this 32-bit register to whether the program enters the point.
    Enter(String),
    /// Stops the program, whose threads have stored their variables. The `.loc` is that of the site for steps.
    Stop(String),
}

/// One line of the PTX. It is marked as the point's site for breakpoints.
pub(crate) struct Hook {
    pub line: usize,
    /// The index of its point.
    pub point: usize,
    pub kind: HookKind,
}

/// Gives each `cudap.enter` and `cudap.stop` of `ptx` a line of its own, with code that enters no point. Only the event of
/// the former is left in the cubin, for breakpoints to bind to.
pub(super) fn make_inert(ptx: &Module, points: &Points) -> (String, Vec<Hook>) {
    let (mut lines, mut hooks, mut files) = (Vec::<String>::new(), Vec::new(), Vec::new());
    let first_file = ptx.files().map(|(_, file)| file.number as usize).max().unwrap_or(0) + 1;
    let (mut loc, mut is_in_dwarf) = ("", false);
    for line in ptx.lines(0..ptx.line_count()).filter(|line| !line.is_empty()) {
        // ptxas ignores all of the DWARF but the names of inlined functions.
        is_in_dwarf = line.strip_prefix(".section").map_or(is_in_dwarf, |name| !name.contains(".debug_str"));
        loc = if line.starts_with(".loc\t") || line.starts_with(".loc ") { line } else { loc };
        let words: Vec<_> = line.split([' ', ',', ';']).filter(|word| !word.is_empty()).collect();
        let point = words.get(1).and_then(|number| number.parse().ok()).filter(|_| line.starts_with("cudap."));
        let Some((point, frame)) = point.and_then(|it: usize| Some((it, points.all.get(it)?.frames.last()?))) else {
            lines.extend((!is_in_dwarf).then(|| line.into()));
            continue;
        };
        // ptxas drops a `.loc` that changes only the file, so the two sites of a point differ in their lines too.
        let mut mark = |site: SiteId, offset: u32| {
            let path = format!("{}/{MARKER_FILE}{site}", frame.file.display());
            let index = files.iter().position(|known| *known == path).unwrap_or(files.len());
            files.extend((index == files.len()).then_some(path));
            format!(".loc {} {} 0", first_file + index, frame.line % MARKER_LINES + offset)
        };
        lines.push(mark(points.site(point), MARKER_LINES));
        let (code, kind) = match words.get(2) {
            Some(register) => (format!("pmevent 7; mov.u32 {register}, 0;"), HookKind::Enter(register.to_string())),
            None => ("pmevent 6;".into(), HookKind::Stop(mark(Points::step_site(point), 2 * MARKER_LINES))),
        };
        hooks.push(Hook { line: lines.len(), point, kind });
        lines.extend([code, loc.into()]);
    }
    let after_files = lines.iter().rposition(|line| line.starts_with(".file")).map_or(lines.len(), |last| last + 1);
    let declared = (first_file..).zip(files).map(|(number, path)| format!(".file {number} \"{path}\""));
    lines.splice(after_files..after_files, declared);
    (lines.join("\n") + "\n", hooks)
}
