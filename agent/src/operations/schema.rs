//! What an operation reads and writes, from its schema: `aten::add_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)`.

use crate::shared::Class;

/// Common operations whose results are all among their inputs, or are 0 or 1. Leaving them out saves time.
const SELECTING: &str = "cat clone contiguous embedding fill_ flatten full gather index index_select masked_fill masked_fill_ \
    ones ones_like relu relu_ reshape select_backward slice_backward stack threshold_backward where zero_ zeros zeros_like";
/// Those that also convert them, which may overflow.
const CONVERTING: &str = "_to_copy copy_ to type_as";

/// An argument or a result.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Parameter<'a> {
    pub name: &'a str,
    /// Whether it is a list that may hold floating-point numbers, or tensors of them.
    pub is_list: bool,
    pub is_read: bool,
    pub is_written: bool,
}

#[derive(Debug)]
pub struct Schema<'a> {
    /// It has no overload's name.
    pub name: &'a str,
    /// The worst that it can make of finite numbers and infinities.
    pub makes: Class,
    pub arguments: Vec<Parameter<'a>>,
    /// One that may be left partly unwritten does not count as written.
    pub results: Vec<Parameter<'a>>,
}

/// The items of a list with commas, which may have brackets in it.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_end = move |character| {
        depth += i32::from("([".contains(character)) - i32::from(")]".contains(character));
        character == ',' && depth == 0
    };
    list.split(is_end).map(str::trim).filter(|item| !item.is_empty())
}

/// `Tensor(a!)[] self`, or `Tensor`, or `int dim=0`.
fn parameter(text: &str) -> Parameter<'_> {
    let declaration = text.split_once('=').map_or(text, |(declaration, _)| declaration);
    let (kind, name) =
        declaration.rsplit_once(' ').filter(|(_, name)| !name.contains(')')).unwrap_or((declaration, ""));
    let is_list =
        kind.contains('[') && ["Tensor", "Scalar", "float"].contains(&kind.split(['(', '[']).next().unwrap_or(""));
    Parameter { name, is_list, is_read: true, is_written: kind.contains('!') }
}

impl<'a> Schema<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?;
        let ((arguments, results), name) = (rest.rsplit_once(") -> ")?, name.split('.').next()?);
        let results = results.strip_prefix('(').and_then(|it| it.strip_suffix(')')).unwrap_or(results);
        let is_among = |names: &str| names.split(' ').any(|own| name.strip_prefix("aten::") == Some(own));
        // One that only makes room leaves what was there, or fills it with NaNs if PyTorch is to be deterministic.
        let makes = match name.contains("empty") || name.starts_with("aten::resize") || is_among(SELECTING) {
            true => Class::Finite,
            false if is_among(CONVERTING) => Class::Infinite,
            false => Class::Nan,
        };
        let (mut schema, mut is_keyword) = (Self { name, makes, arguments: Vec::new(), results: Vec::new() }, false);
        for item in items(arguments) {
            is_keyword |= item == "*";
            let mut argument = parameter(item);
            argument.is_read = !(argument.is_written && (is_keyword || name == "aten::copy_"));
            // Normalisations update their statistics, and their schemas do not say so.
            argument.is_written |= argument.name.starts_with("running_");
            schema.arguments.extend((item != "*").then_some(argument));
        }
        // The later results of an internal operation are what it saves for its backward pass, and may have padding.
        let saves = name.starts_with("aten::_") && !name.contains("backward");
        let result = |(index, item)| Parameter { is_written: index == 0 || !saves, ..parameter(item) };
        schema.results = items(results).enumerate().map(result).collect();
        Some(schema)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each argument and each result by its name, with `<` if it is an argument that is read, and `>` if it is written.
    fn roles(text: &str) -> String {
        let schema = Schema::parse(text).unwrap();
        let role = |it: &Parameter, is_argument: bool| {
            let marks = [(it.is_list, "[]"), (it.is_read && is_argument, "<"), (it.is_written, ">")];
            marks.iter().filter(|(is_set, _)| *is_set).fold(it.name.to_string(), |text, (_, mark)| text + mark)
        };
        let arguments = Vec::from_iter(schema.arguments.iter().map(|it| role(it, true)));
        let results = Vec::from_iter(schema.results.iter().map(|it| role(it, false)));
        format!("{}({}) {}", schema.name, arguments.join(" "), results.join(","))
    }

    #[test]
    fn a_schema_tells_what_is_read_and_what_is_written() {
        for (schema, expected) in [
            ("aten::div_.Tensor(Tensor(a!) self, Tensor other) -> Tensor(a!)", "aten::div_(self<> other<) >"),
            ("aten::mm.out(Tensor self, Tensor mat2, *, Tensor(a!) out) -> Tensor(a!)", "aten::mm(self< mat2< out>) >"),
            ("aten::copy_(Tensor(a!) self, Tensor src) -> Tensor(a!)", "aten::copy_(self> src<) >"),
            (
                "aten::_foreach_div_.ScalarList(Tensor(a!)[] self, Scalar[] scalars) -> ()",
                "aten::_foreach_div_(self[]<> scalars[]<) ",
            ),
            ("aten::split(Tensor(a -> *) self, int[2] dim=[0, 1]) -> Tensor(a)[]", "aten::split(self< dim<) []>"),
            (
                "aten::f(Tensor?[] indices, ScalarType[] types) -> (Tensor values, Tensor rest)",
                "aten::f(indices< types<) values>,rest>",
            ),
            (
                "aten::batch_norm(Tensor input, Tensor? running_var) -> Tensor",
                "aten::batch_norm(input< running_var<>) >",
            ),
            ("aten::_attend(Tensor q) -> (Tensor output, Tensor sums)", "aten::_attend(q<) output>,sums"),
            ("aten::_attend_backward(Tensor q) -> (Tensor, Tensor)", "aten::_attend_backward(q<) >,>"),
        ] {
            assert_eq!(roles(schema), expected);
        }
        assert!(Schema::parse("aten::add").is_none());
        let makes = |name| Schema::parse(&format!("aten::{name}(Tensor self) -> Tensor")).unwrap().makes;
        let expected = [Class::Finite, Class::Finite, Class::Infinite, Class::Nan];
        assert_eq!(["new_empty", "where.self", "to.dtype", "index_add"].map(makes), expected);
    }
}
