//! `meitner secret`: edits the encrypted files of a working directory. It needs no cluster.

use std::io::{IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, bail};
use jiff::Timestamp;
use meitner_sops::{Audience, CONFIG_FILE, Editor, Keys, Listing, Recipient, SUFFIX, SopsFile, configured_recipients};
use meitner_specs::{Directory, decode_text, limits, secret_files, why_invalid_secret};

use crate::print;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The directory that holds meitner.yaml, or the specs directory.
    #[arg(short = 'C', long, global = true, default_value = ".", value_name = "DIR")]
    directory: PathBuf,
    /// Work on the Secrets of overlays/NAME. Those of previews are in the overlay `preview`.
    #[arg(long, global = true, value_name = "NAME")]
    overlay: Option<String>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Give keys of a Secret their values, and make its file if there is none.
    Set {
        /// The Secret's name.
        secret: String,
        /// A KEY alone takes its value from a prompt or from standard input, which keeps it out of the shell's history.
        #[arg(required = true, value_name = "KEY[=VALUE]")]
        entries: Vec<String>,
        /// The public keys to encrypt a new file to, with commas. Default: those of .sops.yaml, or else your own.
        #[arg(long, value_name = "RECIPIENTS")]
        age: Option<String>,
    },
    /// List the Secrets and their keys. It needs no key, and shows no value.
    List,
    /// Remove keys of a Secret, or with no key the whole Secret.
    Rm {
        /// The Secret's name.
        secret: String,
        /// The keys to remove. With none, the whole Secret is removed.
        #[arg(value_name = "KEY")]
        keys: Vec<String>,
    },
}

/// An encrypted file of the directory.
struct File {
    path: String,
    text: String,
    secrets: Vec<Listing>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match &args.action {
        Action::Set { secret, entries, age } => args.set(secret, entries, age.as_deref())?,
        Action::List => args.list()?,
        Action::Rm { secret, keys } => args.remove(secret, keys)?,
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn set(&self, secret: &str, entries: &[String], age: Option<&str>) -> anyhow::Result<()> {
        let split =
            entries.iter().map(|it| it.split_once('=').map_or((&**it, None), |(key, value)| (key, Some(value))));
        let entries = Vec::from_iter(split);
        if let Some(why) = why_invalid_secret(secret, entries.iter().map(|(key, _)| *key)) {
            bail!(why);
        }
        if entries.iter().filter(|(_, value)| value.is_none()).count() > 1 && !io::stdin().is_terminal() {
            bail!("standard input holds one value; set one key at a time");
        }
        let (path, mut editor) = match self.file_of(secret)? {
            Some(file) if age.is_some() => bail!("{} exists; change its recipients with `sops updatekeys`", file.path),
            Some(file) => (file.path.clone(), self.open(&file)?),
            None => self.create(secret, age)?,
        };
        for (key, value) in &entries {
            let value = value.map_or_else(|| ask(key), |value| Ok(value.into()))?;
            editor.set(secret, key, &value).with_context(|| format!("cannot edit {path}"))?;
        }
        self.save(&path, editor)?;
        let keys = Vec::from_iter(entries.iter().map(|(key, _)| *key));
        print::line(format!("Set {} of Secret {secret} in {path}", keys.join(", ")));
        Ok(())
    }

    fn list(&self) -> anyhow::Result<()> {
        let mut rows = vec![["SECRET", "KEYS", "FILE"].map(String::from)];
        for File { path, secrets, .. } in self.files()? {
            for Listing { name, keys } in secrets {
                rows.push([name, Vec::from_iter(keys.into_keys()).join(", "), path.clone()]);
            }
        }
        print::table(rows);
        Ok(())
    }

    fn remove(&self, secret: &str, keys: &[String]) -> anyhow::Result<()> {
        let file = self.file_of(secret)?.with_context(|| format!("there is no Secret {secret}"))?;
        let path = &file.path;
        if !keys.is_empty() {
            let mut editor = self.open(&file)?;
            keys.iter().try_for_each(|key| editor.remove_key(secret, key))?;
            self.save(path, editor)?;
            print::line(format!("Removed {} of Secret {secret} from {path}", keys.join(", ")));
        } else if SopsFile::parse(path, &file.text)?.document_count() > 1 {
            let mut editor = self.open(&file)?;
            editor.remove_secret(secret)?;
            self.save(path, editor)?;
            print::line(format!("Removed Secret {secret} from {path}"));
        } else {
            fs::remove_file(self.directory.join(path)).with_context(|| format!("cannot remove {path}"))?;
            print::line(format!("Removed {path}"));
        }
        Ok(())
    }

    fn files(&self) -> anyhow::Result<Vec<File>> {
        let tree = Directory::new(&self.directory).scan()?;
        let read = |path: &str| {
            let bytes = fs::read(self.directory.join(path))?;
            let text = decode_text(path, &bytes).map_err(|problem| anyhow::anyhow!(problem.message))?;
            anyhow::Ok(File { path: path.to_owned(), secrets: SopsFile::parse(path, &text)?.secrets(), text })
        };
        let paths = secret_files(&tree, "", self.overlay.as_deref());
        paths.into_iter().map(|path| read(path).with_context(|| format!("cannot read {path}"))).collect()
    }

    fn file_of(&self, secret: &str) -> anyhow::Result<Option<File>> {
        let mut files = self.files()?;
        files.retain(|file| file.secrets.iter().any(|listing| listing.name == secret));
        if let [first, second, ..] = &files[..] {
            bail!("Secret {secret} is in both {} and {}", first.path, second.path);
        }
        Ok(files.pop())
    }

    fn keys(&self) -> Result<Keys, meitner_sops::Error> {
        Keys::of_user(if self.overlay.as_deref() == Some("preview") {
            Audience::Previews
        } else {
            Audience::Production
        })
    }

    fn open(&self, File { path, text, .. }: &File) -> anyhow::Result<Editor> {
        self.keys().and_then(|keys| Editor::open(path, text, &keys)).with_context(|| format!("cannot edit {path}"))
    }

    /// Begins the file of a new Secret, and gives its path.
    fn create(&self, secret: &str, age: Option<&str>) -> anyhow::Result<(String, Editor)> {
        let path = match &self.overlay {
            Some(overlay) => format!("overlays/{overlay}/{secret}{SUFFIX}"),
            None => format!("secrets/{secret}{SUFFIX}"),
        };
        if self.directory.join(&path).exists() {
            bail!("{path} exists, but Git ignores it or it has no Secret {secret}");
        }
        let recipients = match age {
            Some(recipients) => Recipient::list(recipients)?,
            None => self.default_recipients(&path)?,
        };
        let editor = Editor::create(secret, &recipients).with_context(|| format!("cannot make {path}"))?;
        Ok((path, editor))
    }

    /// The recipients that the nearest configuration of sops gives a file, or else the user's own.
    fn default_recipients(&self, path: &str) -> anyhow::Result<Vec<Recipient>> {
        let directory = self.directory.canonicalize()?;
        let Some(top) = directory.ancestors().find(|above| above.join(CONFIG_FILE).is_file()) else {
            return Ok(self.keys().context("name the recipients with --age, or use your own key")?.recipients());
        };
        let config = top.join(CONFIG_FILE);
        let below = directory.strip_prefix(top)?.join(path);
        let read = || {
            let bytes = fs::read(&config)?;
            let text = decode_text(CONFIG_FILE, &bytes).map_err(|problem| anyhow::anyhow!(problem.message))?;
            anyhow::Ok(configured_recipients(&text, &below.to_string_lossy())?)
        };
        read().with_context(|| format!("cannot use {}", config.display()))
    }

    fn save(&self, path: &str, editor: Editor) -> anyhow::Result<()> {
        let text = editor.finish(Timestamp::now())?;
        if text.len() > limits::OBJECT_BYTES {
            bail!("{path} would be larger than {} MiB", limits::OBJECT_BYTES >> 20);
        }
        replace(&self.directory.join(path), &text).with_context(|| format!("cannot write {path}"))
    }
}

/// Reads a value from the terminal without showing it, or else from standard input.
fn ask(key: &str) -> anyhow::Result<Vec<u8>> {
    if io::stdin().is_terminal() {
        return Ok(rpassword::prompt_password(format!("Value of {key}: "))?.into_bytes());
    }
    let mut value = Vec::new();
    io::stdin().read_to_end(&mut value)?;
    if value.is_empty() {
        bail!("standard input is empty; for an empty value, write {key}=");
    }
    // `echo` ends its one line. A file of several lines, or of no text, stays as it is.
    match str::from_utf8(&value) {
        Ok(text) if text.lines().count() == 1 => Ok(text.lines().collect::<String>().into_bytes()),
        _ => Ok(value),
    }
}

/// Replaces a file in one step, so that `meitner dev` never reads half of it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(text.as_bytes())?;
    Ok(draft.persist(path).map(drop)?)
}
