//! From layers to an archive, and back.

use std::fs::{self, File};
use std::io::{self, BufReader, Cursor};
use std::path::Path;

use meitner_wire::image::Fault;
use oci_client::manifest::{IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE, OciDescriptor};
use tar::{Builder, EntryType};
use tempfile::TempDir;
use zip::ZipArchive;

use crate::Result;
use crate::files::{Files, Limits};
use crate::layer::{Layer, header};
use crate::registry::check_layers;

const LIMITS: Limits = Limits { bytes: 1 << 20, entries: 20 };

/// Makes a tar of words: `name=content`, `name*=program`, `directory/`, `link->target`, `hard=>target` and `pipe|`.
fn tar(entries: &str) -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    for entry in entries.split(' ') {
        if let Some((name, target)) = entry.split_once("->") {
            tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), name, target).unwrap();
        } else if let Some((name, target)) = entry.split_once("=>") {
            tar.append_link(&mut header(EntryType::Link, 0o644, 0), name, target).unwrap();
        } else if let Some((name, content)) = entry.split_once('=') {
            let mode = if name.ends_with('*') { 0o755 } else { 0o644 };
            let mut header = header(EntryType::Regular, mode, content.len() as u64);
            // The builder would refuse a name that climbs.
            let name = name.trim_end_matches('*');
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_cksum();
            tar.append(&header, content.as_bytes()).unwrap();
        } else if let Some(name) = entry.strip_suffix('|') {
            tar.append_data(&mut header(EntryType::Fifo, 0o644, 0), name, io::empty()).unwrap();
        } else {
            tar.append_data(&mut header(EntryType::Directory, 0o755, 0), entry, io::empty()).unwrap();
        }
    }
    tar.into_inner().unwrap()
}

fn zip_of(layers: &[Vec<u8>], sub_path: &str) -> Result<Vec<u8>> {
    let scratch = TempDir::new().unwrap();
    let mut files = Files::new(scratch.path(), LIMITS)?;
    for layer in layers {
        files.add_layer(layer.as_slice())?;
    }
    let zip = scratch.path().join("zip");
    files.write_zip(Path::new(sub_path), File::create(&zip).unwrap())?;
    Ok(fs::read(zip).unwrap())
}

/// The archive of some layers, in the words of [`tar`].
fn flattened(layers: &[&str], sub_path: &str) -> Result<String> {
    let zip = zip_of(&Vec::from_iter(layers.iter().copied().map(tar)), sub_path)?;
    let mut zip = ZipArchive::new(Cursor::new(zip)).unwrap();
    let mut words = Vec::new();
    for index in 0..zip.len() {
        let entry = zip.by_index(index).unwrap();
        let name = entry.name().unwrap().into_owned();
        let mark = match entry.unix_mode().unwrap() & 0o100 {
            _ if entry.is_dir() => "",
            _ if entry.is_symlink() => "->",
            0 => "=",
            _ => "*=",
        };
        words.push(format!("{name}{mark}{}", io::read_to_string(entry).unwrap()));
    }
    Ok(words.join(" "))
}

#[track_caller]
fn assert_refused(layers: &[&str], sub_path: &str, cause: &str) {
    let error = flattened(layers, sub_path).unwrap_err();
    assert!(error.fault == Fault::Invalid && error.message.contains(cause), "{error:?}");
}

#[test]
fn an_upper_layer_replaces_files_and_adds_to_directories() {
    let layers = ["./ ./a=1 d/x=1 e/x=1 f=1 pipe|", "/a*=2 d/ d/y=2 e=2 f/ f/y=2"];
    assert_eq!(flattened(&layers, "").unwrap(), "a*=2 d/ d/x=1 d/y=2 e=2 f/ f/y=2");
}

#[test]
fn a_whiteout_deletes_only_what_lower_layers_have() {
    assert_eq!(flattened(&["a=1 d/x=1 d.txt=1", "b=2 .wh.a= .wh.b= .wh.d="], "").unwrap(), "b=2 d.txt=1");
    let layers = ["d/old=1 d/sub/old=1 kept=1", "d/sub/new=2 d/.wh..wh..opq="];
    assert_eq!(flattened(&layers, "").unwrap(), "d/ d/sub/ d/sub/new=2 kept=1");
}

#[test]
fn a_sub_path_takes_one_directory() {
    let layers = ["app/run*=1 app-two/x=1 etc/out->/nowhere now->app empty/"];
    for sub_path in ["app", "app/", "now"] {
        assert_eq!(flattened(&layers, sub_path).unwrap(), "run*=1");
    }
    assert_refused(&layers, "app/run", "no directory");
    assert_refused(&layers, "absent", "no directory");
    assert_refused(&layers, "empty", "no files");
}

#[test]
fn links_are_followed_within_the_image_and_made_relative() {
    let layers = ["shared=1 app/lib/x=1 app/alias->lib app/bin/x->/app/lib/x app/copy=>shared", "app/alias/y=2"];
    assert_eq!(flattened(&layers, "app").unwrap(), "alias->lib bin/ bin/x->../lib/x copy=1 lib/ lib/x=1 lib/y=2");
}

#[test]
fn nothing_leads_out() {
    assert_refused(&["../a=1"], "", "leads out of the image");
    assert_refused(&["a=1 up->../a"], "", "leads out of the image");
    assert_refused(&["a=1 python->/usr/bin/python"], "", "leads out of the code");
    assert_refused(&["other=1 app/a=1 app/b->../other"], "app", "leads out of the code");
    assert_refused(&["a=>absent"], "", "leads to no file");
    assert_refused(&["a=1 b->c c->b"], "", "too many links");
    assert_refused(&["a=1 a/b=1"], "", "both a file and a directory");
}

#[test]
fn limits_count_every_layer_and_every_hard_link() {
    let large = format!("a={}", "x".repeat(600 << 10));
    assert_refused(&[large.as_str(), large.as_str()], "", "more than 1 MiB");
    assert_refused(&[large.as_str(), "b=>a"], "", "more than 1 MiB");
    assert_refused(&["a=1"; 21], "", "more than 20 files");
}

#[test]
fn a_cut_layer_is_the_images_fault() {
    let mut layer = tar(&format!("a={}", "x".repeat(2000)));
    layer.truncate(1000);
    assert_eq!(zip_of(&[layer], "").unwrap_err().fault, Fault::Invalid);
}

#[test]
fn a_manifest_is_refused_before_its_layers_are_downloaded() {
    let layer = |kind: &str, size| OciDescriptor { media_type: kind.into(), size, ..OciDescriptor::default() };
    let gzip = |size| layer(IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE, size);
    assert_eq!(check_layers(&[gzip(60), gzip(40)], 100), Ok(()));
    let zstd = layer("application/vnd.oci.image.layer.v1.tar+zstd", 1);
    for layers in [vec![gzip(60), gzip(41)], vec![gzip(-1)], vec![gzip(0); 129], vec![zstd]] {
        assert!(check_layers(&layers, 100).is_err());
    }
}

#[test]
fn an_archive_that_is_pushed_and_pulled_keeps_its_bytes() {
    let scratch = TempDir::new().unwrap();
    let long = "n".repeat(150);
    let zip = zip_of(&[tar(&format!("run*=1 lib/x=2 bin/x->../lib/x {long}/ link->{long}"))], "").unwrap();
    let path = scratch.path().join("zip");
    fs::write(&path, &zip).unwrap();
    let [one, two] = [(); 2].map(|()| Layer::of_zip(File::open(&path).unwrap(), scratch.path(), LIMITS).unwrap());
    assert_eq!(one.digest, two.digest);

    let mut files = Files::new(scratch.path(), LIMITS).unwrap();
    files.add_layer(BufReader::new(one.gzip.reopen().unwrap())).unwrap();
    files.write_zip(Path::new(""), File::create(&path).unwrap()).unwrap();
    assert_eq!(fs::read(path).unwrap(), zip);
}
