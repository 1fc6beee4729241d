//! Keeps claims on GPUs, as one file each in a folder that every user of the host may write.
//!
//! A process's claim lasts while its file is locked, so it ends however the process does. A job's
//! claim lasts until it is removed or the host reboots. Both sides publish their own claim before
//! they look for others, so a job and a benchmark never both miss each other.

use std::convert::Infallible;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::model::Uuid;

const MOST_CLAIMS: usize = 10_000;
const LARGEST_CLAIM_BYTES: u64 = 64 << 10;
/// A watcher pauses this long between changes, since any user can change the folder as often as
/// they like.
const BETWEEN_CHANGES: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Process,
    Job { id: String, boot: String },
    Benchmark,
}

impl Holder {
    pub fn job(id: &str) -> Result<Self, ClaimError> {
        let file = Path::new("/proc/sys/kernel/random/boot_id");
        let boot = fs::read_to_string(file).map_err(ClaimError::at("read", file))?;
        Ok(Self::Job {
            id: id.into(),
            boot: boot.trim().into(),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub holder: Holder,
    pub gpus: Vec<Uuid>,
    #[serde(skip)]
    pub file: PathBuf,
}

impl Claim {
    pub fn is_benchmark(&self) -> bool {
        self.holder == Holder::Benchmark
    }

    pub fn touches(&self, gpus: &[Uuid]) -> bool {
        self.gpus.iter().any(|gpu| gpus.contains(gpu))
    }

    pub fn reserves(&self, gpu: &Uuid) -> bool {
        !self.is_benchmark() && self.gpus.contains(gpu)
    }

    pub fn remove(&self) -> Result<(), ClaimError> {
        match fs::remove_file(&self.file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.map_err(ClaimError::at("remove", &self.file)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}; check its owner and contents, or pass another --run-dir", .path.display())]
pub struct ClaimError {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

impl ClaimError {
    fn at(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self {
            action,
            path: path.into(),
            cause,
        }
    }
}

/// The guard holds a claim of ours. Dropping it ends the claim, unless that is a job's.
#[derive(Debug)]
pub struct ClaimGuard {
    pub claim: Claim,
    lock: File,
}

impl ClaimGuard {
    /// Lets programs started from now on keep the claim, should this process be killed.
    pub fn keep_across_exec(&self) -> io::Result<()> {
        Ok(rustix::io::fcntl_setfd(
            &self.lock,
            rustix::io::FdFlags::empty(),
        )?)
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        if !matches!(self.claim.holder, Holder::Job { .. }) {
            // Without its lock, a file that stays behind is void.
            let _ = self.claim.remove();
        }
    }
}

#[derive(Clone, Debug)]
pub struct Claims {
    folders: Vec<PathBuf>,
}

impl Claims {
    /// Reads claims from all of `run_dirs`, and writes them to the first that can be written.
    pub fn new(run_dirs: impl IntoIterator<Item = PathBuf>) -> Self {
        let folders = run_dirs.into_iter().map(|dir| dir.join("reservations"));
        Self {
            folders: folders.collect(),
        }
    }

    fn in_first_writable<T>(
        &self,
        write: impl Fn(&Path) -> io::Result<T>,
    ) -> Result<T, ClaimError> {
        let mut outcome = Err(ClaimError::at("find", Path::new("a run directory"))(
            io::ErrorKind::NotFound.into(),
        ));
        for folder in &self.folders {
            outcome = outcome.or_else(|_| {
                let written = create_shared(folder).and_then(|()| write(folder));
                written.map_err(ClaimError::at("write to", folder))
            });
        }
        outcome
    }

    /// Makes the folder, for users who could not.
    pub fn prepare(&self) -> Result<(), ClaimError> {
        self.in_first_writable(|_| Ok(()))
    }

    pub fn publish(&self, holder: Holder, gpus: Vec<Uuid>) -> Result<ClaimGuard, ClaimError> {
        let claim = Claim {
            holder,
            gpus,
            file: PathBuf::new(),
        };
        self.in_first_writable(|folder| {
            // The extension hides the file until it is whole and locked.
            let mut draft = tempfile::Builder::new()
                .prefix("")
                .rand_bytes(12)
                .suffix(".draft")
                .tempfile_in(folder)?;
            draft.as_file().lock()?;
            draft.write_all(&serde_json::to_vec(&claim)?)?;
            draft
                .as_file()
                .set_permissions(Permissions::from_mode(0o644))?;
            draft.as_file().sync_data()?;
            let file = draft.path().with_extension("json");
            Ok(ClaimGuard {
                lock: draft.persist(&file)?,
                claim: Claim {
                    file,
                    ..claim.clone()
                },
            })
        })
    }

    /// Lists the claims in force. An error stands for claims that cannot be known.
    pub fn list(&self) -> Vec<Result<Claim, ClaimError>> {
        let mut claims = Vec::new();
        for folder in &self.folders {
            match files_in(folder) {
                Ok(files) => claims.extend(files.iter().filter_map(|file| match read(file) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                    read => read.map_err(ClaimError::at("read", file)).transpose(),
                })),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => claims.push(Err(ClaimError::at("read", folder)(error))),
            }
        }
        claims
    }

    /// Gives the claims in force, if all of them are known.
    pub fn all(&self) -> Result<Vec<Claim>, ClaimError> {
        self.list().into_iter().collect()
    }

    /// Calls `changed` at once, and whenever a claim may have begun or ended. It blocks until
    /// inotify fails. It misses a folder that is made later, so it only lets a reader look less
    /// often.
    pub fn watch(&self, changed: impl Fn()) -> io::Result<Infallible> {
        let mut events = File::from(inotify::init(CreateFlags::CLOEXEC)?);
        // A killed process leaves its file, and only closes it.
        let kinds = WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::CLOSE_WRITE;
        loop {
            for folder in &self.folders {
                let _ = inotify::add_watch(&events, folder, kinds);
            }
            changed();
            std::thread::sleep(BETWEEN_CHANGES);
            match events.read(&mut [0; 4096]) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }
}

/// Makes a folder like `/tmp`, in which anybody adds files and removes only their own.
fn create_shared(folder: &Path) -> io::Result<()> {
    let create = |folder: &Path, mode| {
        if folder.is_dir() {
            return Ok(());
        }
        fs::create_dir_all(folder)?;
        // A umask would have narrowed a mode given at creation.
        fs::set_permissions(folder, Permissions::from_mode(mode))
    };
    folder
        .parent()
        .map_or(Ok(()), |run_dir| create(run_dir, 0o755))?;
    create(folder, 0o1777)
}

fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for (seen, entry) in fs::read_dir(folder)?.enumerate() {
        if seen == MOST_CLAIMS {
            return Err(io::Error::other(format!(
                "it holds over {MOST_CLAIMS} files"
            )));
        }
        let file = entry?.path();
        if file.extension() == Some("json".as_ref()) {
            files.push(file);
        }
    }
    Ok(files)
}

/// Reads a claim, or gives `None` if it has ended.
fn read(path: &Path) -> io::Result<Option<Claim>> {
    // Any user can put a link or a pipe here.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let text = io::read_to_string((&file).take(LARGEST_CLAIM_BYTES))?;
    let claim = Claim {
        file: path.into(),
        ..serde_json::from_str(&text).map_err(|_| io::Error::other("it is not a reservation"))?
    };
    let in_force = match &claim.holder {
        Holder::Job { id, .. } => claim.holder == Holder::job(id).map_err(io::Error::other)?,
        _ => match file.try_lock_shared() {
            Ok(()) => false,
            Err(TryLockError::WouldBlock) => true,
            Err(TryLockError::Error(error)) => return Err(error),
        },
    };
    if !in_force {
        // Another user's file stays until its owner or root comes by.
        let _ = claim.remove();
    }
    Ok(in_force.then_some(claim))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims() -> (tempfile::TempDir, Claims) {
        let dir = tempfile::tempdir().unwrap();
        let claims = Claims::new([dir.path().into()]);
        (dir, claims)
    }

    #[test]
    fn a_reboot_ends_a_jobs_claim() {
        let (_dir, claims) = claims();
        let earlier = Holder::Job {
            id: "1".into(),
            boot: "an earlier one".into(),
        };
        let stale = claims
            .publish(earlier, vec!["GPU-a".into()])
            .unwrap()
            .claim
            .clone();
        let current = claims
            .publish(Holder::job("2").unwrap(), vec!["GPU-a".into()])
            .unwrap()
            .claim
            .clone();
        assert_eq!(claims.all().unwrap(), [current]);
        assert!(!stale.file.exists());
    }

    #[test]
    fn a_process_claim_without_its_lock_is_void() {
        let (_dir, claims) = claims();
        let held = claims
            .publish(Holder::Process, vec!["GPU-a".into()])
            .unwrap();
        assert_eq!(claims.all().unwrap().len(), 1);
        held.lock.unlock().unwrap();
        assert_eq!(claims.all().unwrap(), []);
    }

    #[test]
    fn a_watcher_is_told_of_a_claims_start_and_end_and_not_of_reads() {
        let (_dir, claims) = claims();
        claims.prepare().unwrap();
        let ((sender, counts), theirs) = (std::sync::mpsc::channel(), claims.clone());
        std::thread::spawn(move || theirs.watch(|| _ = sender.send(theirs.list().len())));
        let sees = |count| {
            let mut seen = std::iter::from_fn(|| counts.recv_timeout(Duration::from_secs(60)).ok());
            seen.any(|seen| seen == count)
        };
        assert!(sees(0));
        let held = claims.publish(Holder::Process, vec![]).unwrap();
        assert!(sees(1));
        assert!(counts.recv_timeout(BETWEEN_CHANGES * 3).is_err());
        drop(held);
        assert!(sees(0));
    }

    #[test]
    fn junk_pipes_and_links_are_named_and_block_nothing() {
        let (dir, claims) = claims();
        let held = claims.publish(Holder::Process, vec![]).unwrap();
        let folder = dir.path().join("reservations");
        fs::write(folder.join("junk.json"), "secret").unwrap();
        std::os::unix::fs::symlink(&held.claim.file, folder.join("link.json")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, folder.join("pipe.json"), Mode::RUSR).unwrap();
        let errors: Vec<String> = claims
            .list()
            .into_iter()
            .filter_map(|claim| Some(claim.err()?.to_string()))
            .collect();
        assert_eq!(errors.len(), 3);
        assert!(
            errors
                .iter()
                .any(|error| error.contains("junk.json: it is not a reservation")),
            "{errors:?}"
        );
    }

    #[test]
    fn the_second_run_dir_stands_in_and_both_are_read() {
        let (first, in_first) = claims();
        let (second, _) = claims();
        let blocked = Claims::new(["/proc/no-such-place".into(), second.path().into()]);
        let held = blocked.publish(Holder::Process, vec![]).unwrap();
        assert!(held.claim.file.starts_with(second.path()));
        let _other = in_first.publish(Holder::Process, vec![]).unwrap();
        let both = Claims::new([first.path().into(), second.path().into()]);
        assert_eq!(both.all().unwrap().len(), 2);
    }
}
