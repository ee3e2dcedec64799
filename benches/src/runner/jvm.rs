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

pub fn version() -> Result<String> {
    let version = output_of(Command::new("java").arg("--version"))?;
    Ok(version.split(' ').take(2).collect::<Vec<_>>().join(" "))
}

/// Compiles a subject's classes into `folder`.
pub fn compile(subject: Subject, folder: &Path) -> Result<()> {
    let mut javac = Command::new("javac");
    javac
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/java"))
        .args(["-Xmaxerrs", "1", "-sourcepath", ".", "-cp"])
        .arg(class_path(folder))
        .arg("-d")
        .arg(folder)
        .arg(format!("{}.java", main_class(subject)));
    output_of(&mut javac).context(match subject {
        Subject::Netty => "Netty needs JDK 17, and libnetty-java or its jars in NETTY_CLASSPATH",
        _ => "the JDK's timer needs JDK 17",
    })?;
    Ok(())
}

pub fn command(job: &Job) -> Command {
    let mut java = Command::new("java");
    java.args(FLAGS).arg("-cp").arg(class_path(&job.folder));
    java.arg(main_class(job.subject));
    java
}

fn main_class(subject: Subject) -> &'static str {
    match subject {
        Subject::Netty => "NettyTimers",
        _ => "JdkTimers",
    }
}

fn class_path(folder: &Path) -> OsString {
    let mut path = env::var_os("NETTY_CLASSPATH").unwrap_or(NETTY_JARS.into());
    path.push(":");
    path.push(folder);
    path
}
