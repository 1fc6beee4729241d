use gpuvitals::internal::workloads::sources::job_mapping;

use super::*;

pub fn flag(host: &Nvml) -> String {
    format!(
        "--workloads.job-mapping-dir={}",
        host.path("jobs").display()
    )
}

#[test]
fn jobs_come_from_the_mapping_directory_and_from_reservations() {
    let host = Nvml::new(3);
    let mapping = &[("source", "job_mapping")];
    let daemon = watch(&host, &[&flag(&host), "--metric-names=native,dcgm-4.9"]);
    daemon.await_value(SOURCE_UP, mapping, Some(0.0));
    let (code, finding) = doctor(&host, &flag(&host), "job_mapping");
    assert!(code == 1 && finding.contains("No such file"), "{finding}");

    write(&host, "jobs/0", "11\n12\n11\n");
    write(&host, "jobs/README", "not a GPU\n");
    write(&host, "jobs/7", "on a GPU that is not watched\n");
    assert_eq!(run(&host, "reserve 0-1 --job 12").0, 0);
    daemon.await_value(SOURCE_UP, mapping, Some(1.0));
    let page = await_workloads(&daemon, &["0 job 11", "0 job 12", "1 job 12"]);
    assert_eq!(
        rows(&page, "DCGM_FI_DEV_BOARD_POWER_WATTS", &["gpu", "hpc_job"]),
        ["0 11", "0 12", "1 12", "2"]
    );

    write(&host, "jobs/0", "");
    assert_eq!(run(&host, "free --job 12").0, 0);
    await_workloads(&daemon, &[]);
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let host = Nvml::new(1);
    let read = |bytes: &[u8]| {
        write(&host, "jobs/0", bytes);
        job_mapping::read(&host.path("jobs"))
    };
    let clean = read(b"11\n12\n");
    assert_eq!(clean.holds.as_ref().unwrap().len(), 2);
    for bytes in [
        &b"11\r\n12"[..],
        b"11\r12\r",
        b"\xef\xbb\xbf11\n\n 12 \n\n",
        b"\xff\xfe1\x001\x00\n\x001\x002\x00",
    ] {
        assert_eq!(read(bytes), clean, "{bytes:?}");
    }
}

#[test]
fn a_bad_file_is_named_and_costs_no_other_files_jobs() {
    let host = Nvml::new(1);
    write(&host, "jobs/0", "11\n");
    write(&host, "private", "secret\n");
    fs::create_dir(host.path("jobs/2")).unwrap();
    let expect = |cause: &str| {
        let listing = job_mapping::read(&host.path("jobs"));
        let problem = listing.problem.unwrap();
        assert!(
            problem.contains("jobs/1") && problem.contains(cause),
            "{problem}"
        );
        assert_eq!(listing.holds.unwrap().len(), 1);
    };
    symlink(host.path("private"), host.path("jobs/1")).unwrap();
    expect("symbolic link");
    for (bytes, cause) in [
        (b"1\n".repeat(40_000), "64 KiB"),
        (b"1".repeat(257), "256 bytes"),
        (b"1\x002\x00".into(), "UTF-8"),
        (b"caf\xe9".into(), "UTF-8"),
    ] {
        write(&host, "jobs/1", bytes);
        expect(cause);
    }
}
