//! Builds each subject's program, or says why it cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::catalog::Subject;
use crate::job::Job;

const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");
/// Where Debian's `libnetty-java` puts them.
const NETTY_JARS: &str = "/usr/share/java/netty-common.jar:/usr/share/java/jctools-core.jar";
const JVM_FLAGS: [&str; 7] = [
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

/// A program and its first arguments.
type Launcher = Vec<OsString>;

pub struct Launchers(BTreeMap<Subject, Launcher>);

impl Launchers {
    pub fn prepare(subjects: &BTreeSet<Subject>, scratch: &Path, notes: &mut Vec<String>) -> Self {
        let mut launchers = BTreeMap::new();
        for &subject in subjects {
            let launcher = match subject {
                Subject::Netty | Subject::Jdk => java(subject, scratch, notes),
                Subject::Go => go(scratch, notes),
                _ => rust(subject),
            };
            match launcher {
                Ok(launcher) => drop(launchers.insert(subject, launcher)),
                Err(error) => notes.push(format!("Skipped {subject}: {error:#}.")),
            }
        }
        Launchers(launchers)
    }

    pub fn has(&self, subject: Subject) -> bool {
        self.0.contains_key(&subject)
    }

    pub fn command(&self, job: &Job) -> Command {
        let launcher = &self.0[&job.subject];
        let mut command = Command::new(&launcher[0]);
        command.args(&launcher[1..]).args(job.arguments());
        command
    }
}

fn rust(subject: Subject) -> Result<Launcher> {
    ensure!(
        cfg!(feature = "peers") || !subject.is_peer(),
        "it needs --features peers"
    );
    let mut program = env::current_exe()?;
    if subject == Subject::TokioAlt && !cfg!(tokio_unstable) {
        program = build_with_unstable_tokio(&program)?;
    }
    Ok(vec![program.into(), "child".into()])
}

/// Builds this program again in a target folder of its own, so the flag touches no other build.
fn build_with_unstable_tokio(this_program: &Path) -> Result<PathBuf> {
    let cargo = env::var_os("CARGO").context("it is only built under `cargo run`")?;
    let target = this_program
        .ancestors()
        .nth(2)
        .context("no target folder")?
        .join("tokio-unstable");
    let mut flags = env::var_os("RUSTFLAGS").unwrap_or_default();
    flags.push(" --cfg tokio_unstable");
    eprintln!(
        "Building tokio-alt in {}; `--skip tokio-alt` saves the wait",
        target.display()
    );
    let mut build = Command::new(cargo);
    build.current_dir(PACKAGE).env("RUSTFLAGS", flags);
    build.args([
        "build",
        "--quiet",
        "--release",
        "--features=peers",
        "--bin=compare",
    ]);
    output_of(build.arg("--target-dir").arg(&target))?;
    Ok(target.join("release/compare"))
}

fn java(subject: Subject, scratch: &Path, notes: &mut Vec<String>) -> Result<Launcher> {
    let classes = scratch.join(subject.to_string());
    fs::create_dir_all(&classes)?;
    let mut class_path = vec![classes.clone()];
    let mut main = "JdkTimers";
    if subject == Subject::Netty {
        main = "NettyTimers";
        let jars = env::var_os("NETTY_CLASSPATH").unwrap_or(NETTY_JARS.into());
        class_path.extend(env::split_paths(&jars));
        let found = class_path.iter().all(|jar| jar.exists());
        ensure!(
            found,
            "install libnetty-java, or name its jars in NETTY_CLASSPATH"
        );
    }
    let class_path = env::join_paths(class_path)?;
    let mut javac = Command::new("javac");
    javac
        .current_dir(Path::new(PACKAGE).join("drivers/java"))
        .args(["-sourcepath", "."]);
    output_of(
        javac
            .arg("-cp")
            .arg(&class_path)
            .arg("-d")
            .arg(classes)
            .arg(format!("{main}.java")),
    )?;
    note_version(subject, Command::new("java").arg("--version"), notes)?;

    let mut launcher: Launcher = vec!["java".into(), "-cp".into(), class_path];
    launcher.extend(JVM_FLAGS.into_iter().chain([main]).map(OsString::from));
    Ok(launcher)
}

fn go(scratch: &Path, notes: &mut Vec<String>) -> Result<Launcher> {
    let program = scratch.join("go-driver");
    let mut build = Command::new("go");
    build.current_dir(Path::new(PACKAGE).join("drivers/go"));
    output_of(build.args(["build", "-buildvcs=false", "-o"]).arg(&program))?;
    note_version(Subject::Go, Command::new("go").arg("version"), notes)?;
    Ok(vec![program.into()])
}

fn note_version(subject: Subject, ask: &mut Command, notes: &mut Vec<String>) -> Result<()> {
    let version = output_of(ask)?;
    notes.push(format!(
        "{subject} ran on {}.",
        version.lines().next().unwrap_or_default()
    ));
    Ok(())
}

/// Runs a tool to its end and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let tool = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {tool} from PATH"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{tool} failed: {}", errors.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
