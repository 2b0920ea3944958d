//! The descriptions of view types, which make a class such as `mdspan` read as the array that it stands for.
//!
//! The built-in ones are in `builtin.json`, in the same form as the user's.

mod file;
mod formulas;
mod layout;
mod pattern;
mod scope;

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use file::Description;
pub use file::ViewsError;
pub(super) use formulas::{Formula, Formulas};
use layout::Failure;
pub(super) use layout::MAX_EXTENT;

use crate::symbols::{NullThread, ThreadContext, Type, Unavailable};
use crate::value::{DescribedViews, Value, View, described_views, set_views};

/// The file in a project, and that in the user's folder of settings.
const PROJECT_FILE: &str = ".cudap/views.json";
const USER_FILE: &str = "cudap/views.json";

/// How many views may be read to read one. A description can use another view, or its own.
const MAX_DEPTH: u32 = 4;

/// Descriptions in the order in which they are tried.
#[derive(Default)]
struct Index {
    by_identifier: HashMap<String, Vec<Rc<Description>>>,
    /// Those that name no type.
    by_first_member: HashMap<String, Vec<Rc<Description>>>,
}

impl Index {
    fn add(&mut self, descriptions: Vec<Description>) {
        for description in descriptions.into_iter().map(Rc::new) {
            let (map, mut keys) = match &description.ty {
                Some(ty) => (&mut self.by_identifier, ty.identifiers().unwrap_or_default()),
                None => (&mut self.by_first_member, vec![&*description.members[0]]),
            };
            keys.dedup();
            keys.into_iter().for_each(|key| map.entry(key.into()).or_default().push(description.clone()));
        }
    }

    /// What each description that matches the object's type makes of it.
    fn apply<'a>(
        &'a self,
        object: &'a Value,
        thread: &'a dyn ThreadContext,
    ) -> impl Iterator<Item = Result<(View, &'a Description), Failure>> {
        let unnamed = object.shape().first().and_then(|member| self.by_first_member.get(*member));
        self.by_identifier.get(object.ty.identifier()).into_iter().chain(unnamed).flatten().filter_map(
            move |description| {
                let view = |elements| (View { elements, is_indexed_by_call: description.call }, &**description);
                Some(match description.elements(object, &description.captures(object)?, thread) {
                    Err(Failure::Unavailable(why)) => Ok(view(Err(why))),
                    other => other.map(|elements| view(Ok(elements))),
                })
            },
        )
    }
}

/// The user's descriptions, and the built-in ones.
#[derive(Default)]
pub(crate) struct Views {
    users: Index,
    builtin: OnceCell<Index>,
    depth: Cell<u32>,
}

impl Views {
    /// Reads the files of the user and of the projects that `folders` are in, and makes all values of this thread use
    /// them. Returns why any file is not used.
    pub(crate) fn install<'a>(folders: impl Iterator<Item = &'a Path>) -> Vec<ViewsError> {
        let in_project = |folder: &Path| folder.ancestors().map(|it| it.join(PROJECT_FILE)).find(|it| it.is_file());
        let settings = std::env::var_os("XDG_CONFIG_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".config")));
        let files =
            folders.filter_map(in_project).chain(settings.map(|it| it.join(USER_FILE)).filter(|it| it.is_file()));
        let (mut views, mut seen, mut errors) = (Self::default(), std::collections::HashSet::new(), Vec::new());
        for path in files.filter(|path| seen.insert(path.clone())) {
            match file::read(&path) {
                Ok(descriptions) => views.users.add(descriptions),
                Err(why) => errors.push(why),
            }
        }
        set_views(Rc::new(views));
        errors
    }

    fn builtin(&self) -> &Index {
        self.builtin.get_or_init(|| {
            let mut index = Index::default();
            index.add(file::parse(include_str!("builtin.json")).expect("the built-in descriptions are valid"));
            index
        })
    }

    /// The first description that fits wins, so that each version of a library can have its own. If only the user's
    /// match and none fits, the value says why.
    fn find<'a>(&'a self, object: &'a Value, thread: &'a dyn ThreadContext) -> Option<(View, Option<&'a Description>)> {
        let mut failure = None;
        let own =
            self.users.apply(object, thread).find_map(|view| view.map_err(|why| _ = failure.get_or_insert(why)).ok());
        let found = own.or_else(|| self.builtin().apply(object, thread).find_map(Result::ok));
        found.map(|(view, description)| (view, Some(description))).or_else(|| {
            let why = Unavailable::Unreadable(format!("its description in views.json does not fit: {}", failure?));
            Some((View { elements: Err(why), is_indexed_by_call: false }, None))
        })
    }
}

impl DescribedViews for Views {
    fn view(&self, object: &Value, thread: &dyn ThreadContext) -> Option<View> {
        let depth = self.depth.replace(self.depth.get() + 1);
        let view = (depth < MAX_DEPTH).then(|| self.find(object, thread)).flatten();
        self.depth.set(depth);
        view.map(|(view, _)| view)
    }
}

/// Calls `work` with the layout of the views of type `ty`, if that can be told from the type.
pub(super) fn with_formulas<T>(ty: &Arc<Type>, work: impl FnOnce(&Formulas) -> T) -> Option<T> {
    let (views, object): (Rc<dyn Any>, _) = (described_views()?, formulas::at_zero(ty));
    let (_, description) = views.downcast_ref::<Views>()?.find(&object, &NullThread)?;
    Some(work(&description?.formulas(&object)?))
}

#[cfg(test)]
mod tests;
