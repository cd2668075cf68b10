mod act;

use std::{env, io};

fn main() -> io::Result<()> {
    match act::split(&env::var("REQUEST_URI").unwrap_or_default()) {
        ("echo", _) => _ = io::copy(&mut io::stdin(), &mut io::stdout())?,
        (verb, argument) => print!("{}", act::act(verb, argument)),
    }
    Ok(())
}
