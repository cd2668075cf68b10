//! The part of [age's format](https://c2sp.org/age) in which sops keeps a data key: X25519, armor, and one chunk.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::{hkdf, hmac};
use x25519_dalek::x25519;

use crate::{Keys, Recipient};

const BEGIN: &str = "-----BEGIN AGE ENCRYPTED FILE-----";
const END: &str = "-----END AGE ENCRYPTED FILE-----";
const VERSION: &str = "age-encryption.org/v1";
const STANZA: &str = "-> X25519 ";
const HEADER_END: &str = "\n---";
const ARMOR_LINE_BYTES: usize = 48;
/// The nonce with which the file key is wrapped.
const ZERO_NONCE: [u8; 12] = [0; 12];
/// The nonce of a chunk that is both the first and the last.
const ONLY_CHUNK: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1];

/// Encrypts a data key to one recipient. It gives `None` for a public key that would protect nothing.
pub(crate) fn encrypt(data_key: &[u8; 32], recipient: Recipient) -> Option<String> {
    let (file_key, nonce, ephemeral): ([u8; 16], [u8; 16], [u8; 32]) = rand::random();
    let share = Recipient::of(ephemeral).0;
    let wrapping = wrapping_key(x25519(ephemeral, recipient.0), share, recipient)?;
    let wrapped = BASE64_STANDARD_NO_PAD.encode(seal(&wrapping, ZERO_NONCE, &file_key)?);
    let header = format!("{VERSION}\n{STANZA}{}\n{wrapped}{HEADER_END}", BASE64_STANDARD_NO_PAD.encode(share));
    let mac = BASE64_STANDARD_NO_PAD.encode(hmac::sign(&header_key(&file_key)?, header.as_bytes()));
    let payload = seal(&derive(&file_key, &nonce, "payload")?, ONLY_CHUNK, data_key)?;
    let file = [format!("{header} {mac}\n").as_bytes(), &nonce, &payload].concat();
    let lines = String::from_iter(file.chunks(ARMOR_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line) + "\n"));
    Some(format!("{BEGIN}\n{lines}{END}\n"))
}

/// Decrypts a data key. It gives `None` if it is for none of the keys, or is damaged.
pub(crate) fn decrypt(armored: &str, keys: &Keys) -> Option<[u8; 32]> {
    let encoded = String::from_iter(armored.trim().strip_prefix(BEGIN)?.strip_suffix(END)?.split_whitespace());
    let file = BASE64_STANDARD.decode(encoded).ok()?;
    let header_length = file.windows(HEADER_END.len()).position(|it| it == HEADER_END.as_bytes())? + HEADER_END.len();
    let (header, rest) = file.split_at(header_length);
    let (mac, rest) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')?);
    let (nonce, payload) = rest[1..].split_at_checked(16)?;

    let lines = Vec::from_iter(str::from_utf8(header).ok()?.strip_prefix(VERSION)?.lines());
    let file_key = lines.windows(2).find_map(|stanza| unwrap_file_key(stanza[0], stanza[1], keys))?;
    hmac::verify(&header_key(&file_key)?, header, &BASE64_STANDARD_NO_PAD.decode(mac.trim_ascii()).ok()?).ok()?;
    open(&derive(&file_key, nonce, "payload")?, ONLY_CHUNK, payload)?.try_into().ok()
}

/// The file key in a stanza of the header, if that is for one of the keys.
fn unwrap_file_key(arguments: &str, body: &str, keys: &Keys) -> Option<Vec<u8>> {
    let share: [u8; 32] = BASE64_STANDARD_NO_PAD.decode(arguments.strip_prefix(STANZA)?).ok()?.try_into().ok()?;
    let wrapped = BASE64_STANDARD_NO_PAD.decode(body).ok()?;
    keys.0.iter().find_map(|&private| {
        open(&wrapping_key(x25519(private, share), share, Recipient::of(private))?, ZERO_NONCE, &wrapped)
    })
}

fn wrapping_key(shared: [u8; 32], share: [u8; 32], recipient: Recipient) -> Option<[u8; 32]> {
    // A point of low order gives a secret that everyone knows.
    if shared == [0; 32] {
        return None;
    }
    derive(&shared, &[share, recipient.0].concat(), "age-encryption.org/v1/X25519")
}

fn header_key(file_key: &[u8]) -> Option<hmac::Key> {
    Some(hmac::Key::new(hmac::HMAC_SHA256, &derive(file_key, &[], "header")?))
}

fn derive(secret: &[u8], salt: &[u8], purpose: &str) -> Option<[u8; 32]> {
    let mut key = [0; 32];
    let extracted = hkdf::Salt::new(hkdf::HKDF_SHA256, salt).extract(secret);
    extracted.expand(&[purpose.as_bytes()], hkdf::HKDF_SHA256).ok()?.fill(&mut key).ok()?;
    Some(key)
}

fn seal(key: &[u8; 32], nonce: [u8; 12], plain: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = plain.to_vec();
    chacha(key)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes).ok()?;
    Some(bytes)
}

fn open(key: &[u8; 32], nonce: [u8; 12], sealed: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = sealed.to_vec();
    Some(chacha(key)?.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes).ok()?.to_vec())
}

fn chacha(key: &[u8; 32]) -> Option<LessSafeKey> {
    UnboundKey::new(&CHACHA20_POLY1305, key).ok().map(LessSafeKey::new)
}
