//! The sections of a PTX module as pieces, of which an extract takes those that it needs.
//!
//! `.debug_info` is cut between its outermost entries, and any other section wherever something refers to it. The pieces
//! are copied as they are, apart from the offsets in them, so what this does not know of DWARF passes through.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use cudap_ptx::{Field, Module, Section};

use super::entries::{Distance, Entries, Role};

const INFO: &str = ".debug_info";
const ABBREVIATIONS: &str = ".debug_abbrev";
/// The sections that are kept whole.
const WHOLE: [&str; 2] = [ABBREVIATIONS, ".debug_macinfo"];

/// The index of a section, and an offset in it.
type Place = (usize, usize);

struct Piece {
    section: usize,
    bytes: Range<usize>,
    role: Role,
}

/// All sections of one module.
pub(super) struct DebugData {
    sections: Vec<Section>,
    /// By place. Each section ends with an empty one.
    pieces: Vec<Piece>,
    /// What the name of a section or of a label in one stands for.
    places: HashMap<String, Place>,
    /// Those of `.debug_info`.
    distances: Vec<Distance>,
}

/// The pieces that an extract has.
pub(super) struct Selection<'a> {
    data: &'a DebugData,
    is_kept: Vec<bool>,
}

impl DebugData {
    /// Reads the sections that have these lines. None if one is not understood.
    pub fn parse(ptx: &Module, sections: impl Iterator<Item = Range<usize>>) -> Option<Self> {
        let sections: Vec<_> = sections.map(|lines| Section::parse(ptx, lines)).collect::<Option<_>>()?;
        let (mut places, mut cuts) = (HashMap::new(), BTreeMap::new());
        for (index, section) in sections.iter().enumerate() {
            if places.insert(section.name.clone(), (index, 0)).is_some() {
                return None;
            }
            places.extend(section.labels.iter().map(|(offset, label)| (label.clone(), (index, *offset))));
        }
        let mut data = Self { sections, pieces: Vec::new(), places, distances: Vec::new() };
        let referred = data.sections.iter().flat_map(|section| &section.fields).filter_map(|field| data.target(field));
        for (index, offset) in referred.chain(data.places.values().copied()) {
            let Section { name, bytes, .. } = &data.sections[index];
            if name != INFO && offset < bytes.len() {
                cuts.insert((index, offset), if WHOLE.contains(&&**name) { Role::Always } else { Role::Referred });
            }
        }
        if let Some(&(info, _)) = data.places.get(INFO) {
            let entries = Entries::read(&data.sections[info], &data.sections[data.places.get(ABBREVIATIONS)?.0])?;
            cuts.extend(entries.cuts.into_iter().map(|(offset, role)| ((info, offset), role)));
            data.distances = entries.distances;
        }
        cuts.extend(data.sections.iter().enumerate().map(|(index, it)| ((index, it.bytes.len()), Role::Referred)));
        for (&(section, start), &role) in &cuts {
            if let Some(last) = data.pieces.last_mut().filter(|last| last.section == section) {
                last.bytes.end = start;
            }
            data.pieces.push(Piece { section, bytes: start..start, role });
        }
        Some(data)
    }

    /// Where a field points, if that is in a section.
    fn target(&self, field: &Field) -> Option<Place> {
        let (section, start) = *self.places.get(&field.symbol)?;
        Some((section, start.checked_add(field.addend()?)?))
    }

    fn piece_at(&self, place: Place) -> usize {
        self.pieces.partition_point(|piece| (piece.section, piece.bytes.start) <= place).saturating_sub(1)
    }

    fn fields(&self, piece: &Piece) -> &[Field] {
        self.sections[piece.section].fields_in(&piece.bytes)
    }

    fn distances(&self, piece: &Piece) -> &[Distance] {
        let index = |offset| self.distances.partition_point(|distance| distance.bytes.start < offset);
        let is_info = self.sections[piece.section].name == INFO;
        if is_info { &self.distances[index(piece.bytes.start)..index(piece.bytes.end)] } else { &[] }
    }

    /// What describes the code and the variables that have `names`, and the variables that `is_wanted` picks, with all
    /// that this refers to.
    pub fn select(&self, names: &HashSet<&str>, is_wanted: impl Fn(&str) -> bool) -> Selection<'_> {
        let is_root = |piece: &Piece| match piece.role {
            Role::Always => true,
            Role::Definition => {
                self.fields(piece).first().is_none_or(|it| names.contains(&*it.symbol) || is_wanted(&it.symbol))
            }
            Role::Referred => false,
        };
        let mut work: Vec<_> = (0..self.pieces.len()).filter(|index| is_root(&self.pieces[*index])).collect();
        work.extend(names.iter().filter_map(|name| self.places.get(*name)).map(|place| self.piece_at(*place)));
        let mut is_kept = vec![false; self.pieces.len()];
        while let Some(index) = work.pop() {
            if !std::mem::replace(&mut is_kept[index], true) {
                let piece = &self.pieces[index];
                let entries =
                    self.distances(piece).iter().filter(|it| it.is_reference).map(|it| (piece.section, it.to));
                let places = self.fields(piece).iter().filter_map(|field| self.target(field)).chain(entries);
                work.extend(places.map(|place| self.piece_at(place)));
            }
        }
        Selection { data: self, is_kept }
    }
}

impl<'a> Selection<'a> {
    fn pieces(&self) -> impl Iterator<Item = &'a Piece> {
        self.data.pieces.iter().zip(&self.is_kept).filter(|(_, is_kept)| **is_kept).map(|(piece, _)| piece)
    }

    /// The symbols and labels that it names.
    pub fn symbols(&self) -> impl Iterator<Item = &'a str> {
        self.pieces().flat_map(|piece| self.data.fields(piece)).map(|field| field.symbol.as_str())
    }

    /// Its text, for a module that has `names`. The address of anything else becomes 0, as a linker would make it.
    pub fn print(&self, names: &HashSet<&str>) -> String {
        let data = self.data;
        let mut sections: Vec<_> =
            data.sections.iter().map(|old| Section { name: old.name.clone(), ..Section::default() }).collect();
        let mut starts = Vec::new();
        for (piece, is_kept) in data.pieces.iter().zip(&self.is_kept) {
            let bytes = &mut sections[piece.section].bytes;
            starts.push(bytes.len());
            bytes.extend_from_slice(if *is_kept {
                &data.sections[piece.section].bytes[piece.bytes.clone()]
            } else {
                &[]
            });
        }
        // What is left out is where the next piece that is kept starts.
        let moved = |place: Place| {
            let (index, piece) = (data.piece_at(place), &data.pieces[data.piece_at(place)]);
            starts[index] + if self.is_kept[index] { place.1.min(piece.bytes.end) - piece.bytes.start } else { 0 }
        };
        for piece in self.pieces() {
            let (section, here) = (&mut sections[piece.section], |offset| moved((piece.section, offset)));
            for Distance { bytes, from, to, .. } in data.distances(piece) {
                let value = (here(*to).wrapping_sub(here(*from)) as u64).to_le_bytes();
                section
                    .bytes
                    .iter_mut()
                    .skip(here(bytes.start))
                    .zip(&value[..bytes.len()])
                    .for_each(|(it, new)| *it = *new);
            }
            for field in data.fields(piece) {
                let mut new = Field { offset: here(field.offset), ..field.clone() };
                match (data.places.get(&field.symbol), data.target(field)) {
                    (Some(base), Some(target)) if !field.rest.is_empty() => {
                        new.rest = format!(
                            "+{}",
                            moved(target) - if field.symbol.starts_with('.') { 0 } else { moved(*base) }
                        );
                    }
                    (None, _) if !field.symbol.starts_with('.') && !names.contains(&*field.symbol) => {
                        section.bytes.iter_mut().skip(new.offset).take(new.size).for_each(|byte| *byte = 0);
                        continue;
                    }
                    _ => {}
                }
                section.fields.push(new);
            }
        }
        let mut text = String::new();
        for (index, mut section) in sections.into_iter().enumerate().filter(|(_, section)| !section.bytes.is_empty()) {
            let labels = data.sections[index].labels.iter().filter(|(at, _)| self.is_kept[data.piece_at((index, *at))]);
            section.labels = labels.map(|(offset, label)| (moved((index, *offset)), label.clone())).collect();
            section.print(&mut text);
        }
        text
    }
}
