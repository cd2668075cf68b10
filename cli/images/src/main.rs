//! Builds Meitner's images from this checkout and pushes them, with no Docker. Prints the chart's values.

mod bytecode;
mod credentials;
mod layer;
mod recipe;
mod registry;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{Parser, ValueEnum};
use oci_client::Reference;

use crate::bytecode::Compiler;
use crate::layer::Layer;
use crate::recipe::{Image, ImageBuilder};
use crate::registry::Registries;

/// Builds Meitner's images for this machine's architecture, pushes them, and prints Helm values with their digests.
///
/// Logins are read from Docker's config.json and its credential helpers.
#[derive(Parser)]
struct Args {
    /// Each image goes to PREFIX/NAME:TAG, as in registry.example.com/meitner.
    prefix: String,
    #[arg(long, default_value = env!("CARGO_PKG_VERSION"))]
    tag: String,
    /// Default: all.
    #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
    only: Vec<Image>,
    /// Build an image on this one, not on its usual base.
    #[arg(long, value_name = "NAME=IMAGE")]
    base: Vec<String>,
    /// A registry that speaks plain HTTP.
    #[arg(long, value_name = "HOST:PORT")]
    insecure: Vec<String>,
    /// Take the programs from here, and do not compile them.
    #[arg(long, value_name = "DIR")]
    binaries: Option<PathBuf>,
    /// The version of the Python in the base of env-python.
    #[arg(long, default_value = recipe::PYTHON_VERSION, value_name = "MAJOR.MINOR")]
    python_version: String,
    /// Build nothing, and make TAG stand for the images that machines of different architectures pushed with these tags.
    #[arg(long, value_delimiter = ',', value_name = "TAG,...", conflicts_with_all = ["base", "binaries"])]
    join: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    ensure!(
        cfg!(target_os = "linux"),
        "images are made of this machine's programs, so it must run Linux; or use the Containerfile"
    );
    #[expect(deprecated, reason = "aws-lc would be a second cryptography library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let base = |text: &String| {
        let (name, base) = text.split_once('=').context("--base takes NAME=IMAGE")?;
        Ok((Image::from_str(name, false).map_err(anyhow::Error::msg)?, base.to_owned()))
    };
    let bases: Vec<_> = args.base.iter().map(base).collect::<anyhow::Result<_>>()?;
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let builder = ImageBuilder { checkout, binaries: args.binaries, python_version: args.python_version };
    let registries = Registries::new(args.insecure);
    let images = if args.only.is_empty() { Image::value_variants() } else { &args.only };
    let mut values = String::new();
    let mut runtimes: BTreeMap<String, String> = BTreeMap::new();
    for &image in images {
        let name = image.name();
        let repository = format!("{}/{name}", args.prefix.trim_end_matches('/'));
        let target: Reference =
            format!("{repository}:{}", args.tag).parse().with_context(|| format!("{repository} is no image name"))?;
        // Before a build that takes minutes.
        registries.log_in(&target).await.with_context(|| format!("cannot push to {target}"))?;
        let pushed = if args.join.is_empty() {
            eprintln!("{name}: building");
            let mut recipe = builder.prepare(image).with_context(|| format!("cannot build {name}"))?;
            let given = bases.iter().find(|(of, _)| *of == image);
            let mut base: Option<Reference> =
                given.map(|(_, base)| base.as_str()).or(image.base()).map(str::parse).transpose()?;
            if image == Image::EnvPython
                && let Some(base) = &mut base
            {
                let added = add_bytecode(&mut recipe.layer, base, &builder.python_version, &registries).await;
                added.with_context(|| format!("cannot build {name} on {base}"))?;
            }
            eprintln!("{name}: pushing {target}");
            registries.push(&target, base.as_ref(), recipe).await
        } else {
            eprintln!("{name}: joining as {target}");
            registries.join(&target, &args.join).await
        };
        let digest = pushed.with_context(|| format!("cannot push {target}"))?;
        match name.split_once('-') {
            Some((role, runtime)) => {
                let key = if role == "builder" { "builder" } else { "image" };
                *runtimes.entry(runtime.to_owned()).or_default() += &format!("    {key}: {repository}@{digest}\n");
            }
            None => {
                values += &format!("image:\n  repository: {repository}\n  tag: \"{}\"\n  digest: {digest}\n", args.tag);
                // An empty one is printed too, or `helm upgrade --reuse-values` would keep an earlier one.
                let architecture = if args.join.is_empty() { registry::architecture() } else { "" };
                values += &format!("  architecture: \"{architecture}\"\n");
            }
        }
    }
    if !runtimes.is_empty() {
        values += "runtimes:\n";
        values.extend(runtimes.iter().map(|(runtime, images)| format!("  {runtime}:\n{images}")));
    }
    print!("{values}");
    Ok(())
}

/// Adds bytecode to env-python, and ties `base` to the image whose standard library that was made from.
async fn add_bytecode(
    layer: &mut Layer,
    base: &mut Reference,
    version: &str,
    registries: &Registries,
) -> anyhow::Result<()> {
    let Some(compiler) = Compiler::find(version) else {
        eprintln!("warning: python{version} is not on the PATH, so env-python gets no bytecode and starts more slowly");
        return Ok(());
    };
    *base = registries.pin(base).await?;
    compiler.add_bytecode(layer, &registries.layers(base).await?)
}
