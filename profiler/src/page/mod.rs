//! The summary as one page of HTML.

use crate::summary::Summary;

pub fn html(summary: &Summary) -> String {
    format!("<p>{}", summary.overview())
}
