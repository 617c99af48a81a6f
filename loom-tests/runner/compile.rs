//! Building the library's tests with other primitives in `src/sync`.

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::{Command, Stdio};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Returns the program's path. `profile` must be one whose directory no other build uses.
pub fn tests(profile: &str, cfgs: &str) -> Result<PathBuf> {
    let output = Command::new(env::var("CARGO")?)
        .args(["test", "--package", "ringpool", "--lib", "--profile", profile, "--no-run"])
        .arg("--message-format=json-render-diagnostics")
        .env("RUSTFLAGS", format!("{} {cfgs}", env::var("RUSTFLAGS").unwrap_or_default()))
        .stderr(Stdio::inherit())
        .output()?;
    let messages = String::from_utf8(output.stdout)?;
    let path =
        messages.rsplit_once(r#""executable":""#).and_then(|(_, rest)| rest.split('"').next());
    Ok(path.filter(|_| output.status.success()).ok_or("the tests did not build")?.into())
}
