//! The relative links in the repository's Markdown files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::repository;

fn pages(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return Vec::from_iter((path.extension() == Some("md".as_ref())).then(|| path.into()));
    }
    let entries = fs::read_dir(path).unwrap().map(Result::unwrap);
    let is_source = |name: &str| name != "target" && !name.starts_with('.');
    entries
        .filter(|entry| entry.file_name().to_str().is_some_and(is_source))
        .flat_map(|entry| pages(&entry.path()))
        .collect()
}

/// Gives a page's text without its blocks of code.
fn prose(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    text.split("\n```").step_by(2).collect()
}

/// Gives the anchor that GitHub makes of a line, if that is a heading.
fn anchor(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').trim();
    let mut anchor = title.to_lowercase().replace(' ', "-");
    anchor.retain(|c| c.is_alphanumeric() || "-_".contains(c));
    Some(anchor)
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = match file {
        "" => page.into(),
        _ => page.with_file_name(file),
    };
    let has_anchor = || (prose(&target).lines().filter_map(anchor)).any(|own| own == wanted);
    target.exists() && (wanted.is_empty() || has_anchor())
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages(repository()) {
        let text = prose(&page);
        let links = (text.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            checked += 1;
            if !resolves(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(checked > 0, "no links were found");
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}
