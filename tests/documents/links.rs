//! Links lead somewhere.

use super::{Page, pages};

fn targets(page: &Page) -> Vec<String> {
    let prose = page.parts().0.join("\n");
    let outside_code = prose.split('`').step_by(2).collect::<String>();
    let targets = outside_code.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
    targets.filter(|target| !target.contains("://")).map(String::from).collect()
}

fn anchors(page: &Page) -> Vec<String> {
    let headings = page.parts().0.into_iter().filter_map(|line| line.strip_prefix('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
    };
    headings.map(anchor).collect()
}

#[test]
fn each_link_has_its_file_and_heading() {
    let pages = pages();
    let leads_somewhere = |page: &Page, target: &str| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let path = if file.is_empty() { page.path() } else { page.path().with_file_name(file) };
        let Ok(path) = path.canonicalize() else { return false };
        let mut linked = pages.iter().filter(|it| it.path().canonicalize().is_ok_and(|it| it == path));
        anchor.is_empty() || linked.any(|linked| anchors(linked).iter().any(|it| it == anchor))
    };
    let links = pages.iter().flat_map(|page| targets(page).into_iter().map(move |target| (page, target)));
    let broken = links.filter(|(page, target)| !leads_somewhere(page, target));
    let broken: Vec<_> = broken.map(|(page, target)| format!("{}: {target}", page.name)).collect();
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn the_readme_lists_each_page() {
    let pages = pages();
    let listed = targets(pages.iter().find(|page| page.name == "README.md").unwrap());
    let missing: Vec<_> = pages.iter().map(|page| &page.name).filter(|name| !listed.contains(name)).collect();
    assert_eq!(missing, ["README.md"]);
}
