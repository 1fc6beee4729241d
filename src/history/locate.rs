//! Chooses which history a command reads when it is not told.

use std::path::{Path, PathBuf};

use super::database::file;

/// Chooses between the user's own directory and the service's. If both have a history, the user's
/// wins, and the note says so.
pub fn locate(own: Option<PathBuf>, service: &Path) -> (Option<PathBuf>, Option<String>) {
    // A history that this user may not see is still there, and opening it names the cause.
    let is_there = |dir: &Path| file(dir).try_exists().unwrap_or(dir == service);
    match own {
        _ if own.as_deref() == Some(service) || !is_there(service) => (own, None),
        Some(own) if is_there(&own) => {
            let note = format!(
                "reading your own history in {}; for the service's, pass --data-dir {}",
                own.display(),
                service.display()
            );
            (Some(own), Some(note))
        }
        _ => (Some(service.into()), None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_services_history_is_found_and_a_second_one_is_mentioned() {
        let [own, service] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (own, service) = (own.path().to_owned(), service.path());
        let found = || locate(Some(own.clone()), service);
        assert_eq!(found(), (Some(own.clone()), None));
        std::fs::write(file(service), "").unwrap();
        assert_eq!(found(), (Some(service.into()), None));
        assert_eq!(locate(None, service), (Some(service.into()), None));
        std::fs::write(file(&own), "").unwrap();
        let (path, note) = found();
        assert_eq!(path, Some(own.clone()));
        assert!(
            note.unwrap()
                .ends_with(&format!("--data-dir {}", service.display()))
        );
    }
}
