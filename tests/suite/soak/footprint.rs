//! What a process holds, and whether that stays flat.

use std::ffi::c_int;
use std::fs;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Anonymous memory: the program's own pages come and go with the host's cache.
    pub kibibytes: usize,
    pub descriptors: usize,
    pub threads: usize,
}

impl Footprint {
    /// `None` if the process has ended.
    pub fn of(id: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
        let field = |name| {
            let (_, rest) = status.split_once(name)?;
            rest.split_whitespace().next()?.parse().ok()
        };
        Some(Self {
            kibibytes: field("RssAnon:")?,
            descriptors: fs::read_dir(format!("/proc/{id}/fd")).ok()?.count(),
            threads: field("Threads:")?,
        })
    }

    /// This process's, with the bytes that are allocated in place of those that are resident.
    /// That leaves out the allocator's own holes, and so shows a far smaller leak.
    #[expect(unsafe_code)]
    pub fn of_own_heap() -> Self {
        #[repr(C)]
        struct Mallinfo([c_int; 10]);
        // SAFETY: glibc's function takes nothing, and returns ten ints.
        unsafe extern "C" {
            safe fn mallinfo() -> Mallinfo;
        }
        let Mallinfo([_, _, _, _, mapped, _, _, in_arenas, _, _]) = mallinfo();
        Self {
            kibibytes: (mapped + in_arenas) as usize / 1024,
            ..Self::of(std::process::id()).unwrap()
        }
    }

    /// A burst of work raises the peaks of a trace, but only a leak raises its floor.
    fn floor(trace: &[Self]) -> Self {
        let least = |part: fn(&Self) -> usize| trace.iter().map(part).min().unwrap();
        Self {
            kibibytes: least(|each| each.kibibytes),
            descriptors: least(|each| each.descriptors),
            threads: least(|each| each.threads),
        }
    }
}

/// Whether the last fifth of a trace is within `slack` of the second. The first is for warming up.
#[must_use]
pub fn is_flat(name: &str, trace: &[Footprint], slack: Footprint) -> bool {
    let fifth = |n: usize| Footprint::floor(&trace[trace.len() * n / 5..trace.len() * (n + 1) / 5]);
    let floors = [0, 1, 2, 3, 4].map(fifth);
    eprintln!(
        "{name}, the least in each fifth: {:?} KiB, {:?} descriptors, {:?} threads",
        floors.map(|floor| floor.kibibytes),
        floors.map(|floor| floor.descriptors),
        floors.map(|floor| floor.threads),
    );
    let [_, early, _, _, late] = floors;
    late.kibibytes <= early.kibibytes + slack.kibibytes
        && late.descriptors <= early.descriptors + slack.descriptors
        && late.threads <= early.threads + slack.threads
}

#[test]
fn a_leak_of_each_kind_is_seen_and_a_burst_is_not_taken_for_one() {
    super::alone(|| {
        let slack = Footprint {
            kibibytes: 1024,
            ..Footprint::default()
        };
        fn trace<T>(mut step: impl FnMut(usize) -> T) -> Vec<Footprint> {
            let look = |n| (step(n), Footprint::of(std::process::id()).unwrap()).1;
            (0..20).map(look).collect()
        }
        let open = || fs::File::open("/dev/null").unwrap();
        let bursts = trace(|n| (n % 2 == 0).then(|| Vec::from_iter((0..n).map(|_| open()))));
        assert!(is_flat("bursts", &bursts, slack));
        let memory = trace(|_| vec![1_u8; 256 << 10].leak());
        let heap = (0..20).map(|_| (vec![1_u8; 256 << 10].leak(), Footprint::of_own_heap()).1);
        let heap = heap.collect();
        let descriptors = trace(|_| std::mem::forget(open()));
        let threads = trace(|_| std::thread::spawn(std::thread::park));
        for leak in [memory, heap, descriptors, threads] {
            assert!(!is_flat("a leak", &leak, slack));
        }
    });
}
