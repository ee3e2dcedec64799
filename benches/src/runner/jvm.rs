//! Builds and starts the measured process of a Java subject.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::catalog::Subject;
use crate::job::Job;
use crate::tool::output_of;

/// Where Debian's `libnetty-java` puts them.
const NETTY_JARS: &str = "/usr/share/java/netty-common.jar:/usr/share/java/jctools-core.jar";
const FLAGS: [&str; 7] = [
    // A heap tuned in Netty's favour: a collector with no concurrent work, and a large young
    // generation in huge pages, faulted in before anything is measured.
    "-XX:+UseParallelGC",
    "-Xms512m",
    "-Xmn384m",
    "-XX:+AlwaysPreTouch",
    "-XX:+UseTransparentHugePages",
    // The standard output is for the runner alone.
    "-Xlog:disable",
    "-Xlog:all=warning:stderr",
];

/// Compiles the classes into `folder`, and returns Java's version.
pub fn compile(folder: &Path) -> Result<String> {
    let mut javac = Command::new("javac");
    javac.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/java"));
    javac
        .args(["-sourcepath", ".", "-cp"])
        .arg(class_path(folder));
    javac
        .arg("-d")
        .arg(folder)
        .args(["JdkTimers.java", "NettyTimers.java"]);
    output_of(&mut javac).context(
        "netty and jdk need Java 17, and libnetty-java or Netty's jars in NETTY_CLASSPATH",
    )?;
    let version = output_of(Command::new("java").arg("--version"))?;
    Ok(version.split(' ').take(2).collect::<Vec<_>>().join(" "))
}

pub fn command(job: &Job) -> Command {
    let mut java = Command::new("java");
    java.args(FLAGS).arg("-cp").arg(class_path(&job.folder));
    java.arg(match job.subject {
        Subject::Netty => "NettyTimers",
        _ => "JdkTimers",
    });
    java
}

fn class_path(folder: &Path) -> OsString {
    let mut path = env::var_os("NETTY_CLASSPATH").unwrap_or(NETTY_JARS.into());
    path.push(":");
    path.push(folder);
    path
}
