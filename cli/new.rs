use super::{Outcome, source};
use std::fs;
use std::path::PathBuf;

/// Start a project: a small program that fits a curve, with a test
#[derive(clap::Args)]
pub struct New {
    /// The folder for its `main.dream`; it is made if need be, and nothing in it is overwritten
    #[arg(value_name = "NAME", value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

impl New {
    pub fn execute(self) -> Outcome {
        let path = self.folder.join("main.dream");
        let failure = |error| format!("cannot write `{}`: {}", path.display(), source::reason(&error));
        fs::create_dir_all(&self.folder).map_err(failure)?;
        if path.symlink_metadata().is_ok() {
            return Err(format!("`{}` exists already; choose another name", path.display()));
        }
        dreamc_writes::replace(&path, include_bytes!("new.dream")).map_err(failure)?;
        source::print(format!(
            "wrote `{}`; in its folder, try `dreamc run main.dream` and `dreamc test main.dream`\n",
            path.display()
        ))?;
        Ok(0)
    }
}
