//! Each target, for a few seconds.

use std::process::Command;

fn fuzz(target: &str) {
    let done = Command::new(env!("CARGO_BIN_EXE_fuzz")).args([target, "--runs", "30000"]).output().unwrap();
    let summary = String::from_utf8_lossy(&done.stdout);
    assert!(done.status.success(), "{:.6000}", String::from_utf8_lossy(&done.stderr));
    // The damage must leave enough inputs whole to reach the values.
    let decoded: u32 = summary.split(' ').rev().nth(2).unwrap().parse().unwrap();
    assert!(decoded > 1000, "{summary}");
}

#[test]
fn the_binlog_decoder_survives_damage() {
    fuzz("binlog");
}

#[test]
fn the_pgoutput_decoder_survives_damage() {
    fuzz("pgoutput");
}
