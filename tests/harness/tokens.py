"""An issuer of JSON Web Tokens, whose keys and signatures are Node's."""

import json
import time
from typing import Any

from harness.process import run

ALGORITHMS = ["RS256", "PS384", "ES256", "ES384", "EdDSA"]
SCRIPT = """
const crypto = require("crypto");
const encoded = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
const rsa = crypto.generateKeyPairSync("rsa", {modulusLength: 2048});
const curve = (namedCurve) => crypto.generateKeyPairSync("ec", {namedCurve});
const kinds = {
  RS256: [rsa, "sha256", {}],
  PS384: [rsa, "sha384", {padding: crypto.constants.RSA_PKCS1_PSS_PADDING, saltLength: 48}],
  ES256: [curve("P-256"), "sha256", {dsaEncoding: "ieee-p1363"}],
  ES384: [curve("P-384"), "sha384", {dsaEncoding: "ieee-p1363"}],
  EdDSA: [crypto.generateKeyPairSync("ed25519"), null, {}],
};
const keys = [], tokens = {};
for (const [alg, [pair, hash, options]] of Object.entries(kinds)) {
  keys.push({...pair.publicKey.export({format: "jwk"}), kid: alg, alg, use: "sig"});
  const text = `${encoded({alg, kid: alg, typ: "JWT"})}.${encoded(JSON.parse(process.argv[1]))}`;
  const signature = crypto.sign(hash, Buffer.from(text), {key: pair.privateKey, ...options});
  tokens[alg] = `${text}.${signature.toString("base64url")}`;
}
console.log(JSON.stringify([{keys}, tokens]));
"""


def issue(**claims: Any) -> tuple[str, dict[str, str]]:
    """A new key set as JSON, and for each algorithm a token with these claims that is good for an hour."""
    keys, tokens = json.loads(run("node", "-e", SCRIPT, json.dumps({"exp": int(time.time()) + 3600, **claims})).stdout)
    return json.dumps(keys), tokens


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}
